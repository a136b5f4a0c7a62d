"""The grid's `checks`: conditions on the results, for a gate in CI."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from orchestrator.evaluations.evaluation import Column
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import Check
from orchestrator.planning.checks import is_covered, names_of
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.statistics import difference

ROUNDING = 1e-9
MEANINGLESS = ("collapsed", "no_better_than_trivial", "undecided")
"""No check passes on a row with one of these flags."""


class Subject(NamedTuple):
    """One row's result in one column."""

    group: ComparisonGroup
    row: GroupRow
    column: Column

    @property
    def value(self) -> float | None:
        """The mean over the seeds, once all of them have finished."""
        numbers = self.group.numbers(self.row, self.column)
        return fmean(numbers) if len(numbers) == len(self.row.cells) else None

    @property
    def faults(self) -> list[str]:
        """Why its value cannot be relied on, as the names of flags."""
        if self.value is None:
            return ["missing"]
        group, row, column = self
        is_misled = all(e.steers_by_scores for e in group.evaluations_in(column))
        barring = (*MEANINGLESS, "masked") if is_misled else MEANINGLESS
        flags = [flag for _, flag in group.flags(row) if flag.name in barring]
        flags += [f for f in group.flags_in(row, column) if f.voids or f.name == "class_broken"]
        return list(dict.fromkeys(flag.name for flag in flags))

    def record(
        self, check: Check, condition: str, reasons: Sequence[str], **more: Any
    ) -> dict[str, Any]:
        """`reasons` say why it fails, and are empty if it passes."""
        cell = self.row.cell
        method = self.row.name if cell.trains else cell.method.display
        where = {"dataset": cell.dataset.display, "model": cell.model.display, "method": method}
        what = {"metric": check.metric, "column": self.column.label, "value": self.value}
        outcome = {"passed": not reasons, "reasons": list(reasons)}
        return where | what | {condition: getattr(check, condition)} | outcome | more


def evaluate_checks(grid: Grid, groups: Sequence[ComparisonGroup]) -> list[dict[str, Any]]:
    """One record for each condition and row. A result that is missing fails its check."""
    records = []
    for _, check in () if grid.is_smoke else grid.checks:
        subjects = list(_subjects(check, groups))
        covered = [
            subject
            for subject in subjects
            if any(is_covered(check, scores.planned.cell) for scores in subject.row.cells)
        ]
        for condition, sign in (("at_least", 1), ("at_most", -1)):
            if (limit := getattr(check, condition)) is None:
                continue
            for subject in covered:
                value = subject.value
                is_beyond = value is not None and sign * (value - limit) <= -ROUNDING
                reasons = ["beyond_limit"] * is_beyond + subject.faults
                records.append(subject.record(check, condition, reasons))
        if check.no_worse_than:
            records += _compared(check, covered, subjects)
    return records


def _subjects(check: Check, groups: Sequence[ComparisonGroup]) -> Iterator[Subject]:
    name, _, metric = check.metric.rpartition("/")
    seen = set()  # a checkpoint may be in two groups
    for group in (group for group in groups if not group.is_transfer):
        for row in group.rows:
            for evaluation in row.cells[0].planned.evaluations:
                is_named = evaluation.name == name and metric in evaluation.declared
                if is_named and evaluation in group.names and (row.cell, evaluation) not in seen:
                    seen.add((row.cell, evaluation))
                    yield Subject(group, row, group.column(evaluation, metric))


def _compared(
    check: Check, covered: Sequence[Subject], subjects: Sequence[Subject]
) -> Iterator[dict[str, Any]]:
    references = [s for s in subjects if check.no_worse_than in names_of(s.row.cell)]
    for subject in (subject for subject in covered if subject not in references):
        alike = [r for r in references if _is_same_test(r, subject)]
        same_model = [r for r in alike if r.row.cell.model == subject.row.cell.model]
        finished = [r for r in same_model or alike if None not in (r.value, subject.value)]
        if not finished:
            yield subject.record(check, "no_worse_than", ["missing"])
        yield from (_against(check, subject, reference) for reference in finished)


def _against(check: Check, subject: Subject, reference: Subject) -> dict[str, Any]:
    """It passes only if the interval excludes a loss beyond the margin, so less data never helps.

    All of a gate's checks must pass, which needs no correction for their number.
    """
    estimate, margin = difference(_sample(subject), _sample(reference)), check.margin
    low, high = estimate.interval
    margin = margin or subject.group.margin
    least, most = (-high, -low) if subject.column.style.better == "higher" else (low, high)
    reasons = [] if most <= margin else ["worse" if least > 0 else "too_little_data"]
    own, others = subject.faults, reference.faults
    # A class that the reference has lost too is no new loss.
    reasons += [name for name in own if name != "class_broken" or name not in others]
    reasons += [f"reference_{name}" for name in others if name != "class_broken"]
    if subject.column.metric == "accuracy" and subject.value == reference.value == 0:
        reasons.append("both_at_zero")
    test = {"difference": estimate.value, "low": low, "high": high, "p": estimate.p}
    return subject.record(
        check, "no_worse_than", reasons, reference=reference.value, margin=margin, **test
    )


def _is_same_test(first: Subject, second: Subject) -> bool:
    def tests(subject: Subject) -> list[Any]:
        planned = subject.row.cells[0].planned.evaluations
        in_column = subject.group.evaluations_in(subject.column)
        return [(e.part, e.described, e.threat) for e in planned if e in in_column]

    return tests(first) == tests(second)


def _sample(subject: Subject) -> Any:
    return subject.group.sample(subject.row, subject.column)

"""The grid's `checks`: conditions on the results, for a gate in CI."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from orchestrator.evaluations.display import Column
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import Check
from orchestrator.planning.checks import is_covered, names_of
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.statistics import ALPHA, difference, holm

ROUNDING = 1e-9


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

    def record(self, check: Check, condition: str, passed: bool, **more: Any) -> dict[str, Any]:
        cell = self.row.cell
        method = self.row.name if cell.trains else cell.method.display
        where = {"dataset": cell.dataset.display, "model": cell.model.display, "method": method}
        what = {"metric": check.metric, "column": self.column.label, "value": self.value}
        return where | what | {condition: getattr(check, condition), "passed": passed} | more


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
                passed = value is not None and sign * (value - limit) > -ROUNDING
                records.append(subject.record(check, condition, passed))
        if check.no_worse_than:
            records += _compared(check, covered, subjects)
    return records


def _subjects(check: Check, groups: Sequence[ComparisonGroup]) -> Iterator[Subject]:
    name, _, metric = check.metric.rpartition("/")
    seen = set()  # a checkpoint may be in two groups
    for group in (group for group in groups if not group.is_transfer):
        for row in group.rows:
            for evaluation, _ids in row.cells[0].planned.evaluations:
                is_named = evaluation.name == name and metric in evaluation.declared
                if is_named and evaluation in group.names and (row.cell, evaluation) not in seen:
                    seen.add((row.cell, evaluation))
                    yield Subject(group, row, group.column(evaluation, metric))


def _compared(
    check: Check, covered: Sequence[Subject], subjects: Sequence[Subject]
) -> Iterator[dict[str, Any]]:
    """A row fails if it is significantly worse, with Holm's correction over the check's rows."""
    references = [s for s in subjects if check.no_worse_than in names_of(s.row.cell)]
    pairs = []
    for subject in (subject for subject in covered if subject not in references):
        alike = [r for r in references if _is_same_test(r, subject)]
        same_model = [r for r in alike if r.row.cell.model == subject.row.cell.model]
        finished = [r for r in same_model or alike if None not in (r.value, subject.value)]
        if not finished:
            yield subject.record(check, "no_worse_than", False)
        pairs += [(subject, reference) for reference in finished]
    estimates = [difference(*(_sample(side) for side in pair)) for pair in pairs]
    adjusted = holm([estimate.p for estimate in estimates])
    for (subject, reference), estimate, p in zip(pairs, estimates, adjusted, strict=True):
        loss = -estimate.value if subject.column.style.better == "higher" else estimate.value
        low, high = estimate.interval
        test = {"difference": estimate.value, "low": low, "high": high, "p": p}
        passed = not (loss > 0 and p < ALPHA)
        yield subject.record(check, "no_worse_than", passed, reference=reference.value, **test)


def _is_same_test(first: Subject, second: Subject) -> bool:
    def tests(subject: Subject) -> list[Any]:
        planned = [sampled.evaluation for sampled in subject.row.cells[0].planned.evaluations]
        in_column = subject.group.evaluations_in(subject.column)
        return [(e.part, e.described, e.threat) for e in planned if e in in_column]

    return tests(first) == tests(second)


def _sample(subject: Subject) -> Any:
    return subject.group.sample(subject.row, subject.column)

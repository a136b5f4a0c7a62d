"""A group's first tables: what beats the baseline and at what cost, and then all scores."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from orchestrator.evaluations.evaluation import Column, TablePlan
from orchestrator.report.tables.comparisons import p_value, points
from orchestrator.report.tables.metrics import group_table
from orchestrator.report.tables.table import Table
from orchestrator.report.tables.training import PASSES
from orchestrator.report.tables.verdict import listed, measure_of
from orchestrator.results.groups import ComparisonGroup
from orchestrator.results.ranking import Ranking, rank


def overview_tables(group: ComparisonGroup) -> Iterator[Table]:
    is_counted = any(group.numbers(row, PASSES) for row in group.rows)
    costs = [PASSES] if is_counted and not group.is_transfer else []
    ranking, columns = rank(group, group.headline), [*group.columns, *costs]
    if any(comparison.p is not None for comparison in ranking.differences.values()):
        yield _verdict_table(group, ranking, costs)
        if set(group.columns) <= {group.headline, group.clean}:
            return
        columns = group.columns
    is_uniform = all(column.style == group.clean.style for column in group.columns)
    caption = _capital(f"{group.clean.style.label}, %") if is_uniform else "Scores; shares in %"
    yield group_table(group, TablePlan(caption, columns, notes=_terms(group, columns)))


def _verdict_table(group: ComparisonGroup, ranking: Ranking, costs: list[Column]) -> Table:
    headline, clean = group.headline, group.clean
    columns = [*dict.fromkeys([headline, clean]), *costs]
    table = group_table(group, TablePlan("", columns))
    rows = []
    for row, (name, score, *rest) in zip(group.rows, table.rows, strict=True):
        is_reference = any(row is c.against for c in ranking.differences.values())
        role = "baseline" if ranking.has_baseline else "highest"
        compared, change = ["", "", role if is_reference else ""], ""
        if versus := ranking.differences.get(row):
            gain = points(headline.style, versus.estimate.value, versus.estimate.interval, True)
            outcome: str = versus.outcome
            if cause := versus.voided_by or ranking.excluded.get(row):
                outcome = f"{'void' if versus.voided_by else outcome} ({cause})"
            compared = [gain, p_value(versus.p), outcome]
            means = [group.numbers(each, clean) for each in (row, versus.against)]
            if all(means):
                change = f"{100 * (fmean(means[0]) - fmean(means[1])):+.1f}".replace("-", "−")
        if headline != clean:
            rest.insert(1, change)
        rows.append([name, score, *compared, *rest])

    name, score, *rest = table.header
    rest[1:1] = [] if headline == clean else ["clean change"]
    against = {comparison.against.name for comparison in ranking.differences.values()}
    reference = against.pop() if len(against) == 1 else "the baseline with the same training"
    chance = "the examples" if group.compares_checkpoints else "seeds and examples"
    notes = [
        f"gain: points above {reference}, with a 95% interval over {chance}. p is corrected for "
        "the number of comparisons (Holm).",
        f"outcome: better or worse if p < 0.05; equivalent if the interval is within "
        f"±{100 * group.margin:g} points; else undecided, which means too little data.",
        *_terms(group, columns),
        *table.notes,
    ]
    if any(comparison.voided_by for comparison in ranking.differences.values()):
        notes.insert(2, "void: the cause in brackets makes the comparison meaningless.")
    return replace(
        table,
        caption=_capital(f"{measure_of(group)}, %, against {reference}"),
        header=[name, score, "gain", "p", "outcome", *rest],
        rows=rows,
        bold={(row, column if column == 1 else column + 3) for row, column in table.bold},
        notes=notes,
    )


def _terms(group: ComparisonGroup, columns: Sequence[Column]) -> list[str]:
    by_size = defaultdict(list)
    for column in columns:
        for evaluation in group.evaluations_in(column)[:1]:
            by_size[group.examples(evaluation)].append(column.label)
    sizes = "; ".join(f"{listed(labels)} on {size}" for size, labels in by_size.items())
    terms = [f"Measured: {sizes}.", "clean: on unaltered text."]
    if PASSES in columns:
        terms.append("passes: of the training set through the model, forward or backward.")
    return [" ".join(terms)]


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]

"""Intervals and differences from the baseline, as tables and as rows of `statistics.csv`."""

from collections.abc import Iterator
from typing import Any

from evaluators import Metric
from orchestrator.evaluations.evaluation import Column
from orchestrator.report.results import STATISTICS_COLUMNS
from orchestrator.report.tables.metrics import row_name
from orchestrator.report.tables.table import GAP, Table
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import Comparison, contrasts, rank
from orchestrator.results.statistics import mean_of


def interval_tables(group: ComparisonGroup) -> Iterator[Table]:
    """One for each column, so that none is too wide."""
    for column in _columns(group):
        ranking, rows = rank(group, column), []
        for row, sample in ranking.samples.items():
            mean = points(column.style, sample.mean, mean_of(sample).interval)
            versus = ranking.differences.get(row)
            compared = compared_cells(column, versus) if versus else ["", "", "", ""]
            rows.append([row_name(group, row), mean, *compared][: 6 if ranking.differences else 2])
        if rows:
            name = "model" if group.compares_checkpoints else "method"
            header = [name, "mean", "against", "difference", "p", "outcome"][: len(rows[0])]
            examples = group.examples(group.evaluations_in(column)[0])
            caption = f"{column.label}: 95% intervals, on {examples}"
            yield Table(caption, header, rows, in_terminal=False)


def compared_cells(column: Column, versus: Comparison) -> list[str]:
    gain = points(column.style, versus.estimate.value, versus.estimate.interval, True)
    outcome = "void" if versus.voided_by else versus.outcome
    return [versus.against.name, gain, p_value(versus.p), outcome]


def statistics_rows(group: ComparisonGroup) -> Iterator[dict[str, Any]]:
    columns: dict[object, Column] = {}
    for column in (*_columns(group), *(c for layout in group.layouts for c in layout.columns)):
        columns.setdefault((column.evaluations, column.metric), column)
    for column in columns.values():
        name = column.label if len(column.evaluations) > 1 else column.evaluations[0]
        ranking = rank(group, column)
        for row, sample in ranking.samples.items():
            compared: tuple[Any, ...] = (None,) * 5
            if comparison := ranking.differences.get(row):
                other, estimate, p, *_ = comparison
                compared = (other.name, estimate.value, *estimate.interval, p)
            place = ranking.excluded.get(row) or ("below" if ranking.top else None)
            if row in ranking.top:
                place = "best" if row is ranking.winner else "tied"
            named = (group.title, row.name, name, column.metric, *sample.values.shape)
            interval = mean_of(sample).interval
            values = (
                *named,
                sample.mean,
                *interval,
                *compared,
                place,
                comparison and comparison.outcome,
            )
            yield dict(zip(STATISTICS_COLUMNS, values, strict=True))


def comparison_rows(group: ComparisonGroup, chosen: bool = False) -> Iterator[dict[str, Any]]:
    """The `comparisons` of `summary.json`, or with `chosen` its `contrasts`."""
    for column in _columns(group):
        label = f"{group.scored_on}/{column.label}" if group.is_transfer else column.label
        pairs = contrasts(group, column) if chosen else rank(group, column).differences.items()
        for row, (other, estimate, p, outcome, void) in pairs:
            low, high = estimate.interval
            yield identity_of(row) | {
                "column": label,
                "against": other.name,
                "difference": estimate.value,
                "low": low,
                "high": high,
                "p": p,
                "outcome": outcome,
                "void": void,
            }


def identity_of(row: GroupRow) -> dict[str, Any]:
    """As `results.csv` names its cells, and `name` as the tables do."""
    return {key: v for key, v in row.cell.columns.items() if key != "seed"} | {"name": row.name}


def points(style: Metric, value: float, interval: tuple[float, float], signed: bool = False) -> str:
    form = f"{'+' if signed else ''}.{style.digits}f"
    middle, low, high = (format(style.scale * x, form) for x in (value, *interval))
    return f"{middle} [{low}, {high}]".replace("-", "−")


def p_value(p: float | None) -> str:
    return GAP if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _columns(group: ComparisonGroup) -> list[Column]:
    return list(dict.fromkeys([*group.columns, group.headline]))

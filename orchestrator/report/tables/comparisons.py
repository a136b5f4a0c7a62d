"""Intervals and differences from the baseline, as tables and as rows of `statistics.csv`."""

from collections.abc import Iterator, Sequence
from typing import Any

from evaluators import Metric
from orchestrator.evaluations.display import Column
from orchestrator.report.tables.table import GAP, Table, row_name
from orchestrator.results.groups import ComparisonGroup
from orchestrator.results.ranking import rank
from orchestrator.results.statistics import Sample, mean_of

STATISTICS_COLUMNS = (
    *("section", "method", "evaluation", "metric", "seeds", "examples", "mean", "low", "high"),
    *("baseline", "difference", "difference_low", "difference_high", "p_holm", "rank"),
)


def comparison_tables(group: ComparisonGroup) -> Iterator[Table]:
    main = list(dict.fromkeys([group.headline, group.clean]))
    others = [column for column in _columns(group) if column not in main]
    # With one seed they would mostly be misread, so they stay out of the terminal.
    shown = len(group.rows) > 1 and bool(rank(group, group.headline).top)
    yield _table(group, "95% intervals, in points", main, shown)
    if others:
        yield _table(group, "95% intervals of the other columns, in points", others, False)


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
                other, estimate, p = comparison
                compared = (other.name, estimate.value, *estimate.interval, p)
            place = ranking.excluded.get(row) or ("below" if ranking.top else None)
            if row in ranking.top:
                place = "best" if row is ranking.top[0] else "tied"
            named = (group.title, row.name, name, column.metric, *sample.values.shape)
            interval = interval_of(group, column, sample)
            values = (*named, sample.mean, *interval, *compared, place)
            yield dict(zip(STATISTICS_COLUMNS, values, strict=True))


def interval_of(group: ComparisonGroup, column: Column, sample: Sample) -> tuple[float, float]:
    low, high = mean_of(sample).interval
    return (max(0.0, low), min(1.0, high)) if column.metric == group.clean.metric else (low, high)


def points(style: Metric, value: float, interval: tuple[float, float], signed: bool = False) -> str:
    form = f"{'+' if signed else ''}.{style.digits}f"
    middle, low, high = (format(style.scale * x, form) for x in (value, *interval))
    return f"{middle} [{low}, {high}]".replace("-", "−")


def p_value(p: float | None) -> str:
    return GAP if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _columns(group: ComparisonGroup) -> list[Column]:
    return list(dict.fromkeys([*group.columns, group.headline]))


def _table(
    group: ComparisonGroup, caption: str, columns: Sequence[Column], in_terminal: bool
) -> Table:
    has_baseline = len(group.rows) > 1 and any(row.is_baseline for row in group.rows)
    labels = ["mean", "− baseline", "p"] if has_baseline else ["mean"]
    rows = []
    for row in group.rows:
        rows.append([row_name(group, row)])
        for column in columns:
            ranking = rank(group, column)
            sample, comparison = ranking.samples.get(row), ranking.differences.get(row)
            cells = [GAP, "", ""]
            if sample:
                cells[0] = points(column.style, sample.mean, interval_of(group, column, sample))
            if comparison:
                change = points(
                    column.style, comparison.estimate.value, comparison.estimate.interval, True
                )
                cells[1:] = change, p_value(comparison.p)
            rows[-1] += cells[: len(labels)]
    groups = ["", *(column.label for column in columns for _ in labels)]
    return Table(
        caption, ["method", *labels * len(columns)], rows, 1, groups, in_terminal=in_terminal
    )

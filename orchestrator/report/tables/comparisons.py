"""Intervals and differences from the baseline, as tables and as rows of `statistics.csv`."""

from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.report.tables.table import GAP, Table, row_name
from orchestrator.results.groups import Column, ComparisonGroup
from orchestrator.results.ranking import rank
from orchestrator.results.statistics import Sample, mean_of

STATISTICS_COLUMNS = (
    *("section", "method", "evaluation", "metric", "seeds", "examples", "mean", "low", "high"),
    *("baseline", "difference", "difference_low", "difference_high", "p_holm", "rank"),
)


def comparison_tables(block: ComparisonGroup) -> Iterator[Table]:
    main = list(dict.fromkeys([block.headline, block.clean_columns[0]]))
    others = [column for column in _columns(block) if column not in main]
    # With one seed they would mostly be misread, so they stay out of the terminal.
    shown = len(block.rows) > 1 and bool(rank(block, block.headline).top)
    yield _table(block, "95% intervals, in points", main, shown)
    if others:
        yield _table(block, "95% intervals of the other columns, in points", others, False)


def statistics_rows(block: ComparisonGroup) -> Iterator[dict[str, Any]]:
    for column in (*_columns(block), *block.consistency_columns):
        ranking = rank(block, column)
        for row, sample in ranking.samples.items():
            compared: tuple[Any, ...] = (None,) * 5
            if found := ranking.differences.get(row):
                other, estimate, p = found
                compared = (other.name, estimate.value, *estimate.interval, p)
            place = ranking.excluded.get(row) or ("below" if ranking.top else None)
            if row in ranking.top:
                place = "best" if row is ranking.top[0] else "tied"
            named = (block.title, row.name, column.label, column.metric, *sample.values.shape)
            is_rate = column.metric == block.metric
            interval = rate_interval(sample) if is_rate else mean_of(sample).interval
            values = (*named, sample.mean, *interval, *compared, place)
            yield dict(zip(STATISTICS_COLUMNS, values, strict=True))


def rate_interval(sample: Sample) -> tuple[float, float]:
    low, high = mean_of(sample).interval
    return max(0.0, low), min(1.0, high)


def points(value: float, interval: tuple[float, float], signed: bool = False) -> str:
    form = "+.1f" if signed else ".1f"
    middle, low, high = (format(100 * x, form).replace("-", "−") for x in (value, *interval))
    return f"{middle} [{low}, {high}]"


def p_value(p: float | None) -> str:
    return GAP if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _columns(block: ComparisonGroup) -> list[Column]:
    return list(dict.fromkeys([*block.clean_columns, *block.robust_columns, block.headline]))


def _table(
    block: ComparisonGroup, caption: str, columns: Sequence[Column], in_terminal: bool
) -> Table:
    has_baseline = len(block.rows) > 1 and any(row.is_baseline for row in block.rows)
    own = ["mean", "− baseline", "p"] if has_baseline else ["mean"]
    rows = []
    for row in block.rows:
        rows.append([row_name(block, row)])
        for column in columns:
            ranking = rank(block, column)
            sample, found = ranking.samples.get(row), ranking.differences.get(row)
            cells = [points(sample.mean, rate_interval(sample)) if sample else GAP, "", ""]
            if found:
                estimate = found.estimate
                cells[1:] = points(estimate.value, estimate.interval, signed=True), p_value(found.p)
            rows[-1] += cells[: len(own)]
    groups = ["", *(column.label for column in columns for _ in own)]
    return Table(caption, ["method", *own * len(columns)], rows, 1, groups, in_terminal=in_terminal)

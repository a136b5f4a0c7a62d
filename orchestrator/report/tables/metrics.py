"""How a group's numbers are laid out in a table."""

from collections.abc import Sequence
from statistics import fmean, stdev

from orchestrator.evaluations.evaluation import TablePlan
from orchestrator.report.tables.table import GAP, Table
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import rank


def mean_and_spread(values: Sequence[float], scale: float = 1, digits: int = 1) -> str:
    """The sample standard deviation; none for a single value."""
    if not values:
        return GAP
    mean = f"{scale * fmean(values):.{digits}f}"
    return f"{mean} ± {scale * stdev(values):.{digits}f}" if len(values) > 1 else mean


def row_name(group: ComparisonGroup, row: GroupRow) -> str:
    is_flagged = any(not flag.is_about_data for _, flag in group.flags(row))
    return f"{row.name} !" if is_flagged else row.name


def group_table(group: ComparisonGroup, layout: TablePlan) -> Table:
    rows, bold, columns = [], set(), layout.columns
    listed = [
        row
        for row in group.rows
        if layout.has_all_rows or any(group.numbers(row, column) for column in columns)
    ]
    for index, row in enumerate(listed):
        rows.append([row_name(group, row)])
        for position, column in enumerate(columns, 1):
            values, style = group.numbers(row, column), column.style
            shown = values if column.spread or not values else [fmean(values)]
            partial = (
                f" ({len(values)}/{len(row.cells)})" if 0 < len(values) < len(row.cells) else ""
            )
            rows[-1].append(mean_and_spread(shown, style.scale, style.digits) + partial)
            if row in rank(group, column).bold:
                bold.add((index, position))
    header = ["model" if group.compares_checkpoints else "method"]
    header += [column.label for column in columns]
    headings = ["", *(column.heading for column in columns)]
    evaluations = (evaluation for column in columns for evaluation in group.evaluations_in(column))
    named: dict[str, list[str]] = {}
    for evaluation in dict.fromkeys(evaluations):
        named.setdefault(evaluation.table_note(group), []).append(group.name(evaluation))
    own_notes = [
        f"{', '.join(dict.fromkeys(names))}: {note}." for note, names in named.items() if note
    ]
    return Table(
        *(layout.caption, header, rows, 1, headings if any(headings) else [], bold),
        in_terminal=layout.in_terminal,
        across_datasets=layout.across_datasets,
        notes=[
            *filter(None, [" ".join(layout.notes), " ".join(own_notes)]),
            *_marks(group, listed, layout, bool(bold)),
        ],
    )


def _marks(
    group: ComparisonGroup, rows: Sequence[GroupRow], layout: TablePlan, has_bold: bool
) -> list[str]:
    """The meaning of each mark that the table uses."""
    counts = [
        (len(group.numbers(row, column)), len(row.cells), column.spread)
        for row in rows
        for column in layout.columns
    ]
    has_baseline = any(row.is_baseline for row in group.rows)
    beaten = "the baseline, or than all others" if has_baseline else "all others"
    marks = {
        "± standard deviation over the seeds": any(k > 1 and spread for k, _, spread in counts),
        f"bold (*) significantly better than {beaten}": has_bold,
        "! flagged in the notes": any(row_name(group, row) != row.name for row in rows),
        f"{GAP} no result": any(k == 0 for k, _, _ in counts),
        "(k/n) only k of n seeds": any(0 < k < n for k, n, _ in counts),
    }
    used = [meaning for meaning, is_used in marks.items() if is_used]
    return [f"Marks: {'; '.join(used)}."] if used else []

"""Tables in no particular format, and how a group's numbers are laid out in one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import fmean, stdev

from rich.cells import cell_len

from orchestrator.evaluations.evaluation import TablePlan
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import rank

GAP = "–"
COLUMN_GAP = 2
LONG_TEXT = 26
"""On the page and in LaTeX, a cell with more characters is wrapped."""


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    name_columns: int = 1
    groups: Sequence[str] = ()
    """A heading above each column's own; neighbours with the same one share it."""
    bold: set[tuple[int, int]] = field(default_factory=set)
    in_terminal: bool = True
    across_datasets: bool = False
    notes: Sequence[str] = ()
    """What its terms and marks mean, printed right under it."""

    @property
    def flat_header(self) -> list[str]:
        groups = self.groups or [""] * len(self.header)
        return [
            f"{group} {label}".strip() for group, label in zip(groups, self.header, strict=True)
        ]


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table]
    notes: list[str]
    verdict: str = ""
    doubts: Sequence[str] = ()
    """The main reasons not to take the verdict at face value. The notes have them in full."""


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
    for index, row in enumerate(group.rows):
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
            *_marks(group, layout, bool(bold)),
        ],
    )


def _marks(group: ComparisonGroup, layout: TablePlan, has_bold: bool) -> list[str]:
    """The meaning of each mark that the table uses."""
    counts = [
        (len(group.numbers(row, column)), len(row.cells), column.spread)
        for row in group.rows
        for column in layout.columns
    ]
    has_baseline = any(row.is_baseline for row in group.rows)
    beaten = "the baseline, or than all others" if has_baseline else "all others"
    marks = {
        "± standard deviation over the seeds": any(k > 1 and spread for k, _, spread in counts),
        f"bold (*) significantly better than {beaten}": has_bold,
        "! flagged in the notes": any(row_name(group, row) != row.name for row in group.rows),
        f"{GAP} no result": any(k == 0 for k, _, _ in counts),
        "(k/n) only k of n seeds": any(0 < k < n for k, n, _ in counts),
    }
    used = [meaning for meaning, is_used in marks.items() if is_used]
    return [f"Marks: {'; '.join(used)}."] if used else []


def column_pages(table: Table, widths: Sequence[int], width: int) -> Iterator[list[int]]:
    """The columns of each part. Those under one heading stay together where they fit."""
    names, headings = list(range(table.name_columns)), table.groups or [""] * len(widths)

    def fits(columns: list[int]) -> bool:
        return sum(widths[index] for index in columns) - COLUMN_GAP <= width

    page = names
    for heading, members in groupby(range(len(names), len(widths)), headings.__getitem__):
        columns = list(members)
        together = heading and fits(names + columns)
        for part in [columns] if together else [[index] for index in columns]:
            if page != names and not fits(page + part):
                yield page
                page = names
            page = page + part
    yield page


def wrapped_widths(table: Table) -> list[int]:
    """Each column's characters, its gap included, where headers and long cells are wrapped."""
    widths = []
    for index, header in enumerate(table.header):
        heading = table.groups[index] if table.groups else ""
        texts = [*header.split(), *(row[index] for row in table.rows)]
        share = max(map(cell_len, heading.split())) // table.groups.count(heading) if heading else 0
        widths.append(COLUMN_GAP + min(LONG_TEXT, max([share, *map(cell_len, texts)])))
    return widths


def heading_spans(table: Table, columns: Sequence[int]) -> list[tuple[str, int]]:
    """The headings above these columns, each with the number that it spans."""
    headings = [table.groups[column] for column in columns] if table.groups else []
    spans = [(heading, len(list(members))) for heading, members in groupby(headings)]
    return spans if any(headings) else []

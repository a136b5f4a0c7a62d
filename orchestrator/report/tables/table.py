"""Tables in no particular format, and how wide ones are split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from rich.cells import cell_len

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

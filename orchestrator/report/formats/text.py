"""Tables for the terminal and in Markdown."""

import os
from collections.abc import Sequence
from itertools import groupby

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from orchestrator.common.escaping import markdown, printable
from orchestrator.report.tables.table import COLUMN_GAP, Section, Table, column_pages

UNLIMITED = 10_000


def print_sections(sections: Sequence[Section], console: Console) -> None:
    as_it_is = _width(console) == UNLIMITED
    for section in sections:
        if not (tables := [table for table in section.tables if table.in_terminal]):
            continue
        if section.title != tables[0].caption:
            console.print()
            console.print(Text(printable(section.title), style="bold"), soft_wrap=as_it_is)
        for table in tables:
            print_table(table, console)
        console.print()
        for note in section.notes:
            style = "yellow" if note.startswith("!") else "dim"
            console.print(Text(printable(note), style=style), soft_wrap=as_it_is)
        if section.verdict:
            console.print(Text(f"\n{printable(section.verdict)}"), soft_wrap=as_it_is)


def print_table(table: Table, console: Console) -> None:
    """A table that is too wide for the terminal goes on below, and no number is ever cut."""
    width = _width(console)
    console.print()
    console.print(Text(printable(table.caption), style="italic"), soft_wrap=width == UNLIMITED)
    body = [
        [("*" if (r, c) in table.bold else "") + printable(cell) for c, cell in enumerate(row)]
        for r, row in enumerate(table.rows)
    ]
    groups = table.groups or [""] * len(table.header)
    widths = [COLUMN_GAP + max(map(cell_len, own)) for own in zip(table.header, *body, strict=True)]
    for group, members in groupby(range(len(groups)), groups.__getitem__):
        own = list(members)  # a heading wider than its columns widens the first
        spare = min(cell_len(group) + 2, width // 2) + COLUMN_GAP - sum(widths[i] for i in own)
        widths[own[0]] += max(0, spare) if group else 0
    for number, columns in enumerate(column_pages(table, widths, width)):
        console.line(1 if number else 0)
        page = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for index in columns:
            is_name = index < table.name_columns
            page.add_column(
                Text(printable(table.header[index])),
                justify="left" if is_name else "right",
                overflow="fold",
                no_wrap=not is_name,
                min_width=None if is_name else widths[index] - COLUMN_GAP,
            )
        for r, row in enumerate(body):
            page.add_row(*(Text(row[c], "bold" if (r, c) in table.bold else "") for c in columns))
        needed = sum(widths[index] for index in columns) - COLUMN_GAP
        if above := _group_line(columns, groups, widths, width):
            console.print(Text(above, style="bold"), soft_wrap=width == UNLIMITED)
        page.width = min(needed, width)
        console.print(page, crop=False)
    for note in table.notes:
        console.print(Text(printable(note), style="dim"), soft_wrap=width == UNLIMITED)


def _width(console: Console) -> int:
    return console.width if console.is_terminal or "COLUMNS" in os.environ else UNLIMITED


def _group_line(
    columns: Sequence[int], groups: Sequence[str], widths: Sequence[int], width: int
) -> str:
    line = ""
    for group, members in groupby(columns, groups.__getitem__):
        span = sum(widths[index] for index in members) - COLUMN_GAP
        line += (
            f" {printable(group)} ".center(span, "┈") if group else " " * span
        ) + " " * COLUMN_GAP
    line = line.rstrip()
    # Where long names fold, the columns move left, and these with them.
    return line[max(0, min(len(line) - width, len(line) - len(line.lstrip()))) :]


def table_lines(table: Table) -> list[str]:
    rule = [":--" if i < table.name_columns else "--:" for i in range(len(table.header))]
    rows = [
        [f"**{markdown(x)}**" if (r, c) in table.bold else markdown(x) for c, x in enumerate(row)]
        for r, row in enumerate(table.rows)
    ]
    header = [markdown(cell) for cell in table.flat_header]
    return [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]


def to_markdown(name: str, sections: Sequence[Section]) -> str:
    lines = [f"# {markdown(name)}"]
    for section in sections:
        lines += ["", f"## {markdown(section.title)}"]
        lines += ["", markdown(section.verdict)] if section.verdict else []
        for table in section.tables:
            lines += ["", markdown(table.caption), "", *table_lines(table)]
            lines += ["", *(f"- {markdown(note)}" for note in table.notes)] if table.notes else []
        lines += ["", *(f"- {markdown(note)}" for note in section.notes)]
    return "\n".join(lines) + "\n"

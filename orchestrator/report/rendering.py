"""Tables for the terminal and in Markdown."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from orchestrator.report.escaping import markdown, printable
from orchestrator.report.tables import Section, Table

COLUMN_GAP = 2


def print_sections(sections: Sequence[Section], console: Console) -> None:
    for section in sections:
        console.print()
        console.print(Text(printable(section.title), style="bold"), soft_wrap=True)
        for table in section.tables:
            print_table(table, console)
        console.print()
        for note in section.notes:
            style = "yellow" if note.startswith("!") else "dim"
            console.print(Text(printable(note), style=style), soft_wrap=not console.is_terminal)


def print_table(table: Table, console: Console) -> None:
    """A table that is too wide for the terminal goes on below, and no number is ever cut."""
    console.print()
    console.print(Text(printable(table.caption), style="italic"))
    for columns in _pages(table, console.width if console.is_terminal else 10_000):
        page = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
        )
        for index in columns:
            heading = Text(printable(table.header[index]))
            page.add_column(
                heading, justify="left" if index < table.name_columns else "right", overflow="fold"
            )
        for row in table.rows:
            page.add_row(*(Text(printable(row[index])) for index in columns))
        if not console.is_terminal:
            page.width = sum(_widths(table)[index] for index in columns)
        console.print(page, crop=False)


def _widths(table: Table) -> list[int]:
    columns = zip(table.header, *table.rows, strict=True)
    return [COLUMN_GAP + max(cell_len(printable(cell)) for cell in column) for column in columns]


def _pages(table: Table, width: int) -> Iterator[list[int]]:
    widths, names = _widths(table), list(range(table.name_columns))
    page = names
    for index in range(table.name_columns, len(widths)):
        if page != names and sum(widths[i] for i in [*page, index]) - COLUMN_GAP > width:
            yield page
            page = names
        page = [*page, index]
    yield page


def to_markdown(name: str, sections: Sequence[Section]) -> str:
    lines = [f"# {markdown(name)}"]
    for section in sections:
        lines += ["", f"## {markdown(section.title)}"]
        for table in section.tables:
            rule = [":--" if i < table.name_columns else "--:" for i in range(len(table.header))]
            header, *rows = (
                [markdown(cell) for cell in row] for row in (table.header, *table.rows)
            )
            lines += [
                "",
                table.caption,
                "",
                *(f"| {' | '.join(r)} |" for r in (header, rule, *rows)),
            ]
        lines += ["", *(f"- {markdown(note)}" for note in section.notes)]
    return "\n".join(lines) + "\n"

"""From groups to the sections that every format prints."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.report.tables.comparisons import comparison_tables
from orchestrator.report.tables.layouts import detail_tables, overview
from orchestrator.report.tables.notes import group_notes
from orchestrator.report.tables.searches import search_notes, search_table, searches_in
from orchestrator.report.tables.sweeps import find_sweeps
from orchestrator.report.tables.table import Section, Table
from orchestrator.report.tables.verdict import verdict
from orchestrator.results.groups import ComparisonGroup


def section_of(group: ComparisonGroup, warnings: Sequence[str] = ()) -> Section:
    details = sorted(detail_tables(group), key=lambda table: not table.in_terminal)
    searches = searches_in(group)
    tables = [overview(group), *comparison_tables(group), *details]
    tables += [search_table(searches)] if searches else []
    tables += [sweep.table() for sweep in find_sweeps(group)]
    notes = [*group_notes(group, tables), *search_notes(searches), *(f"! {w}" for w in warnings)]
    return Section(group.title, tables, sorted(notes, key=lambda n: n[0] == "!"), verdict(group))


def combined_section(sections: Sequence[Section]) -> list[Section]:
    """The papers' tables with all datasets and models in one, as the papers print them."""
    alike: dict[tuple[str, ...], list[tuple[str, Table]]] = defaultdict(list)
    for section in sections:
        for table in section.tables:
            if table.across_datasets:
                alike[table.caption, *table.flat_header].append((section.title, table))
    tables = []
    for parts in (parts for parts in alike.values() if len(parts) > 1):
        rows: list[list[str]] = []
        bold: set[tuple[int, int]] = set()
        for title, table in parts:
            bold |= {(len(rows) + row, column + 1) for row, column in table.bold}
            rows += [["" if index else title, *row] for index, row in enumerate(table.rows)]
        first = parts[0][1]
        header, groups = ["dataset / model", *first.header], ["", *first.groups]
        tables.append(Table(first.caption, header, rows, 2, groups, bold, in_terminal=False))
    note = "Seeds, examples, settings and flags are under each dataset's own tables."
    return [Section("All datasets", tables, [note])] if tables else []

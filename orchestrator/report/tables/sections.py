"""From a comparison group to the section that every format prints."""

from collections.abc import Sequence

from orchestrator.report.tables.classes import class_tables
from orchestrator.report.tables.comparisons import interval_tables
from orchestrator.report.tables.notes import group_notes
from orchestrator.report.tables.overview import overview_tables
from orchestrator.report.tables.searches import search_notes, search_table, searches_in
from orchestrator.report.tables.sweeps import find_sweeps
from orchestrator.report.tables.table import Section, group_table
from orchestrator.report.tables.training import training_tables
from orchestrator.report.tables.verdict import verdict
from orchestrator.results.groups import ComparisonGroup


def section_of(group: ComparisonGroup, warnings: Sequence[str] = ()) -> Section:
    searches = searches_in(group)
    tables = [
        *overview_tables(group),
        *interval_tables(group),
        *(group_table(group, layout) for layout in group.layouts),
        *training_tables(group),
        *class_tables(group),
        *([search_table(searches)] if searches else []),
        *(sweep.table() for sweep in find_sweeps(group)),
    ]
    tables.sort(key=lambda table: not table.in_terminal)
    notes = [*search_notes(group, searches), *(f"! {warning}" for warning in warnings)]
    notes = sorted([*group_notes(group), *notes], key=lambda note: note.startswith("!"))
    return Section(group.title, tables, notes, verdict(group))

"""The tables and the page of a study, written from its description."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from orchestrator.common.escaping import file_name, spreadsheet
from orchestrator.common.files import write_local
from orchestrator.report.description import Description
from orchestrator.report.figures.drawing import write_charts
from orchestrator.report.formats.latex import table_to_latex, to_latex
from orchestrator.report.formats.page import to_html
from orchestrator.report.formats.text import to_markdown
from orchestrator.report.results import COLUMNS, STATISTICS_COLUMNS
from orchestrator.report.tables.table import Table


def write_described(out: Path, described: Description) -> bool:
    """False if a figure could not be drawn, which the tables would have to say."""
    charts = {stem: chart for own in described.charts.values() for stem, chart in own.items()}
    if write_charts(out / "figures", charts):
        return False
    write_files(out, described)
    return True


def write_files(out: Path, described: Description) -> None:
    write_local(out / "results.csv", _csv(COLUMNS, (row.values() for row in described.rows)))
    if described.summary["searches"]:
        write_local(out / "trials.csv", trials_table(described.trial_rows))
    write_summary(out, described)
    write_local(out / "provenance.json", json.dumps(described.provenance, indent=2) + "\n")
    write_local(out / "references.bib", described.references)
    page = to_html(out, described, _write_tables(out, described))
    write_local(out / "report.html", page.encode(errors="replace"))


def write_summary(out: Path, described: Description) -> None:
    write_local(out / "summary.json", json.dumps(described.summary, indent=2) + "\n")


def _write_tables(out: Path, described: Description) -> list[dict[str, Table]]:
    """Returns each section's tables by file name."""
    sections, rows = described.sections, (row.values() for row in described.statistics)
    write_local(out / "tables.md", to_markdown(described.name, sections))
    write_local(out / "tables.tex", to_latex(sections))
    write_local(out / "statistics.csv", _csv(STATISTICS_COLUMNS, rows))
    stems: set[str] = set()
    named = [{unique_stem(f"{s.title} {t.caption}", stems): t for t in s.tables} for s in sections]
    for section, tables in zip(sections, named, strict=True):
        for stem, table in tables.items():
            write_local(out / "tables" / f"{stem}.table.csv", _csv(table.flat_header, table.rows))
            write_local(
                out / "tables" / f"{stem}.table.tex", table_to_latex(section.title, table, stem)
            )
    for suffix in (".table.csv", ".table.tex"):
        for path in (out / "tables").glob(f"*{suffix}"):
            if path.name.removesuffix(suffix) not in stems:
                path.unlink()
    return named


def trials_table(rows: Iterable[dict[str, Any]]) -> str:
    return _csv(COLUMNS, (row.values() for row in rows))


def _csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(map(spreadsheet, r) for r in (header, *rows))
    return table.getvalue()


def unique_stem(name: str, taken: set[str]) -> str:
    """Names may differ only in what a file name cannot hold."""
    stem = file_name(name)
    stem = f"{stem}-{len(taken)}" if stem in taken else stem
    taken.add(stem)
    return stem

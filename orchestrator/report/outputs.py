"""The files that a run leaves in its output folder."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pydantic_core import to_json

from evaluators import Record
from orchestrator.common.errors import first_line
from orchestrator.common.escaping import file_name, spreadsheet
from orchestrator.common.files import write_local
from orchestrator.common.redaction import without_secrets
from orchestrator.evaluations.base import Evaluation
from orchestrator.grid.resolved import resolved_yaml
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import cell_names, evaluation_names, search_names
from orchestrator.planning.study import Study
from orchestrator.report.figures.charts import charts_of, method_colours
from orchestrator.report.figures.drawing import Chart, write_charts
from orchestrator.report.formats.bibliography import to_bibtex
from orchestrator.report.formats.examples import ExampleBrowser
from orchestrator.report.formats.latex import table_to_latex, to_latex
from orchestrator.report.formats.page import to_html
from orchestrator.report.formats.text import to_markdown
from orchestrator.report.provenance import provenance
from orchestrator.report.results import COLUMNS, Results
from orchestrator.report.tables.comparisons import STATISTICS_COLUMNS, statistics_rows
from orchestrator.report.tables.searches import write_optuna
from orchestrator.report.tables.table import Table


def write_outputs(study: Study, newly_trained: Collection[str] = ()) -> Results:
    out, examples = study.out, _Examples(study)
    results = Results(study, newly_trained, examples.add)
    examples.close()
    examples.browser.name_as_in(results.groups)
    charts = _write_figures(results)  # first, so that every table can say which of them failed
    write_local(out / "results.csv", _csv(COLUMNS, (row.values() for row in results.rows)))
    write_local(out / "summary.json", json.dumps(results.summary, indent=2) + "\n")
    tables = _write_tables(results)
    write_local(out / "references.bib", to_bibtex(study))
    _write_trials(results)

    revisions = {name: model.revision for name, model in study.models.items()}
    grid = without_secrets(resolved_yaml(study.grid, revisions))
    if not (study.grid.document.is_recorded or study.grid.document.file == out / "grid.yaml"):
        write_local(out / "grid.yaml", grid)
    origin = provenance(study, results.cells)
    write_local(out / "provenance.json", json.dumps(origin, indent=2) + "\n")
    page = to_html(results, charts, examples.browser, origin, grid, tables)
    write_local(out / "report.html", page.encode(errors="replace"))
    return results


def _write_tables(results: Results) -> list[dict[str, Table]]:
    """Returns each section's tables by file name."""
    out, sections = results.out, results.sections
    write_local(out / "tables.md", to_markdown(results.name, sections))
    write_local(out / "tables.tex", to_latex(sections))
    rows = (row.values() for group in results.groups for row in statistics_rows(group))
    write_local(out / "statistics.csv", _csv(STATISTICS_COLUMNS, rows))
    stems: set[str] = set()
    named = [{_unique(f"{s.title} {t.caption}", stems): t for t in s.tables} for s in sections]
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


def _write_trials(results: Results) -> None:
    trials, database = results.out / "trials.csv", results.out / "optuna.db"
    if results.study.searches:
        table = _csv(COLUMNS, (row.values() for row in results.trial_rows))
        if not (database.exists() and trials.exists() and trials.read_bytes() == table.encode()):
            write_optuna(database, search_names(results.study))
        write_local(trials, table)
    else:
        trials.unlink(missing_ok=True)
        database.unlink(missing_ok=True)


def _write_figures(results: Results) -> dict[str, dict[str, Chart]]:
    """The charts that were drawn, by section and file name. A failure costs only that chart."""
    colours, stems, failures = method_colours(results.groups), set[str](), results.figure_failures
    charts: dict[str, dict[str, Chart]] = {group.title: {} for group in results.groups}
    for group in results.groups:
        try:
            for name, chart in charts_of(group, colours):
                charts[group.title][_unique(f"{group.title} {name}", stems)] = chart
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            failures[group.title].append(f"The figures could not be made. {cause}")
    everything = {stem: chart for by_stem in charts.values() for stem, chart in by_stem.items()}
    causes = write_charts(results.out / "figures", everything)
    for title, by_stem in charts.items():
        for stem in sorted(by_stem.keys() & causes.keys()):
            failures[title].append(f"The figure {stem} could not be drawn. {causes[stem]}")
            del by_stem[stem]
    return charts


def _csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(map(spreadsheet, r) for r in (header, *rows))
    return table.getvalue()


def _unique(name: str, taken: set[str]) -> str:
    """Names may differ only in what a file name cannot hold."""
    stem = file_name(name)
    stem = f"{stem}-{len(taken)}" if stem in taken else stem
    taken.add(stem)
    return stem


class _Examples:
    """Writes one cell's records at a time, so that a study's never have to fit in memory."""

    def __init__(self, study: Study) -> None:
        self._folder, cells = study.out / "examples", study.cells
        self._names = cell_names(cells)
        self._evaluations = evaluation_names(cells)
        shown = sum(e.shows_examples for cell in cells for e, _ in cell.evaluations)
        self.browser = ExampleBrowser(shown)
        self._stems: set[str] = set()
        self._cell: PlannedCell | None = None
        self._lines: list[bytes] = []

    def add(self, cell: PlannedCell, evaluation: Evaluation, records: list[Record]) -> None:
        if cell is not self._cell:
            self._flush()
            self._cell = cell
        self._lines += [to_json(record, ensure_ascii=True) for record in records]
        if evaluation.shows_examples:
            self.browser.add(cell, evaluation.part.dataset, self._evaluations[evaluation], records)

    def close(self) -> None:
        self._flush()
        for path in self._folder.glob(f"*-{'[0-9a-f]' * 8}*.jsonl"):
            if path.stem not in self._stems:
                path.unlink()

    def _flush(self) -> None:
        if self._cell and self._lines:
            name = f"{file_name(self._names[self._cell])[:100]}-{self._cell.key[:8]}"
            path = self._folder / f"{_unique(name, self._stems)}.jsonl"
            write_local(path, b"\n".join([*self._lines, b""]))
        self._lines = []

"""The files that a run leaves in its output folder."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from evaluators import Record
from orchestrator.common.errors import first_line
from orchestrator.common.escaping import file_name, spreadsheet, without_secrets
from orchestrator.common.files import write_local
from orchestrator.evaluations.evaluation import Evaluation
from orchestrator.grid.resolved import resolved_yaml
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import cell_names, evaluation_names, search_names
from orchestrator.planning.record import RECORD_FILE
from orchestrator.planning.study import Study
from orchestrator.report.description import (
    DESCRIPTION_FILE,
    Description,
    describe_status,
    save_description,
)
from orchestrator.report.figures.charts import charts_of, method_colours
from orchestrator.report.figures.drawing import Chart, write_charts
from orchestrator.report.formats.examples import ExampleBrowser
from orchestrator.report.formats.latex import table_to_latex, to_latex
from orchestrator.report.formats.page import to_html
from orchestrator.report.formats.text import to_markdown
from orchestrator.report.provenance import provenance, to_bibtex
from orchestrator.report.results import COLUMNS, Results
from orchestrator.report.runs import child_runs, safe_name
from orchestrator.report.tables.comparisons import STATISTICS_COLUMNS, statistics_rows
from orchestrator.report.tables.searches import write_optuna
from orchestrator.report.tables.table import Table


def write_outputs(study: Study, newly_trained: Collection[str] = ()) -> tuple[Results, Description]:
    out, examples = study.out, _Examples(study)
    results = Results(study, newly_trained, examples.add)
    examples.close()
    examples.browser.name_as_in(groups := results.groups)
    charts = _write_figures(results)  # first, so that every table can say which of them failed
    revisions = {name: model.revision for name, model in study.models.items()}
    columns = [c for group in groups for c in (group.clean, group.headline, *group.columns)]
    described = Description(
        name=results.name,
        study_id=study.pins.study,
        is_smoke=results.is_smoke,
        rows=results.rows,
        trial_rows=results.trial_rows,
        statistics=[row for group in groups for row in statistics_rows(group)],
        summary=results.summary,
        sections=results.sections,
        charts=charts,
        examples=examples.browser.shown,
        example_count=examples.browser.total,
        only_checkpoints=all(group.compares_checkpoints for group in groups),
        references=to_bibtex(study),
        grid=without_secrets(resolved_yaml(study.grid, revisions)),
        provenance=provenance(study, results.cells),
        runs=child_runs(results),
        main_metrics=[f"{safe_name(name)}/{c.metric}" for c in columns for name in c.evaluations],
    )
    _write_optuna(results)
    if not (study.grid.document.is_recorded or study.grid.document.file == out / "grid.yaml"):
        write_local(out / "grid.yaml", described.grid)
    _write_files(out, described)
    (out / DESCRIPTION_FILE).unlink(missing_ok=True)
    # Another study on the store may yet decide an undecided example.
    is_final = results.ok and all(flag["flag"] != "undecided" for flag in results.summary["flags"])
    if is_final and not any(results.figure_failures.values()) and (out / RECORD_FILE).exists():
        save_description(out, described, describe_status(results, is_running=False))
    return results, described


def write_described(out: Path, described: Description) -> bool:
    """False if a figure could not be drawn, which the tables would have to say."""
    charts = {stem: chart for own in described.charts.values() for stem, chart in own.items()}
    if write_charts(out / "figures", charts):
        return False
    _write_files(out, described)
    return True


def _write_files(out: Path, described: Description) -> None:
    write_local(out / "results.csv", _csv(COLUMNS, (row.values() for row in described.rows)))
    if described.summary["searches"]:
        write_local(out / "trials.csv", _trials(described.trial_rows))
    write_local(out / "summary.json", json.dumps(described.summary, indent=2) + "\n")
    write_local(out / "provenance.json", json.dumps(described.provenance, indent=2) + "\n")
    write_local(out / "references.bib", described.references)
    page = to_html(out, described, _write_tables(out, described))
    write_local(out / "report.html", page.encode(errors="replace"))


def _write_tables(out: Path, described: Description) -> list[dict[str, Table]]:
    """Returns each section's tables by file name."""
    sections, rows = described.sections, (row.values() for row in described.statistics)
    write_local(out / "tables.md", to_markdown(described.name, sections))
    write_local(out / "tables.tex", to_latex(sections))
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


def _trials(rows: Iterable[dict[str, Any]]) -> str:
    return _csv(COLUMNS, (row.values() for row in rows))


def _write_optuna(results: Results) -> None:
    trials, database = results.out / "trials.csv", results.out / "optuna.db"
    if results.study.searches:
        table = _trials(results.trial_rows).encode()
        if not (database.exists() and trials.exists() and trials.read_bytes() == table):
            write_optuna(database, search_names(results.study))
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
        shown = sum(e.shows_examples for cell in cells for e in cell.evaluations)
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

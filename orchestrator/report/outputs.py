"""Describing a study, and leaving that in its output folder with the figures and examples."""

from collections.abc import Collection

from pydantic_core import to_json

from evaluators import Record
from orchestrator.common.errors import first_line
from orchestrator.common.escaping import file_name, without_secrets
from orchestrator.common.files import write_local
from orchestrator.evaluations.evaluation import Evaluation
from orchestrator.grid.resolved import resolved_yaml
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import cell_names, evaluation_names, search_names
from orchestrator.planning.study import Study
from orchestrator.report.description import DESCRIPTION_FILE, Description, save_description
from orchestrator.report.figures.charts import charts_of, method_colours
from orchestrator.report.figures.drawing import Chart, write_charts
from orchestrator.report.files import trials_table, unique_stem, write_files
from orchestrator.report.formats.examples import ExampleBrowser
from orchestrator.report.provenance import provenance, to_bibtex
from orchestrator.report.runs import child_runs, safe_name
from orchestrator.report.scoring import StudyResults
from orchestrator.report.status import describe_status
from orchestrator.report.tables.comparisons import statistics_rows
from orchestrator.report.tables.searches import write_optuna
from orchestrator.store.output_folder import RECORD_FILE


def write_outputs(
    study: Study, newly_trained: Collection[str] = ()
) -> tuple[StudyResults, Description]:
    out, examples = study.out, _Examples(study)
    results = StudyResults(study, newly_trained, examples.add)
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
    write_files(out, described)
    (out / DESCRIPTION_FILE).unlink(missing_ok=True)
    # Another study on the store may yet decide an undecided example.
    is_final = results.ok and all(flag["flag"] != "undecided" for flag in results.summary["flags"])
    if is_final and not any(results.figure_failures.values()) and (out / RECORD_FILE).exists():
        save_description(out, described, describe_status(results, is_running=False))
    return results, described


def _write_optuna(results: StudyResults) -> None:
    trials, database = results.out / "trials.csv", results.out / "optuna.db"
    if results.study.searches:
        table = trials_table(results.trial_rows).encode()
        if not (database.exists() and trials.exists() and trials.read_bytes() == table):
            write_optuna(database, search_names(results.study))
    else:
        trials.unlink(missing_ok=True)
        database.unlink(missing_ok=True)


def _write_figures(results: StudyResults) -> dict[str, dict[str, Chart]]:
    """The charts that were drawn, by section and file name. A failure costs only that chart."""
    colours, stems, failures = method_colours(results.groups), set[str](), results.figure_failures
    charts: dict[str, dict[str, Chart]] = {group.title: {} for group in results.groups}
    for group in results.groups:
        try:
            for name, chart in charts_of(group, colours):
                charts[group.title][unique_stem(f"{group.title} {name}", stems)] = chart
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
            path = self._folder / f"{unique_stem(name, self._stems)}.jsonl"
            write_local(path, b"\n".join([*self._lines, b""]))
        self._lines = []

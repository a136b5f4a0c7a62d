"""The steps of a run: prepare the study, compute what it lacks, and report."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from orchestrator.common.errors import InputError, first_line
from orchestrator.common.machine import this_machine
from orchestrator.common.progress import Progress, rough_sentence
from orchestrator.execution.capacity import local_precision
from orchestrator.execution.driver import run_rounds
from orchestrator.execution.executor import Executor
from orchestrator.execution.ray_executor import RayExecutor
from orchestrator.finished import save_receipt
from orchestrator.grid.document import Document, GridSource
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import ResourceSettings
from orchestrator.models.hub import quiet_downloads
from orchestrator.models.replies import StoredReplies, store_witness
from orchestrator.models.units import SourcedModel
from orchestrator.planning.changes import why_redone
from orchestrator.planning.estimates import SMOKE_FOLDER
from orchestrator.planning.input_names import NamedInputs
from orchestrator.planning.pending import PendingWork, downloads_of
from orchestrator.planning.record import hold_cells, open_store, save_record, trials_of
from orchestrator.planning.rehearsal import rehearse
from orchestrator.planning.rough_time import rough_time
from orchestrator.planning.study import Study, prepare_study
from orchestrator.planning.upgrade import read_pins
from orchestrator.report.figures.drawing import Chart, Panel, draw
from orchestrator.report.outputs import write_outputs
from orchestrator.report.scoring import StudyResults
from orchestrator.store.datasets import add_dataset
from orchestrator.store.output_folder import (
    RECORD_FILE,
    Activity,
    check_output_folder,
    claimed,
    output_folder,
    storage_errors,
)
from orchestrator.tracking.location import ensure_database, server_uri
from orchestrator.tracking.publish import mlflow_environment, publish

WORTH_A_WARNING = 120
"""A study that takes more seconds than this says so before it starts."""
SECONDS_BETWEEN_REPORTS, SECONDS_BEFORE_WARMING = 300, 10


def prepare(
    source: GridSource | Document,
    out: str | Path | None = None,
    store: str | Path | None = None,
    changes: Sequence[str] = (),
    refresh: bool = False,
    auto_precision: Callable[[ResourceSettings], str] = local_precision,
    smoke: bool = False,
) -> Study:
    """The checked and keyed study behind `run`, `plan` and `fetch`."""
    grid = Grid(source if isinstance(source, Document) else Document(source, changes), smoke)
    folder = output_folder(out, grid.name)
    check_output_folder(folder)
    within = SMOKE_FOLDER if smoke else ""
    folder, opened = folder / within, open_store(folder / within, store, within)
    pins = read_pins(folder, refresh)
    inputs = NamedInputs(grid.document.path, pins, opened, folder / RECORD_FILE)
    grid = inputs.with_named_plugins(grid)
    with quiet_downloads(True):
        return prepare_study(grid, folder, opened, pins, inputs, auto_precision)


def complete(
    study: Study, executor: Executor, progress: Progress, report: bool = True, is_local: bool = True
) -> StudyResults:
    """The work of `run`, on a prepared study."""
    for note in study.notes:
        progress.note(note)
    _recheck_servers(study, progress)
    pending, newly_trained = PendingWork.of(study), set[str]()
    with quiet_downloads(not progress.is_live):
        downloads_of([*study.cells, *pending.cells] if pending else [], fetch=True)
        if pending and study.inputs.forget_absent_downloads():  # their content can now be keyed
            planned = study.grid, study.out, study.store, study.pins, study.inputs
            again = prepare_study(*planned, executor.auto_precision)
            study = replace(again, restores_weights=study.restores_weights)
            pending = PendingWork.of(study)
    for reason in (*rehearse(study, pending), *why_redone(study, pending)):
        progress.note(reason)

    with claimed(study.out), storage_errors():
        _fill_store(study, progress)
        if pending:
            progress.note(_starting_line(study, pending))
            rough = rough_time(study, pending) if is_local else None
            if rough and rough.seconds > WORTH_A_WARNING:
                progress.note(rough_sentence(*rough))
            study.pins.machine = this_machine()
            write = partial(write_report, newly_trained=newly_trained, progress=progress)
            aside = isinstance(executor, RayExecutor)
            # Set for the whole run, or a block that ends during a report would unset it.
            with (
                mlflow_environment(restore_all=False),
                InterimReports(study.out, progress, write, aside) as reports,
            ):
                study = run_rounds(study, pending, executor, progress, reports.tick, newly_trained)
        save_record(study)
        with suppress(OSError):  # a finished study may be read from a store that is only readable
            hold_cells(study)
        Activity(study.out).clear()
        if not report:
            return StudyResults(study, newly_trained)
        return write_report(study, newly_trained, progress)


def _recheck_servers(study: Study, progress: Progress) -> None:
    served = (m for m in study.models.values() if isinstance(m, SourcedModel))
    for server, model in {model.entry.server: model for model in served}.items():
        replies = (
            StoredReplies(study.store, server.replies) if server and study.store.exists else {}
        )
        if replies and (note := model.entry.recheck(replies, model.secret)):
            progress.note(note)


def _starting_line(study: Study, pending: PendingWork) -> str:
    # By key, since all of a grid's searches may share one untuned baseline.
    untrained, unscored = (len({c.key for c in own}) for own in (pending.untrained, pending.cells))
    trials = f" after {study.trial_count} trials" if study.searches else ""
    size = f"{len(study.cells)} cell(s){trials}"
    return f"{study.grid.name}: {size}; now {untrained} to train and {unscored} to evaluate."


def _fill_store(study: Study, progress: Progress) -> None:
    store = study.store
    try:
        store.create()
    except OSError as error:
        raise InputError(
            f"Cannot write to the store {store.shown}: {first_line(error)} Choose another --store."
        ) from None
    for model in study.models.values():
        if isinstance(model, SourcedModel) and model.witness:
            store_witness(store, model.declared, model.witness)
    for dataset in study.datasets.values():
        add_dataset(store, dataset)
        for rows in dataset.splits.values():
            store.name_damage(rows.digest, progress.note)


def write_report(
    study: Study, newly_trained: Collection[str], progress: Progress, rebuild: bool = False
) -> StudyResults:
    results, described = write_outputs(study, newly_trained)
    if warning := publish(study.out, described, rebuild):
        progress.note(warning)
    results.is_published = not warning
    return results


def leave_receipt(results: StudyResults, request: str, started: float) -> None:
    """Not where files alone do not tell whether anything has changed: a function or a server may
    answer otherwise, a plug-in may read anything, and offline no revision pins the Hub's rows."""
    from huggingface_hub import constants

    study, store = results.study, results.study.store
    sourced = (model for model in study.models.values() if isinstance(model, SourcedModel))
    is_unpinned = constants.HF_HUB_OFFLINE and not all(d.origin for d in study.datasets.values())
    if study.grid.plugins or is_unpinned or any(m.witness or m.entry.server for m in sourced):
        return
    if study.grid.is_smoke or not (results.ok and results.is_published and store.files.is_local):
        return
    names = ["format.json", "data", "studies", "identities"]
    for cell in (
        *study.cells,
        *(trial for search in study.searches for trial in trials_of(search)),
    ):
        jobs = (job for target in cell.targets(cell.trained(store)) for job in cell.jobs(target))
        names += [f"cells/{cell.key}", *(f"evaluations/{job.key}" for job in jobs)]
    inputs = [*study.grid.document.paths, *study.inputs.local_paths]
    stored = (Path(store.root, name) for name in names)
    save_receipt(study.out, request, inputs, stored, study.notes, started)


def _warm_up(out: Path) -> None:
    """What the last report would otherwise spend seconds on, while all other cores are idle."""
    draw(Chart("", [Panel("", "")]))
    if not server_uri():
        ensure_database(out)


class InterimReports(ThreadPoolExecutor):
    """Leaving it waits for a report that is being written."""

    def __init__(
        self, out: Path, progress: Progress, write: Callable[[Study], object], aside: bool
    ) -> None:
        """`aside` writes on a thread, so that the scheduler goes on. That is not for a process
        that also computes units, since those set and restore global state."""
        super().__init__(1)
        self._activity, self._progress, self._write = Activity(out), progress, write
        self._aside, self._due = aside, time.monotonic() + SECONDS_BETWEEN_REPORTS
        self._warm_at = time.monotonic() + SECONDS_BEFORE_WARMING

    def tick(self, study: Study) -> None:
        self._activity.update(self._progress)
        if self._aside and time.monotonic() > self._warm_at:
            self._warm_at = math.inf
            self.submit(_warm_up, study.out)
        if time.monotonic() > self._due:
            self._due = math.inf
            if self._aside:
                self.submit(self._report, study)
            else:
                self._report(study)

    def _report(self, study: Study) -> None:
        started = time.monotonic()
        with suppress(OSError):  # no reason to stop training; the last report will tell
            self._write(study)
        share = 10 if self._aside else 100
        ended = time.monotonic()
        self._due = ended + max(SECONDS_BETWEEN_REPORTS, share * (ended - started))

"""The steps of a run: prepare the study, compute what it lacks, and report."""

import errno
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.common.errors import InputError, StorageError, first_line
from orchestrator.common.escaping import file_name
from orchestrator.common.machine import this_machine
from orchestrator.common.progress import Progress
from orchestrator.execution.capacity import local_precision
from orchestrator.execution.driver import run_rounds
from orchestrator.execution.executor import Executor
from orchestrator.execution.ray_executor import RayExecutor
from orchestrator.grid.document import Document
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import ResourceSettings
from orchestrator.models.hub import quiet_downloads
from orchestrator.models.replies import StoredReplies, store_witness
from orchestrator.models.units import SourcedModel
from orchestrator.planning.changes import why_redone
from orchestrator.planning.estimates import SMOKE_FOLDER, rough_seconds, rough_sentence
from orchestrator.planning.pending import PendingWork, downloads_of
from orchestrator.planning.record import RECORD_FILE, hold_cells, open_store, save_record
from orchestrator.planning.rehearsal import rehearse
from orchestrator.planning.study import Study, prepare_study
from orchestrator.planning.upgrade import NamedInputs, read_pins
from orchestrator.report.description import DescribedResults, read_description
from orchestrator.report.outputs import write_described, write_outputs
from orchestrator.report.results import Results
from orchestrator.store.datasets import add_dataset
from orchestrator.store.output_folder import Activity, check_output_folder, claimed
from orchestrator.tracking.publish import mlflow_environment, publish

GridSource = str | Path | Mapping[str, Any]
WORTH_A_WARNING = 120
"""A study that takes more seconds than this says so before it starts."""
SECONDS_BETWEEN_REPORTS = 300


def prepare(
    source: GridSource,
    out: str | Path | None = None,
    store: str | Path | None = None,
    changes: Sequence[str] = (),
    refresh: bool = False,
    auto_precision: Callable[[ResourceSettings], str] = local_precision,
    smoke: bool = False,
) -> Study:
    """The checked and keyed study behind `run`, `plan` and `fetch`."""
    grid = Grid(Document(source, changes), smoke)
    if "://" in str(out):
        raise InputError(
            "--out is a folder on this machine. To keep results in an object store, use --store."
        )
    folder = Path(out or Path("runs", file_name(grid.name))).expanduser().resolve()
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
) -> Results:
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
            seconds = rough_seconds(study, pending) if is_local else None
            if seconds and seconds > WORTH_A_WARNING:
                progress.note(rough_sentence(seconds))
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
            return Results(study, newly_trained)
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
) -> Results:
    results, described = write_outputs(study, newly_trained)
    if warning := publish(study.out, described, rebuild):
        progress.note(warning)
    return results


def report_described(out: Path, progress: Progress) -> Results | None:
    """Writes a finished study's files from its description. None if it has to be planned again."""
    if not ((described := read_description(out)) and write_described(out, described)):
        return None
    if warning := publish(out, described, rebuild=True):
        progress.note(warning)
    return DescribedResults(out, described)


@contextmanager
def storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = "Make room on the disk" if is_full else "Check the output folder and the store"
        raise StorageError(
            f"Cannot read or write the results: {first_line(error)}. {cure}, and run the same "
            "command again; what had been stored is safe."
        ) from error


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

    def tick(self, study: Study) -> None:
        self._activity.update(self._progress)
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

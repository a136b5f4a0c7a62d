"""The Python API. The command is a thin layer over it."""

import errno
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from orchestrator.attacking import EXAMPLES, as_files, attack_grid, attack_table
from orchestrator.common.errors import InputError, StorageError, first_line
from orchestrator.common.escaping import file_name
from orchestrator.common.machine import this_machine
from orchestrator.common.pins import Pins
from orchestrator.common.progress import Progress
from orchestrator.diagnosis import Finding, diagnose
from orchestrator.execution.capacity import local_precision
from orchestrator.execution.executor import Executor
from orchestrator.execution.in_process import InProcessExecutor
from orchestrator.execution.ray_executor import RayExecutor
from orchestrator.execution.rounds import run_rounds
from orchestrator.grid.document import Document
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import ResourceSettings
from orchestrator.models.hub import quiet_downloads
from orchestrator.planning.changes import why_redone
from orchestrator.planning.description import describe_plan
from orchestrator.planning.estimates import SMOKE_FOLDER
from orchestrator.planning.holding import hold_cells
from orchestrator.planning.inputs import Inputs
from orchestrator.planning.names import cell_names
from orchestrator.planning.pending import PendingWork, downloads_of
from orchestrator.planning.record import (
    identities_for,
    open_store,
    recorded_study,
    save_record,
    with_named_plugins,
)
from orchestrator.planning.rough_time import rough_seconds, rough_sentence
from orchestrator.planning.study import Study, prepare_study
from orchestrator.pruning import prune_study
from orchestrator.report.interim import InterimReports
from orchestrator.report.outputs import write_outputs
from orchestrator.report.results import Results
from orchestrator.report.status import describe_status
from orchestrator.store.datasets import add_dataset
from orchestrator.store.output_folder import Activity, FolderInUse, check_output_folder, claimed
from orchestrator.tracking.publish import mlflow_environment, publish

if TYPE_CHECKING:
    import pandas

GridSource = str | Path | Mapping[str, Any]
WORTH_A_WARNING = 120
"""A study that takes more seconds than this says so before it starts."""


def run(
    grid: GridSource,
    out: str | Path | None = None,
    *,
    address: str | None = None,
    store: str | Path | None = None,
    changes: Sequence[str] = (),
    refresh: bool = False,
    smoke: bool = False,
    quiet: bool = False,
    ray: bool = True,
    restore_weights: bool = False,
    on_results: Callable[[Results], None] | None = None,
) -> Results:
    """Compute what the store lacks, write the output folder and MLflow, and return the results.

    `grid` is a YAML file or its content as a dict; `changes` are the command's `--set` values. Ray
    is joined at `address`, used if already started, or else started privately; `ray=False` computes
    the same numbers in this process. `smoke` takes the grid through a few steps, in `out`/smoke.
    `restore_weights` trains again the cells whose weights were removed, though they are scored.
    `on_results` is called with the results before a joined cluster is left. Bad input raises
    `InputError` before any work. A failed cell raises nothing: see `Results.ok` and `.summary`.
    """
    executor = (RayExecutor if ray else InProcessExecutor)(address, Progress(quiet).note)
    is_local = (address or os.environ.get("RAY_ADDRESS") or "local") == "local"
    with executor:
        study = prepare(grid, out, store, changes, refresh, executor.auto_precision, smoke)
        study = replace(study, restores_weights=restore_weights)
        results = complete(study, executor, Progress(quiet, bars_allowed=ray), is_local=is_local)
        if on_results:
            on_results(results)
    return results


def attack(
    model: Any,
    data: Any,
    *,
    tokenizer: Any = None,
    labels: Sequence[str] | None = None,
    examples: int = EXAMPLES,
    changes: Sequence[str] = (),
    quiet: bool = False,
) -> "pandas.DataFrame":
    """Test one model in this process, and return a table with a row for each evaluation.

    `model` is a Hub id or folder, a transformers model with its `tokenizer`, a pipeline, a
    scikit-learn classifier, or a function from a list of texts to scores or labels. `labels` names
    the class of each output. `data` is a preset or path, a DataFrame, or (text, label) pairs.
    `table.attrs` has the `verdict`, the `flags` and the `broken` examples. No file is left behind.

    Examples:
        >>> def keyword(texts):
        ...     return [[0.5, text.count("splendid")] for text in texts]
        >>> rows = [("a splendid film", "good"), ("a dull film", "bad")]
        >>> table = attack(keyword, rows, labels=["bad", "good"], quiet=True)
        >>> table.loc[["clean", "audited"], "accuracy"].tolist()
        [1.0, 0.5]
    """
    if labels is None and hasattr(model, "classes_"):
        labels = [str(label) for label in model.classes_]
    with (
        TemporaryDirectory() as scratch,
        as_files(model, data, tokenizer, Path(scratch)) as (model_name, data_name),
        InProcessExecutor(None, Progress(quiet).note) as executor,
    ):
        grid = attack_grid(model_name, data_name, labels, examples, changes)
        study = prepare(grid, Path(scratch, "out"), auto_precision=executor.auto_precision)
        progress = Progress(quiet, bars_allowed=False)
        return attack_table(complete(study, executor, progress, report=False))


def plan(
    grid: GridSource,
    out: str | Path | None = None,
    *,
    store: str | Path | None = None,
    changes: Sequence[str] = (),
    refresh: bool = False,
) -> dict[str, Any]:
    """Check the grid, its data and its models, and list the cells with their status."""
    with quiet_downloads(True):
        study = prepare(grid, out, store, changes, refresh)
        described = describe_plan(study)
    is_done = all(cell["status"] == "done" for cell in described["cells"])
    pending = PendingWork() if is_done else PendingWork.of(study)
    described["estimate"]["rough_seconds"] = rough_seconds(study, pending)
    return described | {"redone": why_redone(study, pending)}


def fetch(grid: GridSource, out: str | Path | None = None, *, changes: Sequence[str] = ()) -> None:
    """Download all that the grid needs into the usual caches, for nodes without a network."""
    study = prepare(grid, out, changes=changes)
    downloads_of(study.cells, fetch=True)
    study.pins.save_revisions()


def doctor(
    grid: GridSource | None = None,
    out: str | Path | None = None,
    *,
    address: str | None = None,
    store: str | Path | None = None,
    changes: Sequence[str] = (),
    on_finding: Callable[[Finding], None] = lambda _: None,
) -> list[Finding]:
    """Try this machine, or the cluster at `address`: devices, downloads, the store and MLflow.

    Each finding has a `subject`, whether it is `ok`, and a `detail`. No result is stored.
    """
    findings = []
    with RayExecutor(address) as executor:
        planned = grid and partial(
            prepare, grid, out, store, changes, False, executor.auto_precision
        )
        for finding in diagnose(executor, planned or None, store):
            findings.append(finding)
            on_finding(finding)
    return findings


def status(out: str | Path, *, store: str | Path | None = None) -> dict[str, Any]:
    """How far the study in this folder is, whether it is running, and what has failed."""
    return describe_status(Results(recorded_study(out, store)))


def rebuild(out: str | Path, *, store: str | Path | None = None, quiet: bool = False) -> Results:
    """Rebuild the folder's tables, figures and MLflow from the store, finished or not."""
    study, progress = recorded_study(out, store), Progress(quiet)
    try:
        with claimed(study.out), _storage_errors():
            return _report(study, (), progress, rebuild=True)
    except FolderInUse:
        progress.note("A run is using this folder, and keeps its files current: none was written.")
        return Results(study)


def prune(
    out: str | Path,
    *,
    yes: bool = False,
    store: str | Path | None = None,
    finished: bool = False,
    unclaimed: bool = False,
) -> dict[str, Any]:
    """Free the weights of losing trials, and of cells that have left the grid. Scores stay.

    Without `yes` it only says what would go. `finished` adds the grid's own cells, and `unclaimed`
    those that no study is known to use. What another study holds is always kept.
    """
    study = recorded_study(out, store)
    if not yes:
        return prune_study(study, False, finished, unclaimed)
    try:
        with claimed(study.out), _storage_errors():
            # Read again, since a run may have ended before the folder was ours.
            return prune_study(recorded_study(out, store), True, finished, unclaimed)
    except FolderInUse:
        raise InputError(f"A run is using {study.out}. Prune when it has ended.") from None


def export(
    out: str | Path,
    to: str | Path | None = None,
    *,
    store: str | Path | None = None,
    dataset: str | None = None,
    model: str | None = None,
    method: str | None = None,
    seed: int | None = None,
    cell: str | None = None,
    quiet: bool = False,
) -> Path:
    """Write a cell's model as a Hugging Face folder: the best of the cells that match."""
    from orchestrator.exporting import choose, export_cell

    results = Results(recorded_study(out, store))
    wanted = {"dataset": dataset, "model": model, "method": method, "seed": seed, "cell": cell}
    scores, how = choose(results, wanted)
    name = cell_names(results.study.cells)[scores.planned]
    destination = Path(to or results.out / "export" / file_name(name)).expanduser().resolve()
    with quiet_downloads(True):
        caveat = export_cell(results, scores, how, destination)
    Progress(quiet).note(f"Exported {name}. {how} {caveat}".strip())
    return destination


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
    pins, identities = Pins(folder, refresh), identities_for(folder, opened)
    grid, inputs = (
        with_named_plugins(grid, identities),
        Inputs(grid.document.path, pins, identities, opened),
    )
    with quiet_downloads(True):
        return prepare_study(grid, folder, opened, pins, inputs, auto_precision)


def complete(
    study: Study, executor: Executor, progress: Progress, report: bool = True, is_local: bool = True
) -> Results:
    """The work of `run`, on a prepared study."""
    for note in study.notes:
        progress.note(note)
    pending, newly_trained = PendingWork.of(study), set[str]()
    with quiet_downloads(not progress.is_live):
        downloads_of([*study.cells, *pending.cells] if pending else [], fetch=True)
        if pending and study.inputs.forget_absent_downloads():  # their content can now be keyed
            planned = study.grid, study.out, study.store, study.pins, study.inputs
            again = prepare_study(*planned, executor.auto_precision)
            study = replace(again, restores_weights=study.restores_weights)
            pending = PendingWork.of(study)
    for reason in why_redone(study, pending):
        progress.note(reason)

    with claimed(study.out), _storage_errors():
        _fill_store(study, progress)
        if pending:
            progress.note(_starting_line(study, pending))
            seconds = rough_seconds(study, pending) if is_local else None
            if seconds and seconds > WORTH_A_WARNING:
                progress.note(rough_sentence(seconds))
            study.pins.machine = this_machine()
            write = partial(_report, newly_trained=newly_trained, progress=progress)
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
        return _report(study, newly_trained, progress)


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
    for dataset in study.datasets.values():
        add_dataset(store, dataset)
        for rows in dataset.splits.values():
            store.name_damage(rows.digest, progress.note)


def _report(
    study: Study, newly_trained: Collection[str], progress: Progress, rebuild: bool = False
) -> Results:
    results = write_outputs(study, newly_trained)
    if warning := publish(results, rebuild):
        progress.note(warning)
    return results


@contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = "Make room on the disk" if is_full else "Check the output folder and the store"
        raise StorageError(
            f"Cannot read or write the results: {first_line(error)}. {cure}, and run the same "
            "command again; what had been stored is safe."
        ) from error

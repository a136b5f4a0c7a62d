"""The Python API. The command is a thin layer over it.

Each function imports what it needs, so that reading a finished study does not wait for torch.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from orchestrator.common.errors import InputError
from orchestrator.common.escaping import file_name
from orchestrator.common.progress import Progress
from orchestrator.finished import report_described, request_of, unchanged_results
from orchestrator.grid.document import Document, GridSource
from orchestrator.report.description import described_status
from orchestrator.report.results import Results
from orchestrator.store.output_folder import (
    RECORD_FILE,
    FolderInUse,
    claimed,
    is_in_use,
    output_folder,
    storage_errors,
)

if TYPE_CHECKING:
    import pandas

    from orchestrator.diagnosis import Finding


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
    also_stores: Sequence[str | Path] = (),
    on_results: Callable[[Results], None] | None = None,
) -> Results:
    """Compute what the store lacks, write the output folder and MLflow, and return the results.

    `grid` is a YAML file or its content as a dict; `changes` are the command's `--set` values. Ray
    is joined at `address`, used if already started, or else started privately; `ray=False` computes
    the same numbers in this process. `smoke` takes the grid through a few steps, in `out`/smoke.
    `restore_weights` trains again the cells whose weights were removed, though they are scored.
    Finished work is taken from `also_stores`, which are never written to.
    `on_results` is called with the results before a joined cluster is left. Bad input raises
    `InputError` before any work. A failed cell raises nothing: see `Results.ok` and `.summary`.
    """
    started, document = time.time(), Document(grid, changes)
    request = request_of(document, store=store, smoke=smoke, address=address, ray=ray)
    folder = output_folder(out, str(document.data.get("name") or document.name))
    is_plain = not (refresh or smoke or restore_weights or also_stores)
    if is_plain and (unchanged := unchanged_results(folder, request, Progress(quiet))):
        if on_results:
            on_results(unchanged)
        return unchanged

    from orchestrator.execution.in_process import InProcessExecutor
    from orchestrator.execution.ray_executor import RayExecutor
    from orchestrator.planning.joining import joined
    from orchestrator.running import complete, leave_receipt, prepare

    executor = (RayExecutor if ray else InProcessExecutor)(address, Progress(quiet).note)
    is_local = (address or os.environ.get("RAY_ADDRESS") or "local") == "local"
    with executor:
        study = prepare(document, out, store, (), refresh, executor.auto_precision, smoke)
        study = replace(study, restores_weights=restore_weights)
        with storage_errors():
            study = joined(study, also_stores)
        results = complete(study, executor, Progress(quiet, bars_allowed=ray), is_local=is_local)
        leave_receipt(results, request, started)
        if on_results:
            on_results(results)
    return results


def attack(
    model: Any,
    data: Any,
    *,
    tokenizer: Any = None,
    labels: Sequence[str] | None = None,
    examples: int | None = None,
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
    from orchestrator.attacking import as_files, attack_grid, attack_table, is_plain_wrapper
    from orchestrator.execution.in_process import InProcessExecutor
    from orchestrator.running import complete, prepare

    if labels is None and hasattr(model, "classes_"):
        labels = [str(label) for label in model.classes_]
    if is_plain_wrapper(model) and hasattr(model, "max_length"):
        changes = [f"training.max_length={model.max_length}", *changes]
    with (
        TemporaryDirectory() as scratch,
        as_files(model, data, tokenizer, labels, Path(scratch)) as (model_name, data_name),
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
    from orchestrator.models.hub import quiet_downloads
    from orchestrator.planning.changes import why_redone
    from orchestrator.planning.description import describe_plan
    from orchestrator.planning.pending import PendingWork
    from orchestrator.planning.rehearsal import rehearse
    from orchestrator.planning.rough_time import rough_time
    from orchestrator.running import prepare

    with quiet_downloads(True):
        study = prepare(grid, out, store, changes, refresh)
        described = describe_plan(study)
    is_done = all(cell["status"] == "done" for cell in described["cells"])
    pending = PendingWork() if is_done else PendingWork.of(study)
    described["notes"] += rehearse(study, pending)
    seconds, device = rough_time(study, pending) or (None, None)
    described["estimate"] |= {"rough_seconds": seconds, "rough_on": device}
    return described | {"redone": why_redone(study, pending)}


def fetch(grid: GridSource, out: str | Path | None = None, *, changes: Sequence[str] = ()) -> None:
    """Download all that the grid needs into the usual caches, for nodes without a network."""
    from orchestrator.planning.pending import downloads_of
    from orchestrator.running import prepare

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
    on_finding: Callable[["Finding"], None] = lambda _: None,
) -> list["Finding"]:
    """Try this machine, or the cluster at `address`: devices, downloads, the store and MLflow.

    Each finding has a `subject`, whether it is `ok`, and a `detail`. No result is stored.
    """
    from orchestrator.diagnosis import diagnose
    from orchestrator.execution.ray_executor import RayExecutor
    from orchestrator.running import prepare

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
    folder = Path(out).expanduser().resolve()
    is_running = (folder / RECORD_FILE).is_file() and is_in_use(folder)
    if not is_running and (described := described_status(folder)):
        return described

    from orchestrator.planning.record import recorded_study
    from orchestrator.report.scoring import StudyResults
    from orchestrator.report.status import describe_status

    return describe_status(StudyResults(recorded_study(out, store)), is_running)


def rebuild(out: str | Path, *, store: str | Path | None = None, quiet: bool = False) -> Results:
    """Rebuild the folder's tables, figures and MLflow from what it has finished."""
    folder, progress = Path(out).expanduser().resolve(), Progress(quiet)
    with suppress(FolderInUse):
        if described_status(folder):
            with claimed(folder), storage_errors():
                if results := report_described(folder, progress):
                    return results

    from orchestrator.planning.record import read_record, recorded_study
    from orchestrator.report.scoring import StudyResults
    from orchestrator.running import write_report

    read_record(out, store)  # so that no folder is made where there is no study
    try:
        with claimed(folder), storage_errors():
            return write_report(recorded_study(out, store), (), progress, rebuild=True)
    except FolderInUse:
        progress.note("A run is using this folder, and keeps its files current: none was written.")
        return StudyResults(recorded_study(out, store))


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
    from orchestrator.planning.record import recorded_study
    from orchestrator.pruning import prune_study

    study = recorded_study(out, store)
    if not yes:
        return prune_study(study, False, finished, unclaimed)
    try:
        with claimed(study.out), storage_errors():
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
    from orchestrator.models.hub import quiet_downloads
    from orchestrator.planning.names import cell_names
    from orchestrator.planning.record import recorded_study
    from orchestrator.report.scoring import StudyResults

    results = StudyResults(recorded_study(out, store))
    wanted = {"dataset": dataset, "model": model, "method": method, "seed": seed, "cell": cell}
    scores, how = choose(results, wanted)
    name = cell_names(results.study.cells)[scores.planned]
    destination = Path(to or results.out / "export" / file_name(name)).expanduser().resolve()
    with quiet_downloads(True):
        caveat = export_cell(results, scores, how, destination)
    Progress(quiet).note(f"Exported {name}. {how} {caveat}".strip())
    return destination


def bundle(
    out: str | Path, to: str | Path, *, weights: bool = False, store: str | Path | None = None
) -> Path:
    """Write a finished study as one zip file that names no folder, for `verify`.

    It holds the data's rows and every record. `weights` adds those of the grid's cells.
    """
    from orchestrator.bundles.packing import write_bundle
    from orchestrator.planning.record import recorded_study

    target = Path(to).expanduser().resolve()
    with storage_errors():
        write_bundle(recorded_study(out, store), target, weights)
    return target


def verify(
    file: str | Path, to: str | Path | None = None, *, run_plugins: bool = False
) -> dict[str, Any]:
    """Make a bundle's tables again from its records, and ask its weights about the stored texts.

    The result's `differences` is empty if all agree. `to` keeps the study, with the report that
    was made. A bundle's code runs only with `run_plugins`.
    """
    from orchestrator.bundles.verifying import verify_bundle
    from orchestrator.models.hub import quiet_downloads

    kept = Path(to).expanduser().resolve() if to else None
    if kept and kept.exists() and (kept.is_file() or any(kept.iterdir())):
        raise InputError(f"{kept} exists and is not empty. Choose another with --to.")
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=kept and kept.parent) as scratch, quiet_downloads(True):
        folder = Path(scratch, "study").resolve()
        found = verify_bundle(Path(file).expanduser(), folder, run_plugins)
        if kept:
            folder.replace(kept)
    return found


def sample(
    out: str | Path,
    to: str | Path,
    *,
    size: int = 150,
    seed: int = 0,
    store: str | Path | None = None,
) -> int:
    """Write a CSV file of texts that fooled a model, mixed with originals, for people to label.

    It returns the number of texts. Which is which stays in `out`.
    """
    from orchestrator.planning.record import recorded_study
    from orchestrator.rating import write_sample

    with storage_errors():
        return write_sample(recorded_study(out, store), Path(to).expanduser(), size, seed)


def ratings(out: str | Path, *files: str | Path) -> list[dict[str, Any]]:
    """For each attack, the share of its texts that people gave the original's label.

    Each file is one person's copy of a `sample`. The row `originals` is the control.
    """
    from orchestrator.rating import read_ratings

    return read_ratings(Path(out).expanduser(), [Path(file).expanduser() for file in files])

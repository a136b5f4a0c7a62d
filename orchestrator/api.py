"""The Python API. The command is a thin layer over it."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.execution.cluster import Cluster, local_gpu_precision
from orchestrator.execution.worker import Failure
from orchestrator.grid.document import Document
from orchestrator.grid.expansion import Grid
from orchestrator.hub import quiet_downloads
from orchestrator.pins import Pins
from orchestrator.planning.backlog import Backlog, check_downloads, describe_plan
from orchestrator.planning.study import Study, prepare_study
from orchestrator.progress import Progress
from orchestrator.report.escaping import file_name
from orchestrator.report.outputs import check_output_folder, claimed, write_outputs
from orchestrator.report.results import Results
from orchestrator.store.store import Store
from orchestrator.tracking.publish import publish

GridSource = str | Path | Mapping[str, Any]
SECONDS_BETWEEN_REPORTS = 300


def run(
    grid: GridSource,
    out: str | Path | None = None,
    *,
    address: str | None = None,
    store: str | Path | None = None,
    changes: Sequence[str] = (),
    refresh: bool = False,
    quiet: bool = False,
) -> Results:
    """Compute what the store lacks, write the output folder and MLflow, and return the results.

    `grid` is a YAML file or its content as a dict; `changes` are the command's `--set` values. Ray
    is joined at `address`, used if already started, or else started privately. Bad input raises
    `InputError` before any work. A failed cell raises nothing: see `Results.ok` and `.summary`.
    """
    progress = Progress(quiet)
    with Cluster(address) as cluster:
        study = prepare(grid, out, store, changes, refresh, cluster.gpu_precision)
        for note in study.notes:
            progress.note(note)
        backlog = Backlog.of(study)
        for name in study.store.damaged:
            progress.note(f"{study.store.root}/{name} is damaged, and is treated as missing.")
        with quiet_downloads(not progress.is_live):
            check_downloads(backlog.cells, fetch=True)
        failures: dict[str, Failure] = {}

        def report() -> Results:
            results = write_outputs(study, failures, frozenset(c.key for c in backlog.untrained))
            if warning := publish(results, study.pins.study):
                progress.note(warning)
            return results

        with claimed(study):
            if backlog.cells:
                progress.note(
                    f"{study.grid.name}: {len(study.cells)} cell(s), {len(backlog.untrained)} to "
                    f"train and {len(backlog.cells)} to evaluate."
                )
                cluster.connect()
                from orchestrator.execution.driver import Driver  # it imports Ray

                driver = Driver(study, backlog, progress, failures, _now_and_then(report))
                study.pins.save()  # only now, so that a refused run pins nothing
                with progress:
                    driver.run()
                cluster.close()
            return report()


def plan(
    grid: GridSource,
    out: str | Path | None = None,
    *,
    store: str | Path | None = None,
    changes: Sequence[str] = (),
    refresh: bool = False,
) -> dict[str, Any]:
    """Check the grid, its data and its models, and list the cells with their status."""
    return describe_plan(prepare(grid, out, store, changes, refresh))


def fetch(grid: GridSource, out: str | Path | None = None, *, changes: Sequence[str] = ()) -> None:
    """Download all that the grid needs into the usual caches, for nodes without a network."""
    study = prepare(grid, out, changes=changes)
    check_downloads(study.cells, fetch=True)


def prepare(
    source: GridSource,
    out: str | Path | None = None,
    store: str | Path | None = None,
    changes: Sequence[str] = (),
    refresh: bool = False,
    gpu_precision: Callable[[], str] = local_gpu_precision,
) -> Study:
    """The checked and keyed study behind all three commands."""
    grid = Grid(Document(source, changes))
    folder = Path(out or Path("runs", file_name(grid.name))).expanduser().resolve()
    check_output_folder(folder)
    root = str(store or folder / "store")
    opened = Store(root.rstrip("/") if "://" in root else str(Path(root).expanduser().resolve()))
    with quiet_downloads(True):
        return prepare_study(grid, folder, opened, Pins(folder, refresh), gpu_precision)


def _now_and_then(report: Callable[[], object]) -> Callable[[], None]:
    """Keeps the tables and MLflow current during a long study, in a small share of its time."""
    due = time.monotonic() + SECONDS_BETWEEN_REPORTS

    def tick() -> None:
        nonlocal due
        if (started := time.monotonic()) > due:
            report()
            due = time.monotonic() + max(
                SECONDS_BETWEEN_REPORTS, 100 * (time.monotonic() - started)
            )

    return tick

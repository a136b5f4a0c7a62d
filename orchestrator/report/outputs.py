"""The files that a run leaves in its output folder."""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.errors import InputError
from orchestrator.execution.worker import Failure
from orchestrator.grid.resolved import resolved_yaml
from orchestrator.pins import PINS_FILE
from orchestrator.planning.study import Study
from orchestrator.report.escaping import file_name, spreadsheet
from orchestrator.report.names import cell_names
from orchestrator.report.rendering import to_markdown
from orchestrator.report.results import COLUMNS, Results
from orchestrator.report.scores import score_cell
from orchestrator.store.files import write_local

WRITTEN = ("results.csv", "summary.json", "tables.md", "grid.yaml", "examples", "mlflow.db")


def check_output_folder(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Choose a folder with --out.")
    is_ours = (out / PINS_FILE).exists() or (out / "store" / "format.json").exists()
    if not is_ours and (taken := [name for name in WRITTEN if (out / name).exists()]):
        raise InputError(
            f"{out} is not a study's folder, and a run would overwrite its {', '.join(taken)}. "
            "Choose another with --out."
        )


@contextmanager
def claimed(study: Study) -> Iterator[None]:
    """Set up the output folder and keep other runs out of it."""
    lock = FileLock(study.out / ".lock")
    try:
        study.out.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
        study.store.create()
    except Timeout:
        raise InputError(
            f"Another run is using {study.out}. Wait, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write the results: {error}. Choose another --out or --store."
        ) from None
    try:
        yield
    finally:
        lock.release()


def write_outputs(
    study: Study, failures: Mapping[str, Failure], newly_trained: frozenset[str]
) -> Results:
    study.pins.save()
    cells = []
    written: set[Path] = set()
    names = cell_names(study.cells)
    for planned in study.cells:
        scores, examples = score_cell(planned, study.store, failures)
        cells.append(scores)
        if examples:
            stem = f"{file_name(names[planned])}-{planned.key[:8]}"
            path = study.out / "examples" / f"{stem}.jsonl"
            if path in written:  # names that differ only in what a file name cannot hold
                path = path.with_stem(f"{stem}-{len(written)}")
            write_local(path, "".join(json.dumps(record) + "\n" for record in examples))
            written.add(path)
    for stale in set((study.out / "examples").glob(f"*-{'[0-9a-f]' * 8}*.jsonl")) - written:
        stale.unlink()

    results = Results(study.grid.name, study.out, cells, newly_trained)
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerows([COLUMNS, *(map(spreadsheet, row.values()) for row in results.rows)])
    write_local(study.out / "results.csv", table.getvalue())
    write_local(study.out / "summary.json", json.dumps(results.summary, indent=2) + "\n")
    write_local(study.out / "tables.md", to_markdown(results.name, results.sections))
    if study.grid.document.file != study.out / "grid.yaml":
        revisions = {name: model.revision for name, model in study.models.items()}
        write_local(study.out / "grid.yaml", resolved_yaml(study.grid, revisions))
    return results

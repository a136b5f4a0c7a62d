"""What can be done for a finished study without planning it, and so without importing torch.

A run that leaves nothing to do writes a receipt: what was asked, and a key of the sizes and times
of all the files that it rested on. While both still hold, planning would find nothing to do.
"""

import hashlib
import json
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR
from typing import Any

from orchestrator.common.files import write_local
from orchestrator.common.progress import Progress
from orchestrator.grid.document import Document
from orchestrator.report.description import read_description
from orchestrator.report.files import write_described, write_summary
from orchestrator.report.results import Results
from orchestrator.store.output_folder import LOCK_FILE, claimed, storage_errors
from orchestrator.tracking.publish import publish

RECEIPT_FILE = ".receipt.json"
PACKAGES = ("orchestrator", "evaluators", "trainers", "search_spaces")
VARIABLES = (
    "ORCHESTRATOR_",
    "MLFLOW_",
    "HF_",
    "NLTK_",
    "TA_",
    "TFHUB_",
    "WNSEARCH",
    "HOME",
    "XDG_",
)
CLOCK_SKEW = 2
"""The seconds by which a file server's clock may lag."""


def request_of(document: Document, **options: Any) -> str:
    """A key of all that a run is told, and of the libraries that are installed."""
    variables = {name: v for name, v in sorted(os.environ.items()) if name.startswith(VARIABLES)}
    installed = sys.executable, Path(sysconfig.get_path("purelib")).stat().st_mtime_ns
    asked = document.data, document.name, document.folder, Path.cwd(), options, variables, installed
    return hashlib.sha256(ascii(asked).encode()).hexdigest()


def save_receipt(
    out: Path,
    request: str,
    inputs: Iterable[Path],
    stored: Iterable[Path],
    notes: Sequence[str],
    started: float,
) -> None:
    """Not if an input has changed since `started`: the results may be those of what it was."""
    read = sorted({*map(str, inputs), *(str(Path(__file__).parents[1] / p) for p in PACKAGES)})
    with suppress(OSError):
        if all(status.st_ctime < started - CLOCK_SKEW for _, status in _walk(read, folders=True)):
            paths = [*read, *sorted(set(map(str, stored)))]
            state = {"request": request, "paths": paths, "stamp": _stamp(out, paths)}
            write_local(out / RECEIPT_FILE, json.dumps(state | {"notes": notes}))


def unchanged_results(out: Path, request: str, progress: Progress) -> Results | None:
    """None if the study has to be planned."""
    try:
        receipt = json.loads((out / RECEIPT_FILE).read_bytes())
        if receipt["request"] != request or receipt["stamp"] != _stamp(out, receipt["paths"]):
            return None
    except (OSError, ValueError, KeyError, TypeError):
        return None
    with claimed(out), storage_errors():
        if not (described := read_description(out)):
            return None
        write_summary(out, described)
    for note in receipt["notes"]:
        progress.note(note)
    return Results(out, described)


def report_described(out: Path, progress: Progress) -> Results | None:
    """Writes a finished study's files from its description. None if it has to be planned again."""
    if not ((described := read_description(out)) and write_described(out, described)):
        return None
    if warning := publish(out, described, rebuild=True):
        progress.note(warning)
    return Results(out, described)


def _stamp(out: Path, paths: Sequence[str]) -> str:
    apart = {RECEIPT_FILE, LOCK_FILE, "summary.json", "store", "smoke", "export"}
    outputs = [str(path) for path in sorted(out.iterdir()) if path.name not in apart]
    files = _walk([*paths, *outputs], folders=False)
    stamps = [(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in files]
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def _walk(paths: Iterable[str], folders: bool) -> Iterator[tuple[str, os.stat_result]]:
    """Links are followed. A loop of them ends in an `OSError`."""
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            is_folder = S_ISDIR((status := os.stat(path)).st_mode)  # noqa: PTH116
            if folders or not is_folder:
                yield path, status
            if is_folder:
                names = sorted(set(os.listdir(path)) - {"__pycache__"})  # noqa: PTH208
                yield from _walk((f"{path}/{name}" for name in names), folders)

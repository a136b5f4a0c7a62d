"""A study's output folder: whose it is, who is writing to it, and how far they are."""

import errno
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from orchestrator.common.errors import InputError, StorageError, first_line
from orchestrator.common.escaping import file_name
from orchestrator.common.files import write_local
from orchestrator.common.pins import PINS_FILE
from orchestrator.common.progress import Progress

WRITTEN = (
    *("results.csv", "summary.json", "tables.md", "tables.tex", "grid.yaml", "examples"),
    *("mlflow.db", "report.html", "statistics.csv", "trials.csv", "optuna.db", "study.json"),
)
RECORD_FILE, LOCK_FILE, ACTIVITY_FILE = "study.json", ".lock", ".running.json"
SECONDS_BETWEEN_UPDATES = 2


class FolderInUse(InputError):
    pass


def output_folder(out: str | Path | None, name: str) -> Path:
    if "://" in str(out):
        raise InputError(
            "--out is a folder on this machine. To keep results in an object store, use --store."
        )
    return Path(out or Path("runs", file_name(name))).expanduser().resolve()


def check_output_folder(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Choose a folder with --out.")
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and "runtime_resources" in out.parts:
        raise InputError(
            f"{out} is in the job's working directory, which Ray deletes when the job ends. Give "
            "--out a folder that lasts."
        )
    is_ours = any((out / name).exists() for name in (PINS_FILE, LOCK_FILE, "store/format.json"))
    if not is_ours and (taken := [name for name in WRITTEN if (out / name).exists()]):
        raise InputError(
            f"{out} is not a study's folder, and a run would overwrite its {', '.join(taken)}. "
            "Choose another with --out."
        )


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Make the folder and keep other runs out of it. The lock ends with the process that has it."""
    lock = FileLock(out / LOCK_FILE)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0.5)  # `status` holds it for a moment
    except Timeout:
        raise FolderInUse(f"Another run is using {out}. Wait, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"Cannot write the results: {error}. Choose another --out.") from None
    try:
        for pattern in (".*.partial", "*/.*.partial", f".{'[0-9a-f]' * 32}.db*"):
            for leftover in out.glob(pattern):  # of a run that was killed while writing
                if leftover.parent.name != "store":
                    leftover.unlink()
        yield
    finally:
        lock.release()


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


def is_in_use(out: Path) -> bool:
    try:
        with FileLock(out / LOCK_FILE, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # such as a folder that is only readable
        return False


class Activity:
    """What the driver is doing, for `status`. A driver that is killed leaves the file behind."""

    def __init__(self, out: Path) -> None:
        self._path, self._written = out / ACTIVITY_FILE, 0.0

    def update(self, progress: Progress) -> None:
        if time.monotonic() - self._written > SECONDS_BETWEEN_UPDATES:
            now = {"time": time.time(), "training": progress.running, "examples": progress.examples}
            with suppress(OSError):
                write_local(self._path, json.dumps(now))
            self._written = time.monotonic()

    def read(self) -> dict[str, Any]:
        try:
            return json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            return {}

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)

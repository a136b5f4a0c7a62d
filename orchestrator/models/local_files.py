"""Files of the user's, with what they held when the study was planned."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.common.errors import InputError, missing_path
from orchestrator.common.keys import code_key, file_hash, key_of
from orchestrator.common.pins import Pins, stamp_of

Pinned = dict[str, dict[str, Any]]
"""For each file's name, its `sha256` and the `stamp` that it had when that was computed."""


@dataclass(frozen=True)
class LocalFile:
    """A file, or some files of a folder."""

    source: str
    identity: str
    pinned: Pinned = field(default_factory=dict, compare=False, repr=False)
    is_folder: bool = False

    def files(self) -> dict[str, Path]:
        path = Path(self.source)
        return {name: path / name for name in self.pinned} if self.is_folder else {path.name: path}

    def check_unchanged(self) -> None:
        planned = self.pinned or {Path(self.source).name: {"sha256": self.identity}}
        check_unchanged(self.source, self.files(), planned)


def pin_file(path: Path, pins: Pins) -> LocalFile:
    if path.is_dir():
        return pin_folder(path, ["."], pins)
    if not path.exists():
        raise missing_path(path, "Paths are relative to the grid's file.")
    pinned = pins.file(path)
    return LocalFile(str(path), pinned["sha256"], {path.name: pinned})


def pin_folder(folder: Path, names: Sequence[str], pins: Pins) -> LocalFile:
    """A Python file enters the identity by its code, so that a new comment redoes nothing."""
    files: dict[str, Path] = {}
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{name} is not within {folder}. Move or link it there.")
        if not (path := folder / name).exists():
            raise missing_path(path, f"Name files that are within {folder}.")
        inner = (f for f in path.rglob("*") if f.is_file() and "__pycache__" not in f.parts)
        files |= {str(f.relative_to(folder)): f for f in (inner if path.is_dir() else [path])}
    pinned = {name: pins.file(file) for name, file in sorted(files.items())}
    hashes = {name: file["sha256"] for name, file in pinned.items()}
    for name in (name for name in files if name.endswith(".py")):
        with suppress(SyntaxError, ValueError):  # running it will say where the fault is
            hashes[name] = code_key(files[name].read_bytes())
    return LocalFile(str(folder), key_of(files=hashes), pinned, is_folder=True)


def content_key(pinned: Pinned) -> str:
    return key_of(files={name: file["sha256"] for name, file in pinned.items()})


def check_unchanged(source: str, files: Mapping[str, Path], pinned: Pinned) -> None:
    for name in sorted({*files, *pinned}):
        if name not in files or name not in pinned or not _holds(files[name], pinned[name]):
            raise changed_error(source, name)


def changed_error(source: str, name: str) -> InputError:
    return InputError(
        f"{source} has changed since the study was planned ({name}), so it is not what the "
        "results are filed under. Put it back, or let whatever writes to it finish and run the "
        "study again."
    )


def current_hash(path: Path) -> str:
    return _hash(path, tuple(stamp_of(path)))


def _holds(path: Path, pinned: Mapping[str, Any]) -> bool:
    try:
        return stamp_of(path) == pinned.get("stamp") or current_hash(path) == pinned["sha256"]
    except FileNotFoundError:
        return False


@cache
def _hash(path: Path, _stamp: tuple[int, ...]) -> str:
    return file_hash(path)

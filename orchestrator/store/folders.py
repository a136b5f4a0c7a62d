"""Folders that count only once a manifest beside them lists their files."""

import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.common.files import Files

Manifest = dict[str, Any]
GOING = ".going"
"""Ends the name of a mark beside a folder that is about to be removed."""


def files_in(folder: Path) -> dict[str, Path]:
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}


def commit(
    files: Files,
    prefix: str,
    content: Mapping[str, Path],
    manifest: Manifest,
    is_wanted: Callable[[], bool] = lambda: True,
) -> None:
    """`is_wanted` is asked after the upload, which may take long."""
    attempt = uuid.uuid4().hex[:12]
    place, committed = f"{prefix}/{attempt}", False
    try:
        files.upload(content, place)
        if is_wanted():
            sizes = {name: path.stat().st_size for name, path in sorted(content.items())}
            listed = json.dumps(manifest | {"folder": place, "files": sizes}) + "\n"
            files.write(f"{prefix}/{time.time_ns()}-{attempt}.json", listed.encode())
            committed = True
    finally:
        if not committed:  # on a full disk, this gives the room back
            with suppress(OSError):
                files.remove(place)


def commits(files: Files, prefix: str) -> Iterator[tuple[str, Manifest | None]]:
    """Each manifest's name and content, earliest first; None for one that is damaged."""
    for name in files.names(prefix, ".json"):
        try:
            manifest = json.loads(files.read(name))
            found = files.sizes(manifest["folder"], recursive=True)
            yield name, manifest if manifest["files"].items() <= found.items() else None
        except FileNotFoundError:  # another run has just removed it
            continue
        except (ValueError, TypeError, KeyError):
            yield name, None


def lasting_commits(files: Files, prefix: str) -> Iterator[tuple[str, Manifest | None, bool]]:
    """Like `commits`, but a manifest outlives its files. The flag says that all are there."""
    names = files.names(prefix, "")
    going = {name.rsplit(".", 2)[0] for name in names if name.endswith(GOING)}
    for name in (name for name in names if name.endswith(".json")):
        try:
            manifest, found = json.loads(files.read(name)), {}
            with suppress(FileNotFoundError):  # it is being removed
                found = files.sizes(manifest["folder"], recursive=True)
            listed = manifest["files"]
            is_sound = all(found.get(file, size) == size for file, size in listed.items())
            is_whole = listed.keys() <= found.keys() and manifest["folder"] not in going
        except FileNotFoundError:
            continue
        except (ValueError, TypeError, KeyError, AttributeError):
            is_sound = is_whole = False
        yield name, manifest if is_sound else None, is_whole

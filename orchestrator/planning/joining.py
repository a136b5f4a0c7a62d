"""Taking finished work from other stores, which are only read."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.record import open_store
from orchestrator.planning.study import Study
from orchestrator.store.folders import lasting_commits
from orchestrator.store.store import Store


def joined(study: Study, places: Sequence[str | Path]) -> Study:
    """What it takes may end a search or fill an audit's pool, and so name more to take."""
    others = [*map(_opened, places)]
    while sum(
        _take(cell, other, study.store)
        for cell in (*study.open_trials, *study.cells)
        for other in others
        if not cell.cell.awaits_search
    ):
        study = study.refreshed()
    return study


def _opened(place: str | Path) -> Store:
    for within in ("", "store"):
        if (store := open_store(Path(), place, within)).exists:
            return store
    raise InputError(f"--also-store: {place} is neither a store nor a study's folder with one.")


def _take(cell: PlannedCell, other: Store, own: Store) -> int:
    """The number of things copied. Weights that this store already has stand."""
    count = 0
    if cell.training and not own.commits(cell.key):
        for name, manifest, is_whole in sound_commits(other, cell.key):
            own.create()
            if is_whole:
                with TemporaryDirectory() as scratch:
                    folder = other.files.as_local(manifest["folder"], Path(scratch))
                    own.files.upload({n: folder / n for n in manifest["files"]}, manifest["folder"])
            own.files.write(name, json.dumps(manifest).encode())
            count += 1
    scored = (job for target in cell.targets(cell.trained(own)) for job in cell.jobs(target))
    for job in (*cell.prerequisites, *scored):
        for name in other.files.names(f"evaluations/{job.key}", ".jsonl"):
            if not own.files.exists(name):
                own.create()
                own.files.write(name, other.files.read(name))
                count += 1
    return count


def sound_commits(store: Store, key: str) -> Iterator[tuple[str, dict[str, Any], bool]]:
    """A cell's manifests, each with its name and whether its weights are there."""
    for name, manifest, is_whole in lasting_commits(store.files, f"cells/{key}"):
        if manifest:
            check_manifest(manifest, name)
            yield name, manifest, is_whole


def check_manifest(manifest: dict[str, Any], name: str) -> None:
    folder, inner = manifest["folder"], [*manifest["files"], *manifest.get("checkpoints", ())]
    is_beside = PurePosixPath(folder).parent == PurePosixPath(name).parent
    if not (is_beside and all(map(stays_inside, [folder, *inner]))):
        raise InputError(f"{name} names files outside its own folder, so it is not read.")


def stays_inside(name: str) -> bool:
    return not (name.startswith("/") or "\\" in name or ".." in name.split("/"))

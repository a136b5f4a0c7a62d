"""Removing cells' weights while other studies may be starting to use them."""

import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from pyarrow import fs

from orchestrator.store.folders import GOING
from orchestrator.store.store import Store


class Weights(NamedTuple):
    """All that takes room for one cell. The manifest is not among it, so its scores stay."""

    checkpoints: list[str]
    """A folder for each attempt, committed or not."""
    snapshots: list[str]
    bytes: int


def stored_keys(store: Store) -> set[str]:
    """Of all cells, finished or under way."""
    selectors = (fs.FileSelector(store.files.path(f), True) for f in ("cells", "snapshots"))
    listed = (info for each in selectors for info in store.files.filesystem.get_file_info(each))
    return {info.base_name for info in listed if not info.is_file}


def weights_of(store: Store, key: str) -> Weights:
    cell = {n: s for n, s in store.files.sizes(f"cells/{key}", recursive=True).items() if "/" in n}
    snapshots = store.files.sizes(f"snapshots/{key}", recursive=True)
    return Weights(
        sorted({f"cells/{key}/{name.partition('/')[0]}" for name in cell}),
        sorted({f"snapshots/{key}/{name.partition('/')[0]}" for name in snapshots}),
        sum(cell.values()) + sum(snapshots.values()),
    )


def remove_weights(
    store: Store, weights: Mapping[str, Weights], held: Callable[[], Collection[str]]
) -> set[str]:
    """Returns the keys that it spared, because a study has come to hold them meanwhile.

    A run claims its cells and then looks for their weights; this marks the weights and then looks
    for claims. So one of the two always sees the other, with no lock, which S3 could not give.
    """
    own = uuid.uuid4().hex[:12]
    marks = [f"{folder}.{own}{GOING}" for each in weights.values() for folder in each.checkpoints]
    try:
        for mark in marks:
            store.files.write(mark, b"")
        spared = weights.keys() & held()
        for key in weights.keys() - spared:
            for name in (*weights[key].checkpoints, *weights[key].snapshots):
                with suppress(FileNotFoundError):  # another study is pruning too
                    store.files.remove(name)
    finally:
        for mark in marks:
            with suppress(OSError):
                store.files.remove(mark)
    return spared

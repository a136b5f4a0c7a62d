"""Which study holds which cells, and removing the weights that none holds.

A study holds every cell that it has planned, until it lets go of it by pruning. Its claim is a
series of numbered changes, which only the process that has its output folder adds to.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pyarrow import fs

from orchestrator.store.folders import GOING
from orchestrator.store.store import Store

FOLDER = "studies"


@dataclass
class Claim:
    id: str
    study: str = ""
    """Its name and place, for people to read."""
    held: set[str] = field(default_factory=set)
    released: set[str] = field(default_factory=set)
    damaged: list[str] = field(default_factory=list)
    last_change: int = 0

    @classmethod
    def read(cls, store: Store, claim_id: str) -> "Claim":
        return cls._of(store, claim_id, store.files.names(f"{FOLDER}/{claim_id}", ".json"))

    @classmethod
    def read_all(cls, store: Store) -> list["Claim"]:
        names = defaultdict(list)
        for name in store.files.sizes(FOLDER, recursive=True):
            if name.endswith(".json"):
                names[name.partition("/")[0]].append(f"{FOLDER}/{name}")
        return [cls._of(store, claim_id, own) for claim_id, own in names.items()]

    def change(
        self, store: Store, study: str, hold: Collection[str] = (), release: Collection[str] = ()
    ) -> None:
        """Writes nothing if that is how it stands already."""
        held, released = set(hold) - self.held, set(release) - self.released
        if held or released:
            change = {"study": study, "held": sorted(held), "released": sorted(released)}
            name = f"{FOLDER}/{self.id}/{self.last_change + 1:06}.json"
            store.files.write(name, (json.dumps(change) + "\n").encode())
            self.last_change += 1
            self._apply(study, held, released)

    @classmethod
    def _of(cls, store: Store, claim_id: str, names: list[str]) -> "Claim":
        claim = cls(claim_id)
        for name in names:
            try:
                claim.last_change = int(name.rpartition("/")[2].removesuffix(".json"))
                change = json.loads(store.files.read(name))
                claim._apply(change["study"], set(change["held"]), set(change["released"]))
            except (ValueError, TypeError, KeyError):
                claim.damaged.append(name)
        return claim

    def _apply(self, study: str, held: set[str], released: set[str]) -> None:
        self.study = study
        self.held = (self.held | held) - released
        self.released = (self.released - held) | released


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

"""Which study holds which cells, so that `prune` in one frees nothing of another's.

A study holds every cell that it has planned, until it lets go of it by pruning. Its claim is a
series of numbered changes, which only the process that has its output folder adds to.
"""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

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

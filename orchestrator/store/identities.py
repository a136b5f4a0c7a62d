"""The name under which a local input enters keys.

Release 0.1 named a plug-in by its whole text, a model by nearly all the files in its folder, and
WordNet by its version. Those names miss some changes that matter and follow others that do not.
An input is now known by the content that can change a result. So that old results are still
found, a content keeps the old name that it had when a store first met it.
"""

import time
from collections.abc import Mapping

from orchestrator.store.store import Store

FOLDER = "identities"


class Identities:
    def __init__(self, store: Store, earlier: Mapping[str, str] | None = None) -> None:
        """`earlier` maps each content to its name in this study's last run."""
        self._store, self._earlier = store, earlier or {}
        listed = store.files.sizes(FOLDER) if store.exists else ()
        self._pairs = [tuple(name.split("_")[1:]) for name in listed if name.count("_") == 2]
        self._stored = set(self._pairs)

    def name(self, content: str, old_name: str, is_exact: bool = False) -> str:
        """`is_exact` says that an old name always stands for one and the same content."""
        known = (name for other, name in self._pairs if other == content)
        taken = set() if is_exact else {name for other, name in self._pairs if other != content}
        candidates = (self._earlier.get(content), *known, old_name)
        name = next((name for name in candidates if name and name not in taken), content)
        if (content, name) not in self._pairs:
            self._pairs.append((content, name))
        return name

    def save(self) -> None:
        for content, name in (pair for pair in self._pairs if pair not in self._stored):
            self._store.files.write(f"{FOLDER}/{time.time_ns()}_{content}_{name}", b"")
        self._stored = set(self._pairs)

"""The names under which local inputs enter keys, so that a store's old results are found."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.common.keys import code_key
from orchestrator.common.pins import Pins
from orchestrator.grid.components import Plugin
from orchestrator.grid.expansion import Grid
from orchestrator.models.local_files import content_key
from orchestrator.models.pretrained import SETTINGS_FILES, Pretrained
from orchestrator.planning.inputs import Inputs
from orchestrator.store.store import Store

NAMES_FOLDER = "identities"


class Names:
    """The name under which a local input enters keys.

    Release 0.1 named a plug-in by its whole text, a model by nearly all the files in its folder,
    and WordNet by its version. An input is now known by the content that can change a result. So
    that old results are still found, a content keeps the old name that it had when a store first
    met it.
    """

    def __init__(self, store: Store, earlier: Mapping[str, str] | None = None) -> None:
        """`earlier` maps each content to its name in this study's last run."""
        self._store, self._earlier = store, earlier or {}
        listed = store.files.sizes(NAMES_FOLDER) if store.exists else ()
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
            self._store.files.write(f"{NAMES_FOLDER}/{time.time_ns()}_{content}_{name}", b"")
        self._stored = set(self._pairs)


class NamedInputs(Inputs):
    """Inputs under the names that the store, and the folder's last run, know them by."""

    def __init__(
        self, resolve: Callable[[str], Path], pins: Pins, store: Store, record: Path
    ) -> None:
        super().__init__(resolve, pins, store)
        earlier: dict[str, str] = {}
        with suppress(OSError, ValueError):
            earlier = dict(_recorded_names(json.loads(record.read_bytes())))
        self._names = Names(store, earlier)

    def with_named_plugins(self, grid: Grid) -> Grid:
        plugins = {
            path: replace(p, identity=self._names.name(code_key(p.source), p.digest, is_exact=True))
            for path, p in grid.plugins.items()
        }
        if all(plugin.identity == plugin.digest for plugin in plugins.values()):
            return grid
        return Grid(grid.document, grid.is_smoke, plugins)

    def save(self) -> None:
        self._names.save()

    def _model_identity(self, model: Pretrained) -> str:
        old = {name: self._pins.file(file) for name, file in model.files(SETTINGS_FILES).items()}
        return self._names.name(content_key(model.pinned), content_key(old))

    def _download_identity(self, content: str, name: str) -> str:
        return self._names.name(content, name)


def _recorded_names(record: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for plugin in (Plugin(**plugin) for plugin in record["plugins"].values()):
        yield code_key(plugin.source), plugin.identity or plugin.digest
    for name, plain in record["inputs"].items():
        if name.startswith("model ") and not plain["base"]:
            pinned = plain.get("pinned")
            yield content_key(pinned) if pinned else plain["identity"], plain["identity"]
        elif name.startswith("download ") and plain["content"]:
            yield plain["content"], plain["identity"]

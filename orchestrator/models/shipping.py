"""Getting the driver's local models and files to nodes that lack its folder, through the store."""

import tempfile
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from evaluators.attacks.downloads import downloads_for
from orchestrator.common.errors import InputError
from orchestrator.common.keys import key_of
from orchestrator.models.local_files import LocalFile, content_key, current_hash
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import Model, Resource, UsedResources, parts_of
from orchestrator.store.store import Store


def ship(store: Store, sources: Iterable[Model | LocalFile]) -> None:
    for part in (part for source in sources for part in parts_of(source)):
        if _is_local(part):
            store.add_input(_stored_as(part), part.files(), partial(_is_unchanged, part))


class Locator:
    """Says where inputs are on this node, and refuses any that is not what was planned."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._in_use: set[Pretrained | LocalFile] = set()

    def path(self, source: Pretrained | LocalFile) -> Path:
        """The store's copy if there is one: another node may have another file at the same path."""
        if _is_local(source):
            if folder := self._store.input(_stored_as(source)):
                copy = _local_copy(self._store.root, folder)
                is_file = isinstance(source, LocalFile) and not source.is_folder
                return next(copy.iterdir()) if is_file else copy
            source.check_unchanged()
            self._in_use.add(source)
        return source.folder() if isinstance(source, Pretrained) else Path(source.source)

    def resource(self, resource: Resource) -> str:
        source = resource.source
        return source if isinstance(source, str) else str(self.path(source))

    def paths(self, resources: UsedResources) -> dict[str, Any]:
        """As `Resources` and `Perturber` take them. WordNet is found without a path."""
        for kind, resource in resources:
            if resource.content:
                _check_download(kind, resource)
        return {kind: self.resource(resource) for kind, resource in resources if kind != "wordnet"}

    def check(self) -> None:
        """Call before storing a result: weights are mapped from their files, and read late."""
        for source in self._in_use:
            source.check_unchanged()


def download_content(kind: str, name: str, fetch: bool = False) -> str | None:
    """A key of what a word list or tagger holds on this machine; None if there is nothing here."""
    hashes: dict[str, str] = {}
    for download in downloads_for({kind: name}):
        if fetch:
            download.ensure()
        hashes |= {path.name: current_hash(path) for path in download.files()}
    return key_of(kind=kind, name=name, files=hashes) if hashes else None


def _check_download(kind: str, resource: Resource) -> None:
    if download_content(kind, resource.name, fetch=True) != resource.content:
        raise InputError(
            f"This node's copy of the {kind} resource {resource.name!r} is not the one that the "
            "study was planned with. Install the same on every node, and run the study again."
        )


def _is_local(source: Pretrained | LocalFile) -> bool:
    return isinstance(source, LocalFile) or source.revision is None


def _stored_as(source: Pretrained | LocalFile) -> str:
    return content_key(source.pinned) if source.pinned else source.identity


def _is_unchanged(source: Pretrained | LocalFile) -> bool:
    source.check_unchanged()
    return True


@cache
def _local_copy(root: str, folder: str) -> Path:
    return Store(root).files.as_local(folder, Path(tempfile.mkdtemp(dir=_scratch().name)))


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()

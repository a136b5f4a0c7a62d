"""The datasets, models and files that a grid names, and a record of what they were.

The record lets `status`, `report` and `export` plan the study again from its folder and store
alone, when the inputs have moved or changed.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from evaluators import Record
from evaluators.attacks import ResourceError
from evaluators.attacks.downloads import downloads_for
from evaluators.attacks.resources import COUNTER_FITTED, WORDNET, read_synonyms
from evaluators.protocols import Gives, Text
from orchestrator.common.errors import InputError, suggest
from orchestrator.common.pins import Pins
from orchestrator.data.dataset import Dataset, load_dataset
from orchestrator.data.rows import Rows
from orchestrator.data.sources import origin_of
from orchestrator.grid.schema import DatasetEntry, ModelEntry
from orchestrator.models.local_files import LocalFile, content_key, pin_file, pin_folder
from orchestrator.models.pretrained import Pretrained, find_pretrained
from orchestrator.models.replies import find_witness, stored_gives
from orchestrator.models.shipping import Locator, download_content
from orchestrator.models.units import Resource, SourcedModel, parts_of
from orchestrator.sources import ModelSource
from orchestrator.store.datasets import dataset_read_before, stored_dataset
from orchestrator.store.store import Store

PROBED_TEXTS = 3
Found = TypeVar("Found")
STEPS = 4
MIN_TRAINING_ROWS = 40
OTHER_ROWS = 16


class Inputs:
    source_version: int | None = None

    def __init__(self, resolve: Callable[[str], Path], pins: Pins, store: Store) -> None:
        self.path, self._pins, self._store = resolve, pins, store
        self._found: dict[str, Any] = {}

    def dataset(
        self, entry: DatasetEntry, smoke_batch: int | None = None, borrows_labels: bool = False
    ) -> Dataset:
        """With `smoke_batch`, only enough rows for a few batches of that size."""

        def find() -> Dataset:
            origin = None if borrows_labels else origin_of(entry, self.path, self._pins)
            dataset = dataset_read_before(self._store, origin) if origin else None
            dataset = replace(
                dataset or load_dataset(entry, self.path, self._pins, borrows_labels), origin=origin
            )
            return shrunk_dataset(dataset, smoke_batch) if smoke_batch else dataset

        return self._once(
            "dataset", entry.model_dump(exclude_defaults=True, exclude={"display", "columns"}), find
        )

    def model(self, entry: ModelEntry) -> Pretrained:
        given = entry.model_dump(exclude_defaults=True, exclude={"display", "labels", "threshold"})
        find = partial(find_pretrained, entry, self.path, self._pins, self._model_identity)
        return self._once("model", given, find)

    def pretrained(self, **entry: Any) -> Pretrained:
        return self.model(ModelEntry(**entry))

    def sourced(self, entry: ModelSource, texts: Sequence[Text], store: Store) -> SourcedModel:
        model = SourcedModel(
            entry, entry.inputs(self), secret=self._secret(entry), version=self.source_version
        )

        def paths() -> dict[str, Path]:
            return {name: Locator(store).path(part) for name, part in model.inputs.items()}

        def find() -> Gives:
            return stored_gives(store, model.identity) or entry.gives(paths, texts[:PROBED_TEXTS])

        def sample() -> Record:
            ask = entry.sampler(paths, gives)
            witness = find_witness(store, model.declared, ask, texts) if ask else {}
            if witness.get("is_random") and getattr(entry, "deterministic", None):
                raise InputError(
                    f"{entry.name} is declared deterministic, but gave two answers for one text. "
                    "Take `deterministic` out."
                )
            return witness

        gives = self._once("gives", model.identity, find)
        return replace(model, gives=gives, witness=self._once("witness", model.declared, sample))

    def synonyms(self, name: str) -> LocalFile:
        def find() -> LocalFile:
            if not (path := self.path(name)).is_file():
                hint = suggest(name, (COUNTER_FITTED, WORDNET))
                raise InputError(f"there is no file {path}, and no such source. {hint}")
            try:
                read_synonyms(path)
            except ResourceError as error:
                raise InputError(str(error)) from None
            return pin_file(path, self._pins)

        return self._once("file", name, find)

    def file(self, name: str) -> LocalFile:
        """A file, or a folder with all that is in it."""
        return self._once("file", name, lambda: pin_file(self.path(name), self._pins))

    def files(self, folder: Path, names: Sequence[str]) -> LocalFile:
        given = [str(folder), *names]
        return self._once("file", given, lambda: pin_folder(folder, names, self._pins))

    def download(self, kind: str, name: str) -> Resource:
        """A word list or tagger that is kept in a cache. Until it is there, its name stands in."""

        def find() -> Resource:
            try:
                content = download_content(kind, name)
            except ResourceError:  # reported when the downloads are checked
                content = None
            identity = self._download_identity(content, name) if content else name
            return Resource(name, identity, name, content)

        return self._once("download", [kind, name], find)

    def forget_absent_downloads(self) -> bool:
        """Whether any that was absent has come since, so that the study must be planned again."""
        absent = {n: r for n, r in self._found.items() if isinstance(r, Resource) and not r.content}
        arrived = [n for n in absent if download_content(*json.loads(n.removeprefix("download")))]
        for name in arrived:
            del self._found[name]
        return bool(arrived)

    @property
    def shipped(self) -> list[Pretrained | LocalFile]:
        """What a node that lacks the driver's folder needs."""
        return [*self.of_type(Pretrained), *self.of_type(LocalFile)]

    @property
    def local_paths(self) -> list[Path]:
        """The models, files and downloads on this machine that keys were made from."""
        models = (part for model in self.of_type(Pretrained) for part in parts_of(model))
        paths = [Path(m.source) for m in models if isinstance(m, Pretrained) and not m.revision]
        paths += [Path(file.source) for file in self.of_type(LocalFile)]
        for name in (name for name in self._found if name.startswith("download ")):
            with suppress(ResourceError):
                used = downloads_for(dict([json.loads(name.removeprefix("download"))]))
                paths += [file for download in used for file in download.files()]
        return paths

    def of_type(self, kind: type[Found]) -> list[Found]:
        return [found for found in self._found.values() if isinstance(found, kind)]

    def record(self) -> dict[str, Any]:
        def plain(found: Any) -> Any:
            if isinstance(found, Dataset):
                return found.record()
            return found if isinstance(found, str | dict) else asdict(found)

        return {name: plain(found) for name, found in self._found.items()}

    def save(self) -> None:
        """Called when the study is recorded, for a subclass that has more to keep."""

    def _model_identity(self, model: Pretrained) -> str:
        return content_key(model.pinned)

    def _download_identity(self, content: str, name: str) -> str:
        return content

    def _secret(self, entry: ModelSource) -> str | None:
        return entry.secret()

    def _once(self, kind: str, given: object, find: Callable[[], Found]) -> Found:
        name = f"{kind} {json.dumps(given, sort_keys=True)}"
        if name not in self._found:
            self._found[name] = self._find(kind, name, find)
        return self._found[name]

    def _find(self, kind: str, name: str, find: Callable[[], Any]) -> Any:
        return find()


class RecordedInputs(Inputs):
    def __init__(
        self, resolve: Callable[[str], Path], pins: Pins, record: dict[str, Any], store: Store
    ) -> None:
        super().__init__(resolve, pins, store)
        self._record = record

    def _secret(self, entry: ModelSource) -> None:
        """Reading a study asks no server."""

    def _find(self, kind: str, name: str, find: Callable[[], Any]) -> Any:
        if (plain := self._record.get(name)) is None:
            return find()
        if kind in ("gives", "witness"):
            return plain
        if kind == "download":
            return Resource(**plain)
        if kind == "file":
            return LocalFile(**plain)
        if kind == "model":
            return self._pretrained(plain)
        return stored_dataset(self._store, plain)

    def _pretrained(self, plain: dict[str, Any]) -> Pretrained:
        return replace(Pretrained(**plain), base=plain["base"] and self._pretrained(plain["base"]))


def shrunk_dataset(dataset: Dataset, batch_size: int) -> Dataset:
    """Batches keep their size, so that a cell that would run out of memory does so now."""
    training = max(MIN_TRAINING_ROWS, STEPS * batch_size)
    splits = {}
    for split, rows in dataset.splits.items():
        kept = rows.sampling_order[: training if split == "train" else OTHER_ROWS]
        splits[split] = Rows.of(map(rows.row, kept), rows.stratified)
    return replace(dataset, splits=splits, origin=None)

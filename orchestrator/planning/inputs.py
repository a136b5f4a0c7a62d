"""The datasets, models and files that a grid names, and a record of what they were.

The record lets `status`, `report` and `export` plan the study again from its folder and store
alone, when the inputs have moved or changed.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from evaluators.attacks import ResourceError
from evaluators.attacks.resources import COUNTER_FITTED, WORDNET, read_synonyms
from orchestrator.common.errors import InputError, suggest
from orchestrator.common.pins import Pins
from orchestrator.data.dataset import Dataset, load_dataset
from orchestrator.data.rows import Rows
from orchestrator.grid.schema import DatasetEntry, ModelEntry
from orchestrator.models.pretrained import LocalFile, Pretrained, find_pretrained
from orchestrator.planning.smoke import shrunk_dataset
from orchestrator.store.store import Store

Found = TypeVar("Found")


class Inputs:
    def __init__(self, resolve: Callable[[str], Path], pins: Pins) -> None:
        self._resolve, self._pins = resolve, pins
        self._found: dict[str, Any] = {}

    def dataset(self, entry: DatasetEntry, smoke_batch: int | None = None) -> Dataset:
        """With `smoke_batch`, only enough rows for a few batches of that size."""

        def find() -> Dataset:
            dataset = load_dataset(entry, self._resolve, self._pins)
            return shrunk_dataset(dataset, smoke_batch) if smoke_batch else dataset

        return self._once(
            "dataset", entry.model_dump(exclude_defaults=True, exclude={"display"}), find
        )

    def model(self, entry: ModelEntry) -> Pretrained:
        given = entry.model_dump(exclude_defaults=True, exclude={"display", "labels"})
        return self._once("model", given, lambda: find_pretrained(entry, self._resolve, self._pins))

    def synonyms(self, name: str) -> LocalFile:
        def find() -> LocalFile:
            if not (path := self._resolve(name)).is_file():
                hint = suggest(name, (COUNTER_FITTED, WORDNET))
                raise InputError(f"there is no file {path}, and no such source. {hint}")
            try:
                read_synonyms(path)
            except ResourceError as error:
                raise InputError(str(error)) from None
            return LocalFile(str(path), self._pins.file_hash(path))

        return self._once("file", name, find)

    def of_type(self, kind: type[Found]) -> list[Found]:
        return [found for found in self._found.values() if isinstance(found, kind)]

    def record(self) -> dict[str, Any]:
        def plain(found: Any) -> dict[str, Any]:
            if not isinstance(found, Dataset):
                return asdict(found)
            digests = {split: rows.digest for split, rows in found.splits.items()}
            return {name: getattr(found, name) for name in ("labels", "coded", "notes")} | {
                "splits": digests
            }

        return {name: plain(found) for name, found in self._found.items()}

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
        super().__init__(resolve, pins)
        self._record, self._store = record, store

    def _find(self, kind: str, name: str, find: Callable[[], Any]) -> Any:
        if (plain := self._record.get(name)) is None:
            return find()
        if kind == "file":
            return LocalFile(**plain)
        if kind == "model":
            return _pretrained(plain)
        splits = {
            split: Rows.of(self._store.rows(digest), stratified=bool(plain["labels"]))
            for split, digest in plain["splits"].items()
        }
        return Dataset(splits, tuple(plain["labels"]), plain["coded"], plain["notes"])


def _pretrained(plain: dict[str, Any]) -> Pretrained:
    return replace(Pretrained(**plain), base=plain["base"] and _pretrained(plain["base"]))

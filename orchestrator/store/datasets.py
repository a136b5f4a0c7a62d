"""Datasets in the store: small splits as JSON Lines, and large ones as Arrow files."""

import json
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow

from evaluators.protocols import Text, fields_of, with_fields
from orchestrator.common.errors import InputError
from orchestrator.data.dataset import Dataset
from orchestrator.data.rows import Row, Rows
from orchestrator.store.store import Store
from trainers.examples import Lazy

PIECE = 1024
TEXT = pyarrow.large_string()
SCHEMA = pyarrow.schema(
    {"id": TEXT, "text": TEXT, "text_pair": TEXT, "label": TEXT}
    | {"text_hash": pyarrow.int64(), "is_empty": pyarrow.bool_(), "fields": TEXT}
)


def add_dataset(store: Store, dataset: Dataset) -> None:
    """A large one is read from the store from now on, which frees its memory."""
    for rows in dataset.splits.values():
        if not dataset.is_large:
            store.add_rows(rows)
        elif rows.table is None:
            if (stored := _mapped(store, rows.digest, rows.stratified)) is None:
                stored = _add_mapped(store, rows)
            rows.rows, rows.table = stored.rows, stored.table
    if dataset.is_large and dataset.origin and not store.files.exists(_reading(dataset.origin)):
        store.files.write(_reading(dataset.origin), json.dumps(dataset.record()).encode())


def stored_rows(store: Store, digest: str, stratified: bool) -> Rows:
    mapped = _mapped(store, digest, stratified)
    return Rows(store.rows(digest), stratified) if mapped is None else mapped


def stored_dataset(store: Store, record: Mapping[str, Any]) -> Dataset:
    labels = tuple(record["labels"])
    splits = {name: stored_rows(store, d, bool(labels)) for name, d in record["splits"].items()}
    return Dataset(splits, labels, record["coded"], record["notes"], None, record.get("first_code"))


def dataset_read_before(store: Store, origin: str) -> Dataset | None:
    with suppress(OSError, ValueError, InputError):
        return stored_dataset(store, json.loads(store.files.read(_reading(origin))))
    return None


def _reading(origin: str) -> str:
    return f"data/readings/{origin}.json"


def _mapped(store: Store, digest: str, stratified: bool) -> Rows | None:
    name = f"data/{digest}.arrow"
    try:
        rows = open_mapped(_local(store, name), stratified)
        if rows.digest == digest:
            return rows
    except FileNotFoundError:
        return None
    except ValueError:
        pass
    store.damaged[name] = digest
    return None


def _add_mapped(store: Store, rows: Rows) -> Rows:
    name = f"data/{rows.digest}.arrow"
    path = _place(store, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        write_mapped(rows, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if not store.files.is_local:
        store.files.upload({path.name: path}, "data")
    return open_mapped(path, rows.stratified)


def _local(store: Store, name: str) -> Path:
    """Only a file on this machine can be mapped, so each process fetches an object once."""
    if not (path := _place(store, name)).exists() and not store.files.is_local:
        store.files.fetch(name, path)
    return path


def _place(store: Store, name: str) -> Path:
    return Path(
        store.files.path(name) if store.files.is_local else f"{_copies(store.root).name}/{name}"
    )


@cache
def _copies(_root: str) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def write_mapped(rows: Rows, path: Path) -> None:
    def fields(row: Row) -> tuple[object, ...]:
        texts = (row.text, None) if isinstance(row.text, str) else row.text
        others = json.dumps(own) if (own := fields_of(row.text)) else None
        return row.id, *texts, row.label, row.text_hash, row.is_empty, others

    with pyarrow.ipc.new_file(str(path), SCHEMA) as file:
        for start in range(0, len(rows), PIECE):
            columns = zip(*map(fields, rows.rows[start : start + PIECE]), strict=True)
            file.write_batch(pyarrow.record_batch([*map(list, columns)], SCHEMA))


def open_mapped(path: Path, stratified: bool) -> Rows:
    table = pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all()
    pieces = [piece.columns[:4] + piece.columns[6:] for piece in table.to_batches()]

    def row(index: int) -> Row:
        values = (column[index % PIECE].as_py() for column in pieces[index // PIECE])
        example_id, text, pair, label, *others = values
        whole: Text = text if pair is None else (text, pair)
        return Row(
            example_id, with_fields(whole, json.loads(others[0]) if any(others) else None), label
        )

    return Rows(Lazy(len(table), row), stratified, table)

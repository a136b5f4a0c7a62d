"""The layout of the store.

format.json
data/<digest>.jsonl                         a split's rows, for the workers
cells/<key>/<attempt>/                      checkpoints and initial values
cells/<key>/<time>-<attempt>.json           the manifest, which commits them
evaluations/<key>/<time>-<checksum>.jsonl   records, by example id
logs/<name>.log
"""

import hashlib
import json
import time
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from evaluators import Record
from evaluators.attacks.outcome import UNDECIDED
from orchestrator.data.rows import Row, Rows
from orchestrator.errors import InputError, first_line
from orchestrator.store.files import Files

FORMAT = 1


@dataclass(frozen=True)
class TrainedCell:
    """A cell's manifest."""

    checkpoints: dict[str, str]
    """Folder → hash of its weights, best first."""
    seconds: float
    loss: float
    epochs: list[dict[str, float]]
    steps: list[dict[str, float]]
    step_means: dict[str, float]
    warnings: list[str]
    provenance: dict[str, Any]
    metrics: dict[str, float] = field(default_factory=dict)
    folder: str = ""
    files: dict[str, int] = field(default_factory=dict)


class Store:
    def __init__(self, root: str) -> None:
        """Reads nothing but the format, and writes nothing."""
        self.root = root
        self.damaged: dict[str, None] = {}
        """Files that were found damaged and are treated as absent."""
        try:
            self.files = Files(root)
            self._exists = self.files.exists("format.json")
            found = json.loads(self.files.read("format.json"))["format"] if self._exists else FORMAT
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"Cannot open the store {root}: {first_line(error)}") from None
        if found != FORMAT:
            raise InputError(
                f"The store {root} has format {found}, and this version reads format {FORMAT}. "
                "Upgrade robustness-orchestrator; the store was not touched."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.root,)

    def create(self) -> None:
        if not self._exists:
            self.files.write("format.json", _lines([{"format": FORMAT}]))
            self._exists = True

    def add_rows(self, rows: Rows) -> None:
        name, data = f"data/{rows.digest}.jsonl", _lines(row._asdict() for row in rows.rows)
        if self.files.sizes("data").get(f"{rows.digest}.jsonl") != len(data):
            self.files.write(name, data)

    def rows(self, digest: str) -> list[Row]:
        records = _parse(self.files.read(f"data/{digest}.jsonl"))
        return [
            Row(r["id"], r["text"] if isinstance(r["text"], str) else tuple(r["text"]), r["label"])
            for r in records
        ]

    def commit_cell(self, key: str, folder: Path, cell: TrainedCell) -> None:
        """If the cell has been committed meanwhile, that result stays."""
        attempt = uuid.uuid4().hex[:12]
        place = f"cells/{key}/{attempt}"
        self.files.upload(folder, place)
        if self.cell(key):
            self.files.remove(place)
            return
        manifest = asdict(cell) | {
            "folder": place,
            "files": self.files.sizes(place, recursive=True),
        }
        self.files.write(f"cells/{key}/{time.time_ns()}-{attempt}.json", _lines([manifest]))

    def cell(self, key: str) -> TrainedCell | None:
        """The earliest whole commit."""
        for name in self._names(f"cells/{key}", ".json"):
            try:
                cell = TrainedCell(**json.loads(self.files.read(name)))
            except (ValueError, TypeError):
                cell = None
            if cell and cell.files.items() <= self.files.sizes(cell.folder, recursive=True).items():
                return cell
            self.damaged[name] = None
        return None

    def add_records(self, key: str, records: Iterable[Record]) -> None:
        if data := _lines(records):
            self.files.write(f"evaluations/{key}/{time.time_ns()}-{_checksum(data)}.jsonl", data)

    def records(self, key: str) -> dict[str, Record]:
        """By example id: the first decided record, or else the latest undecided one."""
        records: dict[str, Record] = {}
        for name in self._names(f"evaluations/{key}", ".jsonl"):
            data = self.files.read(name)
            if not name.endswith(f"-{_checksum(data)}.jsonl"):
                self.damaged[name] = None
                continue
            for record in _parse(data):
                if not is_decided(records.get(record["id"])):
                    records[record["id"]] = record
        return records

    def write_log(self, name: str, text: str) -> str:
        self.files.write(f"logs/{name}.log", text.encode(errors="replace"))
        return f"{self.root}/logs/{name}.log"

    def _names(self, folder: str, suffix: str) -> list[str]:
        return [f"{folder}/{name}" for name in self.files.sizes(folder) if name.endswith(suffix)]


def is_decided(record: Record | None) -> bool:
    return record is not None and record.get("outcome") not in UNDECIDED


def _lines(records: Iterable[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _parse(data: bytes) -> list[Record]:
    return [json.loads(line) for line in data.splitlines()]


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]

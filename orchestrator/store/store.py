"""The layout of the store.

format.json
data/<digest>.jsonl                         a split's rows, for the workers; or .arrow, if large
data/readings/<origin>.json                 which rows a large dataset's files gave
tokens/<key>/                               a large split's tokens; made again if missing
inputs/<content>/                           local models and files, for other nodes
identities/<time>_<content>_<name>          empty; the name that a local input has in keys
cells/<key>/<attempt>/                      checkpoints and initial values
cells/<key>/<time>-<attempt>.json           the manifest, which commits them and outlives them
evaluations/<key>/<time>-<checksum>.jsonl   records, by example id
snapshots/<key>/                            a cell under way; committed like one, removed with it
studies/<id>/<number>.json                  which cells each study holds
failures/<key>.json, logs/<key>.log         why the latest try failed
scratch/                                    of running studies alone
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from evaluators import Record
from evaluators.protocols import fields_of, with_fields
from orchestrator.common.errors import InputError, first_line
from orchestrator.common.escaping import without_secrets
from orchestrator.common.files import Files
from orchestrator.data.rows import Row, Rows, text_from_json
from orchestrator.store.folders import commit, commits, files_in, lasting_commits

FORMAT = 1
CLAIMED = "claimed"
"""In a manifest's provenance: it was made by a release whose studies claim their cells."""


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
    has_weights: bool = True
    """Not stored, but seen from its files."""

    def epoch_of(self, checkpoint: str) -> dict[str, float]:
        return self.epochs[int(checkpoint.rpartition("-")[2]) - 1]


@dataclass(frozen=True)
class Failure:
    cause: str
    log: str | None = None
    is_final: bool = False
    """The settings are to blame, so for a search it is a result."""


class Store:
    def __init__(self, root: str) -> None:
        """Reads nothing but the format, and writes nothing."""
        self.root = root
        self.shown = without_secrets(root).partition("?")[0] if "://" in root else root
        self.damaged: dict[str, str] = {}
        """Files that were found damaged and are treated as absent, each with its key."""
        self._named: set[str] = set()
        self._unsaved_failures: dict[str, Failure] = {}
        try:
            self.files = Files(root)
            self.exists = self.files.exists("format.json")
            marker = self.files.read("format.json") if self.exists else None
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot open the store {self.shown}: {first_line(error)}") from None
        try:
            found = FORMAT if marker is None else json.loads(marker)["format"]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.shown}/format.json is damaged. Unless a newer release wrote this store, "
                "delete that file and run again: no result is lost."
            ) from None
        if found != FORMAT:
            raise InputError(
                f"The store {self.shown} has format {found}, and this version reads format "
                f"{FORMAT}. Upgrade robustness-orchestrator; the store was not touched."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.root,)

    def create(self) -> None:
        if not self.exists:
            self.files.write("format.json", _lines([{"format": FORMAT}]))
            self.exists = True

    def name_damage(self, key: str, tell: Callable[[str], None]) -> None:
        """For when this key's work is done again. Each file is named once."""
        for name, owner in list(self.damaged.items()):  # a report may be adding to it
            if owner == key and name not in self._named:
                self._named.add(name)
                tell(f"{self.shown}/{name} is damaged, so what it held is computed again.")

    def add_rows(self, rows: Rows) -> None:
        def plain(row: Row) -> Record:
            return row._asdict() | ({"fields": own} if (own := fields_of(row.text)) else {})

        name, data = f"data/{rows.digest}.jsonl", _lines(map(plain, rows.rows))
        size = self.files.size(name)
        if size != len(data):
            if size is not None:
                self.damaged[name] = rows.digest
            self.files.write(name, data)

    def rows(self, digest: str) -> list[Row]:
        name = f"data/{digest}.jsonl"
        with suppress(FileNotFoundError, ValueError):
            stored = _parse(self.files.read(name))
            rows = [
                Row(r["id"], with_fields(text_from_json(r["text"]), r.get("fields")), r["label"])
                for r in stored
            ]
            if Rows(rows, stratified=False).digest == digest:
                return rows
        raise InputError(f"{self.shown}/{name} is missing or damaged. `run` writes it again.")

    def add_input(
        self,
        identity: str,
        content: Mapping[str, Path],
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        if not self.input(identity):
            commit(self.files, f"inputs/{identity}", content, {}, is_wanted)

    def input(self, identity: str) -> str | None:
        return next((m["folder"] for _, m in commits(self.files, f"inputs/{identity}") if m), None)

    def commit_cell(self, key: str, folder: Path, cell: TrainedCell) -> None:
        """If the cell has been committed meanwhile, that result stays."""
        manifest = asdict(cell) | {"provenance": cell.provenance | {CLAIMED: True}}
        del manifest["has_weights"]
        content = files_in(folder)
        commit(self.files, f"cells/{key}", content, manifest, lambda: not self.has_weights(key))
        self.remove_snapshots(key)

    def cell(self, key: str) -> TrainedCell | None:
        """The earliest whole commit, or else the latest of those whose weights are gone."""
        return next(reversed(self.commits(key)), None)

    def has_weights(self, key: str) -> bool:
        return any(cell.has_weights for cell in self.commits(key))

    def commits(self, key: str) -> list[TrainedCell]:
        """Those whose weights are gone, and then the earliest that is whole, if any.

        Where training again gave the very same weights, the first manifest stands for them.
        """
        found: dict[str, TrainedCell] = {}
        for name, manifest, is_whole in lasting_commits(self.files, f"cells/{key}"):
            if not manifest:
                self.damaged[name] = key
                continue
            cell = TrainedCell(**manifest)
            first = found.pop(str(cell.checkpoints), cell)
            found[str(cell.checkpoints)] = replace(
                first, folder=cell.folder, files=cell.files, has_weights=is_whole
            )
            if is_whole:
                break
        return list(found.values())

    def add_snapshot(self, key: str, folder: Path) -> None:
        """The earlier ones go only once this one is whole."""
        earlier = list(commits(self.files, f"snapshots/{key}"))
        commit(self.files, f"snapshots/{key}", files_in(folder), {})
        for name, _ in earlier:
            with suppress(OSError):
                self.files.remove(name)
                self.files.remove(f"snapshots/{key}/{Path(name).stem.rpartition('-')[2]}")

    def snapshot(self, key: str) -> str | None:
        """The folder of the latest whole one."""
        whole = [m["folder"] for _, m in commits(self.files, f"snapshots/{key}") if m]
        return whole[-1] if whole else None

    def remove_snapshots(self, key: str) -> None:
        with suppress(OSError):
            self.files.remove(f"snapshots/{key}")

    def add_records(self, key: str, records: Iterable[Record]) -> None:
        if data := _lines(records):
            self.files.write(f"evaluations/{key}/{time.time_ns()}-{_checksum(data)}.jsonl", data)

    def records(
        self, key: str, is_decided: Callable[[Record], bool], read: set[str] | None = None
    ) -> dict[str, Record]:
        """By example id: the first decided record, or else the latest undecided one. The files in
        `read` are passed over, and the others are added to it."""
        records: dict[str, Record] = {}
        read = set() if read is None else read
        names = [n for n in self.files.names(f"evaluations/{key}", ".jsonl") if n not in read]
        read.update(names)
        for name, data in zip(names, self.files.read_all(names), strict=True):
            if not name.endswith(f"-{_checksum(data)}.jsonl"):
                self.damaged[name] = key
                continue
            for record in _parse(data):
                if record["id"] not in records or not is_decided(records[record["id"]]):
                    records[record["id"]] = record
        return records

    def write_log(self, name: str, text: str) -> str | None:
        """Its path, or None if the store cannot take it."""
        try:
            self.files.write(f"logs/{name}.log", without_secrets(text).encode(errors="replace"))
        except OSError:
            return None
        return f"{self.shown}/logs/{name}.log"

    def add_failure(self, key: str, failure: Failure) -> None:
        """Kept in memory if the store cannot take it, which may be the very failure."""
        failure = replace(failure, cause=without_secrets(failure.cause))
        try:
            self.files.write(f"failures/{key}.json", _lines([asdict(failure)]))
        except OSError:
            self._unsaved_failures[key] = failure

    def failure(self, key: str) -> Failure | None:
        try:
            return Failure(**json.loads(self.files.read(f"failures/{key}.json")))
        except (OSError, ValueError, TypeError):
            return self._unsaved_failures.get(key)

    def forget_failure(self, key: str) -> None:
        with suppress(OSError):
            self.files.remove(f"failures/{key}.json")


def _lines(records: Iterable[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _parse(data: bytes) -> list[Record]:
    whole = b"[%s]" % b",".join(data.splitlines())  # twice as fast as line by line
    try:
        return from_json(whole)
    except ValueError:  # it refuses half of a surrogate pair, which an error may quote
        return json.loads(whole)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]

"""Tokenising a dataset a piece at a time. The tokens of a lazy one go to a memory-mapped file."""

import hashlib
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluators.protocols import fields_of
from trainers.examples import Example, Lazy, derive_seed
from trainers.tasks.base import Encoded, Task

PIECE = 256


class MappedTokens(Lazy[Encoded]):
    def __init__(self, path: Path, examples: Sequence[Example]) -> None:
        import pyarrow

        self.table = pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all()
        pieces = self.table.to_batches()

        def row(index: int) -> Encoded:
            (tokens,) = pieces[index // PIECE].slice(index % PIECE, 1).to_pylist()
            return tokens | {"example": examples[index]}

        super().__init__(len(examples), row)


def column(rows: Sequence[Encoded], name: str) -> list[Any]:
    if isinstance(rows, MappedTokens):
        return rows.table[name].to_pylist()
    return [row[name] for row in rows]


@dataclass(frozen=True)
class Encoder:
    task: Task
    heartbeat: Callable[[], None] = lambda: None
    cache: Path | None = None
    """A folder for all runs whose tasks tokenise alike."""

    def __call__(self, examples: Sequence[Example]) -> Sequence[Encoded]:
        if not isinstance(examples, Lazy):
            return [row for piece in self._pieces(examples) for row in piece]
        digest = hashlib.sha256(f"{self.task.max_length} {self.task.max_target_length}".encode())
        for index, (text, label, cuts) in enumerate(examples):
            digest.update(f"{derive_seed(text, label, cuts, *fields_of(text).items())} ".encode())
            if index % PIECE == 0:
                self.heartbeat()
        # A file that is mapped stays readable when its folder is removed.
        with tempfile.TemporaryDirectory() as scratch:
            path = (self.cache or Path(scratch)) / f"{digest.hexdigest()[:24]}.arrow"
            with suppress(OSError, ValueError):  # it is missing or damaged
                return MappedTokens(path, examples)
            self._write(examples, path)
            return MappedTokens(path, examples)

    def _pieces(self, examples: Sequence[Example]) -> Iterator[list[Encoded]]:
        for start in range(0, len(examples), PIECE):
            if start:
                self.heartbeat()
            yield self.task.encode(examples[start : start + PIECE])

    def _write(self, examples: Sequence[Example], path: Path) -> None:
        import pyarrow

        first = self.task.encode(examples[:1])[0]
        del first["example"]
        schema = pyarrow.schema(_arrow_type(first))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with pyarrow.ipc.new_file(str(partial), schema) as file:
                for piece in self._pieces(examples):
                    file.write_batch(pyarrow.RecordBatch.from_pylist(piece, schema))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _arrow_type(value: Any) -> Any:
    import pyarrow

    if isinstance(value, dict):
        return pyarrow.struct({name: _arrow_type(inner) for name, inner in value.items()})
    if isinstance(value, list):
        return pyarrow.list_(pyarrow.int32())
    return pyarrow.bool_() if isinstance(value, bool) else pyarrow.int32()

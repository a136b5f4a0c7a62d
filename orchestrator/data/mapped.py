"""A large split as an Arrow file, which is memory-mapped and read row by row."""

from pathlib import Path

import pyarrow

from orchestrator.data.rows import Row, Rows
from trainers.lazy import Lazy

PIECE = 1024
TEXT = pyarrow.large_string()
SCHEMA = pyarrow.schema(
    {"id": TEXT, "text": TEXT, "text_pair": TEXT, "label": TEXT}
    | {"text_hash": pyarrow.int64(), "is_empty": pyarrow.bool_()}
)


def write_mapped(rows: Rows, path: Path) -> None:
    def fields(row: Row) -> tuple[object, ...]:
        texts = (row.text, None) if isinstance(row.text, str) else row.text
        return row.id, *texts, row.label, row.text_hash, row.is_empty

    with pyarrow.ipc.new_file(str(path), SCHEMA) as file:
        for start in range(0, len(rows), PIECE):
            columns = zip(*map(fields, rows.rows[start : start + PIECE]), strict=True)
            file.write_batch(pyarrow.record_batch([*map(list, columns)], SCHEMA))


def open_mapped(path: Path, stratified: bool) -> Rows:
    table = pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all()
    pieces = [piece.columns[:4] for piece in table.to_batches()]

    def row(index: int) -> Row:
        example_id, text, pair, label = (c[index % PIECE].as_py() for c in pieces[index // PIECE])
        return Row(example_id, text if pair is None else (text, pair), label)

    return Rows(Lazy(len(table), row), stratified, table)

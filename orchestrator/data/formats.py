"""Reading one file into named columns. No row is dropped and no value is retyped."""

import json
import re
from pathlib import Path
from typing import Any

from orchestrator.common.errors import InputError, first_line, suggest
from orchestrator.common.text_files import read_text
from orchestrator.data.separated import read_separated
from orchestrator.data.tables import Table, header_index, to_table
from orchestrator.data.workbooks import read_sheets, sheet_table
from orchestrator.grid.schema import DatasetEntry

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
NOT_SPACE = re.compile(r"\S")


def read_table(path: Path, entry: DatasetEntry) -> Table:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot read {path}. Save it as one of {', '.join(SUFFIXES)}.")
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix == ".xlsx":
        return _read_sheet(path, entry)
    notes: list[str] = []
    cure = "Set `encoding` for this dataset, such as cp1252, cp1251, mac_roman or shift_jis."
    text = read_text(path, entry.encoding, cure, notes.append)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    table = (
        _read_json(path, text, entry)
        if "json" in suffix
        else read_separated(str(path), text, entry)
    )
    table.notes += notes
    return table


def _read_sheet(path: Path, entry: DatasetEntry) -> Table:
    sheets = read_sheets(path)
    if not sheets:
        raise InputError(f"{path} is empty.")
    if entry.sheet is None and len(sheets) > 1:
        raise InputError(f"{path} has the sheets {', '.join(sheets)}. Choose one with `sheet`.")
    name = entry.sheet or next(iter(sheets))
    if name not in sheets:
        raise InputError(f"{path} has no sheet {name!r} with data. {suggest(name, sheets)}")
    return sheet_table(str(path), sheets[name], entry)


def _read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    try:
        table = parquet.read_table(path)
        # The datasets library keeps the names of coded classes here.
        saved = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from None
    features = saved.get("info", {}).get("features", {})
    names = {n: f["names"] for n, f in features.items() if isinstance(f, dict) and "names" in f}
    columns = {n: own for n, own in table.to_pydict().items() if not n.startswith("__index_level")}
    return Table(str(path), columns, range(1, table.num_rows + 1), names)


def _read_json(path: Path, text: str, entry: DatasetEntry) -> Table:
    numbered = _json_rows(path, text)
    if numbered and all(isinstance(row, list) for _, row in numbered):
        start = header_index([row for _, row in numbered], entry)
        return to_table(str(path), numbered, entry, start)
    for number, record in numbered:
        if not isinstance(record, dict):
            raise InputError(
                f'{path}:{number}: should be an object, like {{"text": "...", "label": 0}}.'
            )
    names = dict.fromkeys(name for _, record in numbered for name in record)
    columns = {name: [record.get(name) for _, record in numbered] for name in names}
    return Table(str(path), columns, [number for number, _ in numbered])


def _json_rows(path: Path, text: str) -> list[tuple[int, Any]]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise KeyError
        return record

    decoder = json.JSONDecoder(object_pairs_hook=unique)
    rows, position, line = list[tuple[int, Any]](), 0, 1
    while (start := _after_spaces(text, position)) < len(text):
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except KeyError:
            raise InputError(f"{path}:{line}: a key is repeated within one object.") from None
        except (json.JSONDecodeError, RecursionError) as error:
            is_one_a_line = bool(rows) or path.suffix.lower() != ".json"
            where = line if is_one_a_line else getattr(error, "lineno", line)
            raise InputError(
                f"{path}:{where}: not valid JSON ({getattr(error, 'msg', 'nested too deeply')}). "
                f"The file should have one object per line, or be one list of objects."
            ) from None
        rows.append((line, value))
        line += text.count("\n", start, position)
    return list(enumerate(_rows_within(path, rows[0][1]), 1)) if len(rows) == 1 else rows


def _after_spaces(text: str, position: int) -> int:
    found = NOT_SPACE.search(text, position)
    return found.start() if found else len(text)


def _rows_within(path: Path, whole: Any) -> list[Any]:
    """A list of rows, or one of the shapes in which pandas and others write a table."""
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole]
    if whole.keys() >= {"columns", "data"}:
        return [whole["columns"], *whole["data"]]
    lists = {n: v for n, v in whole.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    if len(lists) > 1:
        raise InputError(
            f"{path} holds the lists {', '.join(lists)}. Save each as a file of its own."
        )
    if lists:
        return next(iter(lists.values()))
    values = list(whole.values())
    if values and all(isinstance(value, list) for value in values):
        if len({len(value) for value in values}) > 1:
            raise InputError(f"{path}: its columns differ in length. Complete the shorter ones.")
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if all(name.isdigit() for name in whole):
            return values
        index = dict.fromkeys(name for value in values for name in value)
        return [{name: column.get(row) for name, column in whole.items()} for row in index]
    return [whole]

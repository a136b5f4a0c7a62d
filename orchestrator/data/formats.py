"""Reading one file into named columns. No row is dropped and no value is retyped."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.common.errors import InputError, first_line, suggest
from orchestrator.common.text_files import COMPRESSIONS, read_blocks, without_compression
from orchestrator.data.separated import read_separated
from orchestrator.data.tables import (
    LABEL_COLUMNS,
    Table,
    check_size,
    fold,
    header_index,
    listed,
    to_table,
)
from orchestrator.data.workbooks import read_sheets, sheet_table
from orchestrator.grid.schema import DatasetEntry

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
LINE_SUFFIXES = (".txt", ".ft", ".label", ".train", ".valid", ".test")
"""Of files that may hold a label and a text on each line."""
ENCODING_CURE = "Set `encoding` for this dataset, such as cp1252 or mac_roman; or correct the file."
LFS_POINTER = b"version https://git-lfs"
NOT_SPACE = re.compile(r"\S")
FASTTEXT = "__label__"
FASTTEXT_LINE = re.compile(rf"{FASTTEXT}[^\s,;|]+ +[^\s,;|]")
MAX_WORD_CLASSES, ROWS_PER_CLASS = 10, 4


class SeveralLists(InputError):
    def __init__(self, path: Path, names: list[str]) -> None:
        super().__init__(f"{path} holds the lists {listed(names)}. Choose one with `config`.")
        self.names = names


def read_table(path: Path, entry: DatasetEntry) -> Table:
    suffix = without_compression(path).suffix.lower()
    if suffix not in (*SUFFIXES, *LINE_SUFFIXES):
        raise InputError(
            f"Cannot read {path}. Save it as one of {', '.join(SUFFIXES)}. Text may be compressed "
            f"as {', '.join(COMPRESSIONS)}."
        )
    if suffix in (".parquet", ".xlsx") and suffix != path.suffix.lower():
        raise InputError(f"Cannot read {path}: that format compresses itself. Decompress it first.")
    if entry.config and suffix != ".json":
        raise InputError(
            f"{path} is local, and no JSON file of several lists, so it has no config."
        )
    with suppress(OSError), path.open("rb") as file:  # reading it will name the cause
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise InputError(f"{path} only points to its content. Fetch that with `git lfs pull`.")
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix == ".xlsx":
        return _read_sheet(path, entry)
    notes: list[str] = []
    blocks = read_blocks(path, entry.encoding, ENCODING_CURE, notes.append)
    if "json" in suffix:
        table = _read_json(path, blocks, entry)
    elif NOT_SPACE.search(text := "".join(blocks)):
        table = _read_lines(str(path), text, entry, suffix)
    else:
        raise InputError(f"{path} is empty.")
    table.notes += notes
    return table


def _read_lines(source: str, text: str, entry: DatasetEntry, suffix: str) -> Table:
    if is_fasttext(text) and entry.separator in (None, " "):
        return read_fasttext(source, text)
    is_forced = entry.separator == " "
    may_be_lines = is_forced or (suffix in LINE_SUFFIXES and not entry.separator)

    def as_lines() -> Table | None:
        return (
            read_labelled_lines(source, text, entry.skip_rows, is_forced) if may_be_lines else None
        )

    try:
        table = read_separated(source, text, entry)
    except InputError:
        if lines := as_lines():
            return lines
        raise
    return table if len(table.columns) > 1 else as_lines() or table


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


def _read_json(path: Path, blocks: Iterator[str], entry: DatasetEntry) -> Table:
    numbered = _json_rows(path, blocks, entry.config)
    if numbered and all(isinstance(row, list) for _, row in numbered):
        start = header_index([row for _, row in numbered], entry)
        return to_table(str(path), numbered, entry, start)
    for number, record in numbered:
        if not isinstance(record, dict):
            raise InputError(
                f'{path}:{number}: should be an object, like {{"text": "...", "label": 0}}.'
            )
    names = dict.fromkeys(name for _, record in numbered for name in record)
    check_size(str(path), len(numbered), len(names))
    columns = {name: [record.get(name) for _, record in numbered] for name in names}
    return Table(str(path), columns, [number for number, _ in numbered])


def _json_values(path: Path, blocks: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Each value at the top of the file, with its line."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise KeyError
        return record

    decoder, line = json.JSONDecoder(object_pairs_hook=unique), 1
    is_one_a_line = path.suffix.lower() != ".json"
    for text in blocks:
        position = 0
        while (start := _after_spaces(text, position)) < len(text):
            line += text.count("\n", position, start)
            try:
                value, position = decoder.raw_decode(text, start)
            except KeyError:
                raise InputError(f"{path}:{line}: a key is repeated within one object.") from None
            except (ValueError, RecursionError) as error:
                if rest := "".join(blocks):  # the value may go on beyond this block
                    text, position = text + rest, start
                    continue
                where = line if is_one_a_line else getattr(error, "lineno", line)
                cause = getattr(error, "msg", "nested too deeply, or a number too long")
                raise InputError(
                    f"{path}:{where}: not valid JSON ({cause}). "
                    f"The file should have one object per line, or be one list of objects."
                ) from None
            yield line, value
            line, is_one_a_line = line + text.count("\n", start, position), True
        line += text.count("\n", position)


def _json_rows(path: Path, blocks: Iterator[str], config: str | None) -> list[tuple[int, Any]]:
    if not (rows := list(_json_values(path, blocks))):
        raise InputError(f"{path} is empty.")
    if config:
        lists = _named_lists(rows[0][1]) if len(rows) == 1 else {}
        if config not in lists:
            raise InputError(
                f"{path} holds no list {config!r} (`config`). {suggest(config, lists)}"
            )
        return list(enumerate(lists[config], 1))
    return list(enumerate(_rows_within(path, rows[0][1]), 1)) if len(rows) == 1 else rows


def _after_spaces(text: str, position: int) -> int:
    found = NOT_SPACE.search(text, position)
    return found.start() if found else len(text)


def _named_lists(whole: Any, depth: int = 3) -> dict[str, list[Any]]:
    """Its lists of rows; or else those further down, under names like `typos.plain`."""
    items = whole.items() if isinstance(whole, dict) and depth else ()
    return {n: v for n, v in items if isinstance(v, list) and v and isinstance(v[0], dict)} or {
        f"{name}.{inner}": rows
        for name, value in items
        for inner, rows in _named_lists(value, depth - 1).items()
        if not (name.isdigit() or inner.isdigit())  # pandas numbers its rows like that
    }


def _rows_within(path: Path, whole: Any) -> list[Any]:
    """A list of rows, or one of the shapes in which pandas and others write a table."""
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole]
    if whole.keys() >= {"columns", "data"} and isinstance(whole["data"], list):
        return [whole["columns"], *whole["data"]]
    if len(lists := _named_lists(whole)) > 1:
        raise SeveralLists(path, list(lists))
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
        check_size(str(path), len(index), len(whole))
        return [{name: column.get(row) for name, column in whole.items()} for row in index]
    return [whole]


def is_fasttext(text: str) -> bool:
    """With a comma or a tab after its label, the file is an ordinary table."""
    return bool(FASTTEXT_LINE.match(text.lstrip()[:1000].casefold()))


def read_fasttext(source: str, text: str) -> Table:
    rows = _split(text, 0)
    for line, label, rest in rows:
        if not label.casefold().startswith(FASTTEXT):
            raise InputError(f"{source}:{line}: no {FASTTEXT} begins it. Correct or remove it.")
        if rest.casefold().startswith(FASTTEXT):
            raise InputError(
                f"{source}:{line}: it has several labels, and a row can have only one. Keep one "
                "label a row, or make a dataset for each label."
            )
    return _table(source, [(line, label[len(FASTTEXT) :], rest) for line, label, rest in rows])


def read_labelled_lines(source: str, text: str, skip_rows: int, is_forced: bool) -> Table | None:
    """None unless the first words look like classes: few, recurring and free of punctuation."""
    rows = _split(text, skip_rows)
    if rows and fold(rows[0][1]) in LABEL_COLUMNS and " " not in rows[0][2]:
        del rows[0]  # a header
    counts = Counter(fold(label) for _, label, _ in rows)
    are_codes = all(re.fullmatch(r"[+-]?\d+|\w+:\w+", label) for label in counts)
    are_words = len(counts) <= MAX_WORD_CLASSES and all(
        re.fullmatch(r"[\w/-]+", label) and count > 1 for label, count in counts.items()
    )
    recur = 1 < len(counts) <= len(rows) / ROWS_PER_CLASS and all(rest for *_, rest in rows)
    if not (is_forced or (recur and (are_codes or are_words))):
        return None
    table = _table(source, rows)
    table.notes.append(f"{source}: took the first word of each line as its label.")
    return table


def _split(text: str, skip_rows: int) -> list[tuple[int, str, str]]:
    lines = enumerate((line.split(None, 1) for line in text.split("\n")), 1)
    return [
        (n, parts[0], "".join(parts[1:]).strip()) for n, parts in lines if parts and n > skip_rows
    ]


def _table(source: str, rows: list[tuple[int, str, str]]) -> Table:
    columns = {"label": [label for _, label, _ in rows], "text": [text for *_, text in rows]}
    return Table(source, columns, [line for line, *_ in rows])

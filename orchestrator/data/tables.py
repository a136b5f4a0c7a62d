"""Reading a file into named columns. No row is dropped and no value is retyped."""

import csv
import io
import json
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, first_line
from orchestrator.text_files import read_text

SEPARATORS = ",\t;|"
HEADER_WITHIN = 20
SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")
Records = list[tuple[int, list[str]]]


@dataclass
class Table:
    source: str
    columns: dict[str, list[Any]]
    lines: Sequence[int]
    """Each row's line, or its number in a format without lines."""
    label_names: dict[str, list[str]] = field(default_factory=dict)
    """For columns of codes, the names that the source gives them."""
    notes: list[str] = field(default_factory=list)

    def place(self, row: int) -> str:
        return f"{self.source}:{self.lines[row]}"


def read_table(
    path: Path, landmarks: Collection[str], encoding: str | None = None, quotes: bool | None = None
) -> Table:
    """`landmarks` are column names of which the header has at least one."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot read {path}. Save it as one of {', '.join(SUFFIXES)}.")
    if suffix == ".parquet":
        return _read_parquet(path)
    text = read_text(
        path, encoding, "Set `encoding` for this dataset: Excel on Windows uses cp1252."
    )
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if "json" in suffix:
        return _read_json(path, text)
    return _read_separated(path, text, {fold(name) for name in landmarks}, quotes)


def fold(name: str) -> str:
    """Column and label names match whatever their case, surrounding spaces and Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    try:
        table = parquet.read_table(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from None
    return Table(str(path), table.to_pydict(), range(1, table.num_rows + 1))


def _read_json(path: Path, text: str) -> Table:
    def parse(source: str, first: int) -> Any:
        def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            if len(record := dict(pairs)) < len(pairs):
                raise InputError(f"{path}:{first}: a key is repeated within one object.")
            return record

        try:
            return json.loads(source, object_pairs_hook=unique)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}:{first + error.lineno - 1}: not valid JSON ({error.msg}). The file should "
                "have one object per line, or be one list of objects."
            ) from None

    if text.lstrip().startswith("["):
        numbered = list(enumerate(parse(text, 1), 1))
    else:
        numbered = [
            (n, parse(line, n)) for n, line in enumerate(text.split("\n"), 1) if line.strip()
        ]
    for number, record in numbered:
        if not isinstance(record, dict):
            raise InputError(
                f'{path}:{number}: should be an object, like {{"text": "...", "label": 0}}.'
            )
    names = dict.fromkeys(name for _, record in numbered for name in record)
    columns = {name: [record.get(name) for _, record in numbered] for name in names}
    return Table(str(path), columns, [number for number, _ in numbered])


def _read_separated(path: Path, text: str, landmarks: set[str], quotes: bool | None) -> Table:
    csv.field_size_limit(2**31 - 1)
    lines = text.split("\n")
    start, separator = _find_header(path, lines, landmarks)
    body = "\n".join(lines[start:])

    def parse(quoted: bool) -> Records | InputError:
        try:
            return _parse(path, body, start, separator, quoted)
        except InputError as error:
            return error

    records = parse(quotes is not False)
    if quotes is None and separator == "\t":
        # Tab-separated files often use no quoting, and a quote is then part of the text.
        plain = parse(False)
        if isinstance(records, InputError):
            records = records if isinstance(plain, InputError) else plain
        elif not isinstance(plain, InputError) and len(plain) != len(records):
            raise InputError(
                f"{path} has {len(records) - 1} rows if quotes enclose fields, and "
                f"{len(plain) - 1} if they are part of the text. Set `quotes` to true or false for "
                f"this dataset."
            )
    if isinstance(records, InputError):
        raise records
    (_, header), *rows = records
    if repeated := [n for n, count in Counter(map(fold, header)).items() if n and count > 1]:
        raise InputError(f"{path}:{start + 1}: two columns are named {repeated[0]!r}. Rename one.")
    columns = {name: [row[i] for _, row in rows] for i, name in enumerate(header) if name.strip()}
    table = Table(str(path), columns, [line for line, _ in rows])
    if any(line.strip(f"{SEPARATORS} ") for line in lines[:start]):
        table.notes.append(
            f"{path}: the header is on line {start + 1}; what is above it is not data."
        )
    return table


def _find_header(path: Path, lines: Sequence[str], landmarks: set[str]) -> tuple[int, str]:
    def fields(line: str, separator: str) -> list[str]:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])

    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for separator in sorted(SEPARATORS, key=lambda s: -len(fields(line, s))):
            names = [fold(name) for name in fields(line, separator)]
            if sum(map(bool, names)) > 1 and landmarks & set(names):
                return index, separator
    first = next(line for line in lines if line.strip())
    raise InputError(
        f"{path} has no header with a column named {' or '.join(map(repr, sorted(landmarks)))}; it "
        f"begins {first[:80]!r}. Name the columns with `text` and `label`, or add a header row."
    )


def _parse(path: Path, body: str, offset: int, separator: str, quoted: bool) -> Records:
    reader = csv.reader(
        io.StringIO(body),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    records: Records = []
    line = offset + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                width = len(records[0][1]) if records else len(row)
                if len(row) < width or any(map(str.strip, row[width:])):
                    raise InputError(
                        f"{path}:{line}: {len(row)} field(s), but the header has {width}. Complete "
                        f"the row, or put text that contains {separator!r} in double quotes."
                    )
                records.append((line, row))
            line = offset + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}:{line}: a double quote is not closed at the end of its field. Double the "
            "quotes inside a field, or set `quotes: false` if none encloses a field."
        ) from None
    return records

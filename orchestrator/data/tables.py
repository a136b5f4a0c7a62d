"""Named columns, and finding the header of rows that may have one."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.grid.schema import DatasetEntry

HEADER_WITHIN, RECURS_WITHIN = 20, 200
MAX_LISTED, MAX_COLUMNS, MAX_CELLS_IF_WIDE = 20, 1000, 5_000_000
LABEL_COLUMNS = (
    *("label", "labels", "class", "category"),
    *("sentiment", "gold_label", "polarity", "intent"),
)
TARGET_COLUMNS = ("target", "summary", "highlights", "abstract")
TEXT_COLUMNS = (
    *("text", "sentence", "review", "article", "document"),
    *("body", "content", "tweet", "comment", "message"),
)
PAIR_COLUMNS = (
    *(("text", "text_pair"), ("question", "sentence"), ("premise", "hypothesis")),
    *((f"{name}1", f"{name}2") for name in ("sentence", "question", "text")),
    ("text_a", "text_b"),
)

Records = list[tuple[int, list[Any]]]
"""Rows that are not empty, each with its line."""


@dataclass
class Table:
    source: str
    columns: dict[str, list[Any]]
    lines: Sequence[int]
    """Each row's line, or its number in a format without lines."""
    label_names: dict[str, list[str]] = field(default_factory=dict)
    """For columns of codes, the names that the source gives them."""
    notes: list[str] = field(default_factory=list)
    has_header: bool = True
    """Without one, the columns are named by their positions."""
    positions: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.positions = self.positions or dict(enumerate(self.columns))

    def place(self, row: int) -> str:
        return f"{self.source}:{self.lines[row]}"

    def keep(self, rows: Sequence[int]) -> None:
        self.columns = {name: [values[r] for r in rows] for name, values in self.columns.items()}
        self.lines = [self.lines[row] for row in rows]


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - MAX_LISTED:,} more" if names[MAX_LISTED:] else ""
    return ", ".join(names[:MAX_LISTED]) + more


def holds_classes(values: Sequence[object]) -> bool:
    """A few short values, each of which recurs."""
    distinct = {fold(str(value)) for value in values[:10_000]}
    return 2 * len(distinct) <= min(len(values), 200) and max(map(len, distinct), default=0) <= 40


def check_size(source: str, rows: int, columns: int) -> None:
    """Before a table is filled in, since a small file can stand for a vast one that is empty."""
    if columns > MAX_COLUMNS and rows * columns > MAX_CELLS_IF_WIDE:
        raise InputError(
            f"{source} has {columns:,} columns or keys in {rows:,} rows or more. Keep only those "
            "of the text and the label."
        )


def fold(name: str) -> str:
    """Column and label names match whatever their case, surrounding spaces and Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def is_header(fields: Sequence[Any], entry: DatasetEntry) -> bool:
    """Whether it names a column that the entry does, or else one of the usual ones."""
    names = {fold(name) for name in fields if isinstance(name, str)}
    usual = {*LABEL_COLUMNS, *TARGET_COLUMNS, *TEXT_COLUMNS, *(n for p in PAIR_COLUMNS for n in p)}
    named = {fold(name) for name in entry.named_columns if isinstance(name, str)}
    return sum(not is_blank(name) for name in fields) > 1 and bool(names & (named | usual))


def header_index(rows: Sequence[Sequence[Any]], entry: DatasetEntry) -> int | None:
    """Among the first rows that are not empty."""
    if entry.header is not None:
        return 0 if entry.header else None
    if rows and all(len(fields) == 1 for fields in rows[:HEADER_WITHIN]):  # documents alone
        names = (*TEXT_COLUMNS, *(name for name in entry.named_columns if isinstance(name, str)))
        return 0 if fold(str(rows[0][0])) in map(fold, names) else None
    for index, fields in enumerate(rows[:HEADER_WITHIN]):
        # A class may be named like a column, such as `review`; but then it recurs.
        others = [other for other in rows[:RECURS_WITHIN] if other != fields and len(other) > 1]
        seen = {(n, str(value)) for other in others for n, value in enumerate(other)}
        once = [value if (n, str(value)) not in seen else "…" for n, value in enumerate(fields)]
        if is_header(fields, entry) and (is_header(once, entry) or _all_named(fields, entry)):
            return index
    return None


def _all_named(fields: Sequence[Any], entry: DatasetEntry) -> bool:
    names = {fold(name) for name in fields if isinstance(name, str)}
    wanted = [name for name in entry.named_columns if isinstance(name, str)]
    return len(wanted) > 1 and all(fold(name) in names for name in wanted)


def to_table(source: str, records: Records, entry: DatasetEntry, start: int | None) -> Table:
    """`start` is the header's index in `records`, if there is one."""
    if start is None:
        _check_headerless(source, records, entry)
        width = max(len(fields) for _, fields in records)
        header, rows = [str(n) for n in range(width)], records
    else:
        line, given = records[start]
        header, rows = ["" if is_blank(name) else str(name) for name in given], records[start + 1 :]
        if repeated := [n for n, count in Counter(map(fold, header)).items() if n and count > 1]:
            raise InputError(f"{source}:{line}: two columns are named {repeated[0]!r}. Rename one.")
        if again := next((line for line, fields in rows if fields == given), None):
            raise InputError(f"{source}:{again}: the header is repeated. Remove that row.")
    check_size(source, len(rows), len(header))
    kept = {
        index: name
        for index, name in enumerate(header)
        if name and (start is not None or not all(_blank_at(rows, index)))
    }
    columns = {
        name: [fields[index] if index < len(fields) else "" for _, fields in rows]
        for index, name in kept.items()
    }
    table = Table(source, columns, [line for line, _ in rows], {}, [], start is not None, kept)
    if start:
        table.notes.append(
            f"{source}: the header is on line {records[start][0]}; what is above it is not data."
        )
    return table


def _blank_at(rows: Records, index: int) -> Iterator[bool]:
    return (index >= len(fields) or is_blank(fields[index]) for _, fields in rows)


def _check_headerless(source: str, records: Records, entry: DatasetEntry) -> None:
    if entry.header is False:
        return
    line, first = records[0]
    shown = ", ".join(str(value) for value in first)[:80]
    if [str(value).strip() for value in first] == [str(n) for n in range(len(first))]:
        problem = "its first row only counts the columns"
    elif entry.named_columns and not entry.by_position:
        wanted = next(name for name in entry.named_columns if isinstance(name, str))
        raise InputError(
            f"{source} has no header with a column named {wanted!r}; it begins {shown!r}. Name the "
            "columns as the file does, or by their positions from 0."
        )
    elif entry.target is None and not _recurs(first, records[1:]):
        problem = "its first row may be a header or a title, since no value of it recurs"
    else:
        return
    raise InputError(
        f"{source}:{line}: {problem}: {shown!r}. Set `header` to true or false for this dataset, "
        f"or `skip_rows`, and name the columns with `text` and `label`."
    )


def _recurs(first: list[Any], others: Records) -> bool:
    """A row of data shares its label with some other row."""
    own = {(n, fold(str(value))) for n, value in enumerate(first) if not is_blank(value)}
    return any(
        (n, fold(str(value))) in own for _, fields in others for n, value in enumerate(fields)
    )

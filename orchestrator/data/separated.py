"""CSV and its kin. Quotes are the danger: read wrongly, they merge rows without an error."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from orchestrator.common.errors import InputError
from orchestrator.data.tables import (
    RECURS_WITHIN,
    Records,
    Table,
    header_index,
    holds_classes,
    listed,
    to_table,
)
from orchestrator.grid.schema import DatasetEntry

SEPARATORS = "\t;|,"  # a tie goes to the one that is rarer in prose
MAX_PEEKED = 10_000


def read_separated(source: str, text: str, entry: DatasetEntry) -> Table:
    csv.field_size_limit(2**31 - 1)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{source}:{line}: a NUL character; the file may be damaged. Remove it.")
    lines = text.split("\n")
    filled = (n for n in range(entry.skip_rows, len(lines)) if lines[n].strip(f'{SEPARATORS} "'))
    if not (peeked := list(islice(filled, RECURS_WITHIN))):
        raise InputError(f"{source} has no rows.")
    separator, header = _layout([lines[n][:MAX_PEEKED] for n in peeked], entry)
    start = peeked[header or 0]
    body = "\n".join(lines[start:])
    try:
        records, note = _records(source, body, start, separator, entry.quotes)
    except InputError:
        if not lines[start].rstrip().endswith(separator):
            raise
        records, note = _rejoined(source, body, start, separator, entry.quotes is not False)
    above: Records = [(n + 1, [lines[n]]) for n in peeked[: header or 0]]
    table = to_table(source, [*above, *records], entry, header)
    table.notes += [note] if note else []
    return table


def _layout(lines: Sequence[str], entry: DatasetEntry) -> tuple[str, int | None]:
    """The separator, and which of the lines is the header."""
    split = {
        own: [next(csv.reader([line], delimiter=own, skipinitialspace=True), []) for line in lines]
        for own in entry.separator or SEPARATORS
    }

    def regularity(separator: str) -> int:
        widths = Counter(len(fields) for fields in split[separator] if len(fields) > 1)
        return max(widths.values(), default=0)

    headers = {own: header_index(rows, entry) for own, rows in split.items()}
    found = [
        (-len(split[own][index]), index, own) for own, index in headers.items() if index is not None
    ]
    if not found or entry.header:
        return max(split, key=regularity), 0 if entry.header else None
    _, index, separator = min(found, key=lambda option: (option[1], option[0]))
    return separator, index


def _records(
    source: str, body: str, offset: int, separator: str, quotes: bool | None
) -> tuple[Records, str | None]:
    """Where only one reading of the quotes gives a regular table, that one; and a note of it."""

    def parse(quoted: bool) -> Records | InputError:
        try:
            return _parse(source, body, offset, separator, quoted)
        except InputError as error:
            return error

    quoted = parse(quotes is not False)
    plain = parse(False) if quotes is None and '"' in body else None
    if isinstance(plain, list) and plain != quoted:
        with_quotes = [field for _, fields in plain for field in fields if '"' in field]
        enclosed = sum(field[0] == field[-1] == '"' for field in with_quotes)
        note = f"{source}: its double quotes do not enclose fields, and are read as text."
        if isinstance(quoted, InputError):
            if enclosed < len(plain) / 2:  # or else it is a quoted file with one fault
                return plain, note
        elif len(plain) != len(quoted):
            line = next(
                (a for (a, x), (_, y) in zip(plain, quoted, strict=False) if "\n" in "".join(y)), 1
            )
            raise InputError(
                f"{source}:{line}: the file has {len(quoted)} rows if quotes enclose fields, and "
                f"{len(plain)} if they are part of the text, a header included. Set `quotes` to "
                f"true or false for this dataset."
            )
        elif len(plain[0][1]) == len(quoted[0][1]) and any(f[0] != '"' for f in with_quotes):
            return plain, note  # a program that quotes would have quoted that field
    if isinstance(quoted, InputError):
        raise quoted
    return quoted, None


def _rejoined(
    source: str, body: str, offset: int, separator: str, quoted: bool
) -> tuple[Records, str]:
    """For a first line that ends in unnamed columns, into which some texts have spilled."""
    records = _parse(source, body, offset, separator, quoted, may_spill=True)
    last = len(records[0][1]) - 1
    spilled = [line for line, fields in records if fields[last + 1 :]]
    if spilled and holds_classes(
        [fields[last] for _, fields in records[1:] if not fields[last + 1 :]]
    ):
        raise InputError(
            f"{source}:{spilled[0]}: it has values beyond the named columns, so its label may have "
            f"moved. Put text that contains {separator!r} in double quotes, or name those columns."
        )
    note = (
        f"{source}: {len(spilled):,} text(s) spill into unnamed columns, and are joined again with "
        f"{separator!r}: {listed(map(str, spilled))}."
    )
    return [(n, [*row[:last], separator.join(row[last:])]) for n, row in records], note


def _parse(
    source: str, body: str, offset: int, separator: str, quoted: bool, may_spill: bool = False
) -> Records:
    reader = csv.reader(
        io.StringIO(body),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    records: Records = []
    line, width, limit = offset + 1, 0, 0
    try:
        for row in reader:
            if len(row) == width > 0 and row[-1].strip():
                records.append((line, row))
            elif any(map(str.strip, row)):
                filled = max(n for n, field in enumerate(row, 1) if field.strip())
                width, limit = width or filled, limit or (len(row) if may_spill else filled)
                if len(row) < width or filled > limit:
                    raise InputError(
                        f"{source}:{line}: {len(row)} field(s), but line {offset + 1} has {limit}. "
                        f"Complete the row, or put text that contains {separator!r} in double "
                        "quotes. If the file begins with a title, set `skip_rows`."
                    )
                records.append((line, row[: max(width, filled)]))
            line = offset + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{source}:{line}: a double quote is not closed at the end of its field. Double the "
            "quotes inside a field, or set `quotes: false` if none encloses a field."
        ) from None
    return records

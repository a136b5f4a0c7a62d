"""Excel's xlsx. A spreadsheet types its cells, so what was text may have become something else."""

import datetime
import warnings
from itertools import compress, repeat
from operator import is_not
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from orchestrator.common.errors import InputError, first_line
from orchestrator.common.text_files import expansion_limit
from orchestrator.data.tables import Records, Table, check_size, header_index, is_blank, to_table
from orchestrator.grid.schema import DatasetEntry


class Retyped(str):
    """The text of a cell that holds a number, a date or a truth value."""


class Unreadable(str):
    """An error value, or a formula whose result was not saved."""


def read_sheets(path: Path) -> dict[str, Records]:
    """Those that are not empty, by name."""
    from openpyxl import load_workbook

    try:
        with ZipFile(path) as archive:
            if (size := sum(part.file_size for part in archive.infolist())) > expansion_limit(path):
                raise InputError(f"{path} expands to {size // 2**20:,} MB. Save it as CSV.")
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as one,
            path.open("rb") as two,
        ):
            values = load_workbook(one, read_only=True, data_only=True)
            formulas = load_workbook(two, read_only=True)
            sheets = {s.title: _records(path, s, formulas[s.title]) for s in values.worksheets}
    except InputError:
        raise
    except Exception as error:  # zip, XML and openpyxl have no common base for their failures
        raise InputError(
            f"Cannot read {path} ({first_line(error)}). Save it again as xlsx."
        ) from None
    return {name: records for name, records in sheets.items() if records}


def sheet_table(source: str, records: Records, entry: DatasetEntry) -> Table:
    if not (records := [record for record in records if record[0] > entry.skip_rows]):
        raise InputError(f"{source} has no rows.")
    return to_table(source, records, entry, header_index([row for _, row in records], entry))


def _records(path: Path, sheet: Any, formulas: Any) -> Records:
    from openpyxl.cell.read_only import EMPTY_CELL

    sheet.reset_dimensions()  # some programs declare too few rows
    formulas.reset_dimensions()
    records, written_rows = [], enumerate(formulas.rows, 1)
    for number, cells in enumerate(sheet.rows, 1):
        # A formatted cell far to the right makes a row thousands of cells wide.
        check_size(str(path), number, len(cells))
        present = [*compress(range(len(cells)), map(is_not, cells, repeat(EMPTY_CELL)))]
        written = cells
        # The sheet is parsed again, for its formulas, only as far as a cell that has no value.
        if any(cells[index].value is None for index in present):
            written = next(row for own, row in written_rows if own == number)
        texts = {index: _text(cells[index], written[index]) for index in present}
        if filled := [index for index, text in texts.items() if not is_blank(text)]:
            records.append((number, [texts.get(index, "") for index in range(filled[-1] + 1)]))
    return records


def _text(cell: Any, formula: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "e" or (value is None and formula.data_type == "f"):
        return Unreadable(value or formula.value)
    if value is None or isinstance(value, str):
        return unescape(value or "")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return Retyped(int(value) if isinstance(value, float) and value.is_integer() else value)

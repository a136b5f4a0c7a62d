"""What a row holds besides its text and label: choices, accepted answers, columns for prompts."""

from collections.abc import Sequence
from typing import Any

from evaluators.protocols import ANSWERS, CHOICES, LETTERS, Text, with_fields
from orchestrator.common.errors import InputError
from orchestrator.data.columns import (
    ANSWER_COLUMNS,
    find_column,
    is_list,
    label_column,
    read_strings,
    read_targets,
    read_texts,
)
from orchestrator.data.tables import Table, fold
from orchestrator.grid.schema import DatasetEntry

CHOICE_LABELS = (*ANSWER_COLUMNS, "answerkey")


def choice_columns(table: Table, entry: DatasetEntry) -> list[str]:
    """One with a list in each row, or one for each choice. There are none for other tasks."""
    if entry.choices:
        return [find_column(table, name, "choices") for name in entry.choices]
    is_listed = isinstance(table.columns.get(CHOICES, [None])[0], list | dict)
    return (
        [CHOICES]
        if is_listed and CHOICES not in entry.named_columns and entry.target is None
        else []
    )


def answer_column(table: Table, entry: DatasetEntry) -> str:
    """Of the class, or of the right choice."""
    usual = [name for name in table.columns if fold(name) in CHOICE_LABELS]
    if usual and entry.label is None and choice_columns(table, entry):
        return "label" if "label" in table.columns else usual[0]
    return label_column(table, entry)


def read_rows(table: Table, entry: DatasetEntry, output: str, writes: bool) -> Sequence[Text]:
    """The texts with their fields. It leaves one string a row in the column `output`, if any."""
    fields: dict[str, list[Any]] = {}
    if taken := [] if writes else choice_columns(table, entry):
        fields[CHOICES] = _read_choices(table, taken, output, entry.first_code)
    is_question = writes and entry.target is None and fold(output) in ANSWER_COLUMNS
    names = {fold(name): name for name in table.columns if name != output and name not in taken}
    for name in sorted({*entry.columns, *["context"] * is_question}):
        if (column := names.get(fold(name))) and name not in fields:
            table.columns[column] = [
                str(v) if type(v) in (int, float) else v for v in table.columns[column]
            ]
            fields[name] = read_strings(table, column)
    if writes and not output:
        fields[ANSWERS] = [[]] * len(table.lines)
    elif writes and (entry.target_lists == "all" or (is_question and not entry.target_lists)):
        answers = _read_answers(table, output)
        if is_question or any(own[1:] for own in answers):
            fields[ANSWERS] = answers
    texts = read_texts(table, entry, output, taken)
    if not fields:
        return texts
    rows = (dict(zip(fields, own, strict=True)) for own in zip(*fields.values(), strict=True))
    return [*map(with_fields, texts, rows)]


def _read_answers(table: Table, column: str) -> list[list[str]]:
    answers = []
    for row, value in enumerate(table.columns[column]):
        value = value.get("text") if isinstance(value, dict) else value  # as SQuAD has them
        listed = [
            str(v) if type(v) in (int, float) else v
            for v in (value if isinstance(value, list) else [value])
        ]
        if not (listed and is_list(listed)):
            raise InputError(
                f"{table.place(row)}: {column!r} should be an answer or a list of them, not "
                f"{value!r:.60}. For a question that has none, write what the model should say."
            )
        answers.append(list(dict.fromkeys(str(own).strip() for own in listed)))
    table.columns[column] = [own[0] for own in answers]
    return answers


def _read_choices(
    table: Table, columns: list[str], label: str, first: int | None
) -> list[list[str]]:
    """It also puts each right choice's letter in the column `label`."""
    rows, given = [], [str(value).strip() for value in table.columns[label]]
    for row, cells in enumerate(zip(*(table.columns[name] for name in columns), strict=True)):
        listed: Any = cells[0] if len(cells) == 1 else list(cells[: _filled(cells)])
        if isinstance(listed, dict):  # as ARC has them, each with a name of its own
            if given[row] in (names := listed.get("label") or ()):
                given[row] = LETTERS[names.index(given[row])]
            listed = listed.get("text")
        is_plain = isinstance(listed, list) and all(
            isinstance(c, str | int | float) for c in listed
        )
        if not (is_plain and 2 <= len(listed) <= len(LETTERS)):
            raise InputError(
                f"{table.place(row)}: the choices should be 2 to {len(LETTERS)} texts, not "
                f"{listed!r:.60}. Give `choices` a column of lists, or list a column for each."
            )
        rows.append([str(choice).strip() for choice in listed])
    places = _places(table, given, rows, first)
    for row, (place, own) in enumerate(zip(places, rows, strict=True)):
        if not 0 <= place < len(own):
            raise InputError(
                f"{table.place(row)}: the label {given[row]!r} is none of its {len(own)} choices. "
                "All labels should be letters, or all positions, or all the choices themselves."
            )
    table.columns[label] = [LETTERS[place] for place in places]
    return rows


def _filled(cells: Sequence[Any]) -> int:
    """A row with fewer choices leaves its last columns empty."""
    return max((n for n, cell in enumerate(cells, 1) if cell not in (None, "")), default=0)


def _places(table: Table, given: list[str], rows: list[list[str]], first: int | None) -> list[int]:
    pairs = list(zip(given, rows, strict=True))
    if first is None and all(label in own for label, own in pairs):
        return [own.index(label) for label, own in pairs]
    given = [label.removesuffix(".0") for label in given]  # as pandas may write a position
    if not all(label.isdecimal() for label in given):
        letters = [label.strip("().").upper() for label in given]
        return [LETTERS.find(letter) if len(letter) == 1 else -1 for letter in letters]
    if first is None and "0" not in given and not any(int(n) == len(own) for n, own in pairs):
        raise InputError(
            f"it is unclear whether the labels of {table.source} count the choices from 0 or from "
            "1. Set `first_code`."
        )
    return [int(label) - (("0" not in given) if first is None else first) for label in given]


def read_references(table: Table, column: str, entry: DatasetEntry) -> list[str]:
    return read_targets(table, column, entry.target_lists) if column else [""] * len(table.lines)

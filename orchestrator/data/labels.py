"""From the values in a label column to class names."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.data.label_checks import check_classes
from orchestrator.data.tables import Table, fold
from orchestrator.data.workbooks import Unreadable

MAX_CLASSES = 1000
WHOLE_NUMBER = re.compile(r"[+-]?\d{1,100}(\.0+|,0{1,2})?")


def read_labels(
    columns: Mapping[Any, tuple[Table, str]], names: Sequence[str] | None, first: int | None
) -> tuple[dict[Any, list[str]], list[str], int | None]:
    """Each split's labels, the classes in order, and the code of the first of them.

    `names` are those of the codes, in order. `first` is that code, where it is known.
    """
    spelt = {split: _spelt(table, column) for split, (table, column) in columns.items()}
    plain_names = [_plain_number(name) for name in names or ()]
    for split, (table, _) in columns.items():
        check_classes(table, spelt[split], plain_names)
    if names:
        if len({fold(name) for name in names}) < len(names):
            raise InputError("`labels` lists a name twice.")
        if first is None:
            first = _first_code({label for own in spelt.values() for label in own}, names, columns)
        classes = {str(i): name for i, name in enumerate(names, first)} | {
            fold(plain): name for plain, name in zip(plain_names, names, strict=True)
        }
    else:
        # Of the spellings that match, the commonest in training names the class.
        classes = {}
        for labels in spelt.values():
            for label, _ in sorted(Counter(labels).items(), key=lambda item: (-item[1], item[0])):
                classes.setdefault(fold(label), label)
    if len(set(classes.values())) > MAX_CLASSES:
        raise InputError(f"there are over {MAX_CLASSES:,} classes. Is `label` the right column?")

    read = {}
    for split, labels in spelt.items():
        named = {label: classes.get(fold(label)) for label in dict.fromkeys(labels)}
        if unknown := next((label for label, name in named.items() if name is None), None):
            raise InputError(
                f"{columns[split][0].place(labels.index(unknown))}: the label {unknown!r} is "
                f"neither one of {list(names or ())} nor a position in that list. Correct it, or "
                f"`labels`."
            )
        read[split] = [str(named[label]) for label in labels]
    return read, list(names or sorted(classes.values(), key=_numbers_first)), first


def drop_rows(table: Table, column: str, unwanted: Sequence[str]) -> int:
    """Leaves out the rows with these labels, given as values or by the source's names for them."""
    wanted_out = {fold(_plain_number(label.strip())) for label in unwanted}
    names = table.label_names.get(column, ())
    wanted_out |= {str(code) for code, name in enumerate(names) if fold(name) in wanted_out}
    values = table.columns[column]
    kept = [row for row, value in enumerate(values) if fold(_spelling(value)) not in wanted_out]
    if count := len(values) - len(kept):
        table.notes.append(f"{table.source}: left out {count:,} row(s) by `drop_labels`.")
        table.keep(kept)
    if not kept:
        raise InputError(f"`drop_labels` leaves no row of {table.source}. Choose other `splits`.")
    return count


def _spelling(value: object) -> str:
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_missing else _plain_number(str(value).strip())


def _first_code(
    found: set[str], names: Sequence[str], columns: Mapping[Any, tuple[Table, str]]
) -> int:
    table, column = next(iter(columns.values()))
    codes = {
        label for label in found if label.isdecimal() and label not in map(_plain_number, names)
    }
    if not codes or "0" in codes or table.label_names.get(column) == list(names):
        return 0
    if str(len(names)) not in codes:
        if max(map(int, codes)) > len(names):
            return 0
        raise InputError(
            f"`labels` has {len(names)} names, and neither 0 nor {len(names)} occurs, so it is "
            "unclear whether the codes start at 0 or at 1. Say which with `first_code`."
        )
    table.notes.append(f"{table.source}: its codes start at 1, so 1 is {names[0]!r}.")
    return 1


def _spelt(table: Table, column: str) -> list[str]:
    labels = []
    for row, value in enumerate(table.columns[column]):
        if isinstance(value, list | dict | Unreadable):
            raise InputError(
                f"{table.place(row)}: a row must have one label, not {value!r:.60}. Multi-label "
                "data is not supported."
            )
        if not (label := _spelling(value)):
            raise InputError(
                f"{table.place(row)}: the label is empty. Fill it in, or leave such rows out with "
                "drop_labels: ['']; `skip_rows` passes over a title."
            )
        labels.append(label)
    if set(labels) == {"-1"}:
        raise InputError(
            f"{table.source} is unlabelled: every label is -1. Use a labelled file, or choose "
            "other splits with `splits`."
        )
    return labels


@lru_cache(maxsize=MAX_CLASSES)
def _plain_number(label: str) -> str:
    """1, however a spreadsheet or numpy has written it."""
    if re.fullmatch(r"[+-]?\d(\.\d+)?[eE][+-]\d\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return str(int(re.split("[.,]", label)[0])) if WHOLE_NUMBER.fullmatch(label) else label


def _numbers_first(label: str) -> tuple[float, str]:
    return (int(label), "") if WHOLE_NUMBER.fullmatch(label) else (math.inf, label.casefold())

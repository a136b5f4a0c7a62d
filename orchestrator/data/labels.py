"""From the values in a label column to class names."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.data.tables import Table, fold
from orchestrator.errors import InputError

MAX_CLASSES = 1000
WHOLE_NUMBER = re.compile(r"[+-]?\d+(\.0+)?")


def read_labels(
    columns: Mapping[Any, tuple[Table, str]], names: Sequence[str] | None
) -> tuple[dict[Any, list[str]], list[str]]:
    """Each split's labels, and the classes in order. `names` are those of the codes 0, 1, ..."""
    spelt = {split: _spelt(table, column) for split, (table, column) in columns.items()}
    if names:
        if len({fold(name) for name in names}) < len(names):
            raise InputError("`labels` lists a name twice.")
        classes = {str(i): name for i, name in enumerate(names)} | {fold(n): n for n in names}
    else:
        # Of the spellings that match, the commonest in training names the class.
        classes = {}
        for labels in spelt.values():
            for label, _ in sorted(Counter(labels).items(), key=lambda item: (-item[1], item[0])):
                classes.setdefault(fold(label), label)
    if len(set(classes.values())) > MAX_CLASSES:
        raise InputError(f"there are over {MAX_CLASSES:,} classes. Is `label` the right column?")

    for split, labels in spelt.items():
        for row, label in enumerate(labels):
            if fold(label) not in classes:
                raise InputError(
                    f"{columns[split][0].place(row)}: the label {label!r} is neither one of "
                    f"{list(names or ())} nor a position in that list. Correct it, or `labels`."
                )
    read = {split: [classes[fold(label)] for label in labels] for split, labels in spelt.items()}
    return read, list(names or sorted(classes.values(), key=_numbers_first))


def _spelt(table: Table, column: str) -> list[str]:
    labels = []
    for row, value in enumerate(table.columns[column]):
        if isinstance(value, list | dict):
            raise InputError(f"{table.place(row)}: a row must have one label, not {value!r:.60}.")
        missing = value is None or (isinstance(value, float) and math.isnan(value))
        label = "" if missing else str(value).strip()
        if not label:
            raise InputError(
                f"{table.place(row)}: the label is empty. Fill it in or remove the row."
            )
        labels.append(str(int(label.partition(".")[0])) if WHOLE_NUMBER.fullmatch(label) else label)
    if set(labels) == {"-1"}:
        raise InputError(
            f"{table.source} is unlabelled: every label is -1. Use a labelled file, or choose "
            "other splits with `splits`."
        )
    return labels


def _numbers_first(label: str) -> tuple[float, str]:
    return (int(label), "") if WHOLE_NUMBER.fullmatch(label) else (math.inf, label.casefold())

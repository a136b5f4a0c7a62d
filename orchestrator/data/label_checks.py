"""Values in a label column that are no classes: missing labels, scores and sets of labels."""

import re
from collections import Counter
from collections.abc import Sequence

from orchestrator.common.errors import InputError
from orchestrator.data.tables import Table, fold

UNLABELLED = {"-", "?", "nan", "n/a", "#n/a", "null", "<na>", "unsup", "unlabeled", "unlabelled"}
UNLABELLED_AMONG_NUMBERS = UNLABELLED | {"na", "none", "#value!", "#ref!"}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
MAX_FRACTIONAL_CLASSES = 5
AS_CLASSES = "If they really are classes, list them all under `labels`."


def check_classes(table: Table, labels: Sequence[str], named: Sequence[str]) -> None:
    """`named` are the classes that the grid or the source lists, which are never in doubt."""
    distinct = set(labels) - {label for label in set(labels) if fold(label) in map(fold, named)}
    if marks := _unlabelled(distinct, set(labels), bool(named)):
        row = next(row for row, label in enumerate(labels) if label in marks)
        count = sum(label in marks for label in labels)
        raise InputError(
            f"{table.place(row)}: the label is {labels[row]!r}, which usually marks an unlabelled "
            f"row. Leave out the {count:,} such row(s) with drop_labels: {sorted(marks)}, or fill "
            f"them in. {AS_CLASSES}"
        )
    if named:
        return
    if distinct == {"-1", "0", "1"}:
        table.notes.append(
            f"{table.source}: -1 is read as a class. If it marks unlabelled rows, set "
            "drop_labels: [-1]."
        )
    are_numbers = all(NUMBER.fullmatch(label) for label in distinct)
    fractions = are_numbers and any(not label.lstrip("-").isdigit() for label in distinct)
    if fractions and len(distinct) > MAX_FRACTIONAL_CLASSES:
        raise InputError(
            f"{table.source}: its labels are {len(distinct):,} different numbers, some with "
            "fractions, so they look like scores. Regression is not supported: bin them into "
            f"classes, or name another column with `label`. {AS_CLASSES}"
        )
    if not are_numbers and (joined := _joined(distinct)):
        raise InputError(
            f"{table.place(labels.index(joined))}: {joined!r} looks like several labels, and "
            "multi-label data is not supported. Keep one label a row, leave such rows out with "
            f"`drop_labels`, or make a dataset for each label. {AS_CLASSES}"
        )


def _unlabelled(doubtful: set[str], every: set[str], has_names: bool) -> set[str]:
    words = {label for label in every if not NUMBER.fullmatch(label)}
    if words != every and {fold(word) for word in words} <= UNLABELLED_AMONG_NUMBERS:
        marks = doubtful & words
    else:
        marks = {label for label in doubtful if fold(label) in UNLABELLED}
        marks -= {"-"} if "+" in every else set()
    # −1 is a class in a scale of polarity, which is symmetric about 0.
    others = every - {"-1"}
    is_scale = any(label[0] == "-" for label in others) or others <= {"0", "1"}
    return marks | (doubtful & {"-1"} if has_names or not is_scale else set())


def _joined(labels: set[str]) -> str | None:
    """One made of parts that are classes by themselves, or that recur in another order."""
    parts = {label: re.findall(r"[^,;|\[\]'\" ][^,;|\[\]'\"]*", fold(label)) for label in labels}
    sets = {label: frozenset(map(str.strip, found)) for label, found in parts.items()}
    alone = {member for members in sets.values() if len(members) == 1 for member in members}
    orders = Counter(members for _, members in {(tuple(parts[n]), sets[n]) for n in labels})
    for label, members in sorted(sets.items()):
        if len(members) > 1 and (members <= alone or orders[members] > 1):
            return label
    return None

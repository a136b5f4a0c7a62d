"""From the values in a label column to class names, and the values that are none."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.data.tables import Table, fold
from orchestrator.data.workbooks import Unreadable

MAX_CLASSES = 1000
WHOLE_NUMBER = re.compile(r"[+-]?\d{1,100}(\.0+|,0{1,2})?")
UNLABELLED = {"-", "?", "nan", "n/a", "#n/a", "null", "<na>", "unsup", "unlabeled", "unlabelled"}
UNLABELLED_AMONG_NUMBERS = UNLABELLED | {"na", "none", "#value!", "#ref!"}
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
MAX_FRACTIONAL_CLASSES = 5
AS_CLASSES = "If they really are classes, list them all under `labels`."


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
        by_code = {str(code): name for code, name in enumerate(names, first)}
        by_name = {fold(plain): name for plain, name in zip(plain_names, names, strict=True)}
        # Where the names are digits too, one code that is no name shows that all are codes.
        are_codes = any(by_code.keys() & set(own) - by_name.keys() for own in spelt.values())
        classes = by_name | by_code if are_codes else by_code | by_name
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


def name_codes(
    columns: Sequence[tuple[Table, str]], given: Sequence[str] | None, are_borrowed: bool
) -> Sequence[str] | None:
    """Puts each table's own names in place of its codes, and returns all classes in order.

    Names that are `given` set the order, or rename by position classes that they do not match.
    """
    stored = [table.label_names.get(column, []) for table, column in columns]
    own = list({fold(name): name for names in stored for name in names}.values())
    renamed: dict[str, str] = {}
    if given and own and not {*map(fold, own)} <= {*map(fold, given)}:
        if all(re.fullmatch(r"(?i)(label_)?\d+", name) for name in own):  # codes once more
            renamed = {fold(name): re.sub(r"\D", "", name) for name in own}
        elif are_borrowed:
            given = None
        else:
            renamed = _renamed(columns[0][0].source, own, given)
    for (table, column), names in zip(columns, stored, strict=True):
        by_code = {str(code): renamed.get(fold(name), name) for code, name in enumerate(names)}
        if by_code:
            table.columns[column] = [by_code.get(_spelling(v), v) for v in table.columns[column]]
    return given or own


def _renamed(source: str, own: Sequence[str], given: Sequence[str]) -> dict[str, str]:
    pairs = list(zip(map(fold, own), given, strict=False))
    moves = any(old != fold(new) and old in map(fold, given) for old, new in pairs)
    if moves or len(given) < len(own):
        raise InputError(
            f"{source} names its classes {list(own)}, and `labels` has {list(given)}. List the "
            "same names in any order, or a new name for each in this order."
        )
    return dict(pairs)


def drop_rows(table: Table, column: str, unwanted: Sequence[str]) -> int:
    """Leaves out the rows with these labels, given as values or by the source's names for them."""
    wanted_out = {fold(_plain_number(label.strip())) for label in unwanted}
    names = table.label_names.get(column, ())
    codes = {fold(name): str(code) for code, name in enumerate(names)}
    wanted_out = {codes.get(label, label) for label in wanted_out}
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
    table, _ = next(iter(columns.values()))
    codes = {
        label for label in found if label.isdecimal() and label not in map(_plain_number, names)
    }
    if not codes or "0" in codes:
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
    labels, spelling = [], lru_cache(MAX_CLASSES, typed=True)(_spelling)
    for row, value in enumerate(table.columns[column]):
        if isinstance(value, (list, dict, Unreadable)):
            raise InputError(
                f"{table.place(row)}: a row must have one label, not {value!r:.60}. Multi-label "
                "data and tagging, with a label for each word, are not supported."
            )
        if not (label := spelling(value)):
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
    """One made of parts that are classes by themselves, or that recur in another order. Without
    spaces it is no phrase, and one such part is enough."""
    parts = {label: re.findall(r"[^,;|\[\]'\" ][^,;|\[\]'\"]*", fold(label)) for label in labels}
    sets = {label: frozenset(map(str.strip, found)) for label, found in parts.items()}
    alone = {member for members in sets.values() if len(members) == 1 for member in members}
    orders = Counter(members for _, members in {(tuple(parts[n]), sets[n]) for n in labels})
    for label, members in sorted(sets.items()):
        if len(members) > 1 and (
            members <= alone
            or orders[members] > 1
            or (members & alone and not re.search(r"[,;|] ", label))
        ):
            return label
    return None

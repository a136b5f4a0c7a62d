"""Cutting the splits that a dataset lacks."""

from collections import defaultdict
from collections.abc import Sequence

from evaluators.protocols import Text
from orchestrator.common.errors import InputError
from orchestrator.data.rows import Row
from trainers.examples import stratified_order

CUT_SHARE = 0.1


def cut(
    rows: Sequence[Row], count: int, split: str, stratified: bool = True
) -> tuple[list[Row], list[Row]]:
    """About `count` rows with every class in its proportion, and the rest.

    Rows with the same text stay together, and each class keeps at least one text on each side.
    """
    groups: dict[Text, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.text].append(row)
    texts = list(groups)
    labels = [min(row.label for row in groups[text]) if stratified else "" for text in texts]
    order = stratified_order(texts, labels, f"cut {split}")

    by_class = defaultdict(list)
    for index in order:
        by_class[labels[index]].append(index)
    if len(texts) < 2:
        raise InputError(f"it has too few distinct texts to cut a {split} split as well. Add rows.")
    for label, members in by_class.items():
        if len(members) < 2:
            raise InputError(
                f"the class {label!r} has too few distinct texts to cut a {split} split as well "
                f"(one is {texts[members[0]]!r:.60}). Add rows, merge the class into another, or "
                "give a folder with all three splits. If nothing trains on it, set `test_share: 1`."
            )
    taken = {members[0] for members in by_class.values()}
    kept = {members[-1] for members in by_class.values()}
    size = sum(len(groups[texts[index]]) for index in taken)
    for index in order:
        if size < count and index not in taken and index not in kept:
            taken.add(index)
            size += len(groups[texts[index]])
    return (
        [row for index in taken for row in groups[texts[index]]],
        [row for index in order if index not in taken for row in groups[texts[index]]],
    )

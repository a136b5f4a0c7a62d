"""A dataset as a study uses it: three splits of labelled rows."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, compress
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from evaluators.protocols import ANSWERS, CHOICES, LETTERS, fields_of
from orchestrator.common.errors import InputError, suggest
from orchestrator.common.pins import Pins
from orchestrator.data.columns import target_column
from orchestrator.data.exports import flattened
from orchestrator.data.fields import answer_column, read_references, read_rows
from orchestrator.data.folders import SPLITS
from orchestrator.data.labels import drop_rows, name_codes, read_labels
from orchestrator.data.rows import Row, Rows, identified
from orchestrator.data.sources import read_splits, with_preset
from orchestrator.data.tables import Table
from orchestrator.grid.schema import DatasetEntry, Split
from orchestrator.tasks import Output
from trainers.examples import codes_of, stratified_order

FEWEST_ROWS: dict[Split, int] = {"train": 5, "test": 1}
LARGE = 2**24
"""With more characters than this, a dataset is stored as Arrow files and left on disk."""
CUT_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Dataset:
    splits: dict[Split, Rows]
    labels: tuple[str, ...]
    """The classes; none where a row's `label` is a text to write."""
    coded: bool
    """Whether the source itself numbers the classes 0, 1, ... in this order."""
    notes: list[str]
    origin: str | None = None
    """A key of the entry and its files, so that a large one need not be read again."""
    first_code: int | None = None
    """Where its classes are named codes, whether those start at 0 or at 1."""

    @cached_property
    def is_large(self) -> bool:
        splits = self.splits.values()
        if any(rows.table is not None for rows in splits):
            return True
        sizes = accumulate(len(r.joined) + len(r.label) for rows in splits for r in rows.rows)
        return any(size > LARGE for size in sizes)

    def record(self) -> dict[str, Any]:
        digests = {split: rows.digest for split, rows in self.splits.items()}
        plain = ("labels", "coded", "notes", "first_code")
        return {name: getattr(self, name) for name in plain} | {"splits": digests}

    @property
    def output(self) -> Output:
        return "label" if self.labels else "target"

    @property
    def is_pairs(self) -> bool:
        return not isinstance(self.splits["test"].rows[0].text, str)

    @cached_property
    def fields(self) -> Mapping[str, Any]:
        """Of one row. All have the same names."""
        return fields_of(self.splits["test"].rows[0].text)

    @property
    def has_choices(self) -> bool:
        return CHOICES in self.fields

    @property
    def has_references(self) -> bool:
        return self.fields.get(ANSWERS) != []

    def label_counts(self) -> dict[str, int]:
        counts = Counter(label for split in self.splits.values() for label in split.classes)
        return {label: counts[label] for label in self.labels}


def load_dataset(
    entry: DatasetEntry, resolve: Callable[[str], Path], pins: Pins, borrows_labels: bool = False
) -> Dataset:
    """One that is scored whole has all its rows in `test`, and its other splits are empty.

    `borrows_labels` says that the entry's `labels` are another dataset's, and rename no class.
    """
    entry = with_preset(entry)
    tables = read_splits(entry, resolve, pins)
    if entry.test_share == 1:
        tables = {"test": tables.get("test") or _only(tables)}
    first: Split = "train" if "train" in tables else "test"
    for table in tables.values():
        if not flattened(table, entry).lines:
            raise InputError(f"{table.source} has no rows.")
    has_none = entry.references is False
    targets = {split: "" if has_none else target_column(t, entry) for split, t in tables.items()}
    columns = {
        split: (table, answer_column(table, entry) if (own := targets[split]) is None else own)
        for split, table in tables.items()
    }
    if entry.drop_labels:
        dropped = [drop_rows(*column, entry.drop_labels) for column in columns.values()]
        if not any(dropped):
            tables[first].notes.append(f"no row has a label in drop_labels: {entry.drop_labels}.")
    writes = {split: target is not None for split, target in targets.items()}
    texts = {
        s: read_rows(table, entry, column, writes[s]) for s, (table, column) in columns.items()
    }
    if len({(type(own[0]), writes[s], *fields_of(own[0])) for s, own in texts.items()}) > 1:
        raise InputError("its splits do not have the same columns.")
    classes: list[str] = []
    names: Sequence[str] | None = None
    first_code: int | None = entry.first_code
    if writes[first]:
        if not isinstance(texts[first][0], str):
            raise InputError("summarisation takes one text, but there is a text_pair column.")
        labels = {split: read_references(*column, entry) for split, column in columns.items()}
    elif has_choices := CHOICES in fields_of(texts[first][0]):
        labels = {split: table.columns[column] for split, (table, column) in columns.items()}
        most = max(len(fields_of(text)[CHOICES]) for own in texts.values() for text in own)
        classes = list(LETTERS[:most])
    else:
        names = name_codes([*columns.values()], entry.labels, borrows_labels)
        labels, classes, first_code = read_labels(columns, names, first_code)
        if first == "train":
            _check_classes(labels, tables)
    has_classes = bool(classes) and not has_choices

    rows = {split: identified(zip(texts[split], labels[split], strict=True)) for split in tables}
    if entry.test_share not in (None, 1) and "test" in rows:
        raise InputError("it has a test split of its own, so `test_share` has no effect.")
    for split in SPLITS if first == "test" else ():
        rows.setdefault(split, [])
    given = len(rows["train"])
    for split in reversed(SPLITS):
        if split not in rows:
            count = round(given * (entry.test_share or CUT_SHARE if split == "test" else CUT_SHARE))
            rows[split], rows["train"] = cut(rows["train"], count, split, stratified=has_classes)
    notes = [note for table in tables.values() for note in table.notes]
    notes += _overlap(rows) if entry.keep_repeats else _drop_repeats(rows)
    notes += _small_classes(rows, classes) if first == "train" and has_classes else []
    coded = bool(names) or classes == [str(code) for code in range(len(classes))]
    splits = {split: Rows.of(rows[split], stratified=bool(classes)) for split in SPLITS}
    return Dataset(splits, tuple(classes), coded, notes, first_code=first_code)


def _only(tables: dict[Split, Table]) -> Table:
    if len(tables) > 1:
        raise InputError(
            "it has several splits and none for testing. Name the one to score, as in "
            "splits: {test: validation}."
        )
    return tables["train"]


def _check_classes(labels: dict[Split, list[str]], tables: dict[Split, Table]) -> None:
    trained = set(labels["train"])
    if len(trained) < 2:
        raise InputError(
            f"every training row has the label {labels['train'][0]!r}; two classes are needed."
        )
    for split, table in tables.items():
        if unseen := [row for row, label in enumerate(labels[split]) if label not in trained]:
            raise InputError(
                f"{table.place(unseen[0])}: the label {labels[split][unseen[0]]!r} never occurs in "
                f"training. {suggest(labels[split][unseen[0]], sorted(trained))}"
            )


def _small_classes(rows: dict[Split, list[Row]], classes: list[str]) -> list[str]:
    notes = []
    for split, least in FEWEST_ROWS.items():
        counts = Counter(row.label for row in rows[split])
        if small := [repr(label) for label in classes if counts[label] < least]:
            few = f"fewer than {least}" if least > 1 else "no"
            notes.append(
                f"{len(small)} class(es) have {few} {split} rows, so their results mean little: "
                f"{', '.join(small[:10])}."
            )
    return notes


def _drop_repeats(rows: dict[Split, list[Row]]) -> list[str]:
    """A model that has trained on a text would be scored on its memory."""
    scored = {row.text for split in SPLITS[1:] for row in rows[split]}
    kept = [row for row in rows["train"] if row.text not in scored]
    if not (count := len(rows["train"]) - len(kept)):
        return []
    if not kept:
        raise InputError(
            "every training row repeats a test or validation text. Give splits that differ; or, "
            "if nothing trains on it, set `test_share: 1`."
        )
    rows["train"] = kept
    return [
        f"left out {count:,} training row(s) that repeat a test or validation text. "
        "`keep_repeats: true` keeps them."
    ]


def _overlap(rows: dict[Split, list[Row]]) -> list[str]:
    trained = {row.text for row in rows["train"]}
    counts = {split: sum(row.text in trained for row in rows[split]) for split in SPLITS[1:]}
    return [f"{n} {split} row(s) repeat a training text." for split, n in counts.items() if n]


@dataclass(frozen=True)
class SplitRef:
    """One split of a dataset. It travels without its rows, which workers read from the store."""

    dataset: str
    split: Split
    digest: str
    source: Dataset | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, name: str, dataset: Dataset, split: Split) -> "SplitRef":
        return cls(name, split, dataset.splits[split].digest, dataset)

    @property
    def rows(self) -> Rows:
        assert self.source is not None, "only the driver has the rows"
        return self.source.splits[self.split]

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitRef, (self.dataset, self.split, self.digest)


def cut(
    rows: Sequence[Row], count: int, split: str, stratified: bool = True
) -> tuple[list[Row], list[Row]]:
    """About `count` rows with every class in its proportion, and the rest.

    Rows with the same text stay together, and each class keeps at least one text on each side.
    """
    text_of_row = codes_of(map(itemgetter(1), rows))
    firsts = [rows[index] for index in np.unique(text_of_row, return_index=True)[1].tolist()]
    if len(firsts) < 2:
        raise InputError(f"it has too few distinct texts to cut a {split} split as well. Add rows.")
    sizes = np.bincount(text_of_row)
    labels = [row.label if stratified else "" for row in firsts]
    for index in np.flatnonzero(sizes[text_of_row] > 1).tolist():
        labels[text_of_row[index]] = min(labels[text_of_row[index]], rows[index].label)
    order = np.array(stratified_order(map(itemgetter(1), firsts), labels, f"cut {split}"))

    classes = codes_of(labels)[order]
    _, starts, members = np.unique(classes, return_index=True, return_counts=True)
    for lone in order[np.sort(starts[members < 2])]:
        raise InputError(
            f"the class {labels[lone]!r} has too few distinct texts to cut a {split} split as well "
            f"(one is {firsts[lone].text!r:.60}). Add rows, merge the class into another, or "
            "give a folder with all three splits. If nothing trains on it, set `test_share: 1`."
        )
    ends = len(order) - 1 - np.unique(classes[::-1], return_index=True)[1]
    free = np.delete(order, [*starts, *ends])
    before = sizes[order[starts]].sum() + sizes[free].cumsum() - sizes[free]
    is_taken = np.isin(text_of_row, np.concatenate([order[starts], free[before < count]]))
    return [*compress(rows, is_taken.tolist())], [*compress(rows, (~is_taken).tolist())]

"""A dataset as a study uses it: three splits of labelled rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.data.labels import read_labels
from orchestrator.data.rows import Row, Rows, identified
from orchestrator.data.sources import LABEL_COLUMNS, SPLITS, read_splits, with_preset
from orchestrator.data.splits import CUT_SHARE, cut
from orchestrator.data.tables import Table, fold
from orchestrator.errors import InputError, suggest
from orchestrator.grid.schema import DatasetEntry, Split
from orchestrator.pins import Pins
from trainers.examples import Text

ID_COLUMNS = {"id", "idx", "index"}


@dataclass(frozen=True, eq=False)
class Dataset:
    splits: dict[Split, Rows]
    labels: tuple[str, ...]
    coded: bool
    """Whether the source itself numbers the classes 0, 1, ... in this order."""
    notes: list[str]

    @property
    def is_pairs(self) -> bool:
        return not isinstance(self.splits["train"].rows[0].text, str)

    def label_counts(self) -> dict[str, int]:
        counts = Counter(row.label for split in self.splits.values() for row in split.rows)
        return {label: counts[label] for label in self.labels}


def load_dataset(entry: DatasetEntry, resolve: Callable[[str], Path], pins: Pins) -> Dataset:
    entry = with_preset(entry)
    tables = read_splits(entry, resolve, pins)
    for table in tables.values():
        if not table.lines:
            raise InputError(f"{table.source} has no rows.")
    columns = {split: (table, _label_column(table, entry)) for split, table in tables.items()}
    names = entry.labels or tables["train"].label_names.get(columns["train"][1])
    labels, classes = read_labels(columns, names)
    texts = {split: _texts(table, entry, column) for split, (table, column) in columns.items()}
    if len({type(column[0]) for column in texts.values()}) > 1:
        raise InputError("only some of its splits have a text_pair column.")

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

    rows = {split: identified(zip(texts[split], labels[split], strict=True)) for split in tables}
    count = round(CUT_SHARE * len(rows["train"]))
    for split in reversed(SPLITS):
        if split not in rows:
            rows[split], rows["train"] = cut(rows["train"], count, split)
    notes = [note for table in tables.values() for note in table.notes] + _overlap(rows)
    coded = bool(names) or classes == [str(code) for code in range(len(classes))]
    return Dataset({split: Rows.of(rows[split]) for split in SPLITS}, tuple(classes), coded, notes)


def _column(table: Table, name: str, setting: str) -> str:
    found = [name] if name in table.columns else [c for c in table.columns if fold(c) == fold(name)]
    if len(found) != 1:
        raise InputError(
            f"{table.source} has no column {name!r} (`{setting}`). {suggest(name, table.columns)}"
        )
    return found[0]


def _label_column(table: Table, entry: DatasetEntry) -> str:
    if entry.label:
        return _column(table, entry.label, "label")
    found = [column for column in table.columns if fold(column) in LABEL_COLUMNS]
    found = [column for column in found if fold(column) == "label"] or found
    if len(found) != 1:
        raise InputError(
            f"{table.source} is unlabelled, or it is unclear which of its columns holds the label "
            f"({', '.join(table.columns)}). Name it with `label`."
        )
    return found[0]


def _texts(table: Table, entry: DatasetEntry, label_column: str) -> Sequence[Text]:
    others = {fold(c): c for c in table.columns if c != label_column and fold(c) not in ID_COLUMNS}
    if not entry.text and "text" not in others and len(others) != 1:
        raise InputError(
            f"it is unclear which column of {table.source} holds the text "
            f"({', '.join(table.columns)}). Name it with `text`, and a second one with `text_pair`."
        )
    first = _column(table, entry.text or others.get("text") or next(iter(others)), "text")
    pair = entry.text_pair or others.get("text_pair")
    chosen = [first, *([_column(table, pair, "text_pair")] if pair else [])]
    if len({*chosen, label_column}) <= len(chosen):
        raise InputError("`text`, `text_pair` and `label` must name different columns.")
    values = [_strings(table, column) for column in chosen]
    return list(zip(values[0], values[1], strict=True)) if pair else values[0]


def _strings(table: Table, column: str) -> list[str]:
    strings = []
    for row, value in enumerate(table.columns[column]):
        if not isinstance(value, str):
            found = "missing" if value is None else f"{value!r:.60}, which is no text"
            raise InputError(
                f"{table.place(row)}: {column!r} is {found}. Correct or remove the row."
            )
        if not value.isascii() and any("\ud800" <= character <= "\udfff" for character in value):
            raise InputError(
                f"{table.place(row)}: {column!r} has half of a \\u pair. Correct the row."
            )
        strings.append(value.strip())
    if empty := [str(table.lines[row]) for row, text in enumerate(strings) if not text]:
        shown = ", ".join(empty[:10]) + (", ..." if empty[10:] else "")
        table.notes.append(
            f"{table.source}: {column!r} is empty in {len(empty)} kept row(s): {shown}."
        )
    return strings


def _overlap(rows: dict[Split, list[Row]]) -> list[str]:
    trained = {row.text for row in rows["train"]}
    counts = {split: sum(row.text in trained for row in rows[split]) for split in SPLITS[1:]}
    return [f"{n} {split} row(s) repeat a training text." for split, n in counts.items() if n]

"""Which column of a table holds what. The columns decide the task."""

from collections.abc import Sequence

from orchestrator.data.sources import LABEL_COLUMNS, TARGET_COLUMNS
from orchestrator.data.tables import Table, fold
from orchestrator.errors import InputError, suggest
from orchestrator.grid.schema import DatasetEntry
from trainers.examples import Text

ID_COLUMNS = {"id", "idx", "index"}


def target_column(table: Table, entry: DatasetEntry) -> str | None:
    """None for classification. A column named `target` may hold either."""
    if entry.target:
        return _column(table, entry.target, "target")
    names = {fold(column): column for column in table.columns}
    if entry.label or entry.labels or names.keys() & set(LABEL_COLUMNS):
        return None
    if "target" in names and not all(
        " " in str(v).strip() for v in table.columns[names["target"]][:20]
    ):
        raise InputError(
            f"it is unclear whether {names['target']!r} in {table.source} holds classes or "
            "summaries. Name it as `label` or as `target`."
        )
    found = [names[name] for name in TARGET_COLUMNS if name in names and names[name] != entry.text]
    return found[0] if len(found) == 1 else None


def _column(table: Table, name: str, setting: str) -> str:
    found = [name] if name in table.columns else [c for c in table.columns if fold(c) == fold(name)]
    if len(found) != 1:
        raise InputError(
            f"{table.source} has no column {name!r} (`{setting}`). {suggest(name, table.columns)}"
        )
    return found[0]


def label_column(table: Table, entry: DatasetEntry) -> str:
    if entry.label:
        return _column(table, entry.label, "label")
    found = [column for column in table.columns if fold(column) in LABEL_COLUMNS]
    found = [column for column in found if fold(column) == "label"] or found
    if len(found) != 1:
        raise InputError(
            f"{table.source} is unlabelled, or it is unclear which of its columns holds the label "
            f"({', '.join(table.columns)}). Name it with `label`, or with `target` for summaries."
        )
    return found[0]


def read_texts(table: Table, entry: DatasetEntry, output: str) -> Sequence[Text]:
    others = {fold(c): c for c in table.columns if c != output and fold(c) not in ID_COLUMNS}
    if not entry.text and "text" not in others and len(others) != 1:
        raise InputError(
            f"it is unclear which column of {table.source} holds the text "
            f"({', '.join(table.columns)}). Name it with `text`, and a second one with `text_pair`."
        )
    first = _column(table, entry.text or others.get("text") or next(iter(others)), "text")
    pair = entry.text_pair or others.get("text_pair")
    chosen = [first, *([_column(table, pair, "text_pair")] if pair else [])]
    if len({*chosen, output}) <= len(chosen):
        raise InputError("`text`, `text_pair` and `label` or `target` must name different columns.")
    values = [read_strings(table, column) for column in chosen]
    return list(zip(values[0], values[1], strict=True)) if pair else values[0]


def read_strings(table: Table, column: str) -> list[str]:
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

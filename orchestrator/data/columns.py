"""Which column of a table holds what. The columns decide the task."""

from collections.abc import Sequence

from evaluators.protocols import Text
from orchestrator.common.errors import InputError, suggest
from orchestrator.data.tables import (
    LABEL_COLUMNS,
    PAIR_COLUMNS,
    TARGET_COLUMNS,
    TEXT_COLUMNS,
    Table,
    fold,
    holds_classes,
    listed,
)
from orchestrator.data.workbooks import Retyped, Unreadable
from orchestrator.grid.schema import DatasetEntry

ID_COLUMNS = {"id", "idx", "index", "unnamed: 0"}
ANSWER_COLUMNS = ("answers", "answer")
MAX_CHARACTERS = 1_000_000
MAX_LISTED = 10


def target_column(table: Table, entry: DatasetEntry) -> str | None:
    """None for classification. A column named `target` may hold either."""
    if entry.target is not None:
        return find_column(table, entry.target, "target")
    names = {fold(column): column for column in table.columns}
    if entry.label is not None or entry.labels or names.keys() & set(LABEL_COLUMNS):
        return None
    targets = table.columns[names["target"]] if "target" in names else []
    if not all(" " in str(value).strip() for value in targets[:20]):
        if holds_classes(targets):
            return None
        raise InputError(
            f"it is unclear whether {names['target']!r} in {table.source} holds classes or "
            "summaries. Name it as `label` or as `target`."
        )
    taken = {fold(str(name)) for name in entry.text or ()}
    found = [names[name] for name in TARGET_COLUMNS if name in names and name not in taken]
    if not found and "question" in names and not entry.choices and "choices" not in names:
        found = [names[name] for name in ANSWER_COLUMNS if name in names]
    return found[0] if len(found) == 1 else None


def label_column(table: Table, entry: DatasetEntry) -> str:
    if entry.label is not None:
        return find_column(table, entry.label, "label")
    if table.has_header:
        found = [column for column in table.columns if fold(column) in LABEL_COLUMNS]
        found = [column for column in found if fold(column) == "label"] or found
        found = found or [column for column in table.columns if fold(column) == "target"]
    else:
        found = [name for name, values in table.columns.items() if holds_classes(values)]
    if len(found) != 1:
        raise InputError(
            f"{table.source} is unlabelled, or it is unclear which of its columns holds the label "
            f"({_listed(table)}). Name it with `label`, or with `target` for summaries. "
            "Documents without references take `target: null`."
        )
    return found[0]


def read_texts(
    table: Table, entry: DatasetEntry, output: str, taken: Sequence[str] = ()
) -> Sequence[Text]:
    """Several columns for one text are joined with a space. Those `taken` hold other fields."""
    first = [find_column(table, name, "text") for name in entry.text or ()]
    second = [find_column(table, name, "text_pair") for name in entry.text_pair or ()]
    others = {
        fold(c): c
        for c in table.columns
        if c not in (output, *second, *taken) and fold(c) not in ID_COLUMNS
    }
    if not first and "question" in others and (taken or fold(output) in ANSWER_COLUMNS):
        first = [others["question"]]
    elif not first:
        first, paired = _obvious_texts(table, others, may_pair=not second)
        second = second or paired
        if not table.has_header or len(others) > len(first) + len(paired):
            table.notes.append(
                f"{table.source}: took the column {' and '.join(map(repr, first + second))} as the "
                f"text{f' and {output!r} as the answer' if output else ''}, of {_listed(table)}."
            )
    elif not second and "text_pair" in others and others["text_pair"] not in first:
        second = [others["text_pair"]]
    if len({*first, *second, output}) <= len(first) + len(second):
        raise InputError("`text`, `text_pair` and `label` or `target` must name different columns.")

    def joined(columns: list[str]) -> list[str]:
        parts = [read_strings(table, column) for column in columns]
        if len(parts) == 1:
            return parts[0]
        return [" ".join(filter(None, row)) for row in zip(*parts, strict=True)]

    return list(zip(joined(first), joined(second), strict=True)) if second else joined(first)


def read_targets(table: Table, column: str, lists: str | None) -> list[str]:
    """A list may hold several references, or the sentences of one."""
    values = table.columns[column]
    if lists != "join":
        if lists is None and (count := sum(is_list(v) and len(v) > 1 for v in values)):
            table.notes.append(
                f"{table.source}: {count:,} row(s) list several texts in {column!r}. The first "
                "is used, as one reference of several. If they are the sentences of one summary, "
                "set `target_lists: join`; to score by the best of them, `all`."
            )
        table.columns[column] = [v[:1] if is_list(v) else v for v in values]
    return read_strings(table, column)


def is_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(part, str) for part in value)


def read_strings(table: Table, column: str) -> list[str]:
    """A list of sentences or words is joined with spaces."""
    strings = []
    if any(
        len(value) > 1 and is_list(value) for value in table.columns[column] if type(value) is list
    ):
        table.notes.append(f"{table.source}: the lists in {column!r} are joined with spaces.")
    for row, value in enumerate(table.columns[column]):
        if type(value) is list and is_list(value):
            value = " ".join(filter(None, map(str.strip, value)))
        if problem := _problem(value):
            raise InputError(f"{table.place(row)}: {column!r} {problem}")
        strings.append(value.strip().replace("\r\n", "\n").replace("\r", "\n"))
    unusual = {
        "is empty": [row for row, text in enumerate(strings) if not text],
        "holds a number or a date, which the spreadsheet may have made of the text,": [
            row for row, value in enumerate(table.columns[column]) if isinstance(value, Retyped)
        ],
    }
    for what, rows in unusual.items():
        if rows:
            shown = ", ".join(str(table.lines[row]) for row in rows[:MAX_LISTED])
            more = ", ..." if rows[MAX_LISTED:] else ""
            table.notes.append(
                f"{table.source}: {column!r} {what} in {len(rows)} kept row(s): {shown}{more}."
            )
    return strings


def _problem(value: object) -> str | None:
    if not isinstance(value, str):
        found = "missing" if value is None else f"{value!r:.60}, which is no text"
        return f"is {found}. Correct or remove the row."
    if isinstance(value, Unreadable):
        return f"is {value!r:.60}: the spreadsheet took it for a formula. Format the cell as text."
    if len(value) > MAX_CHARACTERS:
        return f"has over {MAX_CHARACTERS:,} characters. Shorten it, or close its double quote."
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return "has half of a \\u pair. Correct the row."
    return None


def _obvious_texts(
    table: Table, others: dict[str, str], may_pair: bool
) -> tuple[list[str], list[str]]:
    pairs = [pair for pair in PAIR_COLUMNS if others.keys() >= set(pair)] if may_pair else []
    if len(pairs) == 1:
        return [others[pairs[0][0]]], [others[pairs[0][1]]]
    usual = ["text"] if "text" in others else [name for name in TEXT_COLUMNS if name in others]
    if len(usual or others) == 1:
        return [others[next(iter(usual or others))]], []
    raise InputError(
        f"it is unclear which column of {table.source} holds the text ({_listed(table)}). Name it "
        "with `text` (a list joins several), and the second text of a pair with `text_pair`."
    )


def find_column(table: Table, name: str | int, setting: str) -> str:
    if isinstance(name, int):
        if str(name) in table.columns or name in table.positions:
            return str(name) if str(name) in table.columns else table.positions[name]
        raise InputError(
            f"{table.source} has no column at position {name} (`{setting}`), counting from 0. It "
            f"has: {_listed(table)}."
        )
    found = [name] if name in table.columns else [c for c in table.columns if fold(c) == fold(name)]
    if len(found) != 1:
        raise InputError(
            f"{table.source} has no column {name!r} (`{setting}`). {suggest(name, table.columns)}"
        )
    return found[0]


def _listed(table: Table) -> str:
    if nested := [n for n, own in table.columns.items() if isinstance(own[0], dict | list)]:
        return f"{listed(table.columns)}; a field that is nested in {nested[0]} is named with dots"
    if table.has_header:
        return listed(table.columns)
    return "no header; " + listed(f"{n}: {v[0]!r:.24}" for n, v in table.columns.items())

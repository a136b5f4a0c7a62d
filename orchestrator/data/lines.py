"""Files with a label and then a text on each line: fastText's format, and the plain one."""

import re
from collections import Counter

from orchestrator.common.errors import InputError
from orchestrator.data.tables import LABEL_COLUMNS, Table, fold

FASTTEXT = "__label__"
FASTTEXT_LINE = re.compile(rf"{FASTTEXT}[^\s,;|]+ +[^\s,;|]")
MAX_WORD_CLASSES, ROWS_PER_CLASS = 10, 4


def is_fasttext(text: str) -> bool:
    """With a comma or a tab after its label, the file is an ordinary table."""
    return bool(FASTTEXT_LINE.match(text.lstrip()[:1000].casefold()))


def read_fasttext(source: str, text: str) -> Table:
    rows = _split(text, 0)
    for line, label, rest in rows:
        if not label.casefold().startswith(FASTTEXT):
            raise InputError(f"{source}:{line}: no {FASTTEXT} begins it. Correct or remove it.")
        if rest.casefold().startswith(FASTTEXT):
            raise InputError(
                f"{source}:{line}: it has several labels, and a row can have only one. Keep one "
                "label a row, or make a dataset for each label."
            )
    return _table(source, [(line, label[len(FASTTEXT) :], rest) for line, label, rest in rows])


def read_labelled_lines(source: str, text: str, skip_rows: int, is_forced: bool) -> Table | None:
    """None unless the first words look like classes: few, recurring and free of punctuation."""
    rows = _split(text, skip_rows)
    if rows and fold(rows[0][1]) in LABEL_COLUMNS and " " not in rows[0][2]:
        del rows[0]  # a header
    counts = Counter(fold(label) for _, label, _ in rows)
    are_codes = all(re.fullmatch(r"[+-]?\d+|\w+:\w+", label) for label in counts)
    are_words = len(counts) <= MAX_WORD_CLASSES and all(
        re.fullmatch(r"[\w/-]+", label) and count > 1 for label, count in counts.items()
    )
    recur = 1 < len(counts) <= len(rows) / ROWS_PER_CLASS and all(rest for *_, rest in rows)
    if not (is_forced or (recur and (are_codes or are_words))):
        return None
    table = _table(source, rows)
    table.notes.append(f"{source}: took the first word of each line as its label.")
    return table


def _split(text: str, skip_rows: int) -> list[tuple[int, str, str]]:
    lines = enumerate((line.split(None, 1) for line in text.split("\n")), 1)
    return [
        (n, parts[0], "".join(parts[1:]).strip()) for n, parts in lines if parts and n > skip_rows
    ]


def _table(source: str, rows: list[tuple[int, str, str]]) -> Table:
    columns = {"label": [label for _, label, _ in rows], "text": [text for *_, text in rows]}
    return Table(source, columns, [line for line, *_ in rows])

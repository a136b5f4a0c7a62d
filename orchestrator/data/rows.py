"""Labelled rows, and the content hashes that stand for them in keys."""

import hashlib
import json
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from json.encoder import encode_basestring_ascii as quoted
from operator import attrgetter
from typing import Any, NamedTuple

from evaluators.bounds import related_share
from evaluators.models.words import SAMPLED_TEXTS, main_foreign_language
from evaluators.protocols import Text, fields_of
from trainers.examples import derive_seed, derive_seeds, stratified_order


class Row(NamedTuple):
    id: str
    text: Text
    label: str

    @property
    def joined(self) -> str:
        return self.text if isinstance(self.text, str) else " ".join(self.text)

    @property
    def text_hash(self) -> int:
        return derive_seed(self.text, *fields_of(self.text).items())

    @property
    def is_empty(self) -> bool:
        return not (self.text if isinstance(self.text, str) else all(self.text))


def text_from_json(value: str | list[str]) -> Text:
    """JSON gives a pair back as a list."""
    return value if isinstance(value, str) else (value[0], value[1])


def identified(pairs: Iterable[tuple[Text, str]]) -> list[Row]:
    """An id follows from the content, so it survives a reordering of the file."""
    seen: dict[str, int] = {}
    rows = []
    for text, label in pairs:
        if type(text) is str:  # as `json.dumps` has it, which takes three times as long
            whole = f"[{quoted(text)}, {quoted(label)}]"
        else:
            whole = json.dumps([text, label, *fields_of(text).items()])
        content = hashlib.sha256(whole.encode()).hexdigest()[:16]
        repeats = seen[content] = seen.get(content, -1) + 1
        rows.append(Row(f"{content}-{repeats}" if repeats else content, text, label))
    return rows


@dataclass(eq=False)
class Rows:
    """One split, sorted by id."""

    rows: Sequence[Row]
    stratified: bool
    table: Any = None
    """Of a large split, the memory-mapped Arrow table that `rows` are read from."""

    @classmethod
    def of(cls, rows: Iterable[Row], stratified: bool = True) -> "Rows":
        return cls(sorted(rows, key=attrgetter("id")), stratified)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> list[str]:
        return self._column("id")

    @cached_property
    def classes(self) -> list[str]:
        """Each row's label; for summaries, empty ones."""
        return self._column("label") if self.stratified else [""] * len(self)

    @cached_property
    def text_hashes(self) -> list[int]:
        """They stand for the texts where repeats are counted."""
        if self.table is None and self.rows and type(self.rows[0].text) is str:
            return derive_seeds(self._column("text")).tolist()
        return self._column("text_hash")

    @property
    def empty_count(self) -> int:
        return sum(self._column("is_empty"))

    def _column(self, name: str) -> list[Any]:
        if self.table is None:
            return [*map(attrgetter(name), self.rows)]
        return self.table[name].to_pylist()

    def row(self, example_id: str) -> Row:
        if (
            row := self.rows[min(bisect_left(self.ids, example_id), len(self) - 1)]
        ).id != example_id:
            raise KeyError(example_id)
        return row

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(self.ids).encode()).hexdigest()[:24]

    @cached_property
    def majority_share(self) -> float:
        return max(Counter(self.classes).values()) / len(self)

    @cached_property
    def mean_words(self) -> float:
        spread = self.rows[:: len(self) // 1000 + 1]
        return sum(str(row.text).count(" ") + 1 for row in spread) / len(spread)

    @cached_property
    def foreign_language(self) -> str | None:
        return main_foreign_language([row.joined for row in self.rows[:SAMPLED_TEXTS]])

    @cached_property
    def related_share(self) -> float:
        return related_share([row.text for row in self.rows])

    @cached_property
    def sampling_order(self) -> list[str]:
        """All ids, such that the first n are a stratified sample for every n."""
        return [self.ids[index] for index in stratified_order(self.ids, self.classes, "sample")]

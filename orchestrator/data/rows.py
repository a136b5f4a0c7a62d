"""Labelled rows, and the content hashes that stand for them in keys."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evaluators.bounds.independence import related_share
from evaluators.languages import SAMPLED_TEXTS, main_foreign_language
from trainers.examples import Text, stratified_order


class Row(NamedTuple):
    id: str
    text: Text
    label: str

    @property
    def joined(self) -> str:
        return self.text if isinstance(self.text, str) else " ".join(self.text)


def text_from_json(value: str | list[str]) -> Text:
    """JSON gives a pair back as a list."""
    return value if isinstance(value, str) else (value[0], value[1])


def identified(pairs: Iterable[tuple[Text, str]]) -> list[Row]:
    """An id follows from the content, so it survives a reordering of the file."""
    seen: Counter[str] = Counter()
    rows = []
    for text, label in pairs:
        content = hashlib.sha256(json.dumps([text, label]).encode()).hexdigest()[:16]
        rows.append(Row(f"{content}-{seen[content]}" if seen[content] else content, text, label))
        seen[content] += 1
    return rows


@dataclass(frozen=True, eq=False)
class Rows:
    """One split, sorted by id."""

    rows: Sequence[Row]
    stratified: bool

    @classmethod
    def of(cls, rows: Iterable[Row], stratified: bool = True) -> "Rows":
        return cls(sorted(rows), stratified)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(row.id for row in self.rows).encode()).hexdigest()[:24]

    @cached_property
    def majority_share(self) -> float:
        return max(Counter(row.label for row in self.rows).values()) / len(self)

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
        ids = [row.id for row in self.rows]
        strata = [row.label if self.stratified else "" for row in self.rows]
        return [ids[index] for index in stratified_order(ids, strata, "sample")]

"""Edits as spans of characters."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from evaluators.protocols import Span, Text, fields_of, parts_of, with_fields


class Edit(NamedTuple):
    """Replaces the characters from `start` up to `end` with `text`."""

    start: int
    end: int
    text: str
    part: int = 0
    """1 for the second text of a pair."""


def apply_edits(text: Text, edits: Iterable[Edit]) -> Text:
    """All positions refer to `text` as it is given, so the edits must not overlap."""
    parts = list(parts_of(text))
    for start, end, replacement, part in sorted(edits, reverse=True):
        parts[part] = parts[part][:start] + replacement + parts[part][end:]
    edited: Text = parts[0] if isinstance(text, str) else (parts[0], parts[1])
    return with_fields(edited, fields_of(text))


def word_spans(text: Text, words: Sequence[str]) -> list[Span]:
    """The part, start and end of each of the text's words, which are given in reading order."""
    parts, spans, part, end = parts_of(text), [], 0, 0
    for word in words:
        while (start := parts[part].find(word, end)) < 0:
            part, end = part + 1, 0
        end = start + len(word)
        spans.append((part, start, end))
    return spans


class Candidate(NamedTuple):
    """One edit of the original text, before the constraints have seen it."""

    word: int
    edit: Edit
    source: Any

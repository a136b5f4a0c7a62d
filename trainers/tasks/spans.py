"""Which characters of a text each of a classifier's tokens stands for."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from trainers.examples import Text

Span = tuple[int, int, int]
"""The field (0, or 1 for a pair's second text), the start and the end."""


def token_spans(
    tokenizer: Any, text: Text, ids: Sequence[int], max_length: int
) -> list[Span | None]:
    """One entry for each of `ids`, the tokens that the model reads. None for a special token."""
    fields = [text] if isinstance(text, str) else list(text)
    if tokenizer.is_fast:
        encoded = tokenizer(
            *fields, truncation=True, max_length=max_length, return_offsets_mapping=True
        )
        if encoded["input_ids"] == list(ids):
            places = zip(encoded.sequence_ids(), encoded["offset_mapping"], strict=True)
            return [None if field is None else (field, *offsets) for field, offsets in places]
    return _aligned(tokenizer, fields, ids)


def _aligned(tokenizer: Any, fields: Sequence[str], ids: Sequence[int]) -> list[Span | None]:
    """Without offsets: tokenise word by word, and match the result to what the model reads."""
    pieces = [
        (token, (field, *word.span(1)))
        for field, text in enumerate(fields)
        for word in re.finditer(r"\s*(\S+)", text)
        for token in tokenizer.encode(word[0], add_special_tokens=False)
    ]
    spans: list[Span | None] = [None] * len(ids)
    matcher = SequenceMatcher(None, ids, [token for token, _ in pieces], autojunk=False)
    for read, piece, size in matcher.get_matching_blocks():
        spans[read : read + size] = [span for _, span in pieces[piece : piece + size]]
    return spans

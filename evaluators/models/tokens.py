"""A classifier's tokens, the same in training and prediction, and the text behind each."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from inspect import signature
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evaluators.models.architectures import pads_left, vocabulary_of
from evaluators.models.hardware import uploaded
from evaluators.models.loading import without_adapters
from evaluators.protocols import Span, Text, parts_of

Tokens = dict[str, list[int]]


class ClassifierInputs:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._tokenizer, config = tokenizer, model.config
        # A decoder's head reads the last token that is not the model's own pad token.
        self._pad_id = tokenizer.pad_token_id if (own := own_pad_id(config)) is None else own
        self._pads_left, size = pads_left(config.model_type), vocabulary_of(config)
        # transformers 5 gives DistilBERT the tokenizer of BERT, and with it BERT's token types.
        takes_types = "token_type_ids" in signature(without_adapters(model).forward).parameters
        self._options = {} if takes_types else {"return_token_type_ids": False}
        self._unreadable = {t for t in tokenizer.added_tokens_decoder if size and t >= size}
        """The ids that it cannot take from within a text: those without an embedding, and the end
        token of an encoder-decoder, whose head looks for it."""
        if config.is_encoder_decoder:
            self._unreadable.add(tokenizer.eos_token_id)
        self._spelt = tokenizer.convert_ids_to_tokens(list(self._unreadable))

    def tokenise(self, texts: Sequence[Text], max_length: int) -> list[Tokens]:
        """A text that spells out an unreadable token is read as plain characters."""
        tokenizer, unreadable = self._tokenizer, self._unreadable
        rows = _tokenise(tokenizer, texts, max_length, **self._options)
        for index, text in enumerate(texts if unreadable else ()):
            if any(token in part for token in self._spelt for part in parts_of(text)):
                options = {"split_special_tokens": True, "return_special_tokens_mask": True}
                (row,) = _tokenise(tokenizer, [text], max_length, **self._options | options)
                pairs = zip(row["input_ids"], row.pop("special_tokens_mask"), strict=True)
                unknown = tokenizer.unk_token_id
                ids = [unknown if t in unreadable and not own else t for t, own in pairs]
                rows[index] = row | {"input_ids": ids}
        return rows

    def is_truncated(self, text: Text, max_length: int) -> bool:
        (row,) = _tokenise(self._tokenizer, [text], max_length + 1)
        return len(row["input_ids"]) > max_length

    def padded(
        self, rows: Sequence[Tokens], device: torch.device, width: int = 0
    ) -> dict[str, Tensor]:
        return pad(rows, self._pad_id, device, self._pads_left, width)


def own_pad_id(config: Any) -> int | None:
    """The one in a model's configuration, if it is a token at all."""
    pad_id = getattr(config.get_text_config(), "pad_token_id", None)
    return (
        pad_id if pad_id is not None and 0 <= pad_id < (vocabulary_of(config) or np.inf) else None
    )


def spare_pad_id(tokenizer: Any, config: Any, is_chosen: bool) -> int:
    """A model without a pad token reads a text's last token, so that one must not serve as such."""
    ending = [] if is_chosen else tokenizer.encode("a")[-1:]
    options = (tokenizer.pad_token_id, tokenizer.eos_token_id, *tokenizer.all_special_ids, 0, 1)
    size = vocabulary_of(config) or np.inf
    return next(n for n in options if n is not None and n < size and n not in ending)


def token_offsets(
    tokenizer: Any, text: str, special: bool = False
) -> tuple[list[int], list[tuple[int, int]]]:
    """Its tokens, and where each starts and ends. A slow tokenizer does not say where, so each
    word is shared out evenly among its tokens."""
    options = {"add_special_tokens": special, "verbose": False}
    if tokenizer.is_fast:
        encoded = tokenizer(text, return_offsets_mapping=True, **options)
        return encoded["input_ids"], encoded["offset_mapping"]
    spans: list[tuple[int, int]] = []
    for word in re.finditer(r"\s*\S+|\s+", text):
        count = len(tokenizer.encode(word[0], add_special_tokens=False, verbose=False))
        edges = np.linspace(*word.span(), count + 1)
        spans += [(int(start), int(np.ceil(end))) for start, end in pairwise(edges)]
    encoded, rest = tokenizer(text, return_special_tokens_mask=True, **options), iter(spans)
    last = (max(len(text) - 1, 0), len(text))
    return encoded["input_ids"], [
        (0, 0) if own else next(rest, last) for own in encoded["special_tokens_mask"]
    ]


def _tokenise(
    tokenizer: Any, texts: Sequence[Text], max_length: int, **options: bool
) -> list[Tokens]:
    if not texts:
        return []
    if isinstance(texts[0], str):
        columns = [list(texts)]
    else:
        # A causal model's tokenizer would run the two texts of a pair together.
        separator = "" if tokenizer.num_special_tokens_to_add(pair=True) > 1 else "\n"
        columns = [[text[0] for text in texts], [separator + text[1] for text in texts]]
    encoded = tokenizer(
        *columns, truncation=True, max_length=max_length, return_attention_mask=False, **options
    )
    rows = [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]
    # Without special tokens an empty text has no token at all, which no model accepts.
    return [row if row["input_ids"] else {"input_ids": [tokenizer.pad_token_id]} for row in rows]


def pad(
    rows: Sequence[Tokens], pad_id: int, device: torch.device, left: bool = False, width: int = 0
) -> dict[str, Tensor]:
    """Pad to the longest row, and at least to `width`."""
    lengths = np.array([len(row["input_ids"]) for row in rows])
    mask = np.arange(lengths.max(initial=width)) < lengths[:, None]
    mask = mask[:, ::-1].copy() if left else mask
    columns = {"attention_mask": mask.astype(np.int64)}
    for name in rows[0]:
        columns[name] = np.full(mask.shape, pad_id if name == "input_ids" else 0, dtype=np.int64)
        columns[name][mask] = np.concatenate([row[name] for row in rows])
    return {name: uploaded(torch.from_numpy(values), device) for name, values in columns.items()}


def token_spans(
    tokenizer: Any, text: Text, ids: Sequence[int], max_length: int
) -> list[Span | None]:
    """One entry for each of `ids`, the tokens that the model reads. None for a special token."""
    fields = list(parts_of(text))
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


def tokens_of_words(
    text: Text, words: Sequence[str], spans: Sequence[Span | None], field: int | None
) -> list[list[int]]:
    """For each word, the positions of its tokens. It has none if it was truncated away.

    The words are in reading order: those of one `field`, or with None those of the whole text.
    """
    fields = list(parts_of(text))
    covering: dict[tuple[int, int], list[int]] = {}
    for position, span in enumerate(spans):
        if span is not None:
            for character in range(span[1], span[2]):
                covering.setdefault((span[0], character), []).append(position)
    tokens, current, end = [], field or 0, 0
    for word in words:
        while (start := fields[current].find(word, end)) < 0:
            if field is not None or current + 1 == len(fields):
                raise ValueError(f"The word {word!r} is not in the text, or is out of order.")
            current, end = current + 1, 0
        end = start + len(word)
        tokens.append(
            sorted({p for c in range(start, end) for p in covering.get((current, c), ())})
        )
    return tokens


def common_length(rows: Sequence[Any]) -> int:
    """Of the beginning that all the rows share."""
    return len(commonprefix(rows))  # noqa: RUF071

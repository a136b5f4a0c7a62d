"""Tokenising and padding a classifier's input, the same way in training and prediction."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainers.errors import TrainingError
from trainers.examples import Text

Tokens = dict[str, list[int]]


def load_tokenizer(
    path: str | Path, trust_remote_code: bool = False, vocabulary: int | None = None
) -> Any:
    """`vocabulary` is the number of the model's embeddings. An added pad token may lie beyond."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=trust_remote_code)
    if tokenizer.pad_token is None:
        if tokenizer.eos_token is None:
            raise TrainingError(f"The tokenizer of {path} has no padding or end token to pad with.")
        tokenizer.pad_token = tokenizer.eos_token
    if vocabulary and tokenizer.pad_token_id >= vocabulary:  # padding is masked, so any will do
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return tokenizer


def vocabulary_of(config: Any) -> int | None:
    return getattr(config.get_text_config(), "vocab_size", None)


def unreadable_tokens(config: Any, tokenizer: Any) -> frozenset[int]:
    """The ids that a classifier cannot take from within a text: those without an embedding, and
    the end token of an encoder-decoder, whose head looks for it."""
    size = vocabulary_of(config)
    beyond = {token for token in tokenizer.added_tokens_decoder if size and token >= size}
    return frozenset(beyond | ({tokenizer.eos_token_id} if config.is_encoder_decoder else set()))


def tokenise(
    tokenizer: Any, texts: Sequence[Text], max_length: int, unreadable: Collection[int] = ()
) -> list[Tokens]:
    """A text that spells out an `unreadable` token is read as plain characters."""
    rows = _tokenise(tokenizer, texts, max_length)
    spelt = tokenizer.convert_ids_to_tokens(list(unreadable)) if unreadable else ()
    for index, text in enumerate(texts if spelt else ()):
        if any(token in (text if isinstance(text, str) else " ".join(text)) for token in spelt):
            options = {"split_special_tokens": True, "return_special_tokens_mask": True}
            (row,) = _tokenise(tokenizer, [text], max_length, **options)
            pairs = zip(row["input_ids"], row.pop("special_tokens_mask"), strict=True)
            ids = [tokenizer.unk_token_id if t in unreadable and not own else t for t, own in pairs]
            rows[index] = row | {"input_ids": ids}
    return rows


def are_truncated(tokenizer: Any, texts: Sequence[Text], max_length: int) -> list[bool]:
    rows = _tokenise(tokenizer, texts, max_length + 1)
    return [len(row["input_ids"]) > max_length for row in rows]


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
    rows: Sequence[Tokens], pad_id: int, device: torch.device, left: bool = False
) -> dict[str, Tensor]:
    """Pad to the longest row."""
    lengths = np.array([len(row["input_ids"]) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    mask = mask[:, ::-1].copy() if left else mask
    columns = {"attention_mask": mask.astype(np.int64)}
    for name in rows[0]:
        columns[name] = np.full(mask.shape, pad_id if name == "input_ids" else 0, dtype=np.int64)
        columns[name][mask] = np.concatenate([row[name] for row in rows])
    # A blocking copy would wait for all the work that a GPU has been given.
    return {name: torch.from_numpy(v).to(device, non_blocking=True) for name, v in columns.items()}

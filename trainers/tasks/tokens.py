"""Tokenising and padding a classifier's input, the same way in training and prediction."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainers.errors import TrainingError
from trainers.examples import Text

Tokens = dict[str, list[int]]


def load_tokenizer(path: str | Path, trust_remote_code: bool = False) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=trust_remote_code)
    if tokenizer.pad_token is None:
        if tokenizer.eos_token is None:
            raise TrainingError(f"The tokenizer of {path} has no padding or end token to pad with.")
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def tokenise(tokenizer: Any, texts: Sequence[Text], max_length: int) -> list[Tokens]:
    if not texts:
        return []
    if isinstance(texts[0], str):
        columns = [list(texts)]
    else:
        # A causal model's tokenizer would run the two texts of a pair together.
        separator = "" if tokenizer.num_special_tokens_to_add(pair=True) > 1 else "\n"
        columns = [[text[0] for text in texts], [separator + text[1] for text in texts]]
    encoded = tokenizer(
        *columns, truncation=True, max_length=max_length, return_attention_mask=False
    )
    rows = [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]
    # Without special tokens an empty text has no token at all, which no model accepts.
    return [row if row["input_ids"] else {"input_ids": [tokenizer.pad_token_id]} for row in rows]


def pad(rows: Sequence[Tokens], pad_id: int, device: torch.device) -> dict[str, Tensor]:
    """Pad on the right, to the longest row."""
    lengths = np.array([len(row["input_ids"]) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    columns = {"attention_mask": mask.astype(np.int64)}
    for name in rows[0]:
        columns[name] = np.full(mask.shape, pad_id if name == "input_ids" else 0, dtype=np.int64)
        columns[name][mask] = np.concatenate([row[name] for row in rows])
    # A blocking copy would wait for all the work that a GPU has been given.
    return {name: torch.from_numpy(v).to(device, non_blocking=True) for name, v in columns.items()}

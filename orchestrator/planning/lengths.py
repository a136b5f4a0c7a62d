"""How much a model reads and writes when the grid does not say."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from evaluators.models.architectures import SHORTEST_LIMIT, input_limit, output_limit
from orchestrator.data.dataset import Dataset
from orchestrator.grid.cells import Cell
from trainers import Decoding

BYTES_PER_TOKEN = 3
"""Fewer than tokenizers take, in most scripts. Planning has no tokenizer."""


def decoding_of(cell: Cell, dataset: Dataset, config: Mapping[str, Any]) -> Decoding:
    """With room for 99% of the reference summaries, within the model's positions."""
    decoding = cell.scoring.settings.decoding
    if decoding.max_new_tokens or dataset.output != "target":
        return decoding
    longest = max(min(_reference_tokens(dataset), output_limit(config)), decoding.min_new_tokens)
    return decoding.model_copy(update={"max_new_tokens": longest})


def tokens_read(cell: Cell, dataset: Dataset, config: Mapping[str, Any]) -> int:
    """The limit on a text that is scored. An attack may lengthen it, so it is not the data's."""
    output = decoding_of(cell, dataset, config).longest if dataset.output == "target" else 0
    return cell.training.max_length or input_limit(config, output)


@lru_cache(maxsize=32)
def _reference_tokens(dataset: Dataset) -> int:
    rows = (dataset.splits["train"] or dataset.splits["test"]).rows
    sizes = sorted(len(row.label.encode()) for row in rows[:: len(rows) // 1000 + 1])
    tokens = sizes[99 * len(sizes) // 100] // BYTES_PER_TOKEN
    return SHORTEST_LIMIT * (tokens // SHORTEST_LIMIT + 1)

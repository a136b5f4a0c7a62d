"""Which rows share an optimiser step."""

from collections.abc import Sequence
from typing import TypeVar

import torch

from trainers.encoding import column
from trainers.lazy import Lazy
from trainers.settings import TrainingSettings
from trainers.tasks.base import Encoded

BATCHES_SORTED_TOGETHER = 16
"""Enough to leave little padding, and so few that a row has other company in every epoch."""
Item = TypeVar("Item")


def epoch_batches(
    rows: Sequence[Encoded], settings: TrainingSettings, seed: int
) -> Sequence[list[Encoded]]:
    """Every row once. A batch that is not full comes last."""
    generator, size = torch.Generator().manual_seed(seed), settings.batch_size
    order = _shuffled(range(len(rows)), generator)
    batches = _cut(order, size)
    if settings.group_by_length:
        whole, lengths = len(order) - len(order) % size, column(rows, "length")
        batches = [
            batch
            for pool in _cut(order[:whole], BATCHES_SORTED_TOGETHER * size)
            for batch in _cut(sorted(pool, key=lengths.__getitem__), size)
        ]
        batches = _shuffled(batches, generator) + _cut(order[whole:], size)
    filled = Lazy(len(batches), lambda number: [rows[index] for index in batches[number]])
    return filled if isinstance(rows, Lazy) else list(filled)


def _shuffled(items: Sequence[Item], generator: torch.Generator) -> list[Item]:
    return [items[index] for index in torch.randperm(len(items), generator=generator).tolist()]


def _cut(items: list[Item], size: int) -> list[list[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]

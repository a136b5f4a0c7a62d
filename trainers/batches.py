"""Which rows share an optimiser step."""

from collections.abc import Sequence
from typing import TypeVar

import torch

from trainers.settings import TrainingSettings
from trainers.tasks.base import Encoded

BATCHES_SORTED_TOGETHER = 16
"""Enough to leave little padding, and so few that a row has other company in every epoch."""
Item = TypeVar("Item")


def epoch_batches(
    rows: Sequence[Encoded], settings: TrainingSettings, seed: int
) -> list[list[Encoded]]:
    """Every row once. A batch that is not full comes last."""
    generator, size = torch.Generator().manual_seed(seed), settings.batch_size
    order = _shuffled(rows, generator)
    if not settings.group_by_length:
        return _cut(order, size)
    whole = len(order) - len(order) % size
    batches = [
        batch
        for pool in _cut(order[:whole], BATCHES_SORTED_TOGETHER * size)
        for batch in _cut(sorted(pool, key=lambda row: row["length"]), size)
    ]
    return _shuffled(batches, generator) + _cut(order[whole:], size)


def _shuffled(items: Sequence[Item], generator: torch.Generator) -> list[Item]:
    return [items[index] for index in torch.randperm(len(items), generator=generator).tolist()]


def _cut(items: list[Item], size: int) -> list[list[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]

"""What a run trains on: its stages, and which rows share an optimiser step."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch

from trainers.encoding import column
from trainers.examples import Example, Lazy, derive_seed, selected, training_indices
from trainers.settings import TrainingSettings
from trainers.tasks.base import Encoded

BATCHES_SORTED_TOGETHER = 16
"""Enough to leave little padding, and so few that a row has other company in every epoch."""
Item = TypeVar("Item")


class Stage(NamedTuple):
    """A stretch of training with its own optimiser and schedule."""

    indices: Sequence[int]
    settings: TrainingSettings
    is_prior: bool = False


def prior_split(count: int, fraction: float | None) -> tuple[list[int], list[int]]:
    """The positions of the prior's examples, and of the rest.

    Not stratified: a prior that depended on the other rows' labels would void the certificate.
    """
    if not fraction:
        return [], list(range(count))
    order = sorted(range(count), key=lambda index: derive_seed("prior", index))
    cut = round(fraction * count)
    return sorted(order[:cut]), sorted(order[cut:])


def plan_stages(examples: Sequence[Example], settings: TrainingSettings) -> list[Stage]:
    if not settings.prior_fraction:
        return [Stage(training_indices(examples, settings.max_examples), settings)]

    def sample(part: list[int], size: int) -> list[int]:
        return [part[index] for index in training_indices(selected(examples, part), size)]

    parts = prior_split(len(examples), settings.prior_fraction)
    prior, rest = map(sample, parts, stage_sizes(len(examples), settings))
    further = {
        "epochs": settings.posterior_epochs,
        "learning_rate": settings.posterior_rate * settings.learning_rate,
    }
    stages = [
        Stage(prior, settings, is_prior=True),
        Stage(rest, settings.model_copy(update=further)),
    ]
    return stages if settings.posterior_epochs else stages[:1]


def stage_sizes(count: int, settings: TrainingSettings) -> list[int]:
    """How many of `count` examples each stage would take."""
    used = min(count, settings.max_examples or count)
    if not settings.prior_fraction:
        return [used]
    for_prior = round(settings.prior_fraction * used)
    return [for_prior, used - for_prior]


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

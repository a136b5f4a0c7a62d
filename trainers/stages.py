"""What a run trains on: all its examples, or first a certificate's prior and then the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from trainers.examples import Example, derive_seed, training_indices
from trainers.lazy import selected
from trainers.settings import TrainingSettings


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

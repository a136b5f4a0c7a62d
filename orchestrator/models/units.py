"""The units of work and their keys. A unit holds all that a worker on another node needs."""

from dataclasses import dataclass, replace
from functools import cached_property

from orchestrator.common.keys import key_of
from orchestrator.grid.components import Component
from orchestrator.models.pretrained import LocalFile, Pretrained
from orchestrator.store.store import TrainedCell
from trainers import TrainingSettings
from trainers.loop import LOOP_VERSION
from trainers.settings import CLASSIFICATION


@dataclass(frozen=True, eq=False)
class Training:
    method: Component
    settings: TrainingSettings
    """With the precision resolved."""
    model: Pretrained
    labels: tuple[str, ...]
    """The dataset's class for each output of the model."""
    train_rows: str
    validation_rows: str
    seed: int
    task: str = CLASSIFICATION
    segments: str | None = None
    """The key of the records that cut the targets, where a model does that."""
    workers: int = 1
    """In the key, since each worker draws its own dropout."""

    @cached_property
    def key(self) -> str:
        generation = {"task": self.task, "segments": self.segments}
        return key_of(
            unit="training",
            version=LOOP_VERSION,
            method=self.method.identity,
            settings=self.settings,
            model=self.model.identity,
            labels=self.labels,
            train=self.train_rows,
            validation=self.validation_rows,
            seed=self.seed,
            **({} if self.task == CLASSIFICATION else generation),
            **({} if self.workers == 1 else {"workers": self.workers}),
        )


@dataclass(frozen=True)
class ModelRef:
    """A set of weights to evaluate: one checkpoint of a cell, or a model as it is."""

    model: Pretrained
    labels: tuple[str, ...]
    max_length: int
    checkpoint: str | None = None
    """Its folder in the store."""
    weights: str | None = None
    task: str = CLASSIFICATION
    instruction: str | None = None
    bf16: bool = False
    """A classifier is always scored in float32; a large summariser would not fit in it."""

    def at_checkpoints(self, trained: TrainedCell) -> list["ModelRef"]:
        return [
            replace(self, checkpoint=f"{trained.folder}/{name}", weights=weights)
            for name, weights in trained.checkpoints.items()
        ]

    @cached_property
    def key(self) -> str:
        generation = {"task": self.task, "instruction": self.instruction, "bf16": self.bf16}
        return key_of(
            unit="target",
            model=self.model.identity,
            weights=self.weights,
            labels=self.labels,
            max_length=self.max_length,
            **({} if self.task == CLASSIFICATION else generation),
        )


NO_MODEL = ModelRef(Pretrained("", None, "", {}), (), 0)
"""The target of work on a dataset alone, which all cells share."""


@dataclass(frozen=True)
class Resource:
    """A word list, a tagger or a model that an evaluation leans on."""

    name: str
    """As the grid gives it."""
    identity: str
    source: str | Pretrained | LocalFile


Named = tuple[tuple[str, Resource], ...]


def identities(resources: Named) -> dict[str, str]:
    return {kind: resource.identity for kind, resource in resources}

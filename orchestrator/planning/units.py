"""The units of work and their keys. A unit holds all that a worker on another node needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evaluators.attacks.base import ATTACKER_VERSION
from evaluators.clean import CLEAN_VERSION, SUMMARIES_VERSION
from orchestrator.components import Component
from orchestrator.hub import Pretrained
from orchestrator.keys import key_of
from trainers import Decoding, TrainingSettings
from trainers.loop import LOOP_VERSION
from trainers.segments import SEGMENTER_VERSION
from trainers.settings import CLASSIFICATION

SEGMENTATION = "segmentation"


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

    @cached_property
    def key(self) -> str:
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
            **(
                {}
                if self.task == CLASSIFICATION
                else {"task": self.task, "segments": self.segments}
            ),
        )


@dataclass(frozen=True)
class Target:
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


@dataclass(frozen=True)
class Resource:
    """Synonyms, a tagger, an encoder or a masked language model."""

    name: str
    """As the grid gives it."""
    identity: str
    source: str | Pretrained


Named = tuple[tuple[str, Resource], ...]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What to do to each example of a split: classify, attack, summarise or segment it."""

    name: str
    settings: dict[str, Any]
    """What differs from the defaults."""
    rows: str
    attack: Component | None = None
    resources: Named = ()
    """Those that this attack uses."""
    toolkit: Named = ()
    """Those of all the cell's attacks, which an actor loads once for them all."""
    decoding: Decoding | None = None

    @property
    def classifies(self) -> bool:
        """The one kind that is too quick to be worth spreading over actors."""
        return self.name == "clean" and self.decoding is None

    def key(self, target: Target) -> str:
        return key_of(unit="evaluation", target=target.key, procedure=self._procedure)

    @cached_property
    def _procedure(self) -> str:
        if self.decoding:
            return key_of(rows=self.rows, summaries=SUMMARIES_VERSION, decoding=self.decoding)
        if self.classifies:
            return key_of(rows=self.rows, clean=CLEAN_VERSION)
        if self.attack is None:
            return key_of(rows=self.rows, segmenter=SEGMENTER_VERSION)
        return key_of(
            rows=self.rows,
            version=ATTACKER_VERSION,
            attack=self.attack.identity,
            resources={kind: resource.identity for kind, resource in self.resources},
        )

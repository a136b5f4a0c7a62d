"""What a grid expands into."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from orchestrator.common.keys import changed_settings, flat_settings
from orchestrator.grid.checker import Layer
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry
from orchestrator.grid.schema import DatasetEntry, EvaluationSettings, ModelEntry, ResourceSettings
from search_spaces import Range, with_value
from trainers import TrainingSettings

TRAINING = "training."


@dataclass(frozen=True, eq=False)
class Scoring:
    """A cell's `evaluation` section. Cells with the same one share the object."""

    settings: EvaluationSettings
    layers: tuple[Layer, ...]
    attacks: list[Entry[Component]]
    perturbations: list[Entry[Component]]
    bounds: list[Entry[Component]]
    corruptions: dict[str, list[Entry[Component]]]
    """The perturbations that a certificate may name."""
    transfers: list[Entry[DatasetEntry]]


@dataclass(frozen=True, eq=False)
class Cell:
    dataset: Entry[DatasetEntry]
    model: Entry[ModelEntry]
    method: Entry[Component]
    seed: int
    training: TrainingSettings
    scoring: Scoring
    resources: ResourceSettings
    space: Mapping[str, Range] = field(default_factory=dict)
    """The settings that a search chooses, by their dotted names."""
    trials: int = 0
    awaits_search: bool = False
    """True until those settings have values."""

    @property
    def trains(self) -> bool:
        return self.method.name != "none"

    @property
    def apart_from_seed(self) -> tuple[Any, ...]:
        """Equal for the cells that differ in nothing else."""
        shared = self.dataset, self.model, self.method, self.scoring, self.resources
        return *shared, self.training, self.trials, self.awaits_search

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What differs from the defaults, in the method and in training."""
        own = changed_settings(self.method.value.instance)
        ranges = self._ranges if self.awaits_search else {}
        return own | changed_settings(self.training, TRAINING) | ranges

    @cached_property
    def described(self) -> dict[str, Any]:
        """All settings under dotted names, with its range in place of one that is searched."""
        own = flat_settings(self.method.value.instance)
        return own | flat_settings(self.training, TRAINING) | self._ranges

    @cached_property
    def columns(self) -> dict[str, Any]:
        """How `results.csv` names this cell."""
        return {
            "dataset": self.dataset.display,
            "model": self.model.display,
            "method": self.method.display,
            "settings": settings_json(self.settings),
            "seed": self.seed,
        }

    def with_values(self, values: Mapping[str, Any]) -> "Cell":
        """A trial or a winner. Raises pydantic's error if the values do not go together."""
        own, training = self.method.value.settings, self.training.model_dump()
        for name, value in values.items():
            path = tuple(name.removeprefix(TRAINING).split("."))
            if name.startswith(TRAINING):
                training = with_value(training, path, value)
            else:
                own = with_value(own, path, value)
        method = replace(self.method, value=replace(self.method.value, settings=own))
        type(self.method.value.instance).model_validate(own)
        checked = TrainingSettings.model_validate(training)
        return replace(self, method=method, training=checked, awaits_search=False)

    @property
    def _ranges(self) -> dict[str, str]:
        return {name: str(span) for name, span in self.space.items()}


def settings_json(settings: dict[str, Any]) -> str:
    return json.dumps(settings, sort_keys=True, ensure_ascii=False)

"""What a grid expands into."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from orchestrator.common.keys import changed_settings, flat_settings
from orchestrator.grid.checker import Layer
from orchestrator.grid.components import Component
from orchestrator.grid.document import Location
from orchestrator.grid.entries import Entry
from orchestrator.grid.schema import DatasetEntry, EvaluationSettings, ModelEntry, ResourceSettings
from orchestrator.sources import ModelSource
from search_spaces import Range, with_value
from trainers import TrainingSettings

TRAINING = "training."
DEFENCE = "defence."


@dataclass(frozen=True, eq=False)
class Scoring:
    """A cell's `evaluation` section. Cells with the same one share the object."""

    settings: EvaluationSettings
    layers: tuple[Layer, ...]
    attacks: list[Entry[Component]]
    perturbations: list[Entry[Component]]
    bounds: list[Entry[Component]]
    custom: list[Entry[Component]]
    """The evaluations that plug-ins define."""
    corruptions: dict[str, list[Entry[Component]]]
    """The perturbations that a certificate may name."""
    transfers: list[Entry[DatasetEntry]]
    test_sets: list[Entry[DatasetEntry]]


@dataclass(frozen=True, eq=False)
class Cell:
    dataset: Entry[DatasetEntry]
    model: Entry[ModelEntry | ModelSource]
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
    defence: Component | None = None
    """The one that the grid names. A method may bring another."""
    like: tuple[Location, frozenset[str]] | None = None
    """The entry that it is like, and the dotted names of what it sets itself."""
    leader: "Cell | None" = None
    """The cell whose search chooses its `space`, if it has no search of its own."""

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
        method = changed_settings(self.method.value.instance) | self._of_defence(changed_settings)
        ranges = self._ranges if self.awaits_search else {}
        return method | changed_settings(self.training, TRAINING) | ranges

    @cached_property
    def described(self) -> dict[str, Any]:
        """All settings under dotted names, with its range in place of one that is searched."""
        method = flat_settings(self.method.value.instance) | self._of_defence(flat_settings)
        return method | flat_settings(self.training, TRAINING) | self._ranges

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
        method, training, defence = self.method.value, self.training.model_dump(), self.defence
        for name, value in values.items():
            path = tuple(name.split("."))
            if name.startswith(TRAINING):
                training = with_value(training, path[1:], value)
            elif defence and name.startswith(DEFENCE):
                defence = replace(defence, settings=with_value(defence.settings, path[1:], value))
            else:
                method = replace(method, settings=with_value(method.settings, path, value))
        for component in filter(None, (method, defence)):
            _ = component.instance  # checks the settings
        return replace(
            self,
            method=replace(self.method, value=method),
            training=self.training.model_validate(training),
            defence=defence,
            awaits_search=False,
        )

    def _of_defence(self, describe: Callable[[Any, str], dict[str, Any]]) -> dict[str, Any]:
        if not self.defence:
            return {}
        return {"defence": self.defence.name} | describe(self.defence.instance, DEFENCE)

    @property
    def _ranges(self) -> dict[str, str]:
        return {name: str(span) for name, span in self.space.items()}


def settings_json(settings: dict[str, Any]) -> str:
    return json.dumps(settings, sort_keys=True, ensure_ascii=False)

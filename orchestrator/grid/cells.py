"""What a grid expands into."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestrator.components import Component
from orchestrator.grid.checker import Layer
from orchestrator.grid.entries import Entry
from orchestrator.grid.schema import DatasetEntry, EvaluationSettings, ModelEntry, ResourceSettings
from orchestrator.keys import changed_settings
from trainers import TrainingSettings


@dataclass(frozen=True, eq=False)
class Scoring:
    """A cell's `evaluation` section. Cells with the same one share the object."""

    settings: EvaluationSettings
    attacks: list[Entry[Component]]
    layers: tuple[Layer, ...]


@dataclass(frozen=True, eq=False)
class Cell:
    dataset: Entry[DatasetEntry]
    model: Entry[ModelEntry]
    method: Entry[Component]
    seed: int
    training: TrainingSettings
    scoring: Scoring
    resources: ResourceSettings

    @property
    def trains(self) -> bool:
        return self.method.name != "none"

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What differs from the defaults, in the method and in training."""
        own = changed_settings(self.method.value.instance)
        return own | changed_settings(self.training, "training.")

    @property
    def columns(self) -> dict[str, Any]:
        """How `results.csv` names this cell."""
        return {
            "dataset": self.dataset.display,
            "model": self.model.display,
            "method": self.method.display,
            "settings": settings_json(self.settings),
            "seed": self.seed,
        }


def settings_json(settings: dict[str, Any]) -> str:
    return json.dumps(settings, sort_keys=True, ensure_ascii=False)

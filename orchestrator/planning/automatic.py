"""What `precision: auto` and `packing: auto` mean for a cell. An output folder pins both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from evaluators.models.architectures import is_wide
from orchestrator.common.pins import Pins
from orchestrator.grid.cells import Cell
from orchestrator.grid.schema import ResourceSettings
from orchestrator.tasks import TaskSpec
from trainers import TrainingSettings

BF16_IF_WIDE = "bf16 for training wide models"
"""A CPU's answer: small models and generation gain nothing from its bf16."""


@dataclass(frozen=True)
class Automatic:
    pins: Pins
    look_up: Callable[[ResourceSettings], str]
    """Asks the hardware: `fp32`, `bf16` or `BF16_IF_WIDE`."""

    def settings(self, cell: Cell, task: TaskSpec, config: Mapping[str, Any]) -> TrainingSettings:
        settings = cell.training.for_task(task.trainer.name)
        may_pack = settings.packing is True or self.pins.allows_packing
        chosen: dict[str, Any] = {"packing": may_pack and settings.packs(task.trainer.name, config)}
        if settings.precision == "auto" and (cell.trains or task.writes):
            resources = cell.resources
            precision = self.pins.precision(partial(self.look_up, resources), resources.gpus == 0)
            if precision == BF16_IF_WIDE:
                precision = "bf16" if cell.trains and is_wide(config) else "fp32"
            chosen["precision"] = precision
        return settings.model_copy(update=chosen)

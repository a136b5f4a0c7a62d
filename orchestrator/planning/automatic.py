"""What a cell gets where its grid is silent: precision, packing and lengths."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from evaluators.models.architectures import SHORTEST_LIMIT, input_limit, is_wide, output_limit
from orchestrator.common.pins import Pins
from orchestrator.data.dataset import Dataset
from orchestrator.grid.cells import Cell
from orchestrator.grid.schema import ResourceSettings
from orchestrator.tasks import TaskSpec
from trainers import Decoding, TrainingSettings

BF16_IF_WIDE = "bf16 for training wide models"
"""A CPU's answer: small models and generation gain nothing from its bf16."""
BYTES_PER_TOKEN = 3
"""Fewer than tokenizers take, in most scripts. Planning has no tokenizer."""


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


def decoding_of(cell: Cell, dataset: Dataset, config: Mapping[str, Any]) -> Decoding:
    """With room for 99% of the reference summaries, within the model's positions."""
    decoding = cell.scoring.settings.decoding
    if decoding.max_new_tokens or dataset.output != "target":
        return decoding
    longest = max(min(_reference_tokens(dataset), output_limit(config)), decoding.min_new_tokens)
    return decoding.model_copy(update={"max_new_tokens": longest})


def tokens_read(cell: Cell, dataset: Dataset, config: Mapping[str, Any]) -> int:
    """The limit on a text that is scored. An attack may lengthen it, so it is not the data's."""
    output = decoding_of(cell, dataset, config).longest if dataset.output == "target" else 0
    return cell.training.max_length or input_limit(config, output)


@lru_cache(maxsize=32)
def _reference_tokens(dataset: Dataset) -> int:
    rows = (dataset.splits["train"] or dataset.splits["test"]).rows
    sizes = sorted(len(row.label.encode()) for row in rows[:: len(rows) // 1000 + 1])
    tokens = sizes[99 * len(sizes) // 100] // BYTES_PER_TOKEN
    return SHORTEST_LIMIT * (tokens // SHORTEST_LIMIT + 1)

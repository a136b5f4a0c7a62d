"""The targets' cuts by a model: computed once per dataset, before the cells that need them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from orchestrator.data.rows import Rows
from orchestrator.errors import InputError
from orchestrator.hub import find_pretrained
from orchestrator.pins import Pins
from orchestrator.planning.units import SEGMENTATION, Evaluation, Target
from orchestrator.store.store import Store
from trainers.examples import Example, training_indices
from trainers.segments import MAX_TOKENS


class Segmentation(NamedTuple):
    target: Target
    evaluation: Evaluation
    ids: list[str]

    @property
    def key(self) -> str:
        return self.evaluation.key(self.target)

    def missing(self, store: Store) -> list[str]:
        records = store.records(self.key)
        return [example_id for example_id in self.ids if example_id not in records]


def plan_segmentation(
    name: str, rows: Rows, max_examples: int | None, resolve: Callable[[str], Path], pins: Pins
) -> Segmentation:
    try:
        model = find_pretrained(name, resolve(name), pins)
    except InputError as error:
        raise InputError(f"the segmenter is `punctuation` or a T5 model. {error}") from None
    if model.config.get("model_type") not in ("t5", "mt5", "umt5"):
        raise InputError(f"the segmenter {name} is no T5 model. Try google/flan-t5-base.")
    kept = training_indices([Example(row.text, row.label) for row in rows.rows], max_examples)
    return Segmentation(
        Target(model, (), MAX_TOKENS, task=SEGMENTATION),
        Evaluation(SEGMENTATION, {}, rows.digest),
        [rows.rows[index].id for index in kept],
    )

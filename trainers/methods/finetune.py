"""Plain fine-tuning, with and without label smoothing, and no training at all."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from trainers.methods.base import Method, Numbers, Space, log_range
from trainers.methods.context import StepContext
from trainers.settings import BOTH_TASKS
from trainers.tasks.base import Batch


class FineTune(Method):
    """Plain fine-tuning: minimise the mean cross-entropy.

    The baseline of every table. One forward and one backward pass.
    """

    name = "finetune"
    capturable = True
    tasks = BOTH_TASKS

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        for batch in batches:
            context.backward(context.task.forward(batch).losses)
        return {}


class NoTraining(Method):
    """Score the model as it is. A classifier must have a trained head."""

    name = "none"
    tasks = BOTH_TASKS

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        raise TypeError("The method 'none' does not train: load the model and use it.")


class LabelSmoothing(Method):
    """Label smoothing, a control that only flattens the scores.

    Szegedy et al., "Rethinking the Inception Architecture for Computer Vision", CVPR 2016.

    Rule: minimise the cross-entropy against (1 − s)·one-hot + s·uniform. A defence that does no
    better than this may owe its gain to its scores, not to its decisions.

    Default: s = 0.1, as in the paper. No departures. One forward and one backward pass.
    """

    name = "label_smoothing"
    capturable = True

    smoothing: float = Field(
        default=0.1, ge=0, lt=1, description="s, the uniform share of the target."
    )

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"smoothing": log_range(0.01, 0.5)}

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        for batch in batches:
            output = context.task.forward(batch)
            against_uniform = -output.logits.log_softmax(-1).mean(-1)
            context.backward(output.losses.lerp(against_uniform, self.smoothing))
        return {}

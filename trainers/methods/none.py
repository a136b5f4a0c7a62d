from collections.abc import Sequence

from trainers.methods.base import Method, Numbers
from trainers.methods.context import StepContext
from trainers.settings import BOTH_TASKS
from trainers.tasks.base import Batch


class NoTraining(Method):
    """Score the model as it is. A classifier must have a trained head."""

    name = "none"
    tasks = BOTH_TASKS

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        raise TypeError("The method 'none' does not train: load the model and use it.")

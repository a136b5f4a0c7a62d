from collections.abc import Sequence

from trainers.methods.base import Method, Numbers
from trainers.methods.context import StepContext
from trainers.settings import BOTH_TASKS
from trainers.tasks.base import Batch


class FineTune(Method):
    """Plain fine-tuning: minimise the mean cross-entropy.

    The baseline of every table. One forward and one backward pass.
    """

    name = "finetune"
    tasks = BOTH_TASKS

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        for batch in batches:
            context.backward(context.task.forward(batch).losses)
        return {}

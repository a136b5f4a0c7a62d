from collections.abc import Sequence

from trainers.methods.base import Method, Numbers
from trainers.methods.context import StepContext
from trainers.tasks.base import Batch


class NoTraining(Method):
    """Score the model as it is. It must be a trained classifier."""

    name = "none"

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        raise TypeError("The method 'none' does not train: load the model with Classifier.load.")

"""The interface of a training method, built in or a user's."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from trainers.methods.context import StepContext
from trainers.settings import CLASSIFICATION, Settings, TrainingSettings
from trainers.tasks.base import Batch, Task

Numbers = Mapping[str, float | Tensor]


@dataclass(frozen=True)
class Setup:
    """What is known about a cell before its model is loaded."""

    training: TrainingSettings
    model_config: Mapping[str, Any]
    examples: int
    task: str = CLASSIFICATION


class Method(Settings):
    """A method is its settings, declared as pydantic fields, and one step."""

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same settings start to give other weights."""
    tasks: ClassVar[tuple[str, ...]] = (CLASSIFICATION,)
    """Add `summarisation` if the step also makes sense there."""

    @abstractmethod
    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        """Leave the gradients of one optimiser batch, given as micro-batches; return what to log.

        `loss` is logged in any case: if not returned, it is the total that was backpropagated.
        """

    def create_state(self, task: Task) -> nn.Module:
        """What becomes `context.state`. Its parameters are optimised with the model's."""
        return nn.Module()

    def after_epoch(self, context: StepContext) -> Numbers:
        return {}

    def held_out_count(self, examples: int) -> int:
        """How many training examples to set aside for `context.held_out_batches`."""
        return 0

    def segmenting_model(self) -> str | None:
        """The model that cuts the targets into `batch.segments`; None cuts at punctuation."""
        return None

    def cost(self) -> float:
        """Roughly how many plain steps one step takes. Long cells are started first."""
        return 1

    def objection(self, setup: Setup) -> str | None:
        """Why the method cannot work in this setup, if it cannot."""
        return None


def reason_against(method: Method, setup: Setup, workers: int = 1) -> str | None:
    training = setup.training
    if not setup.examples:
        return "training.prior_fraction leaves one side without examples. Use more data."
    if training.batch_size < workers * training.gradient_accumulation:
        return (
            f"a batch of {training.batch_size} cannot be shared among {workers} workers in "
            f"{training.gradient_accumulation} piece(s) each. training.batch_size is the whole "
            "batch: raise it, or lower resources.workers."
        )
    if setup.task not in method.tasks:
        return f"it is for {' and '.join(method.tasks)}, and this is {setup.task}."
    if setup.task != CLASSIFICATION and setup.training.select == "accuracy":
        return "summaries have no accuracy. Set training.select to loss or last."
    return method.objection(setup)


def perturbation_objection(setup: Setup) -> str | None:
    if setup.task == CLASSIFICATION and setup.model_config.get("is_encoder_decoder"):
        return (
            "an encoder-decoder classifier reads its input twice, so a perturbation of the "
            "word embeddings has no single place. Use an encoder or a causal model."
        )
    return None

"""The interface of a training method, built in or a user's."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from evaluators.models.layouts import LAYOUTS, layout_of
from evaluators.settings import NamedSettings
from trainers.methods.context import StepContext
from trainers.settings import CLASSIFICATION, TrainingSettings
from trainers.tasks.base import Batch, Task
from trainers.tools import Entry, Tool

Numbers = Mapping[str, float | Tensor]
Space = dict[str, dict[str, Any]]
"""Setting → its range, as a grid would write it."""


def log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


@dataclass(frozen=True)
class Setup:
    """What is known about a cell before its model is loaded."""

    training: TrainingSettings
    model_config: Mapping[str, Any]
    examples: int
    task: str = CLASSIFICATION


class Method(NamedSettings):
    """A method is its settings, declared as pydantic fields, and one step."""

    tasks: ClassVar[tuple[str, ...]] = (CLASSIFICATION,)
    """Add `summarisation` if the step also makes sense there."""
    bf16_version: ClassVar[int] = 1
    """Raise it instead of `version` when only the weights trained under bf16 change."""
    activity: ClassVar[str | None] = None
    """For a defence that acts on some steps only: the logged number that says, from 0 to 1, how
    much it acted. Its mean over an epoch is recorded as `active`."""
    capturable: ClassVar[bool] = False
    """Whether a GPU may replay its step: the same operators on every batch, with no Python state.
    Automatic settings other than 0 then come as tensors. Subclasses do not inherit it."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        cls.capturable = vars(cls).get("capturable", False)
        # A parent's ranges may not suit a subclass, and would change what its searches try.
        if "search_space" not in vars(cls):
            cls.search_space = vars(Method)["search_space"]  # type: ignore[method-assign]

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        """What a search tunes where the grid gives no range. Subclasses do not inherit it.

        `fixed` has the settings that the grid gives; the caller leaves those out of the search.
        """
        return {}

    @abstractmethod
    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        """Leave the gradients of one optimiser batch, given as micro-batches; return what to log.

        `loss` is logged in any case: if not returned, it is the total that was backpropagated.
        """

    def create_state(self, task: Task) -> nn.Module:
        """What becomes `context.state`. Its parameters are optimised with the model's."""
        return nn.Module()

    def automatic_settings(
        self, context: StepContext, logged: Mapping[str, float]
    ) -> dict[str, float]:
        """Numbers for the settings that scale themselves to the run; later steps see them.

        `logged` is from each step in turn, and empty before the first. On a GPU it comes up to
        `context.steps_per_read` steps late. Keep totals in `context.running`.
        """
        return {}

    def tools(self) -> Mapping[str, Tool]:
        """What to lend to the step as `context.tools`. It all enters the cell's key."""
        return {}

    def defence(self) -> Entry | None:
        """The defence that the trained model predicts through, as a grid would write it."""
        return None

    def before_epoch(self, context: StepContext) -> None:
        """Called on every worker. Keep the outcome in `context.state`: a run that is resumed
        within the epoch does not call it again."""

    def after_epoch(self, context: StepContext) -> Numbers:
        return {}

    def held_out_count(self, examples: int) -> int:
        """How many training examples to set aside for `context.held_out_batches`."""
        return 0

    def held_out_per_step(self, batch_size: int) -> int:
        """For a step that is captured: how many examples it asks `context.held_out_batches` for."""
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
    if (
        training.packing is True
        and setup.task == CLASSIFICATION
        and not layout_of(setup.model_config)
    ):
        return f"training.packing is for the types {', '.join(LAYOUTS)}. Leave it out."
    return method.objection(setup)


def perturbation_objection(setup: Setup) -> str | None:
    if setup.task == CLASSIFICATION and setup.model_config.get("is_encoder_decoder"):
        return (
            "an encoder-decoder classifier reads its input twice, so a perturbation of the "
            "word embeddings has no single place. Use an encoder or a causal model."
        )
    return None

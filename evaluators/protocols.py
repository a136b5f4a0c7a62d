"""What evaluation needs of a model, and what it gives back."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

Text = str | tuple[str, str]
Record = dict[str, Any]


class Example(NamedTuple):
    id: str
    """Seeds whatever is random about this example."""
    text: Text
    label: int


class Document(NamedTuple):
    id: str
    text: str
    target: str


class Summariser(Protocol):
    def summarise(self, texts: Sequence[str]) -> list[str]: ...

    def is_truncated(self, text: str) -> bool:
        """Whether the model reads only a part of it."""


class NoisyWeights(Protocol):
    squared_distance: float
    """‖θ − θ₀‖², between the trained weights and the prior's."""

    def drawn(self, deviation: float, seed: int) -> AbstractContextManager[None]:
        """Within the block, the model has Gaussian noise on all that was trained."""


class Classifier(Protocol):
    def logits(self, texts: Sequence[Text]) -> Tensor:
        """One row per text."""


@runtime_checkable
class TransformerClassifier(Classifier, Protocol):
    """A classifier that shows its transformers model and tokens, and so can be run faster."""

    model: Any

    def tokenise(self, texts: Sequence[Text]) -> list[dict[str, list[int]]]:
        """`input_ids`, and `token_type_ids` if the model takes them; truncated, not padded."""

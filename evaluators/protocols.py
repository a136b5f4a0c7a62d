"""What evaluation needs of a model, and what it gives back."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar, cast

from torch import Tensor

Text = str | tuple[str, str]
Record = dict[str, Any]
"""What was found for one example, as a dictionary that JSON can hold."""
Gives = Literal["gradients", "scores", "labels"]
ACCESS: tuple[Gives, ...] = ("labels", "scores", "gradients")
"""What a victim can give an attack. Each includes those before it."""
Span = tuple[int, int, int]
"""Where a token comes from: the field (0, or 1 for a pair's second text), its start and its end."""
CHOICES, ANSWERS = "choices", "_answers"
"""The fields of a row that are lists: what may be chosen, and all that counts as right."""
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
AnyText = TypeVar("AnyText", str, Text)


class RowText(str):
    """A text with its row's other `fields`, which a prompt may show and no edit touches."""

    fields: Mapping[str, Any]

    def __new__(cls, text: str, fields: Mapping[str, Any] | None = None) -> Self:
        made = super().__new__(cls, text)
        made.fields = fields or {}
        return made

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other) is True and self.fields == getattr(other, "fields", {})

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def fields_of(text: Text) -> Mapping[str, Any]:
    return getattr(parts_of(text)[0], "fields", {})


def with_fields(text: AnyText, fields: Mapping[str, Any] | None) -> AnyText:
    if not fields:
        return text
    first, *second = parts_of(text)
    return cast(AnyText, (RowText(first, fields), *second) if second else RowText(first, fields))


def satisfies(gives: Gives, needs: Gives) -> bool:
    """Whether a victim that gives the one can face an attack that needs the other."""
    return ACCESS.index(gives) >= ACCESS.index(needs)


class Example(NamedTuple):
    """A text, or a pair of texts, to classify, with the index of its true class."""

    id: str
    """Seeds whatever is random about this example."""
    text: Text
    label: int


class Document(NamedTuple):
    """A text to summarise, with its reference summary."""

    id: str
    text: str
    target: str

    def references(self, output: str) -> list[str]:
        """A document without any has the model's own output on it."""
        return fields_of(self.text).get(ANSWERS, [self.target]) or [output]


class Summariser(Protocol):
    """Anything with these two methods can be scored as a summariser."""

    def summarise(self, texts: Sequence[str]) -> list[str]:
        """One summary for each text."""

    def is_truncated(self, text: str) -> bool:
        """Whether the model reads only a part of it."""


class NoisyWeights(Protocol):
    squared_distance: float
    """‖θ − θ₀‖², between the trained weights and the prior's."""

    def drawn(self, deviation: float, seed: int) -> AbstractContextManager[None]:
        """Within the block, the model has Gaussian noise on all that was trained."""


class Classifier(Protocol):
    """Anything with `logits`. It may also declare these attributes:

    gives: "scores" (the default), "labels", or "gradients" (see `DifferentiableClassifier`).
    deterministic: True earns a cache and shared batches; False gets the protocol for random models.
    classes: their number, or their names in order. Required if it gives labels.
    """

    def logits(self, texts: Sequence[Text]) -> Any:
        """One row of logits or log-probabilities per text, as a tensor, an array or lists.

        A classifier that gives labels returns one class per text, as its index or its name.
        """


class DifferentiableClassifier(Classifier, Protocol):
    """What a classifier that gives gradients must offer."""

    def token_spans(self, text: Text) -> list[Span | None]:
        """One entry for each token that the model reads; None for a special token."""

    def token_gradients(self, text: Text, label: int, of: str = "margin") -> Tensor:
        """The gradient of the margin or the loss at each token's input embedding."""

    def word_vectors(self, words: Sequence[str]) -> Tensor:
        """For each word, the mean input embedding of its tokens."""


class VotingClassifier(Classifier, Protocol):
    """A random classifier that predicts by a vote over noisy copies, and can show each copy."""

    votes: int

    def sample(self, texts: Sequence[Text], seeds: Sequence[int], count: int) -> Any:
        """Logits of shape (texts, count, classes). Each text's noise depends on its seed alone."""


class Wrapper(Protocol):
    """What a victim needs of an `evaluators.Defence`."""

    name: ClassVar[str]
    gives: ClassVar[Gives]
    deterministic: ClassVar[bool | None]

    def wrap(self, classifier: Any) -> Classifier: ...


def parts_of(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else tuple(text)

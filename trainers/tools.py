"""What a method can borrow from the study: perturbations, synonyms and attacks.

A method asks with `Method.tools`, and finds what it was lent under the same names in
`context.tools`. The caller of `train` loads them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from evaluators.protocols import Classifier, Example, Text

Entry = str | Mapping[str, Any]


class Tool(NamedTuple):
    """A perturbation, a source of synonyms or an attack that a method asks to borrow."""

    kind: Literal["perturbation", "synonyms", "attack"]
    entry: Entry | None = None
    """As a grid would write it. For synonyms, None means those of `evaluation.synonyms`."""


class Perturb(Protocol):
    """A lent perturbation."""

    def __call__(self, text: Text, seed: str, /) -> Text:
        """A randomly edited copy, which depends only on the text and the seed."""


class Synonyms(Protocol):
    """A lent source of synonyms."""

    def __call__(self, word: str, /) -> Sequence[str] | None:
        """The neighbours of a lower-case word, nearest first. A stopword has none."""


class RunAttack(Protocol):
    """A lent attack."""

    def __call__(
        self, classifier: Classifier, examples: Sequence[Example], /
    ) -> Sequence[Mapping[str, Any]]:
        """One record per example, in order, with `outcome`, and `perturbed_text` or `error`."""

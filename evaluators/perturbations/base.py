"""The interface of a perturbation, built in or a user's."""

from abc import abstractmethod
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, ClassVar

import regex

from evaluators.models.words import is_unspaced
from evaluators.protocols import Text
from evaluators.settings import NamedSettings

if TYPE_CHECKING:
    from evaluators.models.paraphraser import Paraphraser

PARAPHRASER = "humarin/chatgpt_paraphraser_on_T5_base"


def had_other_words(text: str) -> bool:
    """Whether release 0.1 cut it wrongly: at each combining mark, and not at all without spaces."""
    return not text.isascii() and (is_unspaced(text) or bool(regex.search(r"\p{L}\p{M}", text)))


class Perturbation(NamedSettings):
    """A perturbation is its settings, declared as pydantic fields, and `apply`."""

    uses: ClassVar[frozenset[str]] = frozenset()
    """Which of `wordnet` and `paraphraser` it needs."""

    @classmethod
    def is_corrected_for(cls, text: str) -> bool:
        """Whether what an earlier release stored for this text is wrong, and must be redone."""
        return False

    @abstractmethod
    def apply(self, text: str, random: Random, perturber: "Perturber") -> str:
        """All randomness must come from `random`."""

    def apply_to_pair(self, pair: tuple[str, str], seed: str, perturber: "Perturber") -> Text:
        """By default each text on its own, with its own draws."""
        first, second = (
            self.apply(part, Random(f"{seed}/{index}"), perturber)
            for index, part in enumerate(pair)
        )
        return first, second


class Perturber:
    """Applies perturbations. It holds the paraphraser, which is loaded when first needed.

    Examples:
        >>> from evaluators import PERTURBATIONS
        >>> typo = PERTURBATIONS["typo"](swap=1, delete=0)
        >>> Perturber().perturb(typo, "a rather wonderful film", seed="0")
        'a rathre ownderful flim'
    """

    def __init__(self, paraphraser: str = PARAPHRASER, device: str = "cpu") -> None:
        self._source, self._device = paraphraser, device
        self._loaded: list[Perturbation] = []

    @cached_property
    def paraphraser(self) -> "Paraphraser":
        from evaluators.models.paraphraser import Paraphraser

        return Paraphraser(self._source, self._device)

    def load(self, perturbation: Perturbation) -> None:
        """Do now whatever a first text would make it load."""
        if perturbation not in self._loaded:
            self.perturb(
                perturbation,
                "A plain house stood there. " * (1 if "paraphraser" in perturbation.uses else 20),
                "",
            )
            self._loaded.append(perturbation)

    def perturb(self, perturbation: Perturbation, text: Text, seed: str) -> Text:
        """Both texts of a pair are perturbed. The result depends on the seed, not on the order."""
        if isinstance(text, str):
            return perturbation.apply(text, Random(seed), self)
        return perturbation.apply_to_pair(text, seed, self)

"""The noise of randomised smoothing. Training and voting both draw it from here.

A word is a run of characters between whitespace, so a typo touches one word whatever the tokenizer
makes of it. A copy shows nothing of the words that were not kept, which certificates rely on.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import compress
from random import Random

import numpy as np
from pydantic import Field

from evaluators.perturbations.base import Perturbation, Perturber
from evaluators.protocols import Text

FEWEST_KEPT = 2


def count_words(text: Text) -> int:
    return len((text if isinstance(text, str) else " ".join(text)).split())


class WordNoise(Perturbation):
    """Keeps some of the words. The two texts of a pair are one pool of words."""

    @abstractmethod
    def kept(self, uniform: np.ndarray) -> np.ndarray:
        """Which words each copy keeps, from uniform numbers of shape (copies, words)."""

    @abstractmethod
    def written(self, words: Sequence[str], kept: Sequence[bool]) -> str: ...

    def copies(self, text: Text, seed: int, count: int) -> list[Text]:
        """Texts of as many words lose the same positions under the same seed."""
        uniform = np.random.default_rng(seed).random((count_words(text), count)).T
        rows = self.kept(uniform).tolist()
        if isinstance(text, str):
            words = text.split()
            return [self.written(words, row) for row in rows]
        first, second = text[0].split(), text[1].split()
        cut = len(first)
        return [(self.written(first, row[:cut]), self.written(second, row[cut:])) for row in rows]

    def apply(self, text: str, random: Random, perturber: Perturber) -> str:
        return str(self.copies(text, random.getrandbits(63), 1)[0])

    def apply_to_pair(self, pair: tuple[str, str], seed: str, perturber: Perturber) -> Text:
        return self.copies(pair, Random(seed).getrandbits(63), 1)[0]


class Mask(WordNoise):
    """Replace a fixed share of the words, chosen uniformly, by a mask. At least two stay."""

    name = "mask"

    rate: float = Field(default=0.15, ge=0, le=1, description="The share of words that is masked.")
    token: str = Field(default="[MASK]", min_length=1, description="What stands in their place.")

    def words_kept(self, words: int) -> int:
        return min(words, max(FEWEST_KEPT, words - round(self.rate * words)))

    def kept(self, uniform: np.ndarray) -> np.ndarray:
        return uniform.argsort(1).argsort(1) < self.words_kept(uniform.shape[1])

    def written(self, words: Sequence[str], kept: Sequence[bool]) -> str:
        return " ".join([w if keep else self.token for w, keep in zip(words, kept, strict=True)])


class Delete(WordNoise):
    """Delete each word independently, punctuation that stands alone included."""

    name = "delete"

    rate: float = Field(default=0.15, ge=0, le=1, description="Chance of deletion, per word.")

    def kept(self, uniform: np.ndarray) -> np.ndarray:
        return uniform >= self.rate

    def written(self, words: Sequence[str], kept: Sequence[bool]) -> str:
        return " ".join(compress(words, kept))

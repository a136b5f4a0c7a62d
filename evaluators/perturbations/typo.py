from random import Random

import regex
from pydantic import Field

from evaluators.models.words import CHUNK, WORD
from evaluators.perturbations.base import Perturbation, Perturber, had_other_words

LONGEST_WORD = 64  # listing a word's swaps takes time quadratic in its length
WITH_SPACE = regex.compile(rf"({CHUNK.pattern})([\s\x1c-\x1f]*)", regex.V1)


class Typo(Perturbation):
    """Swap two neighbouring letters in some words, then delete some words.

    The S²R² paper's "typographical and deletion" branch, with TextAttack's character swap. Each
    word's fate is drawn whatever the rates, so a higher rate only adds to a lower one's edits.
    Punctuation that stands alone is no word, and stays.
    """

    name = "typo"

    swap: float = Field(default=0.15, ge=0, le=1, description="Chance of a swap, per word.")
    delete: float = Field(default=0.10, ge=0, le=1, description="Chance of deletion, per word.")

    @classmethod
    def is_corrected_for(cls, text: str) -> bool:
        return had_other_words(text)

    def apply(self, text: str, random: Random, perturber: Perturber) -> str:
        def misspelt(match: regex.Match[str]) -> str:
            chance, choice = random.random(), random.random()
            if chance >= self.swap:
                return match[0]
            word, rest = match[0][:LONGEST_WORD], match[0][LONGEST_WORD:]
            swaps = [other for other in _neighbour_swaps(word) if other != word] or [word]
            return swaps[int(choice * len(swaps))] + rest

        def unless_deleted(match: regex.Match[str]) -> str:
            word, space = match.groups()
            if random.random() < self.delete and any(map(str.isalnum, word)):
                return space if "\n" in space else ""
            return match[0]

        return WITH_SPACE.sub(unless_deleted, WORD.sub(misspelt, text)).strip()


def _neighbour_swaps(word: str) -> list[str]:
    return [word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in range(len(word) - 1)]

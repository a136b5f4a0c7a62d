from functools import lru_cache
from random import Random

import regex
from pydantic import Field

from evaluators.models.words import WORD
from evaluators.perturbations.base import Perturbation, Perturber


class Synonym(Perturbation):
    """Replace some words by one of WordNet's synonyms.

    As in TextAttack's WordNet augmenter, stopwords stay (or `in` would become `inch`), any sense
    will do, and the synonym is not inflected. A word without a synonym stays too, so fewer words
    change than `rate` says. A higher rate only adds to a lower one's edits.
    """

    name = "synonym"
    uses = frozenset({"wordnet"})

    rate: float = Field(default=0.15, ge=0, le=1, description="Chance of a swap, per word.")

    def apply(self, text: str, random: Random, perturber: Perturber) -> str:
        def replaced(match: regex.Match[str]) -> str:
            chance, choice = random.random(), random.random()
            options = _synonyms(match[0]) if chance < self.rate else []
            return options[int(choice * len(options))] if options else match[0]

        return WORD.sub(replaced, text)


@lru_cache(maxsize=2**15)
def _synonyms(word: str) -> list[str]:
    from evaluators.attacks.downloads import WORDNET_DATA
    from evaluators.attacks.parts import stopwords, swaps, synonyms

    if word.lower() in stopwords.read("nltk"):
        return []
    WORDNET_DATA.ensure()
    return swaps.WordNetSwap(synonyms.wordnet()).in_case_of(word)

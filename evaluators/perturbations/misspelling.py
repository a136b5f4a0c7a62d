from random import Random
from string import ascii_letters

import regex
from pydantic import Field

from evaluators.models.words import WORD
from evaluators.perturbations.base import Perturbation, Perturber


class Misspelling(Perturbation):
    """Insert, delete or replace one letter in some words, or swap two neighbouring ones.

    These are DeepWordBug's four edits, with its letters a-z and A-Z, at random places. A word of
    one letter stays. A higher rate only adds to a lower one's edits.
    """

    name = "misspelling"

    rate: float = Field(default=0.15, ge=0, le=1, description="Chance of an edit, per word.")

    def apply(self, text: str, random: Random, perturber: Perturber) -> str:
        def misspelt(match: regex.Match[str]) -> str:
            word = match[0]
            chance, kind, place, choice = (random.random() for _ in range(4))
            if chance >= self.rate or len(word) < 2:
                return word
            letter = ascii_letters[int(choice * len(ascii_letters))]
            if kind < 0.25:
                at = int(place * (len(word) - 1))
                return word[:at] + word[at + 1] + word[at] + word[at + 2 :]
            if kind < 0.5:
                at = int(place * (len(word) + 1))
                return word[:at] + letter + word[at:]
            at = int(place * len(word))
            return word[:at] + (letter if kind < 0.75 else "") + word[at + 1 :]

        return WORD.sub(misspelt, text)

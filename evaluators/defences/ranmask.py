from math import comb
from typing import Any

from pydantic import Field

from evaluators.defences.base import Defence
from evaluators.defences.voting import Voter, lower_bound
from evaluators.models.victim import Victim
from evaluators.perturbations.word_noise import Mask, count_words
from evaluators.protocols import Example

WITHOUT_MASK_TOKEN = "_"  # as in the method `ranmask`


class MaskVote(Defence):
    """RanMASK's vote: the most frequent class over copies with most words masked.

    Zeng et al., "Certified Robustness to Text Adversarial Attacks by Randomized [MASK]",
    Computational Linguistics 2023.

    A copy keeps k of the h words. It shows one of r substituted words with probability
    Δ(r) = 1 − C(h − r, k)/C(h, k), so the label's share p of the votes falls by Δ(r) at most. The
    radius is the largest r with p_low − Δ(r) > ½. Since Δ(1) = k/h, keeping half of the words
    certifies nothing. Inserting, deleting or splitting a word is not covered.

    Departure: the authors' code multiplies Δ by the observed share, which is unsound, and reports
    the first radius that fails.
    """

    name = "ranmask"
    deterministic = False
    certifies = "substitutions"

    rate: float = Field(default=0.7, gt=0, lt=1, description="The share of words that is masked.")
    votes: int = Field(default=100, ge=1, description="Copies per prediction.")

    def wrap(self, classifier: Any) -> Voter:
        token = getattr(getattr(classifier, "tokenizer", None), "mask_token", None)
        return Voter(
            classifier, Mask(rate=self.rate, token=token or WITHOUT_MASK_TOKEN), self.votes
        )

    def certified_radius(self, victim: Victim, example: Example, draws: int, alpha: float) -> int:
        votes = victim.count_votes(example.text, draws, example.id)
        share = lower_bound(votes[example.label], draws, alpha)
        return self.radius(share, count_words(example.text))

    def radius(self, share: float, words: int) -> int:
        """From a lower bound on the label's share of the votes. −1 if it has no majority."""
        kept = Mask(rate=self.rate).words_kept(words)
        for edits in range(words + 1):
            if share - chance_of_showing(edits, words, kept) <= 0.5:
                return edits - 1
        return words


def chance_of_showing(edits: int, words: int, kept: int) -> float:
    """Δ(r)."""
    return 1 - comb(words - edits, kept) / comb(words, kept)

"""Predicting by a vote over noisy copies, and bounding the shares of that vote."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluators.models.draws import tally
from evaluators.models.shared_model import SharedModel
from evaluators.models.victim import Victim
from evaluators.perturbations.word_noise import WordNoise
from evaluators.protocols import Classifier, Text

CACHED_COPIES = 100_000


class Voter:
    """The copies of all the texts of a call share batches, and equal copies are computed once."""

    deterministic = False

    def __init__(self, classifier: Classifier, noise: WordNoise, votes: int) -> None:
        self.noise, self.votes = noise, votes
        self.tokenizer = getattr(classifier, "tokenizer", None)  # for a defence around this one
        base = Victim(classifier)
        # Under fixed draws, most copies of a candidate hide its edit and so have been seen before.
        self._model: SharedModel[Text, Any] = SharedModel(
            lambda texts: base.logits(texts).numpy(),
            shareable=base.deterministic,
            cache_size=CACHED_COPIES,
        )

    def sample(self, texts: Sequence[Text], seeds: Sequence[int], count: int) -> np.ndarray:
        pairs = zip(texts, seeds, strict=True)
        copies = [copy for text, seed in pairs for copy in self.noise.copies(text, seed, count)]
        return np.array(self._model(copies)).reshape(len(texts), count, -1)

    def logits(self, texts: Sequence[Text]) -> np.ndarray:
        """The logarithms of the vote's shares, on fresh draws."""
        seeds = [random.getrandbits(63) for _ in texts]
        return np.stack([tally(rows).log_shares for rows in self.sample(texts, seeds, self.votes)])


def lower_bound(votes: int, draws: int, alpha: float) -> float:
    """Clopper and Pearson's one-sided bound on a share: too high with probability ≤ `alpha`."""
    from scipy.special import betaincinv

    return float(betaincinv(votes, draws - votes + 1, alpha)) if votes else 0.0


def upper_bound(votes: int, draws: int, alpha: float) -> float:
    return 1 - lower_bound(draws - votes, draws, alpha)

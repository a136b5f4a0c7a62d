"""Defences at inference: they wrap a trained classifier, and leave its weights alone."""

import math
import random
from abc import abstractmethod
from collections.abc import Sequence
from math import comb
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from evaluators.bounds import least_share
from evaluators.models.draws import tally
from evaluators.models.shared_model import SharedModel
from evaluators.models.victim import Victim
from evaluators.normalising import normalised
from evaluators.perturbations import Delete, Mask, WordNoise, count_words
from evaluators.protocols import (
    ACCESS,
    Classifier,
    Example,
    Gives,
    Text,
    fields_of,
    parts_of,
    with_fields,
)
from evaluators.settings import NamedSettings

RESOURCE_NAMES = ("wordnet",)
CACHED_COPIES = 100_000
WITHOUT_MASK_TOKEN = "_"  # as in the method `ranmask`


class Defence(NamedSettings):
    """A defence is its settings, declared as pydantic fields, and `wrap`."""

    gives: ClassVar[Gives] = "scores"
    """What the wrapped classifier gives an attack."""
    deterministic: ClassVar[bool | None] = None
    """True earns a cache, shared batches and proofs. False gets the protocol for random models, as
    does a defence that declares nothing and is seen to give two answers for one text."""
    uses: ClassVar[frozenset[str]] = frozenset()
    """Which of `RESOURCE_NAMES` must be on the machine before `wrap` is called."""
    paths: ClassVar[frozenset[str]] = frozenset()
    """The settings that name a file or folder. A study keys their content, and ships it."""
    certifies: ClassVar[str | None] = None
    """For a defence with `certified_radius`: the edits that it covers, such as "substitutions"."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls.uses, cls.paths = frozenset(cls.uses), frozenset(cls.paths)
        if cls.gives not in ACCESS:
            raise TypeError(f"{cls.__name__}.gives should be one of {ACCESS}")
        if not cls.uses <= set(RESOURCE_NAMES):
            raise TypeError(f"{cls.__name__}.uses should be a set of some of {RESOURCE_NAMES}")
        if not cls.paths <= set(cls.model_fields):
            raise TypeError(f"{cls.__name__}.paths should be a set of the names of its settings")

    @abstractmethod
    def wrap(self, classifier: Any) -> Classifier:
        """Return the defended classifier: any object with `logits(texts)`.

        `classifier.logits(texts)` returns a tensor. A Hugging Face model comes as a
        `trainers.Classifier`, with its `model` and `tokenizer`; do not change those in place.
        """

    def certified_radius(self, victim: Victim, example: Example, draws: int, alpha: float) -> int:
        """How many words can be edited without changing the example's label, or −1 if not even
        the text itself is sure to get it. It may overstate with probability `alpha` at most.

        `victim` is a classifier behind this defence, and `draws` is how many passes to spend.
        """
        raise NotImplementedError(f"The defence {self.name} certifies nothing.")

    def files(self) -> dict[str, str]:
        """Each of `paths` that is set, with its value."""
        values = {name: getattr(self, name) for name in sorted(self.paths)}
        return {name: str(value) for name, value in values.items() if value is not None}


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


def upper_bound(votes: int, draws: int, alpha: float) -> float:
    return 1 - least_share(draws - votes, draws, alpha)


class DeletionVote(Defence):
    """CERT-ED's vote: the most frequent class over copies with most words deleted.

    Huang et al., "CERT-ED: Certifiably Robust Text Classification for Edit Distance", 2024.

    Each word is deleted with probability d, so r edited words all vanish with probability dʳ, and
    any class's share of the votes moves by 1 − dʳ at most. With p the label's share and q the
    runner-up's, each bounded at α/2, the radius is the largest r with 1 − dʳ < (p_low − q_up)/2.
    It cannot exceed 1 at d = 0.7, or 6 at the authors' 0.9, which needs longer texts.

    Departure: a prediction takes 100 copies, not 1,000.
    """

    name = "cert_ed"
    deterministic = False
    certifies = "insertions, deletions and substitutions"

    rate: float = Field(default=0.7, gt=0, lt=1, description="d, the chance of deleting a word.")
    votes: int = Field(default=100, ge=1, description="Copies per prediction.")

    def wrap(self, classifier: Any) -> Voter:
        return Voter(classifier, Delete(rate=self.rate), self.votes)

    def certified_radius(self, victim: Victim, example: Example, draws: int, alpha: float) -> int:
        votes = victim.count_votes(example.text, draws, example.id)
        share = least_share(votes.pop(example.label), draws, alpha / 2)
        return self.radius(share, upper_bound(max(votes), draws, alpha / 2))

    def radius(self, share: float, runner_up: float) -> int:
        """From bounds on the two shares. −1 if the label does not lead."""
        if share <= runner_up:
            return -1
        return math.ceil(math.log1p(-(share - runner_up) / 2) / math.log(self.rate)) - 1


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
        share = least_share(votes[example.label], draws, alpha)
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


class Normalise(Defence):
    """Undo Unicode tricks before the model reads a text.

    It removes invisible characters and loose marks from Latin words, gives full-width and
    look-alike letters their plain forms, and joins letters that were spaced out. Text in other
    scripts, and accents outside English, stay as they are. It does nothing about typos.
    """

    name = "normalise"
    deterministic = True

    def wrap(self, classifier: Any) -> "Normalised":
        return Normalised(classifier)


class Normalised:
    def __init__(self, classifier: Classifier) -> None:
        self._victim, self.tokenizer = Victim(classifier), getattr(classifier, "tokenizer", None)

    def logits(self, texts: Sequence[Text]) -> Any:
        def plain(text: Text) -> Text:
            first, *second = map(normalised, parts_of(text))
            whole: Text = (first, second[0]) if second else first
            return with_fields(whole, fields_of(text))

        return self._victim.logits([*map(plain, texts)])


DEFENCES: dict[str, type[Defence]] = {
    defence.name: defence for defence in (MaskVote, DeletionVote, Normalise)
}
"""Each built-in defence's class, by the name that a grid gives it."""

__all__ = ["DEFENCES", "Defence", "DeletionVote", "MaskVote", "Normalise"]

"""Random corruptions of a text, which unlike attacks do not look at the model."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import compress
from random import Random
from string import ascii_letters
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import regex
from pydantic import Field

from evaluators.metrics.summarisation import sentences
from evaluators.models.words import CHUNK, WORD, is_unspaced
from evaluators.protocols import Text, fields_of, with_fields
from evaluators.settings import NamedSettings

if TYPE_CHECKING:
    from evaluators.models.paraphraser import Paraphraser

PARAPHRASER = "humarin/chatgpt_paraphraser_on_T5_base"
LONGEST_WORD = 64  # listing a word's swaps takes time quadratic in its length
WITH_SPACE = regex.compile(rf"({CHUNK.pattern})([\s\x1c-\x1f]*)", regex.V1)
LONGEST_SENTENCE = 60  # words; paraphrasers are trained on short texts, and cut long ones short
FEWEST_KEPT = 2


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
            return with_fields(perturbation.apply(text, Random(seed), self), fields_of(text))
        return with_fields(perturbation.apply_to_pair(text, seed, self), fields_of(text))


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
    from evaluators.attacks.parts import swaps

    if word.lower() in swaps.read_stopwords("nltk"):
        return []
    WORDNET_DATA.ensure()
    return swaps.WordNetSwap(swaps.wordnet()).in_case_of(word)


NEGATION = re.compile(r"no|not|never|none|nothing|nobody|neither|nor|cannot|without|\w*n['’]t")


class Paraphrase(Perturbation):
    """Rewrite a text sentence by sentence, with the model of `evaluation.paraphraser`.

    Of the beams, the likeliest is taken that differs from the sentence and may still mean the same:
    it keeps the numbers, the negation, half of the length and a third of the longer words. A
    sentence stays as it is if there is none, or if it is too long for the paraphraser to read or
    write whole. One of over 60 words is rewritten in pieces.
    """

    name = "paraphrase"
    version = 2
    uses = frozenset({"paraphraser"})

    rate: float = Field(default=1.0, ge=0, le=1, description="Chance of a rewrite, per sentence.")
    beams: int = Field(default=4, ge=1)
    instruction: str = Field(default="paraphrase: {text}", pattern=r"\{text\}")
    max_words: int | None = Field(
        default=None, ge=1, description="Rewrite only this far, to skip what no model reads."
    )

    def apply(self, text: str, random: Random, perturber: Perturber) -> str:
        lines = [_pieces(line) for line in text.split("\n")]
        chosen, words = [], 0
        for line in lines:
            for index, piece in enumerate(line):
                if random.random() < self.rate and not (self.max_words and words >= self.max_words):
                    chosen.append((line, index))
                words += len(piece.split())
        if not chosen:
            return text
        prompts = [self.instruction.replace("{text}", line[index]) for line, index in chosen]
        rewrites = perturber.paraphraser.rewrite(prompts, self.beams)
        for (line, index), options in zip(chosen, rewrites, strict=True):
            line[index] = next((o for o in options if _rewords(o, line[index])), line[index])
        return "\n".join(" ".join(line) for line in lines)


def _pieces(line: str) -> list[str]:
    return [
        " ".join(words[start : start + LONGEST_SENTENCE])
        for words in map(str.split, sentences(line))
        for start in range(0, len(words), LONGEST_SENTENCE)
    ]


def _rewords(rewrite: str, sentence: str) -> bool:
    new, old = (re.findall(r"[\w'’]+", text.casefold()) for text in (rewrite, sentence))
    stems, kept = ({word[:5] for word in words if len(word) > 3} for words in (old, new))
    return (
        _letters(rewrite) not in ("", _letters(sentence))
        and 2 * len(rewrite) >= len(sentence)
        and 3 * len(stems & kept) >= len(stems)
        and set(re.findall(r"\d+", rewrite)) == set(re.findall(r"\d+", sentence))
        and any(map(NEGATION.fullmatch, new)) == any(map(NEGATION.fullmatch, old))
    )


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def count_words(text: Text) -> int:
    return len((text if isinstance(text, str) else " ".join(text)).split())


# Training and voting both draw the noise of randomised smoothing from here. A word is a run of
# characters between whitespace, so a typo touches one word whatever the tokenizer makes of it. A
# copy shows nothing of the words that were not kept, which certificates rely on.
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


PERTURBATIONS: dict[str, type[Perturbation]] = {
    perturbation.name: perturbation
    for perturbation in (Typo, Misspelling, Synonym, Paraphrase, Mask, Delete)
}
"""Each built-in perturbation's class, by the name that a grid gives it."""

__all__ = [
    "PERTURBATIONS",
    "Delete",
    "Mask",
    "Misspelling",
    "Paraphrase",
    "Perturbation",
    "Perturber",
    "Synonym",
    "Typo",
]

"""A constraint against the edits that most often reverse a text: antonyms and negation."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

from rapidfuzz.distance import Levenshtein
from textattack.constraints import Constraint
from textattack.shared import AttackedText

NEGATIONS = frozenset(
    {
        *("no", "not", "never", "none", "nothing", "nobody", "nowhere", "neither", "nor"),
        *("cannot", "without", "hardly", "barely", "scarcely"),
    }
)
NEGATING_PREFIXES = ("un", "non", "non-")
SHORTEST_STEM = 4  # so that "unit" does not negate "it"


class SamePolarity(Constraint):
    def __init__(self, wordnet: Any) -> None:
        super().__init__(compare_against_original=True)
        self._wordnet = wordnet

    def _check_constraint(self, candidate: AttackedText, original: AttackedText) -> bool:
        return self.allows(original.words, candidate.words)

    def allows(self, original: Sequence[str], candidate: Sequence[str]) -> bool:
        """Whether no change between two lists of words is to an opposite or to a negation."""
        return not any(
            sum(map(is_negation, old)) != sum(map(is_negation, new))
            or any(are_opposites(self._wordnet, *pair) for pair in product(old, new))
            for old, new in _changes(_folded(original), _folded(candidate))
        )


def _folded(words: Sequence[str]) -> list[str]:
    return [word.lower().replace("’", "'") for word in words]


def _changes(before: list[str], after: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Each word or run of words that differs, with what took its place."""
    if len(before) == len(after):
        yield from (([old], [new]) for old, new in zip(before, after, strict=True) if old != new)
        return
    i = j = 0
    for same in Levenshtein.editops(before, after).as_matching_blocks():
        if same.a > i or same.b > j:
            yield before[i : same.a], after[j : same.b]
        i, j = same.a + same.size, same.b + same.size


def is_negation(word: str) -> bool:
    return word in NEGATIONS or word.endswith("n't")


def are_opposites(wordnet: Any, first: str, second: str) -> bool:
    stem, longer = sorted((first, second), key=len)
    if len(stem) >= SHORTEST_STEM and any(longer == prefix + stem for prefix in NEGATING_PREFIXES):
        return True
    (senses, opposed), (other_senses, other_opposed) = (
        _meanings(wordnet, word) for word in (first, second)
    )
    return bool(senses & other_opposed or other_senses & opposed)


@lru_cache(maxsize=2**15)
def _meanings(wordnet: Any, word: str) -> tuple[frozenset[Any], frozenset[Any]]:
    """A word's senses, and the senses opposed to those.

    WordNet gives antonyms only to a few head adjectives, such as good and bad. So "dreadful"
    counts as its head, and an adverb as its adjective.
    """
    senses = set(wordnet.synsets(word))
    adverbs = [lemma for sense in senses if sense.pos() == "r" for lemma in sense.lemmas()]
    senses |= {adjective.synset() for lemma in adverbs for adjective in lemma.pertainyms()}
    senses |= {head for sense in senses if sense.pos() == "s" for head in sense.similar_tos()}
    opposed = {o.synset() for sense in senses for lemma in sense.lemmas() for o in lemma.antonyms()}
    opposed |= {near for sense in opposed if sense.pos() == "a" for near in sense.also_sees()}
    return frozenset(senses), frozenset(opposed)

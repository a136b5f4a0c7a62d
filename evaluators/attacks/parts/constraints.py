"""What an edit must keep: the similarity, the part of speech, the polarity and the limits."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, product
from typing import Any

import nltk
import torch
from rapidfuzz.distance import Levenshtein
from textattack.constraints import Constraint, PreTransformationConstraint
from textattack.constraints.grammaticality import PartOfSpeech
from textattack.constraints.overlap import MaxWordsPerturbed
from textattack.constraints.semantics.sentence_encoders import SentenceEncoder
from textattack.shared import AttackedText

from evaluators.models.sentence_encoder import SentenceEmbedder

Tagger = Callable[[tuple[str, ...]], Sequence[str]]
# Petrov et al.'s universal tags, which NLTK's tagger maps to as well.
PENN_TAGS = {
    "NOUN": "NN NNS NNP NNPS",
    "VERB": "MD VB VBD VBG VBN VBP VBZ",
    "ADJ": "JJ JJR JJS",
    "ADV": "RB RBR RBS WRB",
    "PRON": "PRP PRP$ WP WP$",
    "DET": "DT EX PDT WDT",
    "ADP": "IN",
    "NUM": "CD",
    "CONJ": "CC",
    "PRT": "POS RP TO",
}
UNIVERSAL_TAGS = {penn: tag for tag, members in PENN_TAGS.items() for penn in members.split()}
NEGATIONS = frozenset(
    {
        *("no", "not", "never", "none", "nothing", "nobody", "nowhere", "neither", "nor"),
        *("cannot", "without", "hardly", "barely", "scarcely"),
    }
)
NEGATING_PREFIXES = ("un", "non", "non-")
SHORTEST_STEM = 4  # so that "unit" does not negate "it"


class Similarity(SentenceEncoder):
    def __init__(self, embedder: SentenceEmbedder, **options: Any) -> None:
        super().__init__(**options)
        self._embedder = embedder
        self.model = self  # where TextAttack looks when it checks a single candidate

    def encode(self, sentences: Sequence[str]) -> torch.Tensor:
        return torch.from_numpy(self._embedder(sentences))

    def _score_list(self, start: AttackedText, candidates: list[AttackedText]) -> torch.Tensor:
        if self.skip_text_shorter_than_window and all(
            candidate.num_words < self.window_size for candidate in candidates
        ):
            return torch.ones(len(candidates))  # the scores would be overwritten with ones
        return super()._score_list(start, candidates)

    def to_record(self, original: AttackedText, final: AttackedText) -> float:
        """The similarity of two whole texts.

        A score on a window, or against the previous text, does not measure that, and TextAttack
        sets it to 1 for short texts. Such a constraint records the cosine instead.
        """
        is_local = self.window_size < math.inf or not self.compare_against_original
        if not is_local and "similarity_score" in final.attack_attrs:
            return float(final.attack_attrs["similarity_score"])
        metric = torch.cosine_similarity if is_local else self.sim_metric
        before, after = self.embeddings(original, final)
        return float(metric(before, after))

    def embeddings(self, *texts: AttackedText) -> Sequence[torch.Tensor]:
        return self.encode([text.text for text in texts]).split(1)


class SamePartOfSpeech(PartOfSpeech):
    def __init__(self, tagger: Tagger, allow_verb_noun_swap: bool = True) -> None:
        super().__init__(allow_verb_noun_swap=allow_verb_noun_swap)
        self._tagger = tagger

    def _get_pos(self, before: list[str], word: str, after: list[str]) -> str:
        context = (*before, word, *after)
        return self._tagger(context)[context.index(word)]


class ContentWords(PreTransformationConstraint):
    """Only nouns, verbs, adjectives and adverbs may change, as tagged in the original text."""

    never_frees_a_word = True

    def __init__(self, tagger: Tagger) -> None:
        self._tagger = tagger

    def _get_modifiable_indices(self, text: AttackedText) -> set[int]:
        original = text
        while "previous_attacked_text" in original.attack_attrs:
            original = original.attack_attrs["previous_attacked_text"]
        tags = self._tagger(tuple(original.words))
        positions = zip(text.attack_attrs["original_index_map"].tolist(), tags, strict=True)
        return {index for index, tag in positions if tag in ("NOUN", "VERB", "ADJ", "ADV")}


def load_tagger(name: str) -> Tagger:
    """Words → universal tags."""
    tag = _tag_with_nltk if name == "nltk" else _tag_with_textblob
    tag(("ready",))  # a fault shows now, not once per example
    return lru_cache(maxsize=2**14)(tag)


def _tag_with_nltk(words: tuple[str, ...]) -> list[str]:
    tags = [tag for _, tag in nltk.pos_tag(list(words), lang="eng")]
    return [UNIVERSAL_TAGS.get(tag, "X" if tag.isalpha() else ".") for tag in tags]


def _tag_with_textblob(words: tuple[str, ...]) -> list[str]:
    from textblob.en import parser

    return [UNIVERSAL_TAGS.get(tag, "X") for _, tag in parser.find_tags(list(words))]


class WordLimit(MaxWordsPerturbed):
    """`max_words_changed`, for a recipe."""

    def _check_constraint(self, candidate: AttackedText, original: AttackedText) -> bool:
        if candidate.num_words == original.num_words:
            return super()._check_constraint(candidate, original)
        # TextAttack compares by position, so one split word would make all later ones count.
        return edits_made(candidate) <= math.ceil(original.num_words * self.max_percent)


class WordDistanceLimit(Constraint):
    """`max_words_changed`, where one word can take many edits."""

    def __init__(self, share: float) -> None:
        super().__init__(compare_against_original=True)
        self._share = share

    def _check_constraint(self, candidate: AttackedText, original: AttackedText) -> bool:
        limit = math.ceil(original.num_words * self._share)
        return Levenshtein.distance(original.words, candidate.words) <= limit


class EditLimit(Constraint):
    """`max_edits`, for a recipe. An edit that replaces several words counts once for each."""

    def __init__(self, limit: int, once_per_word: bool) -> None:
        super().__init__(compare_against_original=True)
        self._limit, self._once_per_word = limit, once_per_word

    def _check_constraint(self, candidate: AttackedText, original: AttackedText) -> bool:
        if self._once_per_word and candidate.num_words == original.num_words:
            # Not by its history, which in a genetic search also holds every crossover.
            return len(candidate.all_words_diff(original)) <= self._limit
        steps = pairwise([candidate, *earlier_texts(candidate)])
        return sum(_words_replaced(before, after) for after, before in steps) <= self._limit


class StepLimit(Constraint):
    """`max_edits`, where each step is one edit whatever it does to the words."""

    def __init__(self, limit: int) -> None:
        super().__init__(compare_against_original=True)
        self._limit = limit

    def _check_constraint(self, candidate: AttackedText, original: AttackedText) -> bool:
        return edits_made(candidate) <= self._limit


def earlier_texts(text: AttackedText) -> list[AttackedText]:
    """From the one before it back to the original."""
    texts = []
    while (text := text.attack_attrs.get("previous_attacked_text")) is not None:
        texts.append(text)
    return texts


def edits_made(text: AttackedText) -> int:
    return len(earlier_texts(text))


def _words_replaced(before: AttackedText, after: AttackedText) -> int:
    added = max(0, after.num_words - before.num_words)
    return max(1, Levenshtein.distance(before.words, after.words) - added)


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

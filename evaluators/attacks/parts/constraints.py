"""TextAttack's constraints, on the study's encoder and tagger."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import nltk
import torch
from textattack.constraints import PreTransformationConstraint
from textattack.constraints.grammaticality import PartOfSpeech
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

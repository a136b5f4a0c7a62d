"""Constraints on how much of a text may change."""

import math
from itertools import pairwise

from rapidfuzz.distance import Levenshtein
from textattack.constraints import Constraint
from textattack.constraints.overlap import MaxWordsPerturbed
from textattack.shared import AttackedText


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

"""Steering by the victim's gradients."""

from typing import Any

import numpy as np
from textattack.search_methods import GreedyWordSwapWIR
from textattack.shared import AttackedText

from evaluators.attacks.parts.threat_model import ThreatModel
from evaluators.models.tokens import tokens_of_words
from evaluators.models.victim import Victim
from evaluators.protocols import parts_of

VECTORS_AT_ONCE = 4096


class GradientOrder(GreedyWordSwapWIR):
    """TextAttack's `gradient` order, as A2T uses it, without the words that are not read.

    A word's rank is the L1 norm of the loss's gradient, averaged over its tokens.
    """

    def __init__(self) -> None:
        super().__init__("gradient")

    def _get_index_order(self, initial: AttackedText, max_len: int = -1) -> tuple[Any, bool]:
        victim, label = self.goal_function.victim, self.goal_function.ground_truth_output
        text, words = initial.tokenizer_input, initial.words
        sums = victim.word_gradients(text, words, label, of="loss").abs().sum(1).cpu().numpy()
        tokens = tokens_of_words(text, words, victim.classifier.token_spans(text), None)
        indices = [
            index for index in sorted(self.get_indices_to_order(initial)[1]) if tokens[index]
        ]
        norms = np.array([sums[index] / len(tokens[index]) for index in indices])
        return np.array(indices, int)[np.argsort(-norms, kind="stable")], False


def first_order_effects(threat: ThreatModel, victim: Victim, label: int) -> list[float]:
    """For each candidate, (new embedding − old embedding) · the margin's gradient at its word."""
    words, candidates = threat.original.words, threat.candidates
    if not words or not candidates:
        return [0.0] * len(candidates)
    gradients = victim.word_gradients(threat.text, words, label)
    before = (victim.word_vectors(words) * gradients).sum(1)
    effects: list[float] = []
    for first in range(0, len(candidates), VECTORS_AT_ONCE):
        batch = candidates[first : first + VECTORS_AT_ONCE]
        new_words = []
        for word, (start, end, replacement, edited_part), _ in batch:
            part, word_start, word_end = threat.spans[word]
            whole = parts_of(threat.text)[part]
            inside = edited_part == part and start <= word_end and end >= word_start
            new = whole[word_start:start] + replacement + whole[end:word_end]
            new_words.append(new if inside else words[word])
        indices = [candidate.word for candidate in batch]
        after = (victim.word_vectors(new_words) * gradients[indices]).sum(1)
        effects += (after - before[indices]).nan_to_num().tolist()
    return effects

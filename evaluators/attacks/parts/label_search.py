"""Searches that see labels only, and so cannot be misled by a model's scores."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import expit
from textattack.goal_function_results import GoalFunctionResultStatus
from textattack.search_methods import SearchMethod
from textattack.shared import AttackedText

WALKS = 10
POPULATION = 4
MOVES = 8
MAX_WORDS_PER_MOVE = 4
# These two end a search that has no budget, or fewer texts to try than queries to spend.
MAX_STARTS = 10_000
PATIENCE = 50  # rounds without a text of fewer changes

Choice = tuple[int, ...]
"""For each editable word, the index of its replacement. 0 is the word itself."""


class RandomWalks(SearchMethod):
    """Visits the words in random order, tries every allowed edit of each, and keeps a random one.

    A walk that ends without changing the label starts again from the original text.
    """

    is_black_box = True

    def __init__(self, max_words_changed: float | None, max_edits: int | None = None) -> None:
        self._share, self._max_edits = max_words_changed or 1, max_edits or math.inf

    def perform_search(self, initial: Any) -> Any:
        original = initial.attacked_text
        indices = sorted(self.get_indices_to_order(original)[1])
        limit = min(self._max_edits, math.ceil(self._share * original.num_words))
        for _ in range(WALKS):
            current, edits_left = original, limit
            for index in random.sample(indices, len(indices)):
                candidates = self.get_transformations(
                    current, original_text=original, indices_to_modify=[index]
                )
                if not candidates:
                    continue
                results, out_of_budget = self.get_goal_results(candidates)
                for result in results:
                    if result.goal_status == GoalFunctionResultStatus.SUCCEEDED:
                        return result
                if out_of_budget:
                    return initial
                current, edits_left = random.choice(candidates), edits_left - 1
                if not edits_left:
                    break
        return initial


class _Finished(Exception):
    pass


class HybridLocalSearch(SearchMethod):
    is_black_box = True

    def __init__(self, minimise: bool) -> None:
        self._minimise = minimise

    def perform_search(self, initial: Any) -> Any:
        original = initial.attacked_text
        swaps = self._single_swaps(original)
        if not swaps:
            return initial
        indices = list(swaps)
        options = [[original.words[i], *(text.words[i] for text in swaps[i])] for i in indices]
        transformation = swaps[indices[0]][0].attack_attrs["last_transformation"]
        answers: dict[Choice, bool] = {(0,) * len(indices): False}
        successes: dict[Choice, Any] = {}

        def is_wrong(choice: Choice) -> bool:
            if choice not in answers:
                words = [words[k] for words, k in zip(options, choice, strict=True)]
                text = original.replace_words_at_indices(indices, words)
                text.attack_attrs["last_transformation"] = transformation
                results, _ = self.get_goal_results([text])
                if not results:  # the budget is spent
                    raise _Finished
                answers[choice] = results[0].goal_status == GoalFunctionResultStatus.SUCCEEDED
                if answers[choice] and self.filter_transformations([text], original, original):
                    successes[choice] = results[0]
                    if not self._minimise or changes(choice) == 1:
                        raise _Finished
            return answers[choice]

        with suppress(_Finished):
            Shrinker([len(words) for words in options], is_wrong).run()
        return successes[min(successes, key=changes)] if successes else initial

    def _single_swaps(self, original: AttackedText) -> dict[int, list[AttackedText]]:
        """For each word that the model reads, the texts with another one word in its place."""
        is_read = self.goal_function.victim.words_read(original.tokenizer_input, original.words)
        swaps = {}
        for index in sorted(self.get_indices_to_order(original)[1]):
            if is_read[index]:
                texts = self.get_transformations(original, original, indices_to_modify=[index])
                swaps[index] = [text for text in texts if text.num_words == original.num_words]
        return {index: texts for index, texts in swaps.items() if texts}


def changes(choice: Choice) -> int:
    return len(choice) - choice.count(0)


class Shrinker:
    """Looks for wrong labels with ever fewer changes. `is_wrong` sees every choice that it tries.

    It draws from NumPy's global generator, which is seeded by the example.
    """

    def __init__(self, sizes: Sequence[int], is_wrong: Callable[[Choice], bool]) -> None:
        self._sizes, self._is_wrong = sizes, is_wrong
        self.weights = [np.zeros(size) for size in sizes]
        """How much each replacement of each word has seemed to matter for the wrong label."""

    def run(self) -> None:
        starts = (tuple(np.random.randint(self._sizes).tolist()) for _ in range(MAX_STARTS))
        if (start := next(filter(self._is_wrong, starts), None)) is None:
            return
        population = [self._walk(start) for _ in range(POPULATION)]
        fewest, stalled = min(map(changes, population)), 0
        while stalled < PATIENCE:
            children = [self._cross(population) for _ in range(POPULATION // 2)]
            walked = [self._walk(m) for m in (*population, *filter(self._is_wrong, children))]
            population = sorted(walked, key=changes)[:POPULATION]
            best = changes(population[0])
            fewest, stalled = (best, 0) if best < fewest else (fewest, stalled + 1)

    def _cross(self, population: Sequence[Choice]) -> Choice:
        first, second = (population[i] for i in np.random.permutation(len(population))[:2])
        return tuple(np.where(np.random.random(len(first)) < 0.5, first, second).tolist())

    def _walk(self, choice: Choice) -> Choice:
        for _ in range(MOVES):
            choice = self.try_move(choice, self._propose(choice))
        return choice

    def _propose(self, choice: Choice) -> Choice:
        """Take a few changes that seem to matter least, and undo them all or redraw them all."""
        changed = np.flatnonzero(choice)
        odds = expit([-self.weights[position].sum() for position in changed]) + 1e-9
        count = np.random.randint(1, min(MAX_WORDS_PER_MOVE, len(changed)) + 1)
        undo, proposal = np.random.random() < 0.5, list(choice)
        for position in np.random.choice(changed, count, replace=False, p=odds / odds.sum()):
            odds = expit(self.weights[position]) + 0.01
            proposal[position] = (
                0 if undo else int(np.random.choice(len(odds), p=odds / odds.sum()))
            )
        return tuple(proposal)

    def try_move(self, choice: Choice, proposal: Choice) -> Choice:
        """Keep the move if the label stays wrong. Either way, learn from the answer."""
        sign = 1 if self._is_wrong(proposal) else -1
        for weights, old, new in zip(self.weights, choice, proposal, strict=True):
            if old != new:
                weights[old] -= sign
                weights[new] += sign / 2
        return proposal if sign == 1 else choice

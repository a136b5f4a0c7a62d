"""A search that sees labels only, and so cannot be misled by a model's scores."""

import math
import random
from typing import Any

from textattack.goal_function_results import GoalFunctionResultStatus
from textattack.search_methods import SearchMethod

WALKS = 10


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

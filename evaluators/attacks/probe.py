"""The victim as one search sees it: the margins of an objective, within a budget."""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np
import torch

from evaluators.models.victim import Victim
from evaluators.protocols import Example, Text

NEAREST_TEXTS = 16


class BudgetSpent(Exception):
    """Ends a search. The example's outcome is then `out_of_budget`."""


class Objective(Protocol):
    """What a search is after. The searches know nothing else of the task."""

    def margins(self, outputs: np.ndarray) -> np.ndarray:
        """For each of the model's outputs, a number that is negative where the model is broken."""


class WrongClass(NamedTuple):
    label: int

    def margins(self, outputs: np.ndarray) -> np.ndarray:
        """The label's logit less the highest other."""
        logits = outputs.astype(np.float64)
        lead = logits[:, self.label] - np.delete(logits, self.label, 1).max(1)
        # A tie goes to the first class, so it can be a wrong answer.
        return np.where((logits.argmax(1) != self.label) & (lead == 0), -np.finfo(float).tiny, lead)


class Probe:
    """A text that the model would read exactly like an earlier one is not queried or counted."""

    def __init__(
        self,
        victim: Victim,
        example: Example,
        budget: int | None,
        objective: Objective | None = None,
    ) -> None:
        self.objective = objective or WrongClass(int(example.label))
        self.victim, self.text, self.label = victim, example.text, int(example.label)
        self.budget: float = budget or math.inf
        self.queries = 0
        self.was_cut = False
        """Whether the budget kept any text from being scored."""
        self.max_edits: int | None = None
        self.parts: Sequence[int] = (0,)
        """Which texts of a pair may change."""
        self.allowed: Callable[[Sequence[Text]], list[bool]] = lambda texts: [True] * len(texts)
        """Whether each text is within the limits on words changed, similarity and polarity."""
        self.screening = victim
        """What scores new texts first. A wrong answer of its is confirmed by the victim."""
        self._rows: dict[Hashable, np.ndarray] = {}

    def margins(self, texts: Sequence[Text]) -> np.ndarray:
        """The objective's, which are negative where the victim is broken.

        Texts beyond the budget get +inf, and the next call with a new text raises `BudgetSpent`.
        """
        rows = self._look_up(texts)
        margins = np.full(len(rows), np.inf)
        if scored := [index for index, row in enumerate(rows) if row is not None]:
            margins[scored] = self.objective.margins(np.array([rows[index] for index in scored]))
        return margins

    def fools(self, text: Text) -> bool:
        return bool(self.margins([text])[0] < 0)

    def logits(self, texts: Sequence[Text]) -> torch.Tensor:
        """For a caller that keeps to the budget itself."""
        rows = self._look_up(texts)
        if any(row is None for row in rows):
            raise BudgetSpent
        return torch.from_numpy(np.array(rows))

    def prediction(self, text: Text) -> int:
        return int(self.logits([text]).argmax())

    def screening_is_strained(self) -> bool:
        """Scores the texts that came nearest to fooling the victim again, in float32."""
        if self.screening is self.victim:
            return False
        leads = np.diff(np.sort(np.array([*self._rows.values()]))[:, -2:])[:, 0]
        inputs = [*self._rows]
        return self.victim.strains_screening([inputs[n] for n in leads.argsort()[:NEAREST_TEXTS]])

    def _look_up(self, texts: Sequence[Text]) -> list[np.ndarray | None]:
        inputs = self.victim.inputs(texts) if texts else []
        new = [item for item in dict.fromkeys(inputs) if item not in self._rows]
        if len(new) > self.budget - self.queries:
            self.was_cut = True
            if not (new := new[: int(self.budget - self.queries)]):
                raise BudgetSpent
        if new:
            self.queries += len(new)
            self._rows.update(zip(new, self.screening.logits_of(new).numpy(), strict=True))
        if new and self.screening is not self.victim:
            margins = self.objective.margins(np.array([self._rows[item] for item in new]))
            if wrong := list(compress(new, margins < 0)):
                self._rows.update(zip(wrong, self.victim.logits_of(wrong).numpy(), strict=True))
        return [self._rows.get(item) for item in inputs]

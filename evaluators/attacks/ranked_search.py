"""Combinations of single edits, the likeliest first.

There is one queue for each number of edits. A text that has been scored joins the next queue, and
offers its extensions in order of their estimate: its own margin, plus what the further edit did to
the margin on its own. The queues take turns, so the search goes deep early. If they all run empty,
every allowed combination has been scored.
"""

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Protocol

from evaluators.attacks.edits import Candidate
from evaluators.attacks.probe import BudgetSpent, Probe
from evaluators.protocols import Text

FIRST_BATCH, LARGEST_BATCH, GROWTH = 4, 256, 1.3
SINGLES_FIRST = 256
"""Up to this many single edits are all scored before any combination, if the budget has room."""
TEXTS_PER_QUERY = 20
"""Repeated inputs are free, so this bounds the time that a search can spend on them."""
LIKELY_TEXTS = 256
UNKNOWN_EFFECT = 1e9


Made = Any
"""An edit set's own record of a text that it has made, and of how."""


class EditSet(Protocol):
    """The texts that an attack may make of one example, as far as the search needs to know."""

    text: Text
    original: Made
    candidates: list[Candidate]

    @property
    def depth(self) -> int: ...
    def text_with(self, candidates: Sequence[Candidate]) -> Text: ...
    def first_steps(self, candidates: Sequence[Candidate]) -> tuple[list[Made], list[bool]]: ...
    def step(self, current: Made, made: Sequence[Candidate], candidate: Candidate) -> Made: ...
    def editable(self, current: Made) -> list[int]: ...


@dataclass(slots=True, eq=False)
class Combination:
    """Candidates by their indices, as reached by adding `last` to `parent`."""

    indices: tuple[int, ...]
    parent: "Combination | None" = None
    last: int = -1
    margin: float = math.inf
    text: Made | None = None
    """Set once that last step is known to be allowed. Checking costs more than scoring."""
    extensions: Iterator[tuple[float, int]] = field(default_factory=lambda: iter(()))


class RankedSearch:
    def __init__(
        self, threat: EditSet, probe: Probe, estimates: Sequence[float] | None = None
    ) -> None:
        """`estimates` guess each candidate's effect on the margin, until it has been measured."""
        self._threat, self._probe, self._candidates = threat, probe, threat.candidates
        self._random = random.Random(random.getrandbits(64))
        self._root = Combination((), margin=probe.margins([threat.text])[0], text=threat.original)
        self._has_estimates = estimates is not None
        self._effects = dict(enumerate(estimates or ()))
        self._ranking: list[tuple[float, int]] = []
        self._never_allowed: set[int] = set()
        self._margins: dict[tuple[int, ...], float] = {}
        self._extended: set[tuple[int, ...]] = set()
        self._queues: list[list[tuple[float, float, int, Combination]]] = [
            [] for _ in range(threat.depth - 1)
        ]
        self._texts_left = TEXTS_PER_QUERY * probe.budget
        self.edits_tried = 0

        order = self._random.sample(range(len(self._candidates)), len(self._candidates))
        self._shuffled = order
        self._untried: dict[int, list[int]] = defaultdict(list)
        for index in sorted(order, key=lambda index: -self._effects.get(index, 0)):
            self._untried[self._candidates[index].word].append(index)
        self._best_effect: dict[int, float] = {}

    def run(self, is_safe: Callable[[list[Candidate]], bool] | None = None) -> Made | None:
        """A text that fools the victim, or None if no combination does. May raise `BudgetSpent`.

        Once the likely texts have failed, `is_safe` is asked whether no combination of the
        candidates fools it, allowed or not. It may know a quicker way to find out.
        """
        size = float(FIRST_BATCH)
        room = min(SINGLES_FIRST, (self._probe.budget - self._probe.queries) / 2)
        singles_first = len(self._candidates) <= room and not self._has_estimates
        while self._untried or any(self._queues):
            if (
                is_safe
                and self.edits_tried >= LIKELY_TEXTS
                and not (self._untried and self._queues)
            ):
                if is_safe(
                    [c for n, c in enumerate(self._candidates) if n not in self._never_allowed]
                ):
                    return None
                is_safe = None
            if self._untried:
                singles = self._next_singles(int(size) * min(self._threat.depth, 4))
                if fooling := self._score_singles(singles):
                    return fooling
                if singles_first and self._untried:
                    continue
            for queue in self._queues:
                if fooling := self._score(self._next_combinations(queue, int(size))):
                    return fooling
            size = min(size * GROWTH, LARGEST_BATCH)
        return None

    def _next_singles(self, count: int) -> list[int]:
        """The best by their estimates; or one of each word, and then more of the best words."""
        untried, chosen = self._untried, list[int]()
        if self._has_estimates:
            while untried and len(chosen) < count:
                chosen += self._take(min(untried, key=lambda w: self._effects[untried[w][-1]]), 1)
            return chosen
        fresh = [word for word in untried if word not in self._best_effect]
        for word in fresh[: max(count, int(self._probe.budget - self._probe.queries) // 3)]:
            chosen += self._take(word, 1)
        ranked = [] if chosen else sorted(untried, key=self._best_effect.__getitem__)
        for rank, word in enumerate(ranked):
            if len(chosen) < count:
                chosen += self._take(word, math.ceil(count / (3 * (rank + 1))))
        return chosen

    def _take(self, word: int, count: int) -> list[int]:
        indices = self._untried[word]
        taken = [indices.pop() for _ in range(min(count, len(indices)))]
        if not indices:
            del self._untried[word]
        return taken

    def _score_singles(self, indices: list[int]) -> Made | None:
        self._spend(len(indices))
        texts, never = self._threat.first_steps([self._candidates[index] for index in indices])
        singles = []
        for index, text, is_never_allowed in zip(indices, texts, never, strict=True):
            self._effects.pop(index, None)
            self._best_effect.setdefault(self._candidates[index].word, math.inf)
            if is_never_allowed:
                self._never_allowed.add(index)
            elif text is not None:
                singles.append(Combination((index,), self._root, index, text=text))
        if fooling := self._measure(singles):
            return fooling
        for single in singles:
            effect = self._effects[single.last] = single.margin - self._root.margin
            word = self._candidates[single.last].word
            self._best_effect[word] = min(effect, self._best_effect[word])
        if self._queues:
            self._ranking = sorted((effect, index) for index, effect in self._effects.items())
            for single in singles:
                single.text = None  # cheap to make again, and most are never extended
                self._enqueue(single)
        return None

    def _next_combinations(self, queue: list, count: int) -> list[Combination]:
        batch: list[Combination] = []
        while queue and len(batch) < count:
            self._spend(1)
            _, _, index, parent = heapq.heappop(queue)
            if parent.text is None:
                if parent.indices in self._extended or not self._is_allowed(parent):
                    continue
                self._extended.add(parent.indices)
                if not self._threat.editable(parent.text):
                    continue
            self._offer_next(parent, queue)
            child = Combination(tuple(sorted((*parent.indices, index))), parent, index)
            if (margin := self._margins.get(child.indices)) is None or margin < 0:
                batch.append(child)
            else:  # scored before, but this order of the edits may be the only one allowed
                child.margin = margin
                self._enqueue(child)
        return batch

    def _score(self, batch: list[Combination]) -> Made | None:
        if fooling := self._measure(batch):
            return fooling
        for combination in batch:
            if combination.margin >= 0:
                self._enqueue(combination)
        return None

    def _measure(self, batch: list[Combination]) -> Made | None:
        candidates = self._candidates
        texts = [self._threat.text_with([candidates[i] for i in c.indices]) for c in batch]
        for combination, margin in zip(batch, self._probe.margins(texts).tolist(), strict=True):
            combination.margin = self._margins[combination.indices] = margin
            self.edits_tried += margin < math.inf
        for combination in batch:
            if combination.margin < 0 and self._is_allowed(combination):
                return combination.text
        if self._probe.was_cut:
            raise BudgetSpent
        return None

    def _is_allowed(self, combination: Combination) -> bool:
        parent = combination.parent
        if combination.text is None and parent is not None:
            made = [self._candidates[index] for index in parent.indices]
            last = self._candidates[combination.last]
            combination.text = self._threat.step(parent.text, made, last)
        return combination.text is not None

    def _enqueue(self, combination: Combination) -> None:
        edits = len(combination.indices)
        if edits <= len(self._queues) and combination.indices not in self._extended:
            combination.extensions = self._extensions(combination.indices, self._ranking)
            self._offer_next(combination, self._queues[edits - 1])

    def _offer_next(self, parent: Combination, queue: list) -> None:
        if extension := next(parent.extensions, None):
            effect, index = extension
            heapq.heappush(queue, (parent.margin + effect, self._random.random(), index, parent))

    def _extensions(
        self, indices: tuple[int, ...], ranking: list[tuple[float, int]]
    ) -> Iterator[tuple[float, int]]:
        """Last come those with no known effect: another edit may be what makes them allowed."""

        def unranked() -> Iterator[tuple[float, int]]:
            ranked = {index for _, index in ranking}
            yield from ((UNKNOWN_EFFECT, i) for i in self._shuffled if i not in ranked)

        words = {self._candidates[index].word for index in indices}
        for effect, index in chain(ranking, unranked()):
            if self._candidates[index].word not in words and index not in self._never_allowed:
                yield effect, index

    def _spend(self, texts: int) -> None:
        self._texts_left -= texts
        if self._texts_left < 0:
            raise BudgetSpent

"""Trying every text of a product set, the likeliest first, in memory that does not grow with it."""

import math
import random
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, pairwise, product, zip_longest

import numpy as np

from evaluators.attacks.edits import Edit, apply_edits
from evaluators.attacks.probe import NEAREST_TEXTS, BudgetSpent, Objective
from evaluators.models.architectures import WIDE
from evaluators.models.splicing import Splicer, SplicingDiffers
from evaluators.models.victim import Victim
from evaluators.protocols import Text, parts_of

FIRST_BATCH, GROWTH, LARGEST_BATCH_OF_TEXTS = 16, 1.5, 256
TOKENS_PER_BATCH, ON_A_SLOW_MODEL = 32768, 4096
GREEDY_WIDTH = 32
LISTED_AT_ONCE = 4096


class ProductSet:
    """For each place of a text, the strings that may stand there; and a limit on the edits.

    Edits with the same span are one place, and the spans of different places must not overlap. A
    combination is a row of indices into `edits`, in rising order.
    """

    def __init__(self, text: Text, edits: Iterable[Edit], max_edits: int | None) -> None:
        parts = parts_of(text)
        changes = {edit for edit in edits if edit.text != parts[edit.part][edit.start : edit.end]}
        self.text, self.edits = text, sorted(changes, key=lambda edit: (edit.part, edit))
        self.spans = list(dict.fromkeys((e.part, e.start, e.end) for e in self.edits))
        number = {span: place for place, span in enumerate(self.spans)}
        self.places = np.array([number[e.part, e.start, e.end] for e in self.edits], int)
        self.depth = min(max_edits or len(self.spans), len(self.spans))

    def count(self, among: np.ndarray | None = None) -> int:
        """Of its texts other than the original, or of those that these edits make."""
        ways = [1] + [0] * self.depth
        for options in Counter(
            (self.places if among is None else self.places[among]).tolist()
        ).values():
            ways[1:] = [own + options * fewer for fewer, own in pairwise(ways)]
        return sum(ways) - 1

    def text_of(self, combination: Iterable[int]) -> Text:
        return apply_edits(self.text, [self.edits[index] for index in combination])

    def combinations(self, draw: random.Random) -> Iterator[tuple[int, ...]]:
        """All of them, the shorter first, and otherwise in an order that is drawn."""
        order = np.array(draw.sample(range(len(self.edits)), len(self.edits)), int)
        for depth in range(1, self.depth + 1):
            for ranks in subsets(len(order), depth):
                listed = np.sort(order[ranks])
                yield from map(tuple, listed[np.diff(self.places[listed]).all(1)].tolist())

    def span_after(self, place: int, combination: Iterable[int]) -> tuple[int, int]:
        """Where a place of a single text lies once other places have been edited."""
        _, start, end = self.spans[place]
        before = (edit for n in combination if (edit := self.edits[n]).end <= start)
        shift = sum(len(edit.text) - edit.end + edit.start for edit in before)
        return start + shift, end + shift

    def holds(self, other: Text) -> bool:
        spent = 0.0
        for part, (old, new) in enumerate(zip(parts_of(self.text), parts_of(other), strict=True)):
            fewest, done = {0: 0}, 0  # by how far `new` is matched, the fewest edits that do so
            own = (edit for edit in self.edits if edit.part == part)
            for (start, end), edits in groupby(own, lambda edit: edit[:2]):
                options = [(old[start:end], 0), *((edit.text, 1) for edit in edits)]
                reached: dict[int, int] = {}
                for (at, made), (option, cost) in product(fewest.items(), options):
                    if new.startswith(piece := old[done:start] + option, at):
                        after = at + len(piece)
                        reached[after] = min(made + cost, reached.get(after, made + cost))
                fewest, done = reached, end
            spent += min(
                (n for at, n in fewest.items() if new[at:] == old[done:]), default=math.inf
            )
        return spent <= self.depth


class _Broken(Exception):
    def __init__(self, combination: np.ndarray) -> None:
        self.combination = combination


class ExhaustiveSearch:
    """The original text must be right. Edits that the model cannot tell apart are tried as one."""

    def __init__(
        self, texts: ProductSet, victim: Victim, objective: Objective, budget: float, screens: bool
    ) -> None:
        self._set, self._victim, self._objective, self._budget = texts, victim, objective, budget
        self._screening = victim.screened() if screens else victim
        self._random = np.random.default_rng(zlib.crc32(ascii(texts.text).encode()))
        self._splicer: Splicer | None = None
        if victim.is_packed and texts.edits:
            with suppress(SplicingDiffers):
                self._splicer = Splicer(victim.classifier, texts.text, texts.edits)
        self._start()

    def _start(self) -> None:
        self.queries, self._batch = 0, float(FIRST_BATCH)
        self._nearest: list[tuple[float, list[int]]] = []
        self._edits, self._largest = np.arange(len(self._set.edits)), LARGEST_BATCH_OF_TEXTS
        if self._splicer:
            self._edits = np.array(
                self._splicer.distinct(self._set.places.tolist(), self._set.depth), int
            )
            model = self._victim.classifier.model
            is_slow = model.device.type == "cpu" and model.config.hidden_size >= WIDE
            self._largest = (
                ON_A_SLOW_MODEL if is_slow else TOKENS_PER_BATCH
            ) // self._splicer.length

    @property
    def size(self) -> int:
        """The queries that trying every text takes."""
        return self._set.count(self._edits)

    def run(self, at_random: bool = False) -> np.ndarray | None:
        """A combination that breaks the model, or None if none does. May raise `BudgetSpent`.

        `at_random` lets no score steer a search that cannot reach every text.
        """
        try:
            if at_random and self.size > self._budget:
                self._draw()
            self._combine(self._ranked_singles())
            nearest = [self._set.text_of(combination) for _, combination in self._nearest]
            if not (nearest and self._victim.strains_screening(self._victim.inputs(nearest))):
                return None
            self._screening = self._victim
        except _Broken as broken:
            return broken.combination
        except SplicingDiffers:
            self._splicer = None
        self._start()
        return self.run(at_random)

    def _ranked_singles(self) -> np.ndarray:
        """Each edit alone: one of each place, and then the places that have done most harm."""
        untried = self._random.permutation(self._edits)
        places, margins = self._set.places, np.full(len(self._set.edits), np.inf)
        harm = np.full(len(self._set.spans), np.inf)
        chosen = np.unique(places[untried], return_index=True)[1]
        while len(untried):
            edits, untried = untried[chosen], np.delete(untried, chosen)
            margins[edits] = self._margins(edits[:, None])
            np.minimum.at(harm, places[edits], margins[edits])
            chosen = harm[places[untried]].argsort(kind="stable")[: int(self._batch)]
        shuffled = self._random.permutation(self._edits)  # for ties, as where there are only labels
        return shuffled[margins[shuffled].argsort(kind="stable")]

    def _combine(self, ranked: np.ndarray) -> None:
        if self.size > self._budget:
            self._greedily(ranked)
        depths = range(2, min(self._set.depth, len(set(self._set.places[ranked]))) + 1)
        for blocks in zip_longest(*(self._in_batches(ranked, depth) for depth in depths)):
            for block in (block for block in blocks if block is not None):
                self._margins(block)

    def _in_batches(self, ranked: np.ndarray, depth: int) -> Iterator[np.ndarray]:
        ready = np.empty((0, depth), int)
        for ranks in subsets(len(ranked), depth):
            listed = np.sort(ranked[ranks])
            ready = np.concatenate([ready, listed[np.diff(self._set.places[listed]).all(1)]])
            if len(ready) < self._batch:
                yield ready[:0]  # the other depths need not wait for this one
            while len(ready) >= (size := int(self._batch)):
                yield ready[:size]
                ready = ready[size:]
        yield ready

    def _greedily(self, ranked: np.ndarray) -> None:
        """Where the budget will not reach them in order, this tries the most edits early."""
        best, places = ranked[:1], self._set.places
        for _ in range(self._set.depth - 1):
            if not len(others := ranked[~np.isin(places[ranked], places[best])][:GREEDY_WIDTH]):
                return
            longer = np.sort(np.column_stack([np.tile(best, (len(others), 1)), others]))
            best = longer[self._margins(longer).argmin()]

    def _draw(self) -> None:
        places = self._set.places[self._edits]
        options = [self._edits[places == place] for place in np.unique(places)]
        depth = min(self._set.depth, len(options))
        while True:
            chosen = (
                np.sort(self._random.permutation(len(options))[:depth])
                for _ in range(int(self._batch))
            )
            self._margins(
                np.array([[self._random.choice(options[n]) for n in own] for own in chosen])
            )

    def _margins(self, combinations: np.ndarray) -> np.ndarray:
        """Raises at the first that breaks the model, and when the budget leaves any out."""
        margins, largest = [np.empty(0)], max(self._largest, 1)
        for start in range(0, len(combinations), largest):
            block = combinations[start : start + largest]
            paid = block[: int(min(len(block), self._budget - self.queries))]
            if len(paid):
                self.queries += len(paid)
                margins.append(self._judged(paid))
            if len(paid) < len(block):
                raise BudgetSpent
            self._batch = min(self._batch * GROWTH, largest)
        return np.concatenate(margins)

    def _judged(self, block: np.ndarray) -> np.ndarray:
        margins, spliced = np.empty(len(block)), np.zeros(len(block), bool)
        if self._splicer:
            rows, spliced = self._splicer.spliced(block)
            if len(rows):
                self._splicer.check(rows, self._set.text_of(block[spliced][0]))
                margins[spliced] = self._objective.margins(self._screening.logits_of_rows(rows))
        if not spliced.all():
            margins[~spliced] = self._of_texts(self._screening, block[~spliced])
        lowest = margins.argsort(kind="stable")
        for index in lowest[: (margins < 0).sum()]:  # as a whole text, and in float32
            if self._of_texts(self._victim, block[[index]])[0] < 0:
                raise _Broken(block[index])
        if self._screening is not self._victim:
            nearest = lowest[:NEAREST_TEXTS]
            self._nearest += zip(margins[nearest].tolist(), block[nearest].tolist(), strict=True)
            self._nearest = sorted(self._nearest)[:NEAREST_TEXTS]
        return margins

    def _of_texts(self, victim: Victim, block: np.ndarray) -> np.ndarray:
        texts = [self._set.text_of(combination) for combination in block.tolist()]
        return self._objective.margins(victim.logits(texts).numpy())


def subsets(count: int, size: int) -> Iterator[np.ndarray]:
    """All sets of `size` numbers below `count`, in blocks. Those of the first m come before any
    with m itself, since each set is worked out from its number in the combinatorial system."""
    most = np.iinfo(np.int64).max
    tables = [
        np.array([min(math.comb(n, k), most) for n in range(count)]) for k in range(size, 0, -1)
    ]
    total = math.comb(count, size)
    for start in range(0, total, LISTED_AT_ONCE):
        left, columns = np.arange(start, min(start + LISTED_AT_ONCE, total)), []
        for table in tables:
            columns.append(table.searchsorted(left, "right") - 1)
            left = left - table[columns[-1]]
        yield np.column_stack(columns)

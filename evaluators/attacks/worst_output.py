"""Searching a set of edited texts for the one on which a model writes worst.

Generating is dear, so texts are first ranked by how unlikely they make the output so far. Texts on
which it departs at the same token tend to end alike, so each departure is tried before any twice.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice, zip_longest
from typing import NamedTuple, cast

import numpy as np

from evaluators.attacks.exhaustive import ProductSet
from evaluators.models.forcing import Forced, Ids
from evaluators.models.summariser import Output
from evaluators.models.writer import Writer

Combination = tuple[int, ...]
BEAM, EDITS_PER_WORD = 2, 4
FORCED_AT_ONCE, WRITTEN_AT_ONCE, SHORTLIST = 32, 8, 512
DOUBT = 0.02
"""What each further try of one departure adds to its score, in choosing the next."""
DRAWS_PER_TEXT = 20


class Written(NamedTuple):
    score: float
    likelihood: float
    combination: Combination
    output: Output


class WorstOutput:
    """`queries` limits the texts that are ranked, and `generations` those that are written for."""

    def __init__(
        self,
        texts: ProductSet,
        writer: Writer,
        clean: Output,
        score: Callable[[str], float],
        allows: Callable[[str], bool],
        seed: str,
    ) -> None:
        self._set, self._writer, self._score, self._allows = texts, writer, score, allows
        self._random, self._places = random.Random(seed), texts.places.tolist()
        self.clean = Written(score(clean.text), 0, (), clean)
        self.worst, self.highest = self.clean, self.clean.score
        self.forced = self.generated = 0
        self.is_exact = False
        self._seen = {hash(self._input(()))}

    def run(self, queries: int, generations: int) -> Written:
        """The worst that was found. A score of 0 ends the search."""
        if self._set.count() <= (queries if self._writer.forcer else generations):
            self.is_exact = True
            everything = ((own, self.clean) for own in self._set.combinations(self._random))
            self._round(everything, generations, self._set.count() <= generations)
            return self.worst
        parents = [self.clean]
        for left in range(self._set.depth, 0, -1):
            count = -(-(generations - self.generated) // left)
            ranked = max((queries - self.forced) // left, count) if self._writer.forcer else count
            longer = (self._extended(parent, -(-ranked // len(parents))) for parent in parents)
            written = self._round((pair for own in longer for pair in own), count, False, ranked)
            if not self.worst.score or not (parents := sorted(written)[:BEAM]):
                break
        return self.worst

    def control(self) -> Written:
        """The worst of as many texts as were generated for, drawn at random with all the edits.

        Like the search, it spends no edit on a word that the model does not read.
        """
        by_place, drawn, clean = self._by_place(), dict[Hashable, Combination](), self._input(())
        read = sorted(by_place) if self.generated else []
        while read and all(self._input((edit,)) == clean for edit in by_place[read[-1]][:2]):
            read.pop()
        for _ in range(DRAWS_PER_TEXT * self.generated if read else 0):
            places = self._random.sample(read, min(self._set.depth, len(read)))
            own = tuple(sorted(self._random.choice(by_place[place]) for place in places))
            if (given := self._input(own)) != clean and self._allows(self._text(own)):
                drawn[given] = own
            if len(drawn) == self.generated:
                break
        outputs = zip(drawn.values(), self._writer.write(list(drawn)), strict=True)
        return min([self.clean, *(Written(self._score(o.text), 1, own, o) for own, o in outputs)])

    def _extended(self, parent: Written, count: int) -> Iterator[tuple[Combination, Written]]:
        """With one more edit: a few of each word, those first on which the output hangs most."""
        options = self._by_place()
        places = sorted(options.keys() - {self._places[edit] for edit in parent.combination})
        self._random.shuffle(places)
        each = 1
        if self._writer.forcer and places:
            spans = [self._set.span_after(place, parent.combination) for place in places]
            norms = self._writer.saliency(self._text(parent.combination), parent.output, spans)
            places = [places[n] for n in np.argsort(-norms, kind="stable") if norms[n] > 0]
            each = EDITS_PER_WORD
        shuffled = (self._random.sample(options[place], len(options[place])) for place in places)
        turns = ([own[n : n + each] for n in range(0, len(own), each)] for own in shuffled)
        edits = (edit for turn in zip_longest(*turns, fillvalue=()) for own in turn for edit in own)
        longer = (tuple(sorted((*parent.combination, edit))) for edit in edits)
        unseen = (own for own in longer if hash(self._input(own)) not in self._seen)
        allowed = (
            own for own in islice(unseen, DRAWS_PER_TEXT * count) if self._allows(self._text(own))
        )
        return ((own, parent) for own in islice(allowed, count))

    def _round(
        self,
        candidates: Iterable[tuple[Combination, Written]],
        generations: int,
        writes_all: bool,
        most: int | None = None,
    ) -> list[Written]:
        shortlist: list[tuple[Forced, Combination]] = []
        written: list[Written] = []
        waiting = islice(candidates, most)
        while self.worst.score and (block := list(islice(waiting, FORCED_AT_ONCE))):
            shortlist = sorted([*shortlist, *self._departing(block)])
            self.is_exact &= len(shortlist) <= SHORTLIST
            del shortlist[SHORTLIST:]
            if writes_all:
                written = sorted(written + self._write_for(shortlist, len(shortlist)))[:BEAM]
        written += self._write_for(shortlist, generations)
        self.is_exact &= not shortlist
        return written

    def _departing(
        self, block: list[tuple[Combination, Written]]
    ) -> Iterator[tuple[Forced, Combination]]:
        """Those on which the model may write something else than on their parent."""
        new = {}
        for combination, parent in block:
            given = self._input(combination)
            if hash(given) not in self._seen and self._allows(self._text(combination)):
                self._seen.add(hash(given))
                new[combination] = cast(Ids, given), parent.output.ids
        if not (forcer := self._writer.forcer):
            yield from ((Forced(self._random.random(), (-1, 0)), own) for own in new)
            return
        self.forced += len(new)
        for own, forced in zip(new, self._writer.force(list(new.values())), strict=True):
            if forced.departure or not forcer.can_prove:
                yield forced._replace(departure=forced.departure or (-1, 0)), own

    def _write_for(self, shortlist: list[tuple[Forced, Combination]], count: int) -> list[Written]:
        """Takes texts off the list: half for new departures, and the rest for the worst of them."""
        tries: dict[object, int] = defaultdict(int)
        scores: dict[object, float] = {}
        written: list[Written] = []
        while shortlist and len(written) < count and self.worst.score:
            explores, chosen = 2 * len(written) < count, []

            def priority(entry: tuple[Forced, Combination], explores: bool = explores) -> float:
                own = entry[0].departure
                return (
                    tries[own]
                    if explores
                    else scores.get(own, self.clean.score) + DOUBT * tries[own]
                )

            for _ in range(min(WRITTEN_AT_ONCE, count - len(written), len(shortlist))):
                chosen.append(min(shortlist, key=priority))
                shortlist.remove(chosen[-1])
                tries[chosen[-1][0].departure] += 1
            outputs = self._writer.write([self._input(own) for _, own in chosen])
            self.generated += len(chosen)
            for ((likelihood, departure), own), output in zip(chosen, outputs, strict=True):
                written.append(Written(score := self._score(output.text), likelihood, own, output))
                scores[departure] = min(score, scores.get(departure, score))
                self.highest = max(self.highest, score)
                if score < self.worst.score:
                    self.worst = written[-1]
        return written

    def _by_place(self) -> dict[int, list[int]]:
        options = defaultdict(list)
        for edit, place in enumerate(self._places):
            options[place].append(edit)
        return options

    def _text(self, combination: Combination) -> str:
        return cast(str, self._set.text_of(combination))

    def _input(self, combination: Combination) -> Hashable:
        return self._writer.input(self._text(combination))

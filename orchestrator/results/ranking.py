"""Which rows of a column are best, and which differ from the baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from orchestrator.evaluations.display import Column
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.statistics import Estimate, Sample, difference, holm, tied_with_first


class Comparison(NamedTuple):
    against: GroupRow
    estimate: Estimate
    p: float | None
    """With Holm's correction; None where a side has one seed."""


@dataclass(frozen=True)
class Ranking:
    samples: dict[GroupRow, Sample]
    excluded: dict[GroupRow, str]
    """The rows that are not ranked, each with the flag that bars it."""
    top: list[GroupRow]
    """The best and those tied with it, best first. Empty if the seeds' spread is unknown."""
    differences: dict[GroupRow, Comparison]

    @property
    def ranked(self) -> list[GroupRow]:
        return [row for row in self.samples if row not in self.excluded]


_RANKINGS: WeakKeyDictionary[ComparisonGroup, dict[Column, Ranking]] = WeakKeyDictionary()


def rank(group: ComparisonGroup, column: Column) -> Ranking:
    known = _RANKINGS.setdefault(group, {})
    if column not in known:
        known[column] = _ranking(group, column)
    return known[column]


def _ranking(group: ComparisonGroup, column: Column) -> Ranking:
    samples = group.samples(column)
    is_misled = all(evaluation.steers_by_scores for evaluation in group.evaluations_in(column))
    excluded: dict[GroupRow, str] = {}
    for row in samples:
        for _, flag in group.flags(row):
            if flag.unranks or (flag.name == "masked" and is_misled):
                excluded.setdefault(row, flag.name)

    sign = 1 if column.style.better == "lower" else -1
    order = sorted((r for r in samples if r not in excluded), key=lambda r: sign * samples[r].mean)
    top = []
    if (
        column.style.better
        and len(samples) > 1
        and all(samples[row].has_known_spread for row in order)
    ):
        top = order[: tied_with_first([samples[row] for row in order])]

    against = {row: group.baseline_of(row) for row in samples}
    return Ranking(samples, excluded, top, _compared(samples, against))


def _compared(
    samples: dict[GroupRow, Sample], against: dict[GroupRow, GroupRow | None]
) -> dict[GroupRow, Comparison]:
    def pairs() -> Iterator[tuple[GroupRow, GroupRow]]:
        for row, other in against.items():
            if other is not None and other is not row and other in samples:
                yield row, other

    estimates = {row: difference(samples[row], samples[other]) for row, other in pairs()}
    testable = [
        row
        for row, other in pairs()
        if (samples[row].has_known_spread and samples[other].has_known_spread)
    ]
    adjusted = dict(zip(testable, holm([estimates[row].p for row in testable]), strict=True))
    return {row: Comparison(other, estimates[row], adjusted.get(row)) for row, other in pairs()}

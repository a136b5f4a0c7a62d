"""Which rows of a column are best, which differ from the baseline, and which are masked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from orchestrator.evaluations.audit import Audited
from orchestrator.evaluations.flags import UNRANKED
from orchestrator.results.groups import Column, ComparisonGroup, Row
from orchestrator.results.scores import Flag
from orchestrator.results.statistics import (
    ALPHA,
    Estimate,
    Sample,
    difference,
    holm,
    tied_with_first,
)


class Comparison(NamedTuple):
    against: Row
    estimate: Estimate
    p: float | None
    """With Holm's correction; None where a side has one seed."""


@dataclass(frozen=True)
class Ranking:
    samples: dict[Row, Sample]
    excluded: dict[Row, str]
    """The rows that are not ranked, each with the flag that bars it."""
    top: list[Row]
    """The best and those tied with it, best first. Empty if the seeds' spread is unknown."""
    differences: dict[Row, Comparison]

    @property
    def ranked(self) -> list[Row]:
        return [row for row in self.samples if row not in self.excluded]


_RANKINGS: WeakKeyDictionary[ComparisonGroup, dict[Column, Ranking]] = WeakKeyDictionary()


def rank(block: ComparisonGroup, column: Column) -> Ranking:
    known = _RANKINGS.setdefault(block, {})
    if column not in known:
        known[column] = _ranking(block, column)
    return known[column]


def _ranking(block: ComparisonGroup, column: Column) -> Ranking:
    samples = _samples(block, column)
    # Only attacks steer by scores, and the audit has taken that into account.
    is_attacked = set(column.evaluations) <= set(block.attack_names)
    barring = UNRANKED | ({"masked"} if is_attacked else set())
    excluded = {}
    for row in samples:
        if found := [flag.name for _, flag in block.flags(row) if flag.name in barring]:
            excluded[row] = found[0]

    sign = 1 if column.lower_is_better else -1
    order = sorted((r for r in samples if r not in excluded), key=lambda r: sign * samples[r].mean)
    top = []
    if len(samples) > 1 and all(samples[row].has_known_spread for row in order):
        top = order[: tied_with_first([samples[row] for row in order])]

    against = {row: block.baseline_of(row) for row in samples}
    return Ranking(samples, excluded, top, _compared(samples, against, needs_seeds=True))


def flag_masked(block: ComparisonGroup) -> None:
    """Where the audit takes significantly more than from the baseline, or the least affected."""
    for name in block.named(Audited):
        samples = _samples(block, Column.of(name, "lost"))
        sound = [r for r in samples if not any(f.name in UNRANKED for _, f in block.flags(r))]
        least = min(sound, key=lambda row: samples[row].mean, default=None)
        against = {r: b if (b := block.baseline_of(r)) in samples else least for r in samples}
        # With one seed this is a claim about these two models, for which the examples suffice.
        for row, (other, estimate, p) in _compared(samples, against, needs_seeds=False).items():
            if estimate.value > 0 and p is not None and p < ALPHA:
                message = (
                    f"The audit takes {100 * samples[row].mean:.1f} points from it, and "
                    f"{100 * samples[other].mean:.1f} from {other.name}: part of its accuracy "
                    "under attack is an illusion."
                )
                for scores in row.cells:
                    if not any(flag.name == "masked" for flag in scores.flags):
                        scores.flags.append(Flag("masked", message, block.scored_on))


def _samples(block: ComparisonGroup, column: Column) -> dict[Row, Sample]:
    return {row: sample for row in block.rows if (sample := block.sample(row, column))}


def _compared(
    samples: dict[Row, Sample], against: dict[Row, Row | None], needs_seeds: bool
) -> dict[Row, Comparison]:
    def pairs() -> Iterator[tuple[Row, Row]]:
        for row, other in against.items():
            if other is not None and other is not row and other in samples:
                yield row, other

    estimates = {row: difference(samples[row], samples[other]) for row, other in pairs()}
    testable = [
        row
        for row, other in pairs()
        if not needs_seeds or (samples[row].has_known_spread and samples[other].has_known_spread)
    ]
    adjusted = dict(zip(testable, holm([estimates[row].p for row in testable]), strict=True))
    return {row: Comparison(other, estimates[row], adjusted.get(row)) for row, other in pairs()}

"""Which rows of a column beat the baseline, and whether one of them beats all others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from orchestrator.evaluations.evaluation import Column
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.statistics import (
    ALPHA,
    Estimate,
    Sample,
    against_first,
    difference,
    holm,
    noise_of,
)

Outcome = Literal["better", "worse", "equivalent", "undecided"]
MAX_SEEDS, MAX_EXAMPLES = 30, 10**7


class Comparison(NamedTuple):
    against: GroupRow
    estimate: Estimate
    p: float | None
    """With Holm's correction; None where a side has one seed."""
    outcome: Outcome
    voided_by: str | None
    """The flag that makes the difference meaningless, and so the outcome `undecided`."""


@dataclass(frozen=True)
class Ranking:
    samples: dict[GroupRow, Sample]
    excluded: dict[GroupRow, str]
    """The rows that are not ranked, each with the flag that bars it."""
    ranked: list[GroupRow]
    """The others, by their means, best first."""
    top: list[GroupRow]
    """The first, and all that are not separated from it. Empty where nothing can be tested."""
    differences: dict[GroupRow, Comparison]
    """From the baseline; without one, from the first of `ranked`."""
    has_baseline: bool
    is_comparable: bool
    is_unaudited: bool = False

    @property
    def winner(self) -> GroupRow | None:
        """The row that is significantly better than every other ranked one."""
        if len(self.top) != 1 or len(self.ranked) < 2 or self.is_unaudited:
            return None
        (row,) = self.top
        versus = self.differences.get(row)
        return row if not versus or versus.voided_by or versus.outcome == "better" else None

    @property
    def bold(self) -> list[GroupRow]:
        if not self.is_comparable or self.is_unaudited:
            return []
        better = {row for row, versus in self.differences.items() if versus.outcome == "better"}
        return [row for row in self.ranked if row in better or row is self.winner]


_RANKINGS: WeakKeyDictionary[ComparisonGroup, dict[object, Ranking]] = WeakKeyDictionary()


def rank(group: ComparisonGroup, column: Column) -> Ranking:
    """Columns that differ only in how they are printed share their ranking."""
    known, key = _RANKINGS.setdefault(group, {}), (column.evaluations, column.metric)
    if key not in known:
        known[key] = _ranking(group, column)
    return known[key]


def leader(group: ComparisonGroup) -> GroupRow | None:
    """By the headline. A masked row leads only if every honest one is significantly below it."""
    top = rank(group, group.headline).top
    return next((row for row in top if not group.has_flag(row, "masked")), next(iter(top), None))


def _ranking(group: ComparisonGroup, column: Column) -> Ranking:
    samples, evaluations = group.samples(column), group.evaluations_in(column)
    if not samples:
        return Ranking({}, {}, [], [], {}, False, True)
    style = group.column(evaluations[0], column.metric).style
    is_misled = all(evaluation.steers_by_scores for evaluation in evaluations)
    excluded: dict[GroupRow, str] = {}
    for row in samples:
        for _, flag in group.flags(row):
            if flag.unranks or (flag.name == "masked" and is_misled):
                excluded.setdefault(row, flag.name)
        for flag in (flag for flag in group.flags_in(row, column) if flag.voids):
            excluded[row] = flag.name
    sign = -1 if style.better == "lower" else 1
    ranked = sorted(
        (row for row in samples if row not in excluded),
        key=lambda row: (-sign * samples[row].mean, group.has_flag(row, "masked")),
    )
    faced = group.rows if column.evaluations == group.headline.evaluations else samples
    is_comparable = len({group.threats(row, column) for row in faced}) == 1

    p_of_leader: dict[GroupRow, float] = {}
    top = []
    if style.better and is_comparable and all(samples[row].has_known_spread for row in ranked):
        p_of_leader = dict(
            zip(ranked[1:], against_first([samples[r] for r in ranked]), strict=True)
        )
        top = [row for row in ranked if p_of_leader.get(row, 1) >= ALPHA and len(samples) > 1]

    has_baseline = any(row.is_baseline for row in samples)
    against = {
        row: other
        for row in samples
        if (other := group.baseline_of(row) if has_baseline else next(iter(ranked), None))
        if other is not row and other in samples
    }
    tested = _compare(
        group, column, excluded, [*against.items()], {} if has_baseline else p_of_leader
    )
    facts = has_baseline, is_comparable, is_misled and group.is_unaudited
    return Ranking(samples, excluded, ranked, top, dict(tested), *facts)


def contrasts(group: ComparisonGroup, column: Column) -> list[tuple[GroupRow, Comparison]]:
    """The pairs that the grid has chosen, as a family of their own."""
    ranking = rank(group, column)
    pairs = [pair for pair in group.contrasts if all(row in ranking.samples for row in pair)]
    return _compare(group, column, ranking.excluded, pairs, {})


def _compare(
    group: ComparisonGroup,
    column: Column,
    excluded: Mapping[GroupRow, str],
    pairs: Sequence[tuple[GroupRow, GroupRow]],
    known_p: Mapping[GroupRow, float],
) -> list[tuple[GroupRow, Comparison]]:
    samples, evaluation = group.samples(column), group.evaluations_in(column)[0]
    style = group.column(evaluation, column.metric).style
    sign = -1 if style.better == "lower" else 1
    estimates = {pair: difference(samples[pair[0]], samples[pair[1]]) for pair in pairs}
    tested = [pair for pair in pairs if all(samples[row].has_known_spread for row in pair)]
    p_values = dict(zip(tested, holm([estimates[pair].p for pair in tested]), strict=True))
    compared = []
    for (row, other), estimate in estimates.items():
        # A row that costs accuracy may not win, but its gain is real.
        causes = [
            excluded[r] for r in (row, other) if excluded.get(r) not in (None, "costs_accuracy")
        ]
        causes = [] if evaluation.is_clean else causes
        if group.threats(row, column) != group.threats(other, column):
            causes = ["not_comparable"]
        at_best = (samples[each].at_best.mean for each in (row, other))
        if column.metric == "accuracy" and not evaluation.is_clean and not any(at_best):
            causes.append("both_at_zero")
        p = known_p.get(row, p_values.get((row, other)))
        outcome: Outcome = "undecided"
        if p is not None and style.better and not causes:
            outcome = _outcome(estimate, p, sign, group.margin if style.scale == 100 else 0)
        compared.append((row, Comparison(other, estimate, p, outcome, next(iter(causes), None))))
    return compared


def _outcome(estimate: Estimate, p: float, sign: int, margin: float) -> Outcome:
    if p < ALPHA:
        return "better" if sign * estimate.value > 0 else "worse"
    return "equivalent" if max(map(abs, estimate.interval)) <= margin else "undecided"


def what_would_decide(group: ComparisonGroup, ranking: Ranking, row: GroupRow) -> str:
    """For a difference as large as the one seen, or as the margin if that is larger."""
    comparison = ranking.differences[row]
    pair = ranking.samples[row], ranking.samples[comparison.against]
    noise, target = noise_of(*pair), max(abs(comparison.estimate.value), group.margin)
    seeds = min((len(sample.values) for sample in pair if not sample.is_fixed), default=0)
    examples = min(sample.values.shape[1] for sample in pair)
    available = len(group.hardest.part.rows)
    count = len(ranking.differences)
    comparisons = count if ranking.has_baseline else math.comb(count + 1, 2)

    def suffices(seeds: int, examples: int) -> bool:
        return noise.detectable(seeds or 1, examples, comparisons) <= target

    def fewest_seeds(examples: int) -> int | None:
        more = range(seeds + 1, MAX_SEEDS + 1) if seeds else ()
        return next((number for number in more if suffices(number, examples)), None)

    needed = examples + 1
    while needed < MAX_EXAMPLES and not suffices(seeds, needed):
        needed += 10 ** max(0, len(str(needed)) - 2)
        needed -= needed % 10 ** max(0, len(str(needed)) - 2)  # two significant digits

    ways = [f"about {needed:,} examples"] if needed <= available else []
    if number := fewest_seeds(examples):
        ways.append(f"about {number} seeds")
    start, now = f"To decide a difference of {100 * target:.1f} points", f"{examples:,} examples"
    if ways:
        alone = "; more seeds alone would not do" if seeds and not number else ""
        alone = "; more examples alone would not do" if needed > available else alone
        before = f"{seeds} seeds and {now}" if seeds else now
        return f"{start} would take {' or '.join(ways)}, where there are now {before}{alone}."
    if number := fewest_seeds(available):
        return f"{start} would take all {available:,} test examples and about {number} seeds."
    if needed < MAX_EXAMPLES:
        return (
            f"{start} would take about {needed:,} examples, and the test split has {available:,}."
        )
    return f"{start} would take more than {MAX_SEEDS} seeds or a larger test split."

"""Intervals and tests that count both sources of chance: the seeds, and the examples.

With S seeds and n examples, a mean has the variance

    var(the seeds' means) / S + var(the examples' means) / n.

A difference pairs the examples, and has one such term for them and one for each side's seeds. Both
kinds of term contain the interplay of seeds and examples, var(residuals) / (S n), so a difference
takes it out of the seeds' terms again. Degrees of freedom are Satterthwaite's for the whole terms,
times the share of their sum that is left: without that factor, three seeds give a size of 7%.

Two methods that give nearly the same run for each seed are paired by seed too. Where examples are
undecided, an interval spans both ways of counting them, and p is the larger of the two.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice

import numpy as np

from orchestrator.planning.power import ALPHA, SEEDS_TO_REMOVE_INTERPLAY, Noise

MAX_PAIRS = 20_000
TWINS = 0.25
"""Two rows are paired by seed if that leaves under this share of their interplay."""
UNSEEN = 1.85
"""If n examples agree, 3.7/n of all may still differ. This error, over n, gives that interval."""
Term = tuple[float, int]
"""A part of an estimate's variance, and its degrees of freedom."""


@dataclass(frozen=True, eq=False)
class Sample:
    values: np.ndarray
    """One row per seed, one column per example."""
    is_fixed: bool = False
    """A checkpoint scored as it is, in which no seed has a part."""
    undecided: np.ndarray | None = None
    """Shaped like `values`: how much more each would be if it were decided in the row's favour."""
    is_share: bool = False
    """Its mean lies between 0 and 1."""

    @cached_property
    def at_best(self) -> "Sample":
        if self.undecided is None or not self.undecided.any():
            return self
        return replace(self, values=self.values + self.undecided, undecided=None)

    @cached_property
    def is_binary(self) -> bool:
        return bool(np.isin(self.values, (0, 1)).all())

    @property
    def has_known_spread(self) -> bool:
        return self.is_fixed or len(self.values) > 1

    @cached_property
    def per_example(self) -> np.ndarray:
        return self.values.mean(0)

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean())

    @cached_property
    def seed_term(self) -> Term:
        return _term(self.values.mean(1))

    @cached_property
    def interplay(self) -> float:
        """The variance that is left when the seeds' and the examples' means are taken out."""
        seeds, examples = self.values.shape
        residuals = self.values - self.per_example - self.values.mean(1, keepdims=True) + self.mean
        return float((residuals**2).sum()) / max(1, (seeds - 1) * (examples - 1))

    def first(self, count: int) -> "Sample":
        if count >= self.values.shape[1]:
            return self
        undecided = None if self.undecided is None else self.undecided[:, :count]
        return replace(self, values=self.values[:, :count], undecided=undecided)


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    freedom: float
    limits: tuple[float, float] = (-math.inf, math.inf)
    """What the value can be at all."""
    extremes: tuple["Estimate", ...] = ()
    """The estimates with the undecided examples counted for it and against it, if there are any."""

    @property
    def interval(self) -> tuple[float, float]:
        from scipy.special import stdtrit

        half = float(stdtrit(self.freedom, 1 - ALPHA / 2)) * self.error
        ends = [self.value - half, self.value + half]
        ends += [end for extreme in self.extremes for end in extreme.interval]
        return max(min(ends), self.limits[0]), min(max(ends), self.limits[1])

    @property
    def p(self) -> float:
        """Two-sided, against a true value of 0."""
        from scipy.special import stdtr

        if any(extreme.value * self.value <= 0 for extreme in self.extremes):
            return 1.0
        own = 2 * float(stdtr(self.freedom, -abs(self.value) / self.error))
        return max([own, *(extreme.p for extreme in self.extremes)])


def mean_of(sample: Sample) -> Estimate:
    estimate = _combined(sample.per_example, [sample], [sample.seed_term])
    if sample.at_best is not sample:
        estimate = replace(estimate, extremes=(mean_of(sample.at_best),))
    return replace(estimate, limits=(0, 1)) if sample.is_share else estimate


def difference(first: Sample, second: Sample) -> Estimate:
    """On the examples that both have: a larger sample begins with the smaller."""
    first, second = _common(first, second)
    estimate = _difference(first, second)
    if first.at_best is not first or second.at_best is not second:
        extremes = _difference(first.at_best, second), _difference(first, second.at_best)
        estimate = replace(estimate, extremes=extremes)
    return replace(estimate, limits=(-1, 1)) if first.is_share and second.is_share else estimate


def _difference(first: Sample, second: Sample) -> Estimate:
    sides = [first, second]
    if first.values.shape == second.values.shape:
        paired = Sample(first.values - second.values)
        if not paired.values.any() or paired.interplay < TWINS * (
            first.interplay + second.interplay
        ):
            sides = [paired]
    twice = sum(
        side.interplay / side.values.size
        for side in sides
        if len(side.values) >= SEEDS_TO_REMOVE_INTERPLAY
    )
    per_example = first.per_example - second.per_example
    return _combined(per_example, [first, second], [side.seed_term for side in sides], twice)


def noise_of(first: Sample, second: Sample) -> Noise:
    """Estimates what `difference` would meet with other numbers of seeds and examples."""
    first, second = sides = _common(first, second)
    count = len(first.per_example)
    seeds = sum(s.seed_term[0] * len(s.values) - s.interplay / count for s in sides)
    paired = _term(first.per_example - second.per_example)[0] * count
    examples = paired - sum(side.interplay / len(side.values) for side in sides)
    return Noise(max(0, seeds), max(1 / count, examples), first.interplay + second.interplay)


def excess_loss(first: tuple[Sample, Sample], second: tuple[Sample, Sample]) -> Estimate:
    """How much more the first loses, of the examples at which both were still standing.

    Each side is what it kept and what it lost. Every seed of one meets every seed of the other.
    """
    count = min(first[0].values.shape[1], second[0].values.shape[1])
    (kept, lost), (others_kept, others_lost) = (
        [s.first(count) for s in p] for p in (first, second)
    )
    # Where both lose an example it cancels, which leaves those that exactly one of them loses.
    by_seed = lost.values * others_kept.per_example - kept.values * others_lost.per_example
    by_others = lost.per_example * others_kept.values - kept.per_example * others_lost.values
    return difference(Sample(by_seed), Sample(by_others - by_others.mean(0)))


def holm(p_values: Sequence[float], family: int = 0) -> list[float]:
    """`family` is the number of hypotheses, if that is more than are given."""
    count = max(family, len(p_values))
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = adjusted[index] = max(highest, min(1, (count - rank) * p_values[index]))
    return adjusted


def against_first(ordered: Sequence[Sample]) -> list[float]:
    """The p of each later sample's difference from the first.

    Holm's correction is over all pairs, since the first was picked by these same numbers.
    """
    pairs = math.comb(len(ordered), 2)
    tested = [
        difference(*pair).p
        for pair in islice(combinations(ordered, 2), max(MAX_PAIRS, len(ordered)))
    ]
    # A pair that is not tested counts as showing nothing, which only makes the rest stricter.
    return holm(tested, pairs)[: len(ordered) - 1]


def _common(first: Sample, second: Sample) -> tuple[Sample, Sample]:
    count = min(first.values.shape[1], second.values.shape[1])
    return first.first(count), second.first(count)


def _term(values: np.ndarray) -> Term:
    count = len(values)
    return (float(values.var(ddof=1)) / count, count - 1) if count > 1 else (0.0, 1)


def _combined(
    per_example: np.ndarray, of: Sequence[Sample], seed_terms: Sequence[Term], twice: float = 0
) -> Estimate:
    variance, degrees = _term(per_example)
    # Examples that all agree do not prove that all would.
    if all(sample.is_binary for sample in of):
        variance = max(variance, (UNSEEN / len(per_example)) ** 2)
    elif variance < 1e-24:  # as if one had differed by as much as the scores do
        spread = round(max(float(sample.values.std()) for sample in of), 12)
        variance = ((spread or 1) / len(per_example)) ** 2
    terms = [(variance, degrees), *seed_terms]
    total = sum(part for part, _ in terms)
    variance = total - min(twice, sum(part for part, _ in seed_terms))
    freedom = variance * total / sum(part**2 / degrees for part, degrees in terms)
    return Estimate(float(per_example.mean()), math.sqrt(variance), freedom)

"""Intervals and tests that count both sources of chance: the seeds, and the examples.

A mean's variance is that between seeds over their number, plus that between examples over theirs.
A difference pairs the examples. Degrees of freedom are Satterthwaite's. The interplay of seeds and
examples is in both terms, so the intervals err on the wide side.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice

import numpy as np

ALPHA = 0.05
MAX_PAIRS = 20_000
Term = tuple[float, int]
"""A part of an estimate's variance, and its degrees of freedom."""


@dataclass(frozen=True, eq=False)
class Sample:
    values: np.ndarray
    """One row per seed, one column per example."""
    is_fixed: bool = False
    """A checkpoint scored as it is, in which no seed has a part."""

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

    def first(self, count: int) -> "Sample":
        whole = count >= self.values.shape[1]
        return self if whole else Sample(self.values[:, :count], self.is_fixed)


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    freedom: float

    @property
    def interval(self) -> tuple[float, float]:
        from scipy.special import stdtrit

        half = float(stdtrit(self.freedom, 1 - ALPHA / 2)) * self.error
        return self.value - half, self.value + half

    @property
    def p(self) -> float:
        """Two-sided, against a true value of 0."""
        from scipy.special import stdtr

        return 2 * float(stdtr(self.freedom, -abs(self.value) / self.error))


def mean_of(sample: Sample) -> Estimate:
    return _combined(sample.per_example, [sample.seed_term])


def difference(first: Sample, second: Sample) -> Estimate:
    """On the examples that both have: a larger sample begins with the smaller."""
    count = min(first.values.shape[1], second.values.shape[1])
    first, second = first.first(count), second.first(count)
    return _combined(first.per_example - second.per_example, [first.seed_term, second.seed_term])


def holm(p_values: Sequence[float], family: int = 0) -> list[float]:
    """`family` is the number of hypotheses, if that is more than are given."""
    count = max(family, len(p_values))
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = adjusted[index] = max(highest, min(1, (count - rank) * p_values[index]))
    return adjusted


def tied_with_first(ordered: Sequence[Sample]) -> int:
    """How many lead the list, up to the first that differs significantly from its head.

    Holm's correction is over all pairs, since the head was picked by these same numbers.
    """
    pairs = math.comb(len(ordered), 2)
    tested = [
        difference(*pair).p
        for pair in islice(combinations(ordered, 2), max(MAX_PAIRS, len(ordered)))
    ]
    # A pair that is not tested counts as showing nothing, which only makes the rest stricter.
    adjusted = holm(tested, pairs)
    against_first = enumerate(adjusted[: len(ordered) - 1], 1)
    return next((index for index, p in against_first if p < ALPHA), len(ordered))


def _term(values: np.ndarray) -> Term:
    count = len(values)
    return (float(values.var(ddof=1)) / count, count - 1) if count > 1 else (0.0, 1)


def _combined(per_example: np.ndarray, seed_terms: Iterable[Term]) -> Estimate:
    variance, freedom = _term(per_example)
    # Examples that all agree do not prove that all would: count it as if one had not.
    terms = [(variance if variance > 1e-24 else len(per_example) ** -2.0, freedom), *seed_terms]
    total = sum(part for part, _ in terms)
    freedom_of_total = total**2 / sum(part**2 / own for part, own in terms)
    return Estimate(float(per_example.mean()), math.sqrt(total), freedom_of_total)

"""Optuna's ask and tell in fixed batches, so that a search can be replayed from its results."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from search_spaces.ranges import Range

BATCH = 4
"""Whatever the cluster's size: the suggestions depend on it."""
SPREAD_START = 2 * BATCH
"""So many trials cover the space evenly before TPE takes over."""
DIGITS = 3  # so that a winner can be copied from a table into a grid, and find its own results
DECADES_OF_FLOATS = 2 * 633  # from 5e-324 to 1.8e308, with either sign


class Result(NamedTuple):
    """A trial's score on the objective."""

    value: float
    shortfall: float = 0.0
    """Above 0, the trial may not win."""


class NoResult(Enum):
    """Why a trial has no score."""

    PENDING = "pending"
    FAILED = "failed"


class Trial(NamedTuple):
    """One point of a search: its number, its settings and its result."""

    number: int
    values: dict[str, Any]
    result: Result | NoResult


@dataclass(frozen=True)
class Tuning:
    """A search as far as its results reach: the trials that have ended, and the open batch."""

    trials: list[Trial]
    direction: str
    study: Any
    """Optuna's own, in memory."""

    @property
    def is_finished(self) -> bool:
        return all(trial.result is not NoResult.PENDING for trial in self.trials)

    @property
    def best(self) -> Trial | None:
        """Of equal ones, that with the most room above the floor, and then the first."""
        sign = -1 if self.direction == "maximize" else 1
        allowed = [
            (sign * trial.result.value, trial.result.shortfall, trial.number)
            for trial in self.trials
            if isinstance(trial.result, Result) and trial.result.shortfall <= 0
        ]
        return self.trials[min(allowed)[2]] if allowed else None


def tune(
    space: Mapping[str, Range],
    result_of: Callable[[int, dict[str, Any]], Result | NoResult],
    *,
    trials: int,
    direction: str,
    sampler: str = "tpe",
    seed: int = 0,
) -> Tuning:
    """Run a search over `space`, as far as `result_of(number, values)` has results.

    It stops at the first batch with a pending trial. The same results give the same suggestions,
    and a larger `trials` only adds to them.

    Examples:
        >>> space = {"steps": Range(choices=[1, 2, 3])}
        >>> def result_of(number, values):
        ...     return Result(-abs(values["steps"] - 2))
        >>> tune(space, result_of, trials=8, direction="maximize").best.values
        {'steps': 2}
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    chosen: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
    if sampler == "tpe":
        chosen = optuna.samplers.TPESampler(seed=seed, n_startup_trials=SPREAD_START)
    tuning = Tuning([], direction, optuna.create_study(direction=direction, sampler=chosen))
    if sampler == "tpe":
        for values in _spread(space, seed)[:trials]:
            tuning.study.enqueue_trial(values)
    distributions = {name: _distribution(span) for name, span in space.items()}

    while len(tuning.trials) < trials and tuning.is_finished:
        size = min(BATCH, trials - len(tuning.trials))
        for asked in [tuning.study.ask(distributions) for _ in range(size)]:
            values = {name: _rounded(space[name], value) for name, value in asked.params.items()}
            result = result_of(asked.number, values)
            tuning.trials.append(Trial(asked.number, values, result))
            asked.set_user_attr("settings", values)
            if isinstance(result, Result):
                asked.set_constraint("clean", result.shortfall)
                tuning.study.tell(asked, result.value)
            elif result is NoResult.FAILED:
                tuning.study.tell(asked, state=optuna.trial.TrialState.FAIL)
    return tuning


def _spread(space: Mapping[str, Range], seed: int) -> list[dict[str, Any]]:
    """Sobol's points: each batch meets each quarter of every range. Random ones clump, and a
    search of a few trials then never sees most of its range."""
    from scipy.stats import qmc

    points = qmc.Sobol(len(space), seed=seed).random(SPREAD_START).tolist()
    return [
        {name: space[name].at(share) for name, share in zip(sorted(space), point, strict=True)}
        for point in points
    ]


def _rounded(span: Range, value: Any) -> Any:
    if span.choices is not None or span.integer:
        return value
    low, high = span.extremes
    return min(max(float(f"{value:.{rounding_digits(span, value)}g}"), low), high)


def rounding_digits(span: Range, value: float) -> int:
    """A narrow range needs more digits, or all its trials would be the same."""
    low, high = span.extremes
    return next(n for n in range(DIGITS, 18) if 10 ** (n - 2) * (high - low) >= abs(value))


def _distribution(span: Range) -> Any:
    from optuna import distributions

    if span.choices is not None:
        return distributions.CategoricalDistribution(span.choices)
    low, high = span.extremes
    kind = distributions.IntDistribution if span.integer else distributions.FloatDistribution
    return kind(low, high, log=span.log)


def reachable_points(space: Mapping[str, Range], trials: int, sampler: str) -> int:
    """An upper bound that is known before any result.

    Random trials, and TPE's first ones, are fixed by the seed. Later ones follow the results, so
    they could be any point that the rounding leaves.
    """
    if sampler != "tpe" or trials <= SPREAD_START:
        return trials
    return math.prod(map(_values, space.values()))


def _values(span: Range) -> int:
    if span.choices is not None:
        return len(span.choices)
    low, high = span.extremes
    if span.integer:
        return high - low + 1
    decades = math.ceil(math.log10(high / low)) + 1 if low > 0 else DECADES_OF_FLOATS
    return decades * 10 ** rounding_digits(span, max(abs(low), abs(high))) + 2  # and the two ends

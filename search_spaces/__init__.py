"""Turning settings with several values into the points to run: sweeps, ranges and searches."""

from search_spaces.ranges import (
    DEFAULT_SPACES,
    Range,
    declared_space,
    default_space,
    learning_rates,
    split_ranges,
    with_value,
)
from search_spaces.sweeps import SweepError, expand_sweeps, nested_model
from search_spaces.tuner import NoResult, Result, Trial, Tuning, tune

__all__ = [
    "DEFAULT_SPACES",
    "NoResult",
    "Range",
    "Result",
    "SweepError",
    "Trial",
    "Tuning",
    "declared_space",
    "default_space",
    "expand_sweeps",
    "learning_rates",
    "nested_model",
    "split_ranges",
    "tune",
    "with_value",
]

"""What a search tunes where the grid gives a method no range."""

from collections.abc import Collection, Mapping
from typing import Any

from search_spaces.ranges import Range
from trainers import METHODS

LEARNING_RATE_FACTOR = 4


def declared_space(
    declared: Mapping[str, Mapping[str, Any]], fixed: Collection[str] = ()
) -> dict[str, Range]:
    """The ranges of a method's `search_space`, without the settings that its entry has fixed."""
    return {name: Range(**span) for name, span in declared.items() if name not in fixed}


def default_space(method: str, fixed: Mapping[str, Any]) -> dict[str, Range]:
    """A built-in method's ranges, without the settings that its entry has fixed."""
    return declared_space(METHODS[method].search_space(fixed), fixed) if method in METHODS else {}


DEFAULT_SPACES = {name: default_space(name, {}) for name in METHODS}
"""For each built-in method, the ranges that a search tunes by default."""


def learning_rates(around: float) -> Range:
    """For a method with nothing else to tune, so that it gets as many trials as the others."""
    return Range(low=around / LEARNING_RATE_FACTOR, high=around * LEARNING_RATE_FACTOR, log=True)

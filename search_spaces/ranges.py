"""A mapping in place of a setting's value is a range to search. Methods bring their own."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, StrictBool, StrictFloat, model_validator

from search_spaces.sweeps import kinds_of, nested_model
from trainers import METHODS

EDGE = 0.05
"""A value within this share of a range's width from either end is at its edge."""
Path = tuple[str, ...]
LEARNING_RATE_FACTOR = 4


class Range(BaseModel):
    """From `low` to `high`, or one of `choices`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    low: StrictFloat | None = None
    high: StrictFloat | None = None
    log: StrictBool = False
    integer: StrictBool = False
    choices: tuple[Any, ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices is not None:
            if self.model_fields_set - {"choices"}:
                raise ValueError("give either `choices`, or `low` and `high`")
            if not self.choices:
                raise ValueError("the range is empty: give at least one choice")
            if any(isinstance(choice, list | dict) for choice in self.choices):
                raise ValueError("a choice is a number, a word, true, false or null")
        elif self.low is None or self.high is None:
            raise ValueError("a range needs both `low` and `high`, or `choices`")
        elif self.low > self.high:
            raise ValueError(f"the range is reversed: low is {self.low:g}, and high {self.high:g}")
        elif self.low == self.high:
            raise ValueError(f"the range is empty: for the one value, write {self.low:g}")
        elif self.log and self.low <= 0:
            raise ValueError("a log range cannot reach 0: raise `low`, or leave out `log`")
        elif self.integer and (self.low % 1 or self.high % 1):
            raise ValueError("this setting is a whole number, so `low` and `high` must be too")
        return self

    @property
    def extremes(self) -> tuple[Any, ...]:
        """If the setting accepts these, it accepts the whole range."""
        if self.low is None or self.high is None:
            return self.choices or ()
        return (int(self.low), int(self.high)) if self.integer else (self.low, self.high)

    def at(self, share: float) -> Any:
        """The value that lies this share, from 0 to below 1, of the way through."""
        if self.choices is not None:
            return self.choices[int(share * len(self.choices))]
        low, high = self.extremes
        high += 1 if self.integer else 0
        value = low * (high / low) ** share if self.log else low + (high - low) * share
        return math.floor(value) if self.integer else value

    def edge(self, value: Any) -> str | None:
        """`lower` or `upper`, if the best value may well lie beyond that end."""
        if self.choices is not None:
            return None
        low, high, own = map(math.log if self.log else float, (*self.extremes, value))
        position = (own - low) / (high - low)
        return "lower" if position <= EDGE else "upper" if position >= 1 - EDGE else None

    def __str__(self) -> str:
        if self.choices is not None:
            return f"one of {list(self.choices)}"
        return f"{self.low:g} to {self.high:g}{' (log)' if self.log else ''}"


def split_ranges(
    model: type[BaseModel], settings: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[Path, dict[str, Any]]]:
    """The settings without their ranges, and the ranges, unchecked, by the path to each."""
    fixed: dict[str, Any] = {}
    ranges: dict[Path, dict[str, Any]] = {}
    for name, value in settings.items():
        if not isinstance(value, Mapping):
            fixed[name] = value
        elif inner := nested_model(model, name):
            fixed[name], found = split_ranges(inner, value)
            ranges |= {(name, *path): given for path, given in found.items()}
        elif value.keys() & Range.model_fields.keys():
            kinds = kinds_of(model, name)
            whole = int in kinds and float not in kinds and "choices" not in value
            ranges[name,] = dict(value) | ({"integer": True} if whole else {})
        else:
            fixed[name] = value
    return fixed, ranges


def with_value(settings: Mapping[str, Any], path: Path, value: Any) -> dict[str, Any]:
    """A copy of the settings, with `value` at the end of this path of names."""
    name, *rest = path
    inner = with_value(settings.get(name) or {}, tuple(rest), value) if rest else value
    return {**settings, name: inner}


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

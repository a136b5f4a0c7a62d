"""How many settings a search could have ended with, for a bound that must hold for them all."""

import math
from collections.abc import Mapping

from search_spaces.ranges import Range
from search_spaces.tuner import SPREAD_START, rounding_digits

DECADES_OF_FLOATS = 2 * 633  # from 5e-324 to 1.8e308, with either sign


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

"""What a search tunes where the grid gives a method no range.

Each range holds the published value, and reaches down to what a two-layer model can bear. The
number of ascent steps is left alone: it is a budget, and more is nearly always better.
"""

from collections.abc import Mapping
from typing import Any

from search_spaces.ranges import Range

LEARNING_RATE_FACTOR = 4


def _log(low: float, high: float) -> Range:
    return Range(low=low, high=high, log=True)


_ASCENT = {"step_size": _log(1e-3, 0.1), "init_magnitude": _log(1e-3, 0.6)}

DEFAULT_SPACES: dict[str, dict[str, Range]] = {
    "finetune": {},
    "pgd": _ASCENT,
    "freelb": _ASCENT,
    "freelb++": _ASCENT | {"step_size": _log(3e-4, 0.1)},
    "tavat": _ASCENT | {"epsilon": _log(0.01, 1)},
    "infobert": _ASCENT
    | {"bottleneck_weight": _log(1e-4, 0.05), "anchor_weight": _log(1e-4, 0.05)},
    "flooding_x": {"level": _log(0.01, 0.7)},
    "dsrm": {"epsilon": _log(0.05, 1.5)},
    "r3f": {"sigma": _log(1e-5, 1), "lambda": _log(0.1, 10)},
    "smart": {"epsilon": _log(0.005, 0.5), "lambda": _log(0.1, 10)},
    "s2r2": {"eta": _log(1e-3, 10), "lambda": _log(0.1, 100)},
    "label_smoothing": {"smoothing": _log(0.01, 0.5)},
}


def default_space(method: str, fixed: Mapping[str, Any]) -> dict[str, Range]:
    """Without the settings that the method's entry has fixed."""
    space = DEFAULT_SPACES.get(method, {})
    if method == "dsrm" and fixed.get("rule") == "algorithm1":
        space = {"eta": _log(1, 1e5)}
    return {name: span for name, span in space.items() if name not in fixed}


def learning_rates(around: float) -> Range:
    """For a method with nothing else to tune, so that it gets as many trials as the others."""
    return _log(around / LEARNING_RATE_FACTOR, around * LEARNING_RATE_FACTOR)

"""What a search tunes where the grid gives a method no range.

A method declares that as plain data, which `declared_space` reads. `DEFAULT_SPACES` repeats the
built-in methods' spaces for programs that use this package alone; a test keeps the two equal.
"""

from collections.abc import Collection, Mapping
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
    "augment": {"rate": Range(low=0.05, high=0.6), "consistency": Range(low=0, high=6)},
    "adversarial_training": {"fraction": _log(0.05, 1)},
    "ascc": {"beta": _log(0.25, 8)},
    "ranmask": {"rate": Range(low=0.3, high=0.9)},
    "cert_ed": {"rate": Range(low=0.5, high=0.95)},
    "label_smoothing": {"smoothing": _log(0.01, 0.5)},
}
"""For each method of the two papers, the ranges that a search tunes by default."""


def default_space(method: str, fixed: Mapping[str, Any]) -> dict[str, Range]:
    """A built-in method's ranges, without the settings that its entry has fixed."""
    space = DEFAULT_SPACES.get(method, {})
    if method == "dsrm" and fixed.get("rule") == "algorithm1":
        space = {"eta": _log(1, 1e5)}
    return {name: span for name, span in space.items() if name not in fixed}


def declared_space(
    declared: Mapping[str, Mapping[str, Any]], fixed: Collection[str] = ()
) -> dict[str, Range]:
    """The ranges of a method's `search_space`, without the settings that its entry has fixed."""
    return {name: Range(**span) for name, span in declared.items() if name not in fixed}


def learning_rates(around: float) -> Range:
    """For a method with nothing else to tune, so that it gets as many trials as the others."""
    return _log(around / LEARNING_RATE_FACTOR, around * LEARNING_RATE_FACTOR)

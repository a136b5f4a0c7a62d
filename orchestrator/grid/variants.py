"""The settings of a method or of training, where lists sweep and ranges are searched."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from orchestrator.common.keys import default_settings
from orchestrator.grid.checker import Checker, Layer, merged
from search_spaces import Range, split_ranges, with_value
from search_spaces.ranges import Path


class Variants(NamedTuple):
    """Each point of the sweeps, and the ranges that a search is to fill in, by dotted name."""

    points: list[Any]
    ranges: dict[str, Range]


def variants(
    checker: Checker, model: type[BaseModel], layers: Sequence[Layer], searches: bool
) -> Variants:
    """The points are pairs of the settings as given and as checked."""
    fixed, given = _split(model, layers)
    ranges = {}
    for path, layer in given.items():
        if not searches:
            cure = "Add `search: {trials: 20, objective: ...}`, or give a list to sweep."
            checker.report(layer.location, f"a range needs a search. {cure}")
        elif span := checker.one(Range, layer):
            ranges[path] = span

    def setting(path: Path, value: Any) -> Layer:
        return Layer(given[path].location[: -len(path)], with_value({}, path, value))

    # Until a search has chosen, a setting holds the one value that the grid gives it elsewhere,
    # else its default, else any value. A search's floor is measured there.
    own = default_settings(checker.document.with_defaults(model))
    defaults: dict[Path, Any] = {(name,): value for name, value in own.items()}
    for path, span in ranges.items():
        if _has_one_value(merged(fixed), path):
            continue
        if path[:1] not in defaults or _sets(merged(fixed), path):
            fixed.append(setting(path, defaults.get(path, span.extremes[0])))
    for path, span in ranges.items():
        for value in span.extremes:
            checker.swept(model, *fixed, setting(path, value))
    return Variants(checker.swept(model, *fixed), {".".join(p): span for p, span in ranges.items()})


def _split(
    model: type[BaseModel], layers: Sequence[Layer]
) -> tuple[list[Layer], dict[Path, Layer]]:
    """Layer by layer, so that an override's range replaces a range instead of merging with it."""
    fixed: list[Layer] = []
    given: dict[Path, Layer] = {}
    for layer in layers:
        values, found = split_ranges(model, layer.values)
        given = {path: earlier for path, earlier in given.items() if not _sets(values, path)}
        given |= {path: Layer((*layer.location, *path), raw) for path, raw in found.items()}
        fixed.append(Layer(layer.location, values))
    return fixed, given


def _has_one_value(values: Any, path: Path) -> bool:
    for name in path:
        if not isinstance(values, dict) or name not in values:
            return False
        values = values[name]
    return not isinstance(values, list)


def _sets(values: Any, path: Path) -> bool:
    for name in path:
        if not isinstance(values, dict):
            return True  # such as `lora: null`, over a range of its rank
        if name not in values:
            return False
        values = values[name]
    return True

"""The `defence` of a method's entry: a name, a mapping with settings, or a list that sweeps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from orchestrator.grid.checker import Checker, Layer
from orchestrator.grid.components import Catalogue, Component
from orchestrator.grid.entries import component_entry
from orchestrator.grid.variants import variants
from search_spaces import Range

KEY: Final = "defence"
DEFENCE = f"{KEY}."


def without_defence(layer: Layer) -> Layer:
    return Layer(layer.location, {k: value for k, value in layer.values.items() if k != KEY})


def defence_variants(
    checker: Checker, catalogue: Catalogue, layers: Sequence[Layer], searches: bool
) -> Iterator[tuple[Component | None, dict[str, Range]]]:
    """Each defence that the entry stands for, with the ranges that a search is to fill in."""
    named: list[tuple[Any, Any]] = [((), None)]
    changes: list[Layer] = []
    for location, values in (layer for layer in layers if KEY in layer.values):
        place, given = (*location, KEY), values[KEY]
        if isinstance(given, Mapping) and "name" not in given and any(item for _, item in named):
            changes.append(Layer(place, given))  # an override of some settings
        elif isinstance(given, list) and given:
            named, changes = [((*place, n), item) for n, item in enumerate(given)], []
        else:
            named, changes = [(place, given)], []
    for place, item in named:
        if item is None:
            yield None, {}
        elif isinstance(item, Mapping) and "as" in item:
            checker.report((*place, "as"), "belongs in the method's entry, which names the row.")
        elif entry := component_entry(checker, catalogue, KEY, place, item):
            cls = catalogue.classes[KEY][entry.name]
            points, ranges = variants(checker, cls, (entry.value, *changes), searches)
            dotted = {DEFENCE + name: span for name, span in ranges.items()}
            for settings, _ in points:
                yield catalogue.component(KEY, entry.name, settings), dotted

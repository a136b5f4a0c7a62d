"""A grid's sections, checked under each combination of overrides that some cell has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, Final, NamedTuple, TypeVar

from pydantic import BaseModel

from orchestrator.common.errors import suggest
from orchestrator.common.keys import default_settings, key_of
from orchestrator.grid.cells import DEFENCE, TRAINING, Scoring
from orchestrator.grid.checker import Checker, Layer, locate, merged
from orchestrator.grid.components import LISTS, Catalogue, Component, Kind
from orchestrator.grid.entries import Entry, component_entries, component_entry, dataset_entries
from orchestrator.grid.schema import DatasetEntry, EvaluationSettings, ResourceSettings
from search_spaces import Range, split_ranges, with_value
from search_spaces.ranges import Path
from trainers import TrainingSettings

RESERVED_NAMES = {"training", "clean", "all_attacks", "audited", "search", "s2r2", "certificate"}
MAX_LISTED = 10_000
Checked = TypeVar("Checked")
KEY: Final = "defence"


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


class MethodVariant(NamedTuple):
    """One point of the sweeps in a method's entry, and the ranges that a search is to fill in."""

    method: Entry[Component]
    defence: Component | None
    ranges: dict[str, Range]


class Sections:
    def __init__(
        self,
        checker: Checker,
        catalogue: Catalogue,
        datasets: Sequence[Entry[DatasetEntry]],
        searches: bool,
    ) -> None:
        self._checker, self._catalogue, self._searches = checker, catalogue, searches
        self._datasets = {entry.display: entry for entry in datasets}
        self._checked: dict[tuple[Any, ...], Any] = {}

    def methods(self, entry: Entry[Layer], layers: Sequence[Layer]) -> list[MethodVariant]:
        def check() -> list[MethodVariant]:
            cls, checker = self._catalogue.classes["method"][entry.name], self._checker
            # A plug-in may have had a setting of this name before defences were named here.
            naming = () if "defence" in cls.model_fields else layers
            defences = list(defence_variants(checker, self._catalogue, naming, self._searches))
            plain = [without_defence(layer) for layer in naming] or layers
            points, ranges = variants(checker, cls, plain, self._searches)
            rows = []
            for (point, _), (defence, more_ranges) in product(points, defences):
                method = self._entry("method", entry, point)
                if defence and entry.display == entry.name:
                    method = replace(method, display=f"{entry.name} + {defence.name}")
                rows.append(MethodVariant(method, defence, ranges | more_ranges))
            return rows

        return self._once(layers, check)

    def trainings(self, layers: Sequence[Layer]) -> Variants:
        def check() -> Variants:
            points, ranges = variants(self._checker, TrainingSettings, layers, self._searches)
            return Variants(
                [settings for _, settings in points],
                {TRAINING + name: span for name, span in ranges.items()},
            )

        return self._once(layers, check)

    def resources(self, layers: Sequence[Layer]) -> ResourceSettings | None:
        return self._once(layers, lambda: self._checker.one(ResourceSettings, *layers))

    def scoring(self, layers: tuple[Layer, ...]) -> Scoring | None:
        return self._once(layers, lambda: self._scoring(layers))

    def _once(self, layers: Sequence[Layer], check: Callable[[], Checked]) -> Checked:
        """Thousands of cells share a few combinations of layers."""
        key = (layers[0].location, *(layer.location for layer in layers[1:] if layer.values))
        if key not in self._checked:
            self._checked[key] = check()
        return self._checked[key]

    def _entry(self, kind: Kind, entry: Entry[Layer], point: dict[str, Any]) -> Entry[Component]:
        component = self._catalogue.component(kind, entry.name, point)
        return Entry(entry.display, entry.name, entry.location, component)

    def _listed(self, kind: Kind, layers: Sequence[Layer], items: Sequence[Any]) -> list[Any]:
        place, classes = locate(layers, (LISTS[kind],)), self._catalogue.classes[kind]
        entries = component_entries(self._checker, self._catalogue, kind, place, items)
        self._checker.limit_sweeps(((classes[e.name], e.value) for e in entries), MAX_LISTED)
        return [
            self._entry(kind, entry, point)
            for entry in entries
            for point, _ in self._checker.swept(classes[entry.name], entry.value)
        ]

    def _scoring(self, layers: tuple[Layer, ...]) -> Scoring | None:
        checker = self._checker
        if not (settings := checker.one(EvaluationSettings, *layers)):
            return None
        attacks = self._listed("attack", layers, settings.attacks)
        perturbations = self._listed("perturbation", layers, settings.perturbations)
        bounds = self._listed("bound", layers, settings.bounds)
        custom = self._listed("evaluation", layers, settings.custom)
        self._check_names([*attacks, *perturbations, *bounds, *custom])
        # An override may take the list away from some cells, which then have nothing to add to.
        is_unperturbed = not settings.perturbations and "perturbations" not in merged(layers[1:])
        if settings.attention_shift and is_unperturbed:
            checker.report(locate(layers, ("attention_shift",)), "needs evaluation.perturbations.")
        corruptions = self._corruptions(perturbations, bounds)
        test_sets = dataset_entries(checker, locate(layers, ("test_sets",)), settings.test_sets)
        taken = RESERVED_NAMES | {e.display for e in (*attacks, *perturbations, *bounds, *custom)}
        for entry in test_sets:
            if entry.display in taken:
                checker.report(entry.location, f"the name {entry.display!r} is taken. Use `as`.")
            if entry.value.test_share not in (None, 1):
                checker.report((*entry.location, "test_share"), "a test set is scored whole.")
        transfers = self._transfers(layers, settings.transfer_to)
        return Scoring(
            settings,
            layers,
            attacks,
            perturbations,
            bounds,
            custom,
            corruptions,
            transfers,
            test_sets,
        )

    def _check_names(self, entries: Sequence[Entry[Component]]) -> None:
        seen, owners = set(), dict[str, str]()
        for entry in entries:
            identity = key_of(shown=entry.display, component=entry.value.identity)
            is_own_name = entry.value.kind == "bound" and entry.display == entry.name
            if entry.display in RESERVED_NAMES and not is_own_name:
                self._checker.report(entry.location, f"the name {entry.display!r} is reserved.")
            elif identity in seen or owners.setdefault(entry.display, entry.name) != entry.name:
                self._checker.report(entry.location, f"{entry.display} is listed twice.")
            seen.add(identity)

    def _corruptions(
        self, perturbations: Sequence[Entry[Component]], bounds: Sequence[Entry[Component]]
    ) -> dict[str, list[Entry[Component]]]:
        """By name: the grid's entries, or else the perturbation at its defaults."""
        known = self._catalogue.classes["perturbation"]
        corruptions = {}
        for bound in bounds:
            if not (name := getattr(bound.value.instance, "perturbation", None)):
                continue
            corruptions[name] = [entry for entry in perturbations if entry.display == name]
            if (
                not corruptions[name]
                and name in known
                and self._checker.one(known[name], Layer(bound.location, {}))
            ):
                component = self._catalogue.component("perturbation", name, {})
                corruptions[name] = [Entry(name, name, bound.location, component)]
            elif not corruptions[name]:
                hint = suggest(name, [*(entry.display for entry in perturbations), *known])
                place = (*bound.location, "perturbation")
                self._checker.report(place, f"unknown perturbation {name!r}. {hint}")
        return corruptions

    def _transfers(
        self, layers: Sequence[Layer], items: Sequence[Any]
    ) -> list[Entry[DatasetEntry]]:
        """A name may be that of one of the grid's own datasets."""
        place = locate(layers, ("transfer_to",))
        spelt_out = [
            self._datasets[item].value.model_dump(by_alias=True, exclude_none=True) | {"as": item}
            if isinstance(item, str) and item in self._datasets
            else item
            for item in items
        ]
        transfers = []
        for entry in dataset_entries(self._checker, place, spelt_out):
            known = self._datasets.setdefault(entry.display, entry)
            if known.value.model_dump(exclude={"display"}) != entry.value.model_dump(
                exclude={"display"}
            ):
                self._checker.report(
                    entry.location, f"another dataset is named {entry.display!r}. Use `as`."
                )
            transfers.append(known)
        return transfers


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

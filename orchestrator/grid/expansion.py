"""From a grid's lists, sweeps, `exclude` and `overrides` to its cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from orchestrator.common.errors import suggest
from orchestrator.grid.cells import TRAINING, Cell, Scoring
from orchestrator.grid.checker import Checker, Layer
from orchestrator.grid.components import Component, Plugin, read_plugin
from orchestrator.grid.document import Document, Location
from orchestrator.grid.entries import Entry, dataset_entries, model_entries
from orchestrator.grid.following import dotted_names, method_entries, with_leaders
from orchestrator.grid.schema import Check, Filter, GridFile, Override, SearchSettings
from orchestrator.grid.sections import MethodVariant, Sections, Variants
from search_spaces import Range, declared_space, learning_rates
from trainers import TrainingSettings

MAX_CELLS = 100_000
ALSO_FOR_NONE = {"max_length", "instruction", "precision"}
SMOKE_SEARCH = {"trials": 1, "min_clean": 0.0}

Applied = Sequence[tuple[Location, Override]]
EXAMPLES = 2
EPOCHS = 2  # some methods act between epochs
ATTACK_SECONDS, AUDIT_QUERIES = 60, 20
DRAWS = {"draws": 2, "deviations": 2}


class Place(NamedTuple):
    """A dataset, model and method's entry, for the seeds that have the same overrides."""

    dataset: Entry[Any]
    model: Entry[Any]
    method: Entry[Layer]
    seeds: list[int]
    applied: Applied


class Grid:
    """A checked grid. Raises one InputError that lists the faults."""

    def __init__(
        self, document: Document, smoke: bool = False, plugins: Mapping[str, Plugin] | None = None
    ) -> None:
        """`plugins` are the texts of its plug-ins, where they are not to be read from disk."""
        self.document, self.is_smoke = document, smoke
        self.checker = checker = Checker(document)
        file = checker.one(GridFile, Layer((), document.data))
        checker.stop_if_faulty()
        assert file is not None
        self.file = file
        self.name = file.name or document.name
        self.search = file.search
        if smoke and file.search:
            self.search = file.search.model_copy(update=SMOKE_SEARCH)

        self.catalogue, self.plugins = document.catalogue(), dict(plugins or {})
        for index, name in enumerate(file.plugins):
            with checker.at(("plugins", index)):
                self.plugins[name] = self.plugins.get(name) or read_plugin(document.path(name))
                self.catalogue.add_plugin(self.plugins[name])
        checker.stop_if_faulty()

        self.models = model_entries(checker, file.models)
        self.datasets = dataset_entries(checker, ("datasets",), file.datasets)
        self.methods, self._leaders = method_entries(checker, self.catalogue, file.methods)
        self._sections = Sections(checker, self.catalogue, self.datasets, bool(file.search))
        self.checks: list[tuple[Location, Check]] = self._listed(Check, "checks")
        self._exclude = self._listed(Filter, "exclude")
        self._overrides = self._listed(Override, "overrides")
        if len(set(file.seeds)) < len(file.seeds):
            checker.report(("seeds",), "a seed is listed twice.")
        classes = self.catalogue.classes["method"]
        checker.limit_sweeps(((classes[m.name], m.value) for m in self.methods), MAX_CELLS)
        # Also what overrides replace in every cell, and what a faulty entry would keep unchecked.
        for method in self.methods:
            self._sections.methods(method, self._method_layers(method, []))
        self._sections.trainings(self._layers("training", []))
        self._sections.scoring(self._layers("evaluation", []))
        self._sections.resources(self._layers("resources", []))
        checker.stop_if_faulty()
        self._check_names()
        self.cells = smoke_cells(self._expand()) if smoke else self._expand()
        if self.search and self.search.is_shared:
            self.cells = with_leaders(self.cells, checker)

    def is_baseline(self, cell: Cell, name: str | None = None) -> bool:
        """By its name in the tables; by its own only if nothing is shown under that name."""
        wanted = name or self.file.baseline or "finetune"
        is_shown = any(method.display == wanted for method in self.methods)
        if is_shown:
            return wanted == cell.method.display
        return wanted == cell.method.name and not cell.defence

    def _listed(self, model: Any, key: str) -> list[tuple[Location, Any]]:
        sections: list[tuple[Location, Any]] = []
        for index, item in enumerate(getattr(self.file, key)):
            if not isinstance(item, dict) or not item:
                self.checker.report((key, index), f"should set {' or '.join(model.model_fields)}.")
            elif section := self.checker.one(model, Layer((key, index), item)):
                sections.append(((key, index), section))
        return sections

    def _check_names(self) -> None:
        """A filter that names nothing in the grid is a typo."""
        axes: dict[str, Sequence[Entry[Any]]] = {
            "method": self.methods,
            "model": self.models,
            "dataset": self.datasets,
        }
        known: dict[str, list[Any]] = {
            axis: [name for entry in entries for name in (entry.display, entry.name)]
            for axis, entries in axes.items()
        } | {"seed": self.file.seeds}
        baseline, is_checkpoint = self.file.baseline, any(m.name == "none" for m in self.methods)
        is_checkpoint &= any(model.display == baseline for model in self.models)
        wanted: list[tuple[Location, str, Any]] = []
        if baseline and not is_checkpoint:
            wanted.append((("baseline",), "method", baseline))
        if self.search and self.search.reference not in (None, "finetune"):
            wanted.append((("search", "reference"), "method", self.search.reference))
        filters = self._exclude + [
            ((*at, "where"), o.where) for at, o in [*self._overrides, *self.checks]
        ]
        named = [((*at, axis), axis, n) for at, f in filters for axis, ns in f for n in ns or ()]
        for location, axis, name in [*wanted, *named]:
            if name not in known[axis]:
                hint = suggest(name, map(str, known[axis]))
                self.checker.report(location, f"the grid has no {axis} {name!r}. {hint}")

    def _expand(self) -> list[Cell]:
        places, count = [], 0
        for place in self._places():
            methods, trainings = self._variants(place)
            runs = len(place.seeds) + (self.search.trials if self.search else 0)
            count += len(methods) * len(trainings.points) * runs
            if count > MAX_CELLS:
                message = (
                    f"with this entry there are more than {MAX_CELLS:,} cells. Split the grid."
                )
                raise self.document.error(place.method.location, message)
            places.append(place)

        cells: dict[tuple[Any, ...], Cell] = {}
        for cell in (cell for place in places for cell in self._cells_at(place)):
            if cells.setdefault(tuple(cell.columns.values()), cell) is not cell:
                self.checker.report(
                    cell.method.location,
                    f"{cell.method.display} would run twice with the same settings. Remove the "
                    "repeated entry or swept value.",
                )
        self.checker.stop_if_faulty()
        if not cells:
            raise self.document.error(("exclude",), "leaves no cell to run.")
        return list(cells.values())

    def _places(self) -> Iterator[Place]:
        filters = [f for _, f in self._exclude] + [o.where for _, o in self._overrides]
        alike: dict[tuple[bool, ...], list[int]] = {}
        for seed in self.file.seeds:
            alike.setdefault(tuple(seed in (f.seed or ()) for f in filters), []).append(seed)
        for *entries, seeds in product(self.datasets, self.models, self.methods, alike.values()):
            dataset, model, method = entries
            if not any(
                where.matches(dataset, model, method, seeds[0]) for _, where in self._exclude
            ):
                applied = [
                    (at, override)
                    for at, override in self._overrides
                    if any(
                        override.where.matches(dataset, model, entry, seeds[0])
                        for entry in (method, self._leaders.get(method, method))
                    )
                ]
                yield Place(dataset, model, method, seeds, applied)

    def _own_overrides(self, method: Entry[Layer], applied: Applied) -> Applied:
        """Those of a row with `like` that its leader does not get."""
        names = {self._leaders[method].display, method.name}
        return [(at, o) for at, o in applied if o.where.method and not names & {*o.where.method}]

    def _method_layers(self, method: Entry[Layer], applied: Applied) -> list[Layer]:
        changes = {at: Layer((*at, "method"), override.method) for at, override in applied}
        if method not in self._leaders:
            return [method.value, *changes.values()]
        own = [changes.pop(at) for at, _ in self._own_overrides(method, applied)]
        # The empty layer makes its entry the owner of the combination.
        inherited = Layer(method.location, {}), self._leaders[method].value, *changes.values()
        return [*inherited, method.value, *own]

    def _like(self, place: Place) -> tuple[Location, frozenset[str]] | None:
        if not (leader := self._leaders.get(place.method)):
            return None
        fixed = set(dotted_names(place.method.value.values))
        for _, override in self._own_overrides(place.method, place.applied):
            fixed |= {*dotted_names(override.method), *dotted_names(override.training, TRAINING)}
        return leader.location, frozenset(fixed)

    def _variants(self, place: Place) -> tuple[list[MethodVariant], Variants]:
        layers = self._method_layers(place.method, place.applied)
        methods = self._sections.methods(place.method, layers)
        trainings = self._sections.trainings(self._layers("training", place.applied))
        if place.method.name == "none":
            kept = (type(t)(**t.model_dump(include=ALSO_FOR_NONE)) for t in trainings.points)
            trainings = Variants(list(dict.fromkeys(kept)), {})
        return methods, trainings

    def _cells_at(self, place: Place) -> Iterator[Cell]:
        methods, trainings = self._variants(place)
        scoring = self._sections.scoring(self._layers("evaluation", place.applied))
        resources = self._sections.resources(self._layers("resources", place.applied))
        if not (scoring and resources):
            return
        for seed, variant, training in product(place.seeds, methods, trainings.points):
            named = place.dataset, place.model, variant.method, seed, training, scoring, resources
            searched: tuple[Any, ...] = ()
            if self.search and (space := _space(variant, training, trainings.ranges, self.search)):
                searched = space, self.search.trials, True
            yield replace(Cell(*named, *searched), defence=variant.defence, like=self._like(place))

    def _layers(self, key: str, applied: Applied) -> tuple[Layer, ...]:
        changes = (Layer((*at, key), getattr(override, key)) for at, override in applied)
        return Layer((key,), getattr(self.file, key)), *changes


def _space(
    variant: MethodVariant,
    training: TrainingSettings,
    training_ranges: dict[str, Range],
    search: SearchSettings,
) -> dict[str, Range]:
    """The grid's ranges or else the method's own, and the learning rate."""
    method = variant.method.value
    if method.name == "none":
        return variant.ranges
    declared = declared_space(type(method.instance).search_space(method.settings), method.settings)
    rate = {f"{TRAINING}learning_rate": learning_rates(training.learning_rate)}
    space = (variant.ranges or declared) | training_ranges
    is_pinned = space and all(len(span.choices or ()) == 1 for span in space.values())
    return (space | rate | space if search.learning_rate and not is_pinned else space) or rate


def smoke_cells(cells: Sequence[Cell]) -> list[Cell]:
    """For each method's entry, model and dataset: its first seed and the ends of its sweeps."""
    entries: dict[tuple[Any, ...], list[Cell]] = {}
    for cell in cells:
        same = entries.setdefault((cell.dataset, cell.model, cell.method.location), [])
        if not same or cell.seed == same[0].seed:
            same.append(cell)
    shrunk_scoring = cache(_shrunk_scoring)
    kept = dict.fromkeys(same[end] for same in entries.values() for end in (0, -1))
    shrunk = (
        replace(cell, training=_shrunk_training(cell), scoring=shrunk_scoring(cell.scoring))
        for cell in kept
    )
    return list({tuple(cell.columns.values()): cell for cell in shrunk}.values())


def _shrunk_training(cell: Cell) -> Any:
    training = cell.training
    fewer = {
        "epochs": min(training.epochs, EPOCHS),
        "keep_best": 1,
        "posterior_epochs": min(training.posterior_epochs, 1),
    }
    return training.model_copy(update=fewer) if cell.trains else training


def _shrunk_scoring(scoring: Scoring) -> Scoring:
    def changed(entry: Entry[Component], **settings: Any) -> Entry[Component]:
        return replace(entry, value=replace(entry.value, settings=entry.value.settings | settings))

    queries = min(scoring.settings.audit_queries, AUDIT_QUERIES)
    return replace(
        scoring,
        settings=scoring.settings.model_copy(
            update={"examples": EXAMPLES, "audit_queries": queries}
        ),
        attacks=[changed(entry, timeout=ATTACK_SECONDS) for entry in scoring.attacks],
        bounds=[changed(e, **DRAWS) if e.name == "certificate" else e for e in scoring.bounds],
    )

"""From a grid's lists, sweeps, `exclude` and `overrides` to its cells."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, TypeVar

from orchestrator.components import Catalogue, Component, Kind
from orchestrator.errors import suggest
from orchestrator.grid.cells import Cell, Scoring
from orchestrator.grid.checker import Checker, Layer, locate
from orchestrator.grid.document import Document, Location
from orchestrator.grid.entries import Entry, component_entries, dataset_entries, model_entries
from orchestrator.grid.schema import (
    EvaluationSettings,
    Filter,
    GridFile,
    Override,
    ResourceSettings,
)
from orchestrator.keys import key_of
from trainers import TrainingSettings

MAX_CELLS = 100_000
OTHER_EVALUATIONS = {"training", "clean", "all_attacks", "audited", "s2r2", "certificate"}
ALSO_FOR_NONE = {"max_length", "instruction", "precision"}
Checked = TypeVar("Checked")


class Grid:
    """A checked grid. Raises one InputError that lists the faults."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.checker = checker = Checker(document)
        self._checked: dict[tuple[Any, ...], Any] = {}
        file = checker.one(GridFile, Layer((), document.data))
        checker.stop_if_faulty()
        assert file is not None
        self.file = file
        self.name = file.name or document.name

        self.catalogue = Catalogue()
        for index, name in enumerate(file.plugins):
            with checker.at(("plugins", index)):
                self.catalogue.add_plugin(document.path(name))
        checker.stop_if_faulty()

        self.models = model_entries(checker, file.models)
        self.datasets = dataset_entries(checker, file.datasets)
        self.methods = component_entries(
            checker, self.catalogue, "method", ("methods",), file.methods
        )
        self._exclude = self._sections(Filter, "exclude")
        self._overrides = self._sections(Override, "overrides")
        if len(set(file.seeds)) < len(file.seeds):
            checker.report(("seeds",), "a seed is listed twice.")
        # Also what overrides replace in every cell, and what a faulty entry would keep unchecked.
        for method in self.methods:
            self._components("method", method, (method.value,))
        self._training(self._layers("training", []))
        self._scoring(self._layers("evaluation", []))
        self._resources(self._layers("resources", []))
        checker.stop_if_faulty()

        self._check_names()
        self.cells = self._expand()
        checker.stop_if_faulty()

    def _sections(self, model: Any, key: str) -> list[tuple[Location, Any]]:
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
        wanted = [(("baseline",), "method", self.file.baseline)] if self.file.baseline else []
        filters = self._exclude + [((*at, "where"), o.where) for at, o in self._overrides]
        named = [((*at, axis), axis, n) for at, f in filters for axis, ns in f for n in ns or ()]
        for location, axis, name in [*wanted, *named]:
            if name not in known[axis]:
                hint = suggest(name, map(str, known[axis]))
                self.checker.report(location, f"the grid has no {axis} {name!r}. {hint}")

    def _expand(self) -> list[Cell]:
        cells: dict[tuple[Any, ...], Cell] = {}
        for place in product(self.datasets, self.models, self.methods, self.file.seeds):
            for cell in self._cells_at(*place):
                if cells.setdefault(tuple(cell.columns.values()), cell) is not cell:
                    self.checker.report(
                        cell.method.location,
                        f"{cell.method.display} would run twice with the same settings. Remove the "
                        "repeated entry or swept value.",
                    )
                if len(cells) > MAX_CELLS:
                    raise self.document.error((), f"more than {MAX_CELLS:,} cells. Split the grid.")
        self.checker.stop_if_faulty()
        if not cells:
            raise self.document.error(("exclude",), "leaves no cell to run.")
        return list(cells.values())

    def _cells_at(
        self, dataset: Entry[Any], model: Entry[Any], method: Entry[Layer], seed: int
    ) -> Iterator[Cell]:
        names: dict[str, set[Any]] = {
            "dataset": {dataset.display, dataset.name},
            "model": {model.display, model.name},
            "method": {method.display, method.name},
            "seed": {seed},
        }

        def matches(where: Filter) -> bool:
            return all(wanted is None or names[axis] & set(wanted) for axis, wanted in where)

        if any(matches(where) for _, where in self._exclude):
            return
        applied = [(at, override) for at, override in self._overrides if matches(override.where)]
        changes = (Layer((*at, "method"), override.method) for at, override in applied)
        variants = self._components("method", method, (method.value, *changes))
        trainings = self._training(self._layers("training", applied))
        if method.name == "none":
            kept = (training.model_dump(include=ALSO_FOR_NONE) for training in trainings)
            trainings = list(dict.fromkeys(map(TrainingSettings.model_validate, kept)))
        scoring = self._scoring(self._layers("evaluation", applied))
        resources = self._resources(self._layers("resources", applied))
        if scoring and resources:
            for variant, training in product(variants, trainings):
                yield Cell(dataset, model, variant, seed, training, scoring, resources)

    def _layers(self, key: str, applied: Sequence[tuple[Location, Override]]) -> tuple[Layer, ...]:
        changes = (Layer((*at, key), getattr(override, key)) for at, override in applied)
        return Layer((key,), getattr(self.file, key)), *changes

    def _once(self, layers: Sequence[Layer], check: Callable[[], Checked]) -> Checked:
        """Thousands of cells share a few combinations of layers."""
        key = (layers[0].location, *(layer.location for layer in layers[1:] if layer.values))
        if key not in self._checked:
            self._checked[key] = check()
        return self._checked[key]

    def _components(
        self, kind: Kind, entry: Entry[Layer], layers: Sequence[Layer]
    ) -> list[Entry[Component]]:
        def check() -> list[Entry[Any]]:
            points = self.checker.swept(self.catalogue.classes[kind][entry.name], *layers)
            made = [self.catalogue.component(kind, entry.name, point) for point, _ in points]
            return [Entry(entry.display, entry.name, entry.location, each) for each in made]

        return self._once(layers, check)

    def _training(self, layers: Sequence[Layer]) -> list[TrainingSettings]:
        return self._once(
            layers, lambda: [s for _, s in self.checker.swept(TrainingSettings, *layers)]
        )

    def _resources(self, layers: Sequence[Layer]) -> ResourceSettings | None:
        return self._once(layers, lambda: self.checker.one(ResourceSettings, *layers))

    def _scoring(self, layers: tuple[Layer, ...]) -> Scoring | None:
        def check() -> Scoring | None:
            if not (settings := self.checker.one(EvaluationSettings, *layers)):
                return None
            at = locate(layers, ("attacks",))
            entries = component_entries(
                self.checker, self.catalogue, "attack", at, settings.attacks
            )
            attacks = [a for e in entries for a in self._components("attack", e, (e.value,))]
            seen = set()
            for attack in attacks:
                identity = key_of(shown=attack.display, attack=attack.value.identity)
                if attack.display in OTHER_EVALUATIONS:
                    self.checker.report(
                        attack.location, f"the name {attack.display!r} is reserved."
                    )
                elif identity in seen:
                    self.checker.report(attack.location, f"{attack.display} is listed twice.")
                seen.add(identity)
            return Scoring(settings, attacks, layers)

        return self._once(layers, check)

"""A grid with its data read, its models pinned and its units keyed."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.common.errors import InputError
from orchestrator.common.pins import Pins
from orchestrator.data.dataset import Dataset
from orchestrator.grid.cells import Cell
from orchestrator.grid.entries import Entry
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import DatasetEntry, ModelEntry, ResourceSettings
from orchestrator.models.replies import SAMPLED_TEXTS
from orchestrator.models.units import Model
from orchestrator.planning.automatic import Automatic
from orchestrator.planning.cells import CellPlanner, PlannedCell, with_late_evaluations
from orchestrator.planning.checks import validate_checks
from orchestrator.planning.inputs import Inputs
from orchestrator.planning.model_checks import prompted_columns
from orchestrator.planning.scores import language_flags
from orchestrator.planning.searches import Search, SearchPlanner
from orchestrator.store.store import Store


@dataclass(frozen=True)
class Study:
    grid: Grid
    out: Path
    store: Store
    pins: Pins
    inputs: Inputs
    planner: CellPlanner
    cells: list[PlannedCell] = field(default_factory=list)
    searches: list[Search] = field(default_factory=list)
    restores_weights: bool = False
    """Cells whose weights are gone are trained again, even if their scores are all there."""

    @property
    def datasets(self) -> dict[str, Dataset]:
        """By name: those of the grid, those that it transfers to, and its test sets."""
        test_sets = self.planner.test_sets.items()
        named = {f"{entry.display}, a test set for {n}": data for (n, entry), data in test_sets}
        return self.planner.datasets | named

    @property
    def models(self) -> dict[str, Model]:
        return self.planner.models

    @property
    def notes(self) -> list[str]:
        notes = [f"{name}: {note}" for name, data in self.datasets.items() for note in data.notes]
        trained_on = {cell.dataset for cell in self.grid.cells if cell.trains}
        for entry in _datasets(self.grid):
            is_cut = Path(entry.value.path or "").suffix and not entry.value.test_share
            if is_cut and entry not in trained_on and not self.grid.is_smoke:
                count = len(self.datasets[entry.display].splits["test"])
                notes.append(
                    f"{entry.display}: nothing trains on it, and only its {count:,} test rows are "
                    "scored. `test_share: 1` in its entry scores all of them."
                )
        first_seeds = {cell.cell.apart_from_seed: cell for cell in self.cells}.values()
        flags = (flag for cell in first_seeds for flag in language_flags(cell))
        return [*notes, *dict.fromkeys(f"{flag.dataset}: {flag.message}" for flag in flags)]

    @property
    def trial_count(self) -> int:
        return sum(search.settings.trials for search in self.searches)

    @property
    def open_trials(self) -> list[PlannedCell]:
        return [cell for search in self.searches for cell in search.open_cells]

    @property
    def awaited_runs(self) -> dict[PlannedCell, int]:
        """The cells that wait for a search. Each counts for itself, and one of a search's cells
        also for its trials after the open batch."""
        runs = {cell: 1 for cell in self.cells if cell.cell.awaits_search}
        for search in self.searches:
            if (first := self.cells_of(search)[0]) in runs:
                runs[first] += search.settings.trials - len(search.trials)
        return runs

    def cells_of(self, search: Search) -> list[PlannedCell]:
        """Those that take their settings from it, its own row's first."""
        return self._by_template[search.template.apart_from_seed]

    @cached_property
    def _by_template(self) -> dict[object, list[PlannedCell]]:
        cells: dict[object, list[PlannedCell]] = defaultdict(list)
        pairs = zip(self.grid.cells, self.cells, strict=True)
        for template, planned in sorted(pairs, key=lambda pair: bool(pair[0].leader)):
            cells[(template.leader or template).apart_from_seed].append(planned)
        return cells

    def refreshed(self) -> "Study":
        """Planned against the store as it now is: searches go on, and audits see new texts."""
        grid, checker = self.grid, self.grid.checker
        searches = self._searches()
        cells, winners = [], {}
        for cell in grid.cells:
            searched = (cell.leader or cell).apart_from_seed
            with checker.at(cell.method.location):
                if cell.awaits_search and (values := searches[searched].winner):
                    if cell.apart_from_seed not in winners:
                        winners[cell.apart_from_seed] = _with_winner(cell, values)
                    cell = replace(winners[cell.apart_from_seed], seed=cell.seed)
                cells.append(self.planner.plan(cell))
        checker.stop_if_faulty()
        return replace(
            self, cells=with_late_evaluations(cells, self.store), searches=[*searches.values()]
        )

    def _searches(self) -> dict[object, Search]:
        grid, checker = self.grid, self.grid.checker
        if not grid.search:
            return {}
        templates: dict[object, Cell] = {}
        for cell in grid.cells:
            if cell.awaits_search and not cell.leader:
                templates.setdefault(cell.apart_from_seed, cell)
        planner = SearchPlanner(grid.search, self.planner, self.store)
        for template in templates.values():
            with checker.at(template.method.location):
                planner.check_space(template)
        checker.stop_if_faulty()
        for template in templates.values():
            with checker.at(("search", "objective")):
                planner.objective(template)
        checker.stop_if_faulty()
        baselines = [cell for cell in grid.cells if grid.is_baseline(cell, grid.search.reference)]
        return {key: planner.replay(template, baselines) for key, template in templates.items()}


def _with_winner(cell: Cell, values: Mapping[str, Any]) -> Cell:
    try:
        return cell.with_values({name: values[name] for name in cell.space})
    except ValidationError as error:
        raise InputError(
            f"its own settings do not go with those that the search chose, {values}: "
            f"{error.errors()[0]['msg']}. Set those in its entry too."
        ) from None


def prepare_study(
    grid: Grid,
    out: Path,
    store: Store,
    pins: Pins,
    inputs: Inputs,
    auto_precision: Callable[[ResourceSettings], str],
    planning: type[CellPlanner] = CellPlanner,
) -> Study:
    """Check all that can be checked without training, and write nothing."""
    checker = grid.checker
    datasets, models = {}, dict[str, Model]()
    largest_batch = max(cell.training.batch_size for cell in grid.cells) if grid.is_smoke else None
    first_seeds = {cell.apart_from_seed: cell for cell in grid.cells}.values()
    shown = {name for cell in first_seeds for name in prompted_columns(cell)}

    def with_columns(entry: DatasetEntry) -> DatasetEntry:
        return entry.model_copy(update={"columns": sorted({*entry.columns, *shown})})

    for data in _datasets(grid):
        with checker.at(data.location):
            datasets[data.display] = inputs.dataset(with_columns(data.value), largest_batch)
    test_sets: dict[tuple[str, Entry[DatasetEntry]], Dataset] = {}
    for name, scoring in dict.fromkeys((cell.dataset.display, cell.scoring) for cell in grid.cells):
        for entry in scoring.test_sets if name in datasets else ():
            with checker.at(entry.location):
                whole = _as_test_set(with_columns(entry.value), datasets[name])
                test_sets[name, entry] = inputs.dataset(
                    whole, largest_batch, whole.labels != entry.value.labels
                )
    first_datasets = {cell.model: cell.dataset for cell in reversed(grid.cells)}
    for model in dict.fromkeys(cell.model for cell in grid.cells):
        with checker.at(model.location):
            if isinstance(model.value, ModelEntry):
                models[model.display] = inputs.model(model.value)
            elif dataset := datasets.get(first_datasets[model].display):
                rows = dataset.splits["test"]
                texts = [rows.row(each).text for each in rows.sampling_order[:SAMPLED_TEXTS]]
                models[model.display] = inputs.sourced(model.value, texts, store)
    checker.stop_if_faulty()
    planner = planning(grid, inputs, datasets, models, Automatic(pins, auto_precision), test_sets)
    study = Study(grid, out, store, pins, inputs, planner).refreshed()
    validate_checks(grid, study.cells)
    checker.stop_if_faulty()
    return study


def _as_test_set(entry: DatasetEntry, dataset: Dataset) -> DatasetEntry:
    """Where the dataset numbers its classes, a test set's codes are read by the same numbers."""
    is_named = dataset.labels != tuple(map(str, range(len(dataset.labels))))
    inherits = entry.path and dataset.coded and is_named and not entry.labels
    labels = {"labels": list(dataset.labels), "first_code": dataset.first_code} if inherits else {}
    return entry.model_copy(update={"test_share": 1} | labels)


def _datasets(grid: Grid) -> list[Entry[DatasetEntry]]:
    scorings = dict.fromkeys(cell.scoring for cell in grid.cells)
    transfers = [entry for scoring in scorings for entry in scoring.transfers]
    return list(dict.fromkeys([*(cell.dataset for cell in grid.cells), *transfers]))

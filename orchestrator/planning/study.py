"""A grid with its data read, its models pinned and its units keyed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

from orchestrator.data.dataset import Dataset, load_dataset
from orchestrator.grid.cells import Cell
from orchestrator.grid.expansion import Grid
from orchestrator.hub import Pretrained, find_pretrained
from orchestrator.pins import Pins
from orchestrator.planning.evaluations import EvaluationPlanner, Sampled
from orchestrator.planning.model_checks import check_fit, output_labels
from orchestrator.planning.segmentation import Segmentation, plan_segmentation
from orchestrator.planning.units import Target, Training
from orchestrator.store.store import Store, TrainedCell, is_decided
from trainers.settings import SUMMARISATION


@dataclass(frozen=True, eq=False)
class PlannedCell:
    cell: Cell
    dataset: Dataset
    untrained: Target
    training: Training | None
    """None where the model is scored as it is."""
    evaluations: list[Sampled]
    segmentation: Segmentation | None

    @cached_property
    def key(self) -> str:
        return (self.training or self.untrained).key

    def trained(self, store: Store) -> TrainedCell | None:
        return store.cell(self.key) if self.training else None

    def targets(self, trained: TrainedCell | None) -> list[Target]:
        """The weights to score; none while training is missing."""
        base = self.untrained
        if not trained:
            return [] if self.training else [base]
        return [
            replace(base, checkpoint=f"{trained.folder}/{name}", weights=weights)
            for name, weights in trained.checkpoints.items()
        ]

    def unevaluated(self, store: Store, targets: Iterable[Target]) -> dict[Target, list[Sampled]]:
        """The examples that have no decided record yet."""
        missing: dict[Target, list[Sampled]] = {}
        for target in targets:
            for evaluation, ids in self.evaluations:
                records = store.records(evaluation.key(target))
                if open_ids := [i for i in ids if not is_decided(records.get(i))]:
                    missing.setdefault(target, []).append(Sampled(evaluation, open_ids))
        return missing


@dataclass(frozen=True)
class Study:
    grid: Grid
    out: Path
    store: Store
    pins: Pins
    datasets: dict[str, Dataset]
    models: dict[str, Pretrained]
    cells: list[PlannedCell]

    @property
    def notes(self) -> list[str]:
        return [f"{name}: {note}" for name, data in self.datasets.items() for note in data.notes]


def prepare_study(
    grid: Grid, out: Path, store: Store, pins: Pins, gpu_precision: Callable[[], str]
) -> Study:
    """Check all that can be checked without training, and write nothing."""
    checker, resolve = grid.checker, grid.document.path
    datasets, models = {}, {}
    for data in dict.fromkeys(cell.dataset for cell in grid.cells):
        with checker.at(data.location):
            datasets[data.display] = load_dataset(data.value, resolve, pins)
    for model in dict.fromkeys(cell.model for cell in grid.cells):
        with checker.at(model.location):
            entry = model.value
            models[model.display] = find_pretrained(
                entry.path, resolve(entry.path), pins, entry.revision, entry.allow_pickle
            )
    checker.stop_if_faulty()

    planner = EvaluationPlanner(checker, pins)
    segmentation = cache(partial(plan_segmentation, resolve=resolve, pins=pins))

    def plan(cell: Cell) -> PlannedCell:
        dataset, model = datasets[cell.dataset.display], models[cell.model.display]
        check_fit(cell, model.config, dataset)
        labels, task = output_labels(cell, model.config, dataset), dataset.task
        settings, train_rows = cell.training.for_task(task), dataset.splits["train"]
        if settings.precision == "auto" and (cell.trains or task == SUMMARISATION):
            precision = "fp32" if cell.resources.gpus == 0 else pins.gpu_precision(gpu_precision)
            settings = settings.model_copy(update={"precision": precision})
        segmenter = cell.method.value.instance.segmenting_model()
        cuts = segmentation(segmenter, train_rows, settings.max_examples) if segmenter else None
        training = Training(
            cell.method.value,
            settings,
            model,
            labels,
            train_rows.digest,
            dataset.splits["validation"].digest,
            cell.seed,
            task,
            cuts.key if cuts else None,
        )
        untrained = Target(model, labels, settings.max_length)
        if task == SUMMARISATION:
            bf16 = settings.precision == "bf16"
            untrained = replace(untrained, task=task, instruction=settings.instruction, bf16=bf16)
        evaluations = planner.plan(cell.scoring, dataset, cell.dataset.display)
        return PlannedCell(
            cell, dataset, untrained, training if cell.trains else None, evaluations, cuts
        )

    cells = []
    for cell in grid.cells:
        with checker.at(cell.method.location):
            cells.append(plan(cell))
    checker.stop_if_faulty()
    return Study(grid, out, store, pins, datasets, models, cells)

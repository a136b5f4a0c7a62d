"""A cell with its units: what to train, and what to do with the weights."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from evaluators.models.prompts import QUESTION
from orchestrator.common.errors import InputError
from orchestrator.data.dataset import Dataset, SplitRef
from orchestrator.evaluations.computation import Job, with_inputs
from orchestrator.evaluations.evaluation import Evaluation
from orchestrator.evaluations.kinds import KINDS, Planning, plan_evaluations
from orchestrator.evaluations.request import Request, Trained
from orchestrator.evaluations.segments import segmentation
from orchestrator.grid.cells import Cell, Scoring
from orchestrator.grid.entries import Entry
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import DatasetEntry, Split
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import (
    LOADER_VERSION,
    ComponentRef,
    Model,
    ModelRef,
    Resource,
    Training,
)
from orchestrator.planning.automatic import Automatic, decoding_of, tokens_read
from orchestrator.planning.components import ComponentPlanner, find_resource
from orchestrator.planning.inputs import Inputs
from orchestrator.planning.model_checks import (
    check_fit,
    check_transfer,
    output_labels,
    threshold_of,
)
from orchestrator.store.store import Store, TrainedCell
from orchestrator.tasks import TaskSpec
from search_spaces.tuner import reachable_points
from trainers import Decoding, TrainingSettings


@dataclass(frozen=True, eq=False)
class PlannedCell:
    cell: Cell
    dataset: Dataset
    untrained: ModelRef
    training: Training | None
    """None where the model is scored as it is."""
    evaluations: dict[Evaluation, Sequence[str]]
    """Each with the ids of the examples that are reported."""
    prerequisites: tuple[Job, ...]
    """What must be stored before it trains."""

    @cached_property
    def key(self) -> str:
        return (self.training or self.untrained).key

    @property
    def task(self) -> TaskSpec:
        return self.untrained.task.instance

    @property
    def clean(self) -> Evaluation:
        """Its evaluation on the unaltered text of its own dataset."""
        name = self.cell.dataset.display
        return next(e for e in self.evaluations if e.is_clean and e.part.dataset == name)

    def only(self, *evaluations: Evaluation) -> "PlannedCell":
        return replace(self, evaluations={e: self.evaluations[e] for e in evaluations})

    def trained(self, store: Store) -> TrainedCell | None:
        """Trained again after pruning, a cell may have other weights. Until those have been
        scored, the old scores stand; and a trial keeps its first, which steered its search."""
        commits = store.commits(self.key) if self.training and not self.cell.awaits_search else []
        if len(commits) < 2:
            return next(iter(commits), None)
        is_trial = self.clean.part.split == "validation"
        preferred = commits if is_trial else reversed(commits)
        return next((each for each in preferred if self._is_scored(each, store)), commits[-1])

    def _is_scored(self, trained: TrainedCell, store: Store) -> bool:
        jobs = (job for target in self.targets(trained) for job in self.jobs(target))
        return not any(job.lacks_records(store) for job in jobs if not job.evaluation.is_late)

    def targets(self, trained: TrainedCell | None) -> list[ModelRef]:
        """The weights to score; none while training is missing."""
        if trained:
            return self.untrained.at_checkpoints(trained)
        return [] if self.training else [self.untrained]

    def jobs(self, target: ModelRef) -> list[Job]:
        """All that is stored for its evaluations, each after its inputs."""
        jobs: dict[tuple[str, int], Job] = {}
        for evaluation, ids in self.evaluations.items():
            for job in with_inputs(Job(target, evaluation, ids)):
                jobs.setdefault((job.key, len(job.ids)), job)
        return list(jobs.values())


class CellPlanner:
    """Thousands of cells share a few datasets, models and `evaluation` sections."""

    kinds: Sequence[Planning] = KINDS
    loader_version: int | None = LOADER_VERSION

    def __init__(
        self,
        grid: Grid,
        inputs: Inputs,
        datasets: dict[str, Dataset],
        models: dict[str, Model],
        automatic: Automatic,
        test_sets: dict[tuple[str, Entry[DatasetEntry]], Dataset],
    ) -> None:
        self.datasets, self.models, self.test_sets = datasets, models, test_sets
        self._checker, self._inputs, self._automatic = grid.checker, inputs, automatic
        self._search = grid.search
        self._components = ComponentPlanner(grid.catalogue, inputs)
        self._evaluations = cache(self._plan_evaluations)
        self._segmentation = cache(self._plan_segmentation)
        self._first_seeds: dict[tuple[object, ...], PlannedCell] = {}

    def plan(self, cell: Cell, split: Split = "test") -> PlannedCell:
        """On `validation`, for a search's trials, there is no transfer, certificate or audit."""
        if not (first := self._first_seeds.get((cell.apart_from_seed, split))):
            first = self._first_seeds[cell.apart_from_seed, split] = self._plan(cell, split)
        training = first.training and replace(first.training, seed=cell.seed)
        return replace(first, cell=cell, training=training)

    def _plan(self, cell: Cell, split: Split) -> PlannedCell:
        name, model = cell.dataset.display, self.models[cell.model.display]
        dataset = self.datasets[name]
        if (cell.trains or cell.space) and not dataset.splits["train"]:
            raise InputError(
                f"{name} has only test rows, so {cell.method.display} has nothing to train or tune "
                "on. Give it a train split, or list it under evaluation.test_sets."
            )
        task, scorer = self._components.task(cell, dataset)
        check_fit(cell, model, dataset, task.instance)
        labels = output_labels(cell, model.config, dataset)
        settings = self._automatic.settings(cell, task.instance, model.config)
        if scorer and scorer.instance.is_short and not settings.instruction:
            question = QUESTION.format("{context}\n\n" if "context" in dataset.fields else "")
            settings = settings.model_copy(update={"instruction": question})

        cuts = None
        if segmenter := cell.method.value.instance.segmenting_model():
            cuts = self._segmentation(
                segmenter, name, settings.max_examples, settings.prior_fraction
            )
        training, template = None, self.loader_version
        if cell.trains and isinstance(model, Pretrained):
            training = Training(
                method=cell.method.value,
                settings=settings,
                model=model,
                labels=labels,
                train_rows=dataset.splits["train"].digest,
                validation_rows=dataset.splits["validation"].digest,
                seed=cell.seed,
                task=task,
                segments=cuts.key if cuts else None,
                workers=cell.resources.workers,
                tools=self._components.tools(cell),
                loader_version=template,
            )
        length, defences = tokens_read(cell, dataset, model.config), self._components.defences(cell)
        untrained = ModelRef(
            model, labels, length, task=task, defences=defences, loader_version=template
        )
        untrained = replace(untrained, threshold=threshold_of(cell, model, dataset))
        if task.instance.writes:
            bf16 = settings.precision == "bf16"
            untrained = replace(untrained, instruction=settings.instruction, bf16=bf16)

        candidates = 1
        if cell.trials and self._search:
            candidates = reachable_points(
                (cell.leader or cell).space, cell.trials, self._search.sampler
            )
        trained = Trained(bool(settings.lora), settings.prior_fraction, candidates)
        decoding = decoding_of(cell, dataset, model.config)
        evaluations = self._evaluations(
            cell.scoring, name, split, untrained, trained if cell.trains else None, decoding, scorer
        )
        return PlannedCell(cell, dataset, untrained, training, evaluations, (cuts,) if cuts else ())

    def _plan_evaluations(
        self,
        scoring: Scoring,
        name: str,
        split: Split,
        target: ModelRef,
        trained: Trained | None,
        decoding: Decoding,
        scorer: ComponentRef | None,
    ) -> dict[Evaluation, Sequence[str]]:
        others = [e.display for e in scoring.transfers if e.display != name and split == "test"]
        for other in others:
            check_transfer(name, self.datasets[name], other, self.datasets[other])
        test_sets = {entry.display: self.test_sets[name, entry] for entry in scoring.test_sets}
        for other, rows in test_sets.items():
            check_transfer(name, self.datasets[name], other, rows, "test_sets")
        train = SplitRef.of(name, self.datasets[name], "train")
        evaluations: dict[Evaluation, Sequence[str]] = {}
        for scored in (name, *others):
            part = SplitRef.of(scored, self.datasets[scored], split)
            request = Request(scoring, part, train, target, trained, self._checker, self._resource)
            request.test_sets, request.decoding, request.scorer = test_sets, decoding, scorer
            evaluations |= plan_evaluations(request, self.kinds)
        return evaluations

    def _resource(self, kind: str, name: str, allow_pickle: bool = False) -> Resource:
        return find_resource(kind, name, self._inputs, allow_pickle)

    def _plan_segmentation(
        self, segmenter: str, name: str, max_examples: int | None, prior_fraction: float | None
    ) -> Job:
        try:
            model = self._resource("segmenter", segmenter)
        except InputError as error:
            raise InputError(f"the segmenter is `punctuation` or a T5 model. {error}") from None
        sampling = TrainingSettings(max_examples=max_examples, prior_fraction=prior_fraction)
        return segmentation(model, SplitRef.of(name, self.datasets[name], "train"), sampling)


def with_late_evaluations(cells: list[PlannedCell], store: Store) -> list[PlannedCell]:
    """Completes the evaluations whose keys depend on what other cells have stored."""
    late: dict[type[Evaluation], list[Evaluation]] = defaultdict(list)
    for evaluation in dict.fromkeys(e for cell in cells for e in cell.evaluations if e.is_late):
        late[type(evaluation)].append(evaluation)
    if not late:
        return cells
    jobs = [
        Job(target, evaluation, ids)
        for cell in cells
        for target in cell.targets(cell.trained(store))
        for evaluation, ids in cell.evaluations.items()
    ]
    completed: dict[Evaluation, Evaluation] = {}
    for kind, evaluations in late.items():
        completed.update(kind.completed(evaluations, jobs, store))
    return [
        replace(c, evaluations={completed.get(e, e): ids for e, ids in c.evaluations.items()})
        for c in cells
    ]

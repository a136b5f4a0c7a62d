"""What a study still has to compute, judged from the store alone."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from orchestrator.evaluations.computation import Computation, Job
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import NO_MODEL, ComponentRef, ModelRef, parts_of
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.components import check_downloads
from orchestrator.planning.study import Study
from orchestrator.store.store import Store


class OpenJobFinder:
    """Finds what is open. Work that all cells share is looked up until it is found done."""

    def __init__(self, store: Store, attempted: Collection[str] = ()) -> None:
        self._store, self._attempted = store, attempted
        self._done: set[str] = set()

    def open_among(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            if job.name in self._done or job.name in self._attempted:
                continue
            if (job := job._replace(done=job.decided(self._store))).open_ids:
                yield job
            elif job.target is NO_MODEL:
                self._done.add(job.name)

    def open_jobs(self, cell: PlannedCell, targets: Iterable[ModelRef]) -> list[Job]:
        return [job for target in targets for job in self.open_among(cell.jobs(target))]


@dataclass(frozen=True)
class PendingWork:
    untrained: list[PlannedCell] = field(default_factory=list)
    unevaluated: dict[PlannedCell, list[Job]] = field(default_factory=dict)
    """Trained, with examples left to score."""

    @classmethod
    def of(cls, study: Study, attempted: Collection[str] = ()) -> "PendingWork":
        """`attempted` names what this run has tried already, and does not try again."""
        pending, finder = cls(), OpenJobFinder(study.store, attempted)
        for cell in [*study.open_trials, *study.cells]:
            if cell.cell.awaits_search:
                continue
            trained = cell.trained(study.store)
            targets = cell.targets(trained)
            jobs, must_train = finder.open_jobs(cell, targets), not targets
            if trained and not trained.has_weights:
                # Another try at an undecided example is not worth a training.
                lacking = (j for j in jobs if j.needs_weights and j.lacks_records(study.store))
                must_train = study.restores_weights or any(lacking)
                jobs = [job for job in jobs if not job.needs_weights]
            if must_train and cell.key not in attempted:
                pending.untrained.append(cell)
            elif jobs and not must_train:
                pending.unevaluated[cell] = jobs
        # Rows that share weights, such as a defended one, must go on sharing them.
        listed, keys = set(pending.untrained), {cell.key for cell in pending.untrained}
        for cell in study.cells:
            if cell.key in keys and cell not in listed and not cell.cell.awaits_search:
                pending.unevaluated.pop(cell, None)
                pending.untrained.append(cell)
        return pending

    def has_lost_weights(self, store: Store) -> bool:
        """Whether another study has pruned any that it counts on."""
        scored = self.unevaluated.items()
        keys = {cell.key for cell, jobs in scored if any(job.needs_weights for job in jobs)}
        return not all(map(store.has_weights, keys))

    def __bool__(self) -> bool:
        return bool(self.untrained or self.unevaluated)

    @property
    def cells(self) -> list[PlannedCell]:
        return [*self.untrained, *self.unevaluated]

    @property
    def jobs(self) -> list[Job]:
        return [job for jobs in self.unevaluated.values() for job in jobs]

    @property
    def is_only_late(self) -> bool:
        return not self.untrained and all(job.evaluation.is_late for job in self.jobs)


def downloads_of(cells: Iterable[PlannedCell], fetch: bool) -> list[str]:
    """The word lists and taggers yet to be downloaded. With `fetch`, gets them and all models."""
    cells = list(cells)
    users: dict[Computation | ComponentRef, None] = {}
    for cell in {cell.cell.apart_from_seed: cell for cell in cells}.values():
        jobs = (*cell.prerequisites, *cell.jobs(cell.untrained))
        tools = cell.training.tools.values() if cell.training else ()
        users |= dict.fromkeys(
            (*(job.evaluation for job in jobs), *tools, *cell.untrained.defences)
        )
    missing = check_downloads(users, fetch)
    for model in {cell.untrained.model for cell in cells}:
        if isinstance(model, Pretrained):
            model.check_tokenizer()
        for part in parts_of(model) if fetch else ():
            if isinstance(part, Pretrained) and part.revision:
                part.folder()
    return missing

"""Running a study in rounds: start the units whose inputs are stored, then plan again."""

import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from orchestrator.common.progress import Progress
from orchestrator.evaluations.computation import Job
from orchestrator.execution.capacity import Capacity, ResourceRequest
from orchestrator.execution.executor import Executor, TrainingJob
from orchestrator.execution.gpu_needs import actor_memory, check_gpus
from orchestrator.execution.scheduler import Attempts, EvaluationScheduler
from orchestrator.execution.shards import ActorKind
from orchestrator.execution.worker import OUT_OF_MEMORY
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.estimates import Costs, training_work
from orchestrator.planning.names import study_names
from orchestrator.planning.pending import OpenJobFinder, PendingWork
from orchestrator.planning.record import hold_cells, save_record
from orchestrator.planning.study import Study
from orchestrator.store.store import Failure

SECONDS_BETWEEN_NODE_CHECKS = 10


def run_rounds(
    study: Study,
    pending: PendingWork,
    executor: Executor,
    progress: Progress,
    on_tick: Callable[[Study], None],
    newly_trained: set[str],
) -> Study:
    """The study as it stands at the end. A search takes a round per batch, an audit one more."""
    attempts, costs = Attempts(), Costs.read(study.out)
    scratch, pool = f"scratch/{uuid.uuid4().hex[:12]}", None
    executor.start(study)
    try:
        while pending:
            check_gpus(pending, executor.devices(), executor.capacity())
            tick = partial(on_tick, study)
            driver = Driver(study, pending, executor, progress, attempts, costs, tick, scratch)
            pool = driver.pool
            save_record(study)  # only now, so that a refused run pins nothing
            hold_cells(study)
            if pending.has_lost_weights(study.store):
                pending = PendingWork.of(study, attempts.tried)
                continue
            executor.share_inputs(study)
            newly_trained.update(cell.key for cell in pending.untrained)
            with progress:
                driver.run()
            study = study.refreshed()
            pending = PendingWork.of(study, attempts.tried)
    finally:
        if pool:
            pool.close()
        with suppress(OSError):
            study.store.files.remove(scratch)
        costs.save(study)
    executor.finish()
    return study


class Driver:
    """Success is judged from the store, never from what an executor returns."""

    def __init__(
        self,
        study: Study,
        pending: PendingWork,
        executor: Executor,
        progress: Progress,
        attempts: Attempts,
        costs: Costs,
        on_tick: Callable[[], None],
        scratch: str,
    ) -> None:
        """Raises `InputError` for a request that the cluster cannot meet."""
        self._store, self._pending, self._progress = study.store, pending, progress
        self._executor, self._attempts, self._on_tick = executor, attempts, on_tick
        self._names = study_names(study)
        self._scratch = scratch
        self._finder = OpenJobFinder(study.store, attempts.tried)
        self._scheduler = EvaluationScheduler(study.store, progress, attempts, costs)
        self.pool = executor.pool(study.store, self._scratch, self._scheduler)
        self._capacity, self._capacity_time = self._executor.capacity(), time.monotonic()

        self._cells: dict[str, list[PlannedCell]] = defaultdict(list)
        self._jobs: dict[str, TrainingJob] = {}
        for cell in sorted(pending.untrained, key=training_work, reverse=True):
            self._cells[cell.key].append(cell)
            self._jobs.setdefault(cell.key, self._training_job(cell))
        self._waiting = set(self._jobs)
        self._running: set[str] = set()
        self._requested = Counter[ResourceRequest]()
        for job in self._jobs.values():
            self._requested[job.request] += job.unit.workers
        self._snapshots: dict[str, str | None] = {}
        self._awaited_nodes: set[ResourceRequest] = set()
        self._check_requests()

    def run(self) -> None:
        self._attempts.tried.update(self._jobs)
        for key in self._jobs:
            self._store.forget_failure(key)
            self._store.name_damage(key, self._progress.note)
        self._progress.expect_cells(len(self._jobs))
        self._run_prerequisites()
        late = self._pending.is_only_late
        for cell, jobs in self._pending.unevaluated.items():
            self._queue(cell, jobs, late)
        if waiting := [job for key, job in self._jobs.items() if key in self._waiting]:
            self.pool.close()  # the last round's actors may sit where these have to run
            self._executor.train(waiting, self._store, self._scratch, self)
        for key in [*self._running, *self._waiting]:
            self.training_ended(key, None)
        while self.pool.has_work:
            self.tick(wait=0.5)

    def sized(self, job: TrainingJob) -> TrainingJob:
        key = job.unit.key
        self._jobs[key] = sized = self._training_job(self._cells[key][0])
        self._requested[job.request] -= job.unit.workers
        self._requested[sized.request] += job.unit.workers
        return sized

    def training_measured(self, key: str, peak: int) -> None:
        self._attempts.memory.record(self._cells[key][0], peak)

    def training_started(self, key: str) -> None:
        if key not in self._waiting:
            self._progress.note(f"{self._name(key)}: its worker was lost; it goes on elsewhere.")
            return
        self._waiting.remove(key)
        self._running.add(key)
        self._snapshots[key] = self._store.snapshot(key)
        self._progress.training_started(self._name(key), resumed=bool(self._snapshots[key]))

    def training_advanced(self, key: str, done: int, total: int) -> None:
        self._progress.training_advanced(self._name(key), done, total)

    def training_ended(self, key: str, failure: Failure | None, was_lost: bool = False) -> None:
        self._running.discard(key)
        self._waiting.discard(key)
        job = self._jobs[key]
        self._requested[job.request] -= job.unit.workers
        commits = self._store.commits(key)
        if commits and (trained := commits[-1]).has_weights:
            self._progress.training_ended(self._name(key), f"trained in {trained.seconds:.0f} s")
            if len(commits) > 1:
                self._progress.note(
                    f"{self._name(key)}: its weights differ from those that were removed, so all "
                    "its scores are computed again."
                )
            for cell in self._cells[key]:
                targets = cell.targets(trained)
                self._queue(cell, self._finder.open_jobs(cell, targets), late=False)
                if job.clean:  # scored by the trial itself, so the scheduler never sees it
                    for target in targets:
                        self._store.name_damage(job.clean[1].key(target), self._progress.note)
        elif failure and failure.cause.startswith(OUT_OF_MEMORY) and self._shares_card(job):
            self.training_measured(key, int(job.request.gpus * self._capacity.card_memory))
            self._attempts.memory.alone.add(key)
            self._attempts.tried.remove(key)
            self._progress.training_ended(self._name(key), "needs a whole GPU, in the next round")
        elif was_lost and self._store.snapshot(key) != self._snapshots.get(key):
            # It saved a newer snapshot, so it is worth retrying beyond Tune's limit.
            self._attempts.tried.remove(key)
            self._progress.training_ended(self._name(key), "goes on in the next round")
        else:
            cause = "Its trial ended without storing a result. Can every node see the store?"
            self._store.add_failure(key, failure or Failure(cause))
            self._progress.training_ended(self._name(key), "failed")

    def tick(self, wait: float = 0) -> None:
        room = self._room().left_by(self._requested.items())
        # An idle actor saves a reload, but may sit on the node that a waiting cell needs.
        self.pool.pump(room, keep_idle=not self._waiting, wait=wait)
        self._on_tick()

    def _training_job(self, cell: PlannedCell) -> TrainingJob:
        assert cell.training is not None
        resources, clean = cell.cell.resources, cell.clean
        memory = self._attempts.memory
        training, evaluation = self._capacity.requests(resources, None, memory.needed(cell))
        if cell.key in memory.alone:
            training = training._replace(gpus=1)
        same_device = resources.workers == 1 and bool(training.gpus) == bool(evaluation.gpus)
        quick = (cell.untrained, clean) if clean.is_quick and same_device else None
        return TrainingJob(cell.training, training, resources.silence_seconds, quick)

    def _shares_card(self, job: TrainingJob) -> bool:
        return 0 < job.request.gpus < job.unit.workers == 1 and self._capacity.card_memory > 0

    def _check_requests(self) -> None:
        cells = self._pending.cells
        for resources, trains in {(c.cell.resources, c.key in self._jobs) for c in cells}:
            self._executor.check(resources, trains)
            if resources.autoscale:
                self._awaited_nodes.add(self._capacity.requests(resources)[1])

    def _room(self) -> Capacity:
        if time.monotonic() - self._capacity_time > SECONDS_BETWEEN_NODE_CHECKS:
            self._capacity, self._capacity_time = self._executor.capacity(), time.monotonic()
        # An actor that waits for a node is what makes an autoscaler add one.
        return Capacity([*self._capacity.nodes, *self._awaited_nodes])

    def _run_prerequisites(self) -> None:
        """Compute what the cells need before they train, on the whole cluster."""
        cells = [(cell, job) for cell in self._pending.untrained for job in cell.prerequisites]
        for cell, job in cells:
            self._queue(cell, list(self._finder.open_among([job])), late=False)
        while self.pool.has_work:
            self.pool.pump(self._room(), keep_idle=False, wait=0.5)
        for cell, job in cells:
            if cell.key in self._waiting and job.key in self._attempts.failed:
                self.training_ended(cell.key, self._store.failure(job.key))

    def _name(self, key: str) -> str:
        return self._names[self._cells[key][0]]

    def _queue(self, cell: PlannedCell, jobs: list[Job], late: bool) -> None:
        resources, server = cell.cell.resources, cell.untrained.server
        request = self._capacity.requests(resources, actor_memory(cell))[1]
        kind = ActorKind(request, resources.silence_seconds, server.address if server else "")
        self._scheduler.add((each for each in jobs if late or not each.evaluation.is_late), kind)

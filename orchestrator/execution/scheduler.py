"""The evaluation jobs of one round: which wait for which, and what becomes of a lost shard."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.common.progress import Progress
from orchestrator.evaluations.computation import Job, with_inputs
from orchestrator.execution.actor import ShardResult
from orchestrator.execution.gpu_needs import CellMemory
from orchestrator.execution.shards import ActorKind, Shard, ShardQueue, cut_shards
from orchestrator.execution.worker import LESS_FOR_EVALUATION, is_out_of_memory, loss_of
from orchestrator.models.units import ModelRef
from orchestrator.planning.estimates import Costs
from orchestrator.store.store import Failure, Store

MAX_LOSSES = 2
MAX_LOSSES_IN_A_ROW = 8


@dataclass
class Attempts:
    """What a run has tried, over all its rounds."""

    tried: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    memory: CellMemory = field(default_factory=CellMemory)


class EvaluationScheduler:
    def __init__(self, store: Store, progress: Progress, attempts: Attempts, costs: Costs) -> None:
        self.queue = ShardQueue()
        self._store, self._progress, self._attempts, self._costs = store, progress, attempts, costs
        self._taken: dict[str, set[str]] = defaultdict(set)
        self._open: Counter[str] = Counter()
        self._waiting_for: dict[str, list[tuple[Job, ActorKind]]] = defaultdict(list)
        self._losses_in_a_row: Counter[ModelRef] = Counter()

    def add(self, jobs: Iterable[Job], kind: ActorKind) -> None:
        """`jobs` lists each job after its inputs. Work that another cell has added is skipped."""
        ready = []
        for job in jobs:
            key = job.key
            self._attempts.tried.add(job.name)
            fresh = job._replace(done=self._taken[key].union(job.done))
            if not (ids := fresh.open_ids) or key in self._attempts.failed:
                continue
            if not self._taken[key]:
                self._store.forget_failure(key)
                self._store.name_damage(key, self._progress.note)
            self._taken[key].update(ids)
            self._open[key] += len(ids)
            self._progress.expect_examples(len(ids) if job.evaluation.shows_progress else 0)
            if self._is_ready(fresh, kind):
                ready.append(fresh)
        for shard in cut_shards(ready, kind):
            self.queue.add(shard)

    def shards_advanced(self, examples: int) -> None:
        self._progress.examples_under_way(examples)

    def shard_done(self, shard: Shard, result: ShardResult) -> None:
        for key, failure in result.failures.items():
            self._fail(key, failure)
        if not result.failures:
            self._costs.add_evaluation(shard.jobs, result.seconds)
        self._losses_in_a_row[shard.target] = 0
        self._settle(shard.jobs)

    def shard_lost(self, shard: Shard, error: Exception) -> None:
        target, ended = shard.target, list(shard.jobs)
        progress = [job._replace(done=job.decided(self._store)) for job in shard.jobs]
        left = [Job(target, job.evaluation, job.open_ids) for job in progress if job.open_ids]
        cause = f"The actor crashed or hung each time: {loss_of(error)}"
        if is_out_of_memory(error):
            cause = f"Out of memory. {LESS_FOR_EVALUATION}"

        # A shard's first loss is not counted: a lost node takes many shards at once.
        self._losses_in_a_row[target] += shard.losses > 0
        if self._losses_in_a_row[target] >= MAX_LOSSES_IN_A_ROW:  # the model is at fault
            dropped = [job for other in self.queue.remove(target) for job in other.jobs]
            self._give_up([*left, *dropped], cause, error)
            ended += dropped
        elif shard.losses < MAX_LOSSES:
            self._progress.note("An evaluation actor was lost; its examples are tried again.")
            for retry in shard.retries(left):
                self.queue.add(retry)
            ended = [Job(target, job.evaluation, list(job.done)) for job in progress if job.done]
        elif shard.runs_attacks:
            for job in left:
                records = (job.evaluation.crash_record(target, each, cause) for each in job.ids)
                self._store.add_records(job.key, records)
        else:
            self._give_up(left, cause, error)
        self._settle(ended)

    def _is_ready(self, job: Job, kind: ActorKind) -> bool:
        """Otherwise the job is set to wait for an open input, or dropped if one has failed."""
        inputs = {needed.key for needed in with_inputs(job)} - {job.key}
        if unfinished := next((key for key in inputs if self._open[key]), None):
            self._waiting_for[unfinished].append((job, kind))
            return False
        if inputs & self._attempts.failed:
            self._settle([job])
            return False
        return True

    def _settle(self, jobs: Sequence[Job]) -> None:
        """Count their examples as ended, and queue the jobs that were waiting only for them."""
        for job in jobs:
            key, count = job.key, len(job.open_ids)
            self._open[key] -= count
            self._progress.examples_done(count if job.evaluation.shows_progress else 0)
            for waiting, kind in self._waiting_for.pop(key, ()) if not self._open[key] else ():
                if self._is_ready(waiting, kind):
                    for shard in cut_shards([waiting], kind):
                        self.queue.add(shard)

    def _fail(self, key: str, failure: Failure) -> None:
        self._attempts.failed.add(key)
        self._store.add_failure(key, failure)

    def _give_up(self, jobs: Sequence[Job], cause: str, error: Exception) -> None:
        for key in {job.key for job in jobs}:
            self._fail(key, Failure(cause, self._store.write_log(key, str(error))))

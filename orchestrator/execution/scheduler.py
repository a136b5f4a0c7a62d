"""The evaluation jobs of one round: which wait for which, and what becomes of a lost shard."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from orchestrator.common.progress import Progress
from orchestrator.evaluations.base import Item, Job, with_inputs
from orchestrator.execution.actor import ShardResult
from orchestrator.execution.shards import ActorKind, Shard, ShardQueue, cut_shards
from orchestrator.execution.worker import LESS_FOR_EVALUATION, is_out_of_memory, loss_of
from orchestrator.models.units import ModelRef
from orchestrator.planning.estimates import Costs
from orchestrator.planning.pending import OpenJob
from orchestrator.store.store import Failure, Store

MAX_LOSSES = 2
MAX_LOSSES_IN_A_ROW = 8


@dataclass
class Attempts:
    """What a run has tried, over all its rounds."""

    tried: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)


class EvaluationScheduler:
    def __init__(self, store: Store, progress: Progress, attempts: Attempts, costs: Costs) -> None:
        self.queue = ShardQueue()
        self._store, self._progress, self._attempts, self._costs = store, progress, attempts, costs
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._open: Counter[str] = Counter()
        self._waiting_for: dict[str, list[tuple[OpenJob, ActorKind]]] = defaultdict(list)
        self._losses_in_a_row: Counter[ModelRef] = Counter()

    def add(self, jobs: Iterable[OpenJob], kind: ActorKind) -> None:
        """`jobs` lists each job after its inputs. Work that another cell has added is skipped."""
        ready = []
        for open_job in jobs:
            job, key = open_job.job, open_job.job.key
            self._attempts.tried.add(open_job.name)
            fresh = OpenJob(job, [n for n in open_job.positions if n not in self._taken[key]])
            if not fresh.positions or key in self._attempts.failed:
                continue
            if not self._taken[key]:
                self._store.forget_failure(key)
                self._store.name_damage(key, self._progress.note)
            self._taken[key].update(fresh.positions)
            self._open[key] += len(fresh.positions)
            self._progress.expect_examples(0 if job.evaluation.is_quick else len(fresh.positions))
            if self._is_ready(fresh, kind):
                ready.append(fresh)
        for shard in cut_shards(ready, kind):
            self.queue.add(shard)

    def shard_done(self, shard: Shard, result: ShardResult) -> None:
        for key, failure in result.failures.items():
            self._fail(key, failure)
        if not result.failures:
            self._costs.add_evaluation(shard.target, shard.items, result.seconds)
        self._losses_in_a_row[shard.target] = 0
        self._settle(shard.target, shard.items)

    def shard_lost(self, shard: Shard, error: Exception) -> None:
        target = shard.target
        ids, evaluations = [item.id for item in shard.items], {i.evaluation for i in shard.items}
        decided = {e: Job(target, e, ids).decided(self._store) for e in evaluations}
        left = [item for item in shard.items if item.id not in decided[item.evaluation]]
        ended = list(shard.items)
        cause = f"The actor crashed or hung each time: {loss_of(error)}"
        if is_out_of_memory(error):
            cause = f"Out of memory. {LESS_FOR_EVALUATION}"

        # A shard's first loss is not counted: a lost node takes many shards at once.
        self._losses_in_a_row[target] += shard.losses > 0
        if self._losses_in_a_row[target] >= MAX_LOSSES_IN_A_ROW:  # the model is at fault
            dropped = [item for other in self.queue.remove(target) for item in other.items]
            self._give_up(target, [*left, *dropped], cause, error)
            ended += dropped
        elif shard.losses < MAX_LOSSES:
            self._progress.note("An evaluation actor was lost; its examples are tried again.")
            for retry in shard.retries(left):
                self.queue.add(retry)
            ended = list(set(ended) - set(left))
        elif shard.items[0].evaluation.runs_attacks:
            for evaluation, example_id in left:
                record = evaluation.crash_record(target, example_id, cause)
                self._store.add_records(evaluation.key(target), [record])
        else:
            self._give_up(target, left, cause, error)
        self._settle(target, ended)

    def _is_ready(self, open_job: OpenJob, kind: ActorKind) -> bool:
        """Otherwise the job is set to wait for an open input, or dropped if one has failed."""
        job, positions = open_job
        inputs = {needed.key for needed in with_inputs(job)} - {job.key}
        if unfinished := next((key for key in inputs if self._open[key]), None):
            self._waiting_for[unfinished].append((open_job, kind))
            return False
        if inputs & self._attempts.failed:
            self._settle(job.target, [Item(job.evaluation, job.ids[n]) for n in positions])
            return False
        return True

    def _settle(self, target: ModelRef, items: Sequence[Item]) -> None:
        """Count the items as ended, and queue the jobs that were waiting only for them."""
        for evaluation, count in Counter(item.evaluation for item in items).items():
            key = evaluation.key(target)
            self._open[key] -= count
            self._progress.examples_done(0 if evaluation.is_quick else count)
            for open_job, kind in self._waiting_for.pop(key, ()) if not self._open[key] else ():
                if self._is_ready(open_job, kind):
                    for shard in cut_shards([open_job], kind):
                        self.queue.add(shard)

    def _fail(self, key: str, failure: Failure) -> None:
        self._attempts.failed.add(key)
        self._store.add_failure(key, failure)

    def _give_up(
        self, target: ModelRef, items: Sequence[Item], cause: str, error: Exception
    ) -> None:
        for key in {item.evaluation.key(target) for item in items}:
            self._fail(key, Failure(cause, self._store.write_log(key, str(error))))

"""Starting the units whose inputs are stored and whose results are not, until none is left."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from evaluators import Example
from evaluators.attacks import Outcome
from evaluators.attacks.attacker import undecided_record
from orchestrator.errors import first_line
from orchestrator.execution.capacity import Capacity, Demand
from orchestrator.execution.pool import Pool
from orchestrator.execution.shards import Item, Shard, cut_shards
from orchestrator.execution.tuning import train_all
from orchestrator.execution.worker import Failure
from orchestrator.planning.backlog import Backlog
from orchestrator.planning.evaluations import Sampled
from orchestrator.planning.study import PlannedCell, Study
from orchestrator.planning.units import Target, Training
from orchestrator.progress import Progress
from orchestrator.report.names import cell_names
from orchestrator.store.store import is_decided

MAX_LOSSES = 2
MAX_LOSSES_IN_A_ROW = 8
SECONDS_BETWEEN_NODE_CHECKS = 10


class Driver:
    """Success is judged from the store, never from what Ray returns."""

    def __init__(
        self,
        study: Study,
        backlog: Backlog,
        progress: Progress,
        failures: dict[str, Failure],
        on_tick: Callable[[], None],
    ) -> None:
        """`failures` is filled by the key of each unit that fails."""
        self._store, self._backlog, self._progress = study.store, backlog, progress
        self._failures, self._on_tick = failures, on_tick
        self._names = cell_names(study.cells)
        self._capacity, self._capacity_time = Capacity.of_cluster(), time.monotonic()
        self._pool = Pool(study.store, self._shard_done, self._shard_lost)
        self._queued: dict[str, set[str]] = defaultdict(set)
        self._cells: dict[str, list[PlannedCell]] = defaultdict(list)
        self._units: dict[str, tuple[Training, Demand]] = {}
        self._losses_in_a_row: Counter[Target] = Counter()
        self._running: dict[str, Demand] = {}

        for cell in backlog.cells:
            self._capacity.check(self._demands(cell)[1], "resources.evaluation")
        for cell in backlog.untrained:
            assert cell.training is not None
            self._capacity.check(self._demands(cell)[0], "resources")
            self._cells[cell.key].append(cell)
            self._units.setdefault(cell.key, (cell.training, self._demands(cell)[0]))
        self._waiting = {key: demand for key, (_, demand) in self._units.items()}

    def run(self) -> None:
        for dataset in {cell.dataset for cell in self._backlog.cells}:
            for rows in dataset.splits.values():
                self._store.add_rows(rows)
        self._progress.expect_cells(len(self._units))
        try:
            self._segment()
            for cell in self._backlog.unevaluated:
                self._queue_evaluations(cell)
            if self._units:
                train_all(self._units, self._store, self)
            for key in [*self._running, *self._waiting]:
                self.training_ended(key, None)
            while self._pool.has_work:
                self.tick(wait=0.5)
        finally:
            self._pool.close()

    def _segment(self) -> None:
        """Cut the targets that training needs cut, on the whole cluster."""
        cells = [(cell, cell.segmentation) for cell in self._backlog.untrained if cell.segmentation]
        for cell, cuts in cells:
            missing = [Sampled(cuts.evaluation, cuts.missing(self._store))]
            self._queue(cuts.target, missing, cuts.ids, self._demands(cell)[1])
        while self._pool.has_work:
            self._pool.pump(self._capacity.left_by([]), keep_idle=False, wait=0.5)
        for cell, cuts in cells:
            if cell.key in self._units and cuts.missing(self._store):
                del self._units[cell.key]
                self.training_ended(cell.key, self._failures.get(cuts.key))

    def training_started(self, key: str) -> None:
        if key in self._waiting:
            self._running[key] = self._waiting.pop(key)
            self._progress.training_started(self._name(key))

    def training_advanced(self, key: str, done: int, total: int) -> None:
        self._progress.training_advanced(self._name(key), done, total)

    def training_ended(self, key: str, failure: Failure | None) -> None:
        self._running.pop(key, None)
        self._waiting.pop(key, None)
        if trained := self._store.cell(key):
            self._progress.training_ended(self._name(key), f"trained in {trained.seconds:.0f} s")
            for cell in self._cells[key]:
                self._queue_evaluations(cell)
        else:
            cause = "Its trial ended without storing a result. Can every node see the store?"
            self._failures[key] = failure or Failure(cause, self._store.write_log(key, cause))
            self._progress.training_ended(self._name(key), "failed")

    def tick(self, wait: float = 0) -> None:
        if time.monotonic() - self._capacity_time > SECONDS_BETWEEN_NODE_CHECKS:
            self._capacity, self._capacity_time = Capacity.of_cluster(), time.monotonic()
        room = self._capacity.left_by([*self._running.values(), *self._waiting.values()])
        # An idle actor saves a reload, but may sit on the node that a waiting cell needs.
        self._pool.pump(room, keep_idle=not self._waiting, wait=wait)
        self._on_tick()

    def _name(self, key: str) -> str:
        return self._names[self._cells[key][0]]

    def _demands(self, cell: PlannedCell) -> tuple[Demand, Demand]:
        return self._capacity.demands(cell.cell.resources)

    def _queue_evaluations(self, cell: PlannedCell) -> None:
        targets = cell.targets(cell.trained(self._store))
        order, demand = cell.dataset.splits["test"].sampling_order, self._demands(cell)[1]
        for target, missing in cell.unevaluated(self._store, targets).items():
            self._queue(target, missing, order, demand)

    def _queue(
        self, target: Target, missing: list[Sampled], order: list[str], demand: Demand
    ) -> None:
        fresh = []
        for evaluation, ids in missing:  # cells with equal weights share their evaluations
            queued = self._queued[evaluation.key(target)]
            fresh.append(Sampled(evaluation, [i for i in ids if i not in queued]))
            queued.update(ids)
        for shard in cut_shards(target, fresh, order, demand):
            self._pool.queue.add(shard)
            self._progress.expect_examples(_slow(shard.items))

    def _shard_done(self, shard: Shard, failures: dict[str, Failure]) -> None:
        self._failures.update(failures)
        self._progress.examples_done(_slow(shard.items))
        self._losses_in_a_row[shard.target] = 0

    def _shard_lost(self, shard: Shard, error: Exception) -> None:
        target = shard.target
        evaluations = {item.evaluation for item in shard.items}
        stored = {e: self._store.records(e.key(target)) for e in evaluations}
        left = [i for i in shard.items if not is_decided(stored[i.evaluation].get(i.id))]
        cause = f"The actor crashed or hung each time: {first_line(error)}"
        self._losses_in_a_row[target] += shard.losses > 0  # a lost node is no fault of the model's

        if self._losses_in_a_row[target] >= MAX_LOSSES_IN_A_ROW:  # so no one example is to blame
            dropped = [item for other in self._pool.queue.remove(target) for item in other.items]
            self._fail(target, [*left, *dropped], cause, error)
            self._progress.examples_done(_slow([*shard.items, *dropped]))
        elif shard.losses < MAX_LOSSES:
            self._progress.note("An evaluation actor was lost; its examples are tried again.")
            self._progress.examples_done(_slow(shard.items) - _slow(left))
            for retry in shard.retries(left):
                self._pool.queue.add(retry)
        else:
            self._fail(target, [item for item in left if not item.evaluation.attack], cause, error)
            for item in filter(lambda item: item.evaluation.attack, left):
                self._leave_undecided(target, item, cause)
            self._progress.examples_done(_slow(shard.items))

    def _fail(self, target: Target, items: Sequence[Item], cause: str, error: Exception) -> None:
        for key in {item.evaluation.key(target) for item in items}:
            self._failures[key] = Failure(cause, self._store.write_log(key, str(error)))

    def _leave_undecided(self, target: Target, item: Item, cause: str) -> None:
        row = next(row for row in self._store.rows(item.evaluation.rows) if row.id == item.id)
        example = Example(row.id, row.text, target.labels.index(row.label))
        record = undecided_record(example, Outcome.ERRORED, cause)
        self._store.add_records(item.evaluation.key(target), [record])


def _slow(items: Sequence[Item]) -> int:
    return sum(not item.evaluation.classifies for item in items)

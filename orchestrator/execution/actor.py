"""Evaluating shards, on an actor."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from evaluators import Record
from orchestrator.evaluations.base import Evaluation, Item, Job
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.execution.capacity import ResourceRequest
from orchestrator.execution.shards import ActorKind, Shard, cut_shards
from orchestrator.execution.worker import LESS_FOR_EVALUATION, claim_device, logged
from orchestrator.models.units import ModelRef
from orchestrator.planning.pending import Ledger
from orchestrator.store.store import Failure, Store

SECONDS_BETWEEN_SAVES = 60


class ShardResult(NamedTuple):
    failures: dict[str, Failure]
    """By the key of each evaluation that failed."""
    seconds: float
    """Without loading."""


class Evaluator:
    def __init__(
        self, store: Store, demand: ResourceRequest, pulse: Callable[[], None] = lambda: None
    ) -> None:
        self._store = store
        self._bench = EvaluationContext(store, claim_device(demand), pulse)

    def ready(self) -> None:
        """Returns once the actor has been placed and started."""

    def run(self, shard: Shard) -> ShardResult:
        failures: dict[str, Failure] = {}

        def attempt(evaluations: Sequence[Evaluation], work: Callable[[], None]) -> bool:
            keys = [evaluation.key(shard.target) for evaluation in evaluations]
            if failure := logged(self._store, keys[0], work, LESS_FOR_EVALUATION):
                failures.update(dict.fromkeys(keys, failure))
            self._bench.pulse()
            return failure is None

        sound = [
            evaluation
            for evaluation in dict.fromkeys(item.evaluation for item in shard.items)
            if attempt([evaluation], partial(evaluation.prepare, self._bench, shard.target))
        ]
        started = time.monotonic()
        if items := [item for item in shard.items if item.evaluation in sound]:
            attempt(sound, partial(self._evaluate, shard.target, items))
        return ShardResult(failures, time.monotonic() - started)

    def classify_whole(self, target: ModelRef, clean: Evaluation, kind: ActorKind) -> None:
        """For a worker that has just trained the model. A failure is left for an actor to meet."""
        job = Job(target, clean, self._bench.sampling_order(clean.part))
        for shard in cut_shards(list(Ledger(self._store).open_among([job])), kind):
            self.run(shard)

    def _evaluate(self, target: ModelRef, items: list[Item]) -> None:
        unsaved: dict[Evaluation, list[Record]] = defaultdict(list)

        def save() -> None:
            while unsaved:
                evaluation, records = unsaved.popitem()
                self._store.add_records(evaluation.key(target), records)

        try:
            saved = time.monotonic()
            for evaluation, record in items[0].evaluation.run(self._bench, target, items):
                unsaved[evaluation].append(record)
                self._bench.pulse()
                if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                    save()
                    saved = time.monotonic()
        finally:
            save()

"""Evaluating shards, on an actor."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

from evaluators import Attack, Record
from orchestrator.evaluations.computation import Computation, Job
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.execution.capacity import ResourceRequest
from orchestrator.execution.devices import leave_if_device_failed
from orchestrator.execution.shards import ActorKind, Shard, cut_shards
from orchestrator.execution.worker import IN_PROCESS, LESS_FOR_EVALUATION, claim_device, logged
from orchestrator.models.units import ModelRef
from orchestrator.planning.pending import OpenJobFinder
from orchestrator.store.store import Failure, Store

SECONDS_BETWEEN_SAVES = 60


class ShardResult(NamedTuple):
    failures: dict[str, Failure]
    """By the key of each evaluation that failed."""
    seconds: float
    """Without loading."""


class UnwatchedContext(EvaluationContext):
    """For the caller's process, which the watchdog would end while it waits in a debugger."""

    def watched(self, attacks: Sequence[Attack]) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(lambda: None)


class Evaluator:
    def __init__(
        self, store: Store, request: ResourceRequest, pulse: Callable[[int], None] = lambda _: None
    ) -> None:
        """`pulse` gets the number of the shard's examples that have ended."""
        self._store, self._request, self._ended = store, request, 0
        context_type = UnwatchedContext if IN_PROCESS.get() else EvaluationContext
        self._context = context_type(store, claim_device(request), lambda: pulse(self._ended))

    def ready(self) -> None:
        """Returns once the actor has been placed and started."""

    def run(self, shard: Shard) -> ShardResult:
        failures: dict[str, Failure] = {}
        self._ended = 0

        def attempt(jobs: Sequence[Job], work: Callable[[], None]) -> bool:
            if failure := logged(self._store, jobs[0].key, work, LESS_FOR_EVALUATION):
                failures.update({job.key: failure for job in jobs})
            self._context.pulse()
            return failure is None

        sound = [
            job
            for job in shard.jobs
            if attempt([job], partial(job.evaluation.prepare, self._context, job.target))
        ]
        started = time.monotonic()
        if sound:
            attempt(sound, partial(self._evaluate, sound))
        if not IN_PROCESS.get():
            leave_if_device_failed()
        return ShardResult(failures, time.monotonic() - started)

    def run_whole_split(self, target: ModelRef, evaluation: Computation) -> None:
        """For a worker that has just trained the model. An actor retries whatever fails here."""
        job = Job(target, evaluation, self._context.sampling_order(evaluation.part))
        kind = ActorKind(self._request, silence_seconds=0)
        for shard in cut_shards(list(OpenJobFinder(self._store).open_among([job])), kind):
            self.run(shard)

    def _evaluate(self, jobs: list[Job]) -> None:
        target = jobs[0].target
        unsaved: dict[Computation, list[Record]] = defaultdict(list)

        def save() -> None:
            self._context.models.check_inputs(target)
            while unsaved:
                evaluation, records = unsaved.popitem()
                self._store.add_records(evaluation.key(target), records)

        try:
            saved = time.monotonic()
            for evaluation, record in jobs[0].evaluation.run(self._context, jobs):
                unsaved[evaluation].append(record)
                self._ended += evaluation.shows_progress
                self._context.pulse()
                if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                    save()
                    saved = time.monotonic()
        finally:
            save()

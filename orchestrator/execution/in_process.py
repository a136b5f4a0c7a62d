"""Running units one after another in the caller's process, without Ray."""

import pickle
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Self, TypeVar

from orchestrator.common.environment import environment
from orchestrator.common.errors import InputError
from orchestrator.common.global_state import default_torch_settings, random_state_kept
from orchestrator.common.machine import free_memory
from orchestrator.execution.actor import Evaluator
from orchestrator.execution.capacity import (
    Capacity,
    ResourceRequest,
    allocated_cpus,
    local_precision,
)
from orchestrator.execution.devices import ON_CPUS, Devices, has_any_gpu
from orchestrator.execution.executor import TrainingJob, TrainingListener
from orchestrator.execution.scheduler import EvaluationScheduler
from orchestrator.execution.shards import ActorKind
from orchestrator.execution.trial import train_cell
from orchestrator.execution.worker import IN_PROCESS
from orchestrator.grid.schema import ResourceSettings
from orchestrator.models.hub import quiet_downloads
from orchestrator.planning.study import Study
from orchestrator.store.store import Store

T = TypeVar("T")


class InProcessExecutor(ExitStack):
    """Leaves the caller's environment, torch settings and random state as it found them."""

    def __init__(self, address: str | None = None, note: Callable[[str], None] = print) -> None:
        super().__init__()
        self._note = note
        if address:
            raise InputError(
                "--no-ray (ray=False) runs in this process, so it cannot join the cluster at "
                "--address. Leave one of the two out."
            )

    def __enter__(self) -> Self:
        for context in (environment({}), default_torch_settings(), random_state_kept()):
            self.enter_context(context)
        self.callback(IN_PROCESS.reset, IN_PROCESS.set(True))
        return self

    def auto_precision(self, resources: ResourceSettings) -> str:
        return local_precision(resources)

    def start(self, study: Study) -> None:
        from transformers.utils import logging

        # It warns of every new classification head, and here no log catches that.
        self.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        self.enter_context(quiet_downloads(True))
        if has_any_gpu() and self._here.problem:
            self._note(ON_CPUS.format(self._here.problem))

    @cached_property
    def _here(self) -> Devices:
        return Devices.here()

    def devices(self) -> list[Devices]:
        return [self._here] if self._here.gpus else []

    def capacity(self) -> Capacity:
        return Capacity([ResourceRequest(allocated_cpus(), self._here.gpus)])

    def check(self, resources: ResourceSettings, trains: bool) -> None:
        if trains and resources.workers > 1:
            raise InputError(
                f"`resources.workers` is {resources.workers}, and --no-ray (ray=False) has one "
                "process. Leave --no-ray out, or add --set resources.workers=1."
            )
        cure = "Ask for less, or leave --no-ray out and join a larger cluster with --address."
        self.capacity().check_all(resources, trains, cure)

    def share_inputs(self, study: Study) -> None:
        """They are all here."""

    def train(
        self, jobs: Sequence[TrainingJob], store: Store, scratch: str, listener: TrainingListener
    ) -> None:
        def on_step(key: str, done: int, total: int) -> None:
            if total:
                listener.training_advanced(key, done, total)
            listener.tick()

        for job in map(_as_a_worker_gets, jobs):
            key = job.unit.key
            listener.training_started(key)
            failure = train_cell(job.unit, store, job.request, partial(on_step, key))
            job.evaluate_clean(store, partial(on_step, key))
            listener.training_ended(key, failure)

    def pool(self, store: Store, scratch: str, scheduler: EvaluationScheduler) -> "InProcessPool":
        return InProcessPool(store, scheduler)

    def finish(self) -> None:
        """Each round has freed its models."""


class InProcessPool:
    """One evaluator, which takes the shards in the order in which one actor would."""

    def __init__(self, store: Store, scheduler: EvaluationScheduler) -> None:
        self._store, self._scheduler = store, scheduler
        self._evaluators: dict[ActorKind, Evaluator] = {}
        self._last_group: Hashable = None

    @property
    def has_work(self) -> bool:
        return bool(self._scheduler.queue)

    def pump(self, room: Capacity, keep_idle: bool, wait: float = 0) -> None:
        queue = self._scheduler.queue
        if not (wait and queue):
            return
        kind = min(queue.waiting(), key=lambda kind: kind not in self._evaluators)
        if kind not in self._evaluators:
            self.close()
            self._evaluators[kind] = Evaluator(
                self._store, kind.request, self._scheduler.shards_advanced
            )
        if shard := queue.take(kind, self._last_group, ()):
            self._last_group = shard.group
            self._scheduler.shard_done(shard, self._evaluators[kind].run(_as_a_worker_gets(shard)))
        if not queue:
            self.close()

    def close(self) -> None:
        if self._evaluators:
            self._evaluators.clear()
            free_memory()


def _as_a_worker_gets(work: T) -> T:
    """A copy, so that state kept on a method or an attack does not reach the next unit."""
    return pickle.loads(pickle.dumps(work))

"""Scheduling cells with Ray Tune, on reused actors."""

import gc
import io
import logging
import os
import pickle
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from typing import Any, NamedTuple
from unittest import mock

from ray import tune

from orchestrator.common.machine import free_memory
from orchestrator.evaluations.base import Evaluation
from orchestrator.execution.actor import Evaluator
from orchestrator.execution.capacity import Capacity, ResourceRequest
from orchestrator.execution.shards import ActorKind
from orchestrator.execution.trial import train_cell
from orchestrator.execution.tune_callback import RETRIES_AFTER_LOST_WORKER, Listener, TuneCallback
from orchestrator.models.units import ModelRef, Training
from orchestrator.store.store import Store

SECONDS_BETWEEN_REPORTS = 2.0
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, an interrupted fit() looks like a success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # resuming goes by the store, not by Tune's snapshots
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
}
MIN_PENDING = 4


class TrainingJob(NamedTuple):
    unit: Training
    demand: ResourceRequest
    """Of each worker."""
    silence_seconds: float
    clean: tuple[ModelRef, Evaluation] | None
    """Classified by the trial itself, which is quick: actors may get no room for days."""


def train_all(
    orders: Sequence[TrainingJob],
    store: Store,
    scratch: str,
    capacity: Capacity,
    listener: Listener,
) -> None:
    """Returns when every unit has ended, one way or the other. They start in the order given.

    Ray Train's workers lie outside Tune's accounts, so cells with several get a Tuner for each
    shape, which runs only as many as fit.
    """
    shapes: dict[tuple[ResourceRequest, int] | None, list[TrainingJob]] = {}
    for order in orders:
        workers = order.unit.workers
        shapes.setdefault((order.demand, workers) if workers > 1 else None, []).append(order)
    for shape, own in shapes.items():
        workers = shape[1] if shape else 1
        demands = {order.demand for order in own}
        slots = max(Capacity(capacity.nodes).slots(d, workers * len(own)) for d in demands)
        at_once = max(1, slots // workers) if shape else None
        _fit(own, store, scratch, listener, at_once, pending=max(MIN_PENDING, slots))


def _fit(
    orders: Sequence[TrainingJob],
    store: Store,
    scratch: str,
    listener: Listener,
    at_once: int | None,
    pending: int,
) -> None:
    def resources(config: dict[str, Any]) -> Any:
        if config["workers"] > 1:  # holding a CPU, the trial could keep its own workers out
            return tune.PlacementGroupFactory([{"memory": 1e6}])
        return {"CPU": config["cpus"], "GPU": config["gpus"]}

    relay = TuneCallback(listener, store)
    environment = TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(pending)}
    with mock.patch.dict(os.environ, environment), _silenced():
        tune.Tuner(
            tune.with_resources(
                tune.with_parameters(_trial, store=store, scratch=scratch), resources
            ),
            tune_config=tune.TuneConfig(
                search_alg=_InOrder(orders),
                num_samples=len(orders),
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=f"tune-{time.time_ns()}",
                storage_path=store.files.path(scratch),
                storage_filesystem=store.files.filesystem,
                failure_config=tune.FailureConfig(max_failures=RETRIES_AFTER_LOST_WORKER),
                callbacks=[relay],
                verbose=0,
            ),
        ).fit()
    if relay.error:
        raise relay.error


class _InOrder(tune.search.Searcher):
    """Tune's own grid search copies the whole list for every trial."""

    def __init__(self, orders: Sequence[TrainingJob]) -> None:
        super().__init__(metric="steps_done", mode="max")
        self._orders = iter(orders)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_orders"}

    def suggest(self, trial_id: str) -> Any:
        if (order := next(self._orders, None)) is None:
            return self.FINISHED
        unit = order.unit
        named = {"key": unit.key, "workers": unit.workers, "silence": order.silence_seconds}
        return named | order.demand._asdict() | {"order": pickle.dumps(order)}

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        """What comes next does not depend on it."""

    def save(self, path: str) -> None:
        """Resuming goes by the store."""


def _trial(config: dict[str, Any], store: Store, scratch: str) -> None:
    reported, interval = 0.0, min(SECONDS_BETWEEN_REPORTS, config["silence"] / 4)

    def on_step(done: int, total: int) -> None:
        nonlocal reported
        if time.monotonic() - reported > interval:
            tune.report({"steps_done": done, "steps": total})
            reported = time.monotonic()

    unit, demand, silence, clean = pickle.loads(config["order"])
    if unit.workers == 1:
        failure = train_cell(unit, store, demand, on_step)
    else:
        from orchestrator.execution.data_parallel import train_together

        failure = train_together(unit, store, scratch, demand, on_step)
    free_memory()
    if clean and (trained := store.cell(unit.key)):
        evaluator = Evaluator(store, demand, lambda: on_step(0, 0))
        for target in clean[0].at_checkpoints(trained):
            evaluator.classify_whole(target, clean[1], ActorKind(demand, silence))
        del evaluator
        free_memory()
    gc.freeze()  # no model is alive now, and the next collection need not visit every library
    tune.report({"steps_done": 0, "failure": failure and asdict(failure)})


@contextmanager
def _silenced() -> Iterator[None]:
    """Tune prints a blank line and logs every lost worker, whatever its verbosity."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
    with ExitStack() as stack:
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stdout(io.StringIO()))
        yield

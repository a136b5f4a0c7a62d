"""Scheduling cells with Ray Tune, on reused actors."""

import gc
import io
import logging
import pickle
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayActorError

from orchestrator.common.global_state import environment
from orchestrator.execution.capacity import Capacity, ResourceRequest
from orchestrator.execution.devices import leave_if_device_failed
from orchestrator.execution.executor import TrainingJob, TrainingListener
from orchestrator.execution.trial import train_cell
from orchestrator.execution.tune_callback import RETRIES_AFTER_LOST_WORKER, TuneCallback
from orchestrator.store.store import Store

SECONDS_BETWEEN_REPORTS = 2.0
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, an interrupted fit() looks like a success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # resuming goes by the store, not by Tune's snapshots
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
}
MIN_PENDING = 4


def train_all(
    jobs: Sequence[TrainingJob],
    store: Store,
    scratch: str,
    capacity: Capacity,
    listener: TrainingListener,
) -> None:
    """Start the jobs in the order given, and return when all have ended.

    Ray Train's workers lie outside Tune's accounts, so cells with several get a Tuner for each
    shape, which runs only as many as fit.
    """
    shapes: dict[tuple[ResourceRequest, int] | None, list[TrainingJob]] = {}
    for job in jobs:
        workers = job.unit.workers
        shapes.setdefault((job.request, workers) if workers > 1 else None, []).append(job)
    for shape, alike in shapes.items():
        workers = shape[1] if shape else 1
        requests = {job.request for job in alike}
        slots = max(Capacity(capacity.nodes).slots(d, workers * len(alike)) for d in requests)
        at_once = max(1, slots // workers) if shape else None
        _fit(alike, store, scratch, listener, at_once, pending=max(MIN_PENDING, slots))


def _fit(
    jobs: Sequence[TrainingJob],
    store: Store,
    scratch: str,
    listener: TrainingListener,
    at_once: int | None,
    pending: int,
) -> None:
    def resources(config: dict[str, Any]) -> Any:
        if config["workers"] > 1:  # with a CPU of its own, the trial could starve its workers
            return tune.PlacementGroupFactory([{"memory": 1e6}])
        return {"CPU": config["cpus"], "GPU": config["gpus"]}

    callback = TuneCallback(listener, store)
    variables = TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(pending)}
    with (
        environment(variables),
        _silenced(),
        _kills_as_losses(),
        # Tune's own files stay here. In a bucket it would need rights beyond the store's prefix.
        TemporaryDirectory(ignore_cleanup_errors=True) as own,
    ):
        tune.Tuner(
            tune.with_resources(
                tune.with_parameters(_trial, store=store, scratch=scratch), resources
            ),
            tune_config=tune.TuneConfig(
                search_alg=_InOrder(jobs),
                num_samples=len(jobs),
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=f"tune-{time.time_ns()}",
                storage_path=own,
                failure_config=tune.FailureConfig(max_failures=RETRIES_AFTER_LOST_WORKER),
                callbacks=[callback],
                verbose=0,
            ),
        ).fit()
    if callback.error:
        raise callback.error


class _InOrder(tune.search.Searcher):
    """Suggests the jobs in order. Tune's grid search would copy the whole list for every trial."""

    def __init__(self, jobs: Sequence[TrainingJob]) -> None:
        super().__init__(metric="steps_done", mode="max")
        self._jobs = iter(jobs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_jobs"}

    def suggest(self, trial_id: str) -> Any:
        if (job := next(self._jobs, None)) is None:
            return self.FINISHED
        unit = job.unit
        named = {"key": unit.key, "workers": unit.workers, "silence": job.silence_seconds}
        return named | job.request._asdict() | {"job": pickle.dumps(job)}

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

    job = pickle.loads(config["job"])
    unit, request = job.unit, job.request
    if unit.workers == 1:
        failure = train_cell(unit, store, request, on_step)
    else:
        from orchestrator.execution.data_parallel import train_together

        failure = train_together(unit, store, scratch, request, on_step)
    leave_if_device_failed()  # or Tune would give this process the next cell
    job.evaluate_clean(store, on_step)
    gc.freeze()  # only libraries are alive now, and later collections need not visit them
    tune.report({"steps_done": 0, "failure": failure and asdict(failure)})


@contextmanager
def _kills_as_losses() -> Iterator[None]:
    """Tune retries a lost worker, but ends every trial if Ray says that memory or a node failed."""
    handle = RayActorManager._actor_task_failed

    def handle_as_loss(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError | NodeDiedError):
            exception = RayActorError(error_msg=str(exception))
        handle(manager, tracked_actor_task, exception)

    with patch.object(RayActorManager, "_actor_task_failed", handle_as_loss):
        yield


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

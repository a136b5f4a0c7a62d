"""Scheduling cells with Ray Tune, on reused actors."""

import gc
import pickle
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import tune

from orchestrator.common.environment import environment
from orchestrator.execution.capacity import Capacity, ResourceRequest
from orchestrator.execution.devices import leave_if_device_failed, peak_memory
from orchestrator.execution.executor import TrainingJob, TrainingListener
from orchestrator.execution.ray_workarounds import (
    actor_of,
    kills_as_losses,
    last_error,
    silenced_tune,
)
from orchestrator.execution.trial import train_cell
from orchestrator.execution.worker import LESS_FOR_TRAINING, is_out_of_memory, loss_of
from orchestrator.store.store import Failure, Store

SECONDS_BETWEEN_REPORTS = 2.0
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, an interrupted fit() looks like a success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # resuming goes by the store, not by Tune's snapshots
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
}
MIN_PENDING = 4
STEPS_FOR_A_PEAK = 8
RETRIES_AFTER_LOST_WORKER = 2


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
        silenced_tune(),
        kills_as_losses(),
        # Tune's own files stay here. In a bucket it would need rights beyond the store's prefix.
        TemporaryDirectory(ignore_cleanup_errors=True) as own,
    ):
        tune.Tuner(
            tune.with_resources(
                tune.with_parameters(_trial, store=store, scratch=scratch), resources
            ),
            tune_config=tune.TuneConfig(
                search_alg=_InOrder(map(listener.sized, jobs)),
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

    def __init__(self, jobs: Iterable[TrainingJob]) -> None:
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
            peak = peak_memory() if done >= STEPS_FOR_A_PEAK else 0
            tune.report({"steps_done": done, "steps": total, "peak": peak})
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


class TuneCallback(tune.Callback):
    """Tells the listener what Tune sees, and ends the trials that have gone silent."""

    def __init__(self, listener: TrainingListener, store: Store) -> None:
        self._listener, self._store = listener, store
        self._heard: dict[Any, float] = {}
        self._silenced: set[Any] = set()
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        self._heard[trial] = time.monotonic()
        self._silenced.discard(trial)
        self._tell(self._listener.training_started, trial.config["key"])

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        self._heard[trial] = time.monotonic()
        if result.get("steps"):
            steps = result["steps_done"], result["steps"]
            self._tell(self._listener.training_advanced, trial.config["key"], *steps)
        if result.get("peak"):
            self._tell(self._listener.training_measured, trial.config["key"], result["peak"])

    def on_trial_recover(self, trial: Any, **_: Any) -> None:
        self._heard.pop(trial, None)

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        self._heard.pop(trial, None)
        failure = trial.last_result.get("failure")
        self._tell(
            self._listener.training_ended, trial.config["key"], failure and Failure(**failure)
        )

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        def report() -> None:
            key, error = trial.config["key"], last_error(trial)
            why = loss_of(error)
            if trial in self._silenced:
                why = f"silent for {trial.config['silence']:g} s (resources.silence_seconds)."
            cause = f"Its worker was lost {RETRIES_AFTER_LOST_WORKER + 1} times: {why}"
            if is_out_of_memory(error):
                cause = f"Out of memory. {LESS_FOR_TRAINING}"
            failure = Failure(cause, self._store.write_log(key, str(error)))
            self._listener.training_ended(key, failure, was_lost=True)

        self._heard.pop(trial, None)
        self._tell(report)

    def on_step_end(self, **_: Any) -> None:
        for trial, heard in list(self._heard.items()):
            if time.monotonic() - heard > trial.config["silence"]:
                del self._heard[trial]
                self._silenced.add(trial)
                if actor := actor_of(trial):
                    ray.kill(actor)
        self._tell(self._listener.tick)

    def _tell(self, call: Callable[..., None], *arguments: Any) -> None:
        # Tune would fail a healthy trial for an error raised here, so it is raised after fit().
        try:
            call(*arguments)
        except Exception as error:
            self.error = self.error or error

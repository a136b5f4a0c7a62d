"""Scheduling cells with Ray Tune, on reused actors."""

import io
import logging
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from typing import Any, NamedTuple, Protocol
from unittest import mock

import ray
from ray import tune

from orchestrator.errors import first_line
from orchestrator.execution.capacity import Capacity, Demand
from orchestrator.execution.trial import train_cell
from orchestrator.execution.worker import LESS_FOR_TRAINING, free_memory, is_out_of_memory
from orchestrator.planning.units import Training
from orchestrator.store.store import Failure, Store

SECONDS_BETWEEN_REPORTS = 2.0
RETRIES_AFTER_LOST_WORKER = 2
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, an interrupted fit() looks like a success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # resuming goes by the store, not by Tune's snapshots
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
}
MIN_PENDING = 4


class Order(NamedTuple):
    unit: Training
    demand: Demand
    """Of each worker."""
    silence_seconds: float


class Listener(Protocol):
    def training_started(self, key: str) -> None: ...

    def training_advanced(self, key: str, done: int, total: int) -> None: ...

    def training_ended(self, key: str, failure: Failure | None, was_lost: bool = False) -> None: ...

    def tick(self) -> None: ...


def train_all(
    orders: Sequence[Order], store: Store, scratch: str, capacity: Capacity, listener: Listener
) -> None:
    """Returns when every unit has ended, one way or the other. They start in the order given.

    Ray Train's workers lie outside Tune's accounts, so cells with several get a Tuner for each
    shape, which runs only as many as fit.
    """
    shapes: dict[tuple[Demand, int] | None, list[Order]] = {}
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
    orders: Sequence[Order],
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

    relay = _Relay(listener, store)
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

    def __init__(self, orders: Sequence[Order]) -> None:
        super().__init__(metric="steps_done", mode="max")
        self._orders = iter(orders)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_orders"}

    def suggest(self, trial_id: str) -> Any:
        if (order := next(self._orders, None)) is None:
            return self.FINISHED
        unit = order.unit
        named = {"key": unit.key, "workers": unit.workers, "silence": order.silence_seconds}
        return named | order.demand._asdict() | {"unit": pickle.dumps(unit)}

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

    unit, demand = pickle.loads(config["unit"]), Demand(config["cpus"], config["gpus"])
    if unit.workers == 1:
        failure = train_cell(unit, store, demand, on_step)
    else:
        from orchestrator.execution.data_parallel import train_together

        failure = train_together(unit, store, scratch, demand, on_step)
    free_memory()
    tune.report({"steps_done": 0, "failure": failure and asdict(failure)})


class _Relay(tune.Callback):
    """Tells the listener what Tune sees, and ends the trials that have gone silent."""

    def __init__(self, listener: Listener, store: Store) -> None:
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
        if "steps" in result:
            steps = result["steps_done"], result["steps"]
            self._tell(self._listener.training_advanced, trial.config["key"], *steps)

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
            key, error = trial.config["key"], trial.get_error() or RuntimeError("no cause is known")
            why = first_line(error)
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
                if actor := trial.temporary_state.ray_actor:
                    ray.kill(actor)
        self._tell(self._listener.tick)

    def _tell(self, call: Callable[..., None], *arguments: Any) -> None:
        # Raised here, an error would be blamed on a sound trial. Let training finish first.
        try:
            call(*arguments)
        except Exception as error:
            self.error = self.error or error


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

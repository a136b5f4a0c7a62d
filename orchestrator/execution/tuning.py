"""Scheduling cells with Ray Tune, on reused actors."""

import io
import logging
import os
import pickle
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from typing import Any, Protocol
from unittest import mock

from ray import tune

from orchestrator.errors import first_line
from orchestrator.execution.capacity import Demand
from orchestrator.execution.trial import train_cell
from orchestrator.execution.worker import Failure, free_memory, logged
from orchestrator.planning.units import Training
from orchestrator.store.store import Store

SECONDS_BETWEEN_REPORTS = 1.0
RETRIES_AFTER_LOST_WORKER = 2
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, an interrupted fit() looks like a success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # resuming goes by the store, not by Tune's snapshots
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
}


class Listener(Protocol):
    def training_started(self, key: str) -> None: ...
    def training_advanced(self, key: str, done: int, total: int) -> None: ...
    def training_ended(self, key: str, failure: Failure | None) -> None: ...
    def tick(self) -> None: ...


def train_all(
    units: Mapping[str, tuple[Training, Demand]], store: Store, listener: Listener
) -> None:
    """Returns when every unit has ended, one way or the other. Uses a fresh Tuner."""
    # Pickled one by one, so that a trial unpacks only its own unit.
    packed = {key: pickle.dumps(unit) for key, (unit, _) in units.items()}
    cells = [{"key": key, **demand._asdict()} for key, (_, demand) in units.items()]
    trainable = tune.with_resources(
        tune.with_parameters(_trial, units=packed, store=store),
        lambda config: {"CPU": config["cell"]["cpus"], "GPU": config["cell"]["gpus"]},
    )
    scratch = f"tune-{uuid.uuid4().hex[:12]}"
    relay = _Relay(listener, store)
    try:
        with mock.patch.dict(os.environ, TUNE_ENVIRONMENT), _silenced():
            tune.Tuner(
                trainable,
                param_space={"cell": tune.grid_search(cells)},
                tune_config=tune.TuneConfig(
                    reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id
                ),
                run_config=tune.RunConfig(
                    name=scratch,
                    storage_path=store.files.path("scratch"),
                    storage_filesystem=store.files.filesystem,
                    failure_config=tune.FailureConfig(max_failures=RETRIES_AFTER_LOST_WORKER),
                    callbacks=[relay],
                    verbose=0,
                ),
            ).fit()
    finally:
        store.files.remove(f"scratch/{scratch}")
    if relay.error:
        raise relay.error


def _trial(config: dict[str, Any], units: dict[str, bytes], store: Store) -> None:
    cell = config["cell"]
    reported = 0.0

    def on_step(done: int, total: int) -> None:
        nonlocal reported
        if time.monotonic() - reported > SECONDS_BETWEEN_REPORTS:
            tune.report({"steps_done": done, "steps": total})
            reported = time.monotonic()

    def work() -> None:
        unit = pickle.loads(units[cell["key"]])
        train_cell(unit, store, Demand(cell["cpus"], cell["gpus"]), on_step)

    failure = logged(store, cell["key"], work)
    free_memory()
    tune.report({"failure": failure and asdict(failure)})


class _Relay(tune.Callback):
    def __init__(self, listener: Listener, store: Store) -> None:
        self._listener, self._store = listener, store
        self.error: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        self._tell(self._listener.training_started, _key(trial))

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "steps" in result:
            self._tell(
                self._listener.training_advanced, _key(trial), result["steps_done"], result["steps"]
            )

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        failure = trial.last_result.get("failure")
        self._tell(self._listener.training_ended, _key(trial), failure and Failure(**failure))

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        def report() -> None:
            error = trial.get_error() or RuntimeError("no cause is known")
            cause = (
                f"Its worker was lost {RETRIES_AFTER_LOST_WORKER + 1} times: {first_line(error)}"
            )
            log = self._store.write_log(_key(trial), str(error))
            self._listener.training_ended(_key(trial), Failure(cause, log))

        self._tell(report)

    def on_step_end(self, **_: Any) -> None:
        self._tell(self._listener.tick)

    def _tell(self, call: Callable[..., None], *arguments: Any) -> None:
        # Raised here, an error would be blamed on a sound trial. Let training finish first.
        try:
            call(*arguments)
        except Exception as error:
            self.error = self.error or error


def _key(trial: Any) -> str:
    return trial.config["cell"]["key"]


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

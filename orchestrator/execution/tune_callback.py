"""Passing Tune's events about trials on to the driver."""

import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune

from orchestrator.execution.executor import TrainingListener
from orchestrator.execution.worker import LESS_FOR_TRAINING, is_out_of_memory, loss_of
from orchestrator.store.store import Failure, Store

RETRIES_AFTER_LOST_WORKER = 2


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
            key, error = trial.config["key"], _last_error(trial)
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
                if actor := trial.temporary_state.ray_actor:
                    ray.kill(actor)
        self._tell(self._listener.tick)

    def _tell(self, call: Callable[..., None], *arguments: Any) -> None:
        # Tune would fail a healthy trial for an error raised here, so it is raised after fit().
        try:
            call(*arguments)
        except Exception as error:
            self.error = self.error or error


def _last_error(trial: Any) -> Exception:
    """`trial.get_error` reads a copy of this file, which Tune makes only when it ends."""
    if not trial.pickled_error_file:
        return RuntimeError("no cause is known")
    error: Exception = pickle.loads(Path(trial.pickled_error_file).read_bytes())
    return error

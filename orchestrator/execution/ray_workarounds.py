"""All that leans on Ray's private parts, or undoes something that Ray does."""

import io
import logging
import os
import pickle
import secrets
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch


def auth_token() -> str:
    """The token that Ray would use in this process anyway, or a new one if there is none.

    Ray keeps the first token that it reads, and emptying that cache can abort a thread that is
    still shutting down. So a new token stays in the environment, for a later `ray.init()`.
    """
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    loader = AuthenticationTokenLoader.instance()
    if not loader.has_token(ignore_auth_mode=True):
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        loader.reset_cache()
    return loader.get_raw_token(ignore_auth_mode=True)


@contextmanager
def sigterm_kept() -> Iterator[None]:
    """Ray would answer it with an exit that looks like a failed study."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def neutral_folder() -> AbstractContextManager[None]:
    """Ray puts the driver's folder first on its workers' import path, where a user's own
    `trainers` would hide ours."""
    return chdir(Path(sys.executable).parent)


@contextmanager
def kills_as_losses() -> Iterator[None]:
    """Tune retries a lost worker, but ends every trial if Ray says that memory or a node failed."""
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import NodeDiedError, OutOfMemoryError, RayActorError

    handle = RayActorManager._actor_task_failed

    def handle_as_loss(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError | NodeDiedError):
            exception = RayActorError(error_msg=str(exception))
        handle(manager, tracked_actor_task, exception)

    with patch.object(RayActorManager, "_actor_task_failed", handle_as_loss):
        yield


@contextmanager
def silenced_tune() -> Iterator[None]:
    """Tune prints a blank line and logs every lost worker, whatever its verbosity."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
    with ExitStack() as stack:
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stdout(io.StringIO()))
        yield


def last_error(trial: Any) -> Exception:
    """`trial.get_error` reads a copy of this file, which Tune makes only when it ends."""
    if not trial.pickled_error_file:
        return RuntimeError("no cause is known")
    error: Exception = pickle.loads(Path(trial.pickled_error_file).read_bytes())
    return error


def actor_of(trial: Any) -> Any:
    """Tune has no public way to end one trial's process."""
    return trial.temporary_state.ray_actor


@contextmanager
def loopback_only() -> Iterator[None]:
    """This process read Ray's switch for that when it imported Ray."""
    import ray._private.ray_constants as constants

    with patch.object(constants, "ENABLE_RAY_CLUSTER", False):
        yield


def without_idle_daemons() -> AbstractContextManager[object]:
    """One machine needs no autoscaler, dashboard or forwarding of logs. Each is a Python process,
    and Ray waits for the dashboard's even if it shows nothing."""
    from ray._private.node import Node

    names = ("start_monitor", "start_api_server", "start_log_monitor")
    skipped: dict[str, Any] = dict.fromkeys(names, lambda *_, **__: None)
    return patch.multiple(Node, create=True, **skipped)

"""Reaching Ray: a cluster at an address, one that the caller has started, or a private one."""

import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from orchestrator.common.errors import InputError, first_line
from orchestrator.execution.allocation import allocated_cpus
from orchestrator.execution.capacity import Capacity
from trainers.settings import gpu_has_bf16

MAX_TEMPORARY_PATH = 20  # Ray's sockets lie deep below it, and their paths may have 107 bytes
QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}
WORKER_ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # On a busy machine, threads that spin for long make a cell of several CPUs 100 times slower.
    "GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "1000"),
}


@contextmanager
def private_environment() -> Iterator[AbstractContextManager[None]]:
    """Keeps Ray on loopback and away from outside addresses, and clears up after it.

    Ray's daemons must be started within the context that it gives.
    """
    roomy = len(tempfile.gettempdir()) <= MAX_TEMPORARY_PATH
    with tempfile.TemporaryDirectory(
        prefix="", dir=None if roomy else "/tmp", ignore_cleanup_errors=True
    ) as scratch:
        # Ray asks the clouds' metadata addresses where it is, unless HOME has this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        Path(scratch, "token").write_text(_token())
        local = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the switch for loopback, on Linux too
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN_PATH": str(Path(scratch, "token")),
            "RAY_TMPDIR": scratch,
        }
        private_home = {"HOME": scratch, "PYTHONUSERBASE": site.getuserbase()}
        with mock.patch.dict(os.environ, local), _janitor(scratch):
            import ray._private.ray_constants as constants

            # The constant is patched as well, in case Ray had been imported before.
            with mock.patch.object(constants, "ENABLE_RAY_CLUSTER", False):
                yield _replaced(private_home)


@contextmanager
def embedded_ray(**options: Any) -> Iterator[None]:
    """A private Ray that listens on loopback alone and calls no outside address."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    own = {"HOME": str(Path.home()), "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    with private_environment() as private_home:
        import ray

        scratch = os.environ["RAY_TMPDIR"]
        # So that a killed worker's checkpoints are cleared up too; but never on another disk.
        if Path(scratch).parent == Path(tempfile.gettempdir()):
            own["TMPDIR"] = scratch
        try:
            with private_home, _neutral_folder(), _sigterm_kept():
                ray.init(
                    address="local",
                    include_dashboard=False,
                    runtime_env={"env_vars": WORKER_ENVIRONMENT | own},
                    **({"num_cpus": allocated_cpus()} | QUIET | options),
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    import ray

    try:
        with _neutral_folder(), _sigterm_kept():
            ray.init(address=address, runtime_env={"env_vars": WORKER_ENVIRONMENT}, **QUIET)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join Ray at {address}: {first_line(error)}") from None
    try:
        yield
    finally:
        ray.shutdown()


class Cluster(ExitStack):
    """Connects on first need: a finished study never starts Ray."""

    def __init__(self, address: str | None = None) -> None:
        super().__init__()
        self._address = address or os.environ.get("RAY_ADDRESS")
        if self._address == "local":
            self._address = None
        if (self._address or "").startswith(("ray://", "http://", "https://")):
            raise InputError(
                f"{self._address} is for Ray's client or its jobs. Run this command on a node, "
                f"with the head's host:port or `auto`, or send it there with `ray job submit`."
            )
        self.is_private = not self._address and not _is_connected()

    def connect(self) -> None:
        if _is_connected():
            return
        if self._address:
            self.enter_context(joined_ray(self._address))
            return
        try:
            self.enter_context(embedded_ray())
        except Exception as error:  # Ray's own time-out is a bare Exception
            raise InputError(
                f"Ray did not start: {first_line(error)} It has 30 s, which an overloaded machine "
                "or a slow network disk can exceed. Run the same command again, or start Ray "
                "yourself and give --address."
            ) from error

    def exit_if_joined(self, status: int) -> None:
        """Ends the process at once; the cluster sees its driver go. After a lost node, Ray's own
        shutdown can abort in native code, and a finished study would then look failed."""
        if self._address and _is_connected():
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    @property
    def has_other_nodes(self) -> bool:
        """Whether work may run, now or later, where the driver's files are not."""
        import ray

        if self.is_private:
            return False
        return len(ray.nodes()) > 1 or len(Capacity.of_cluster().nodes) > 1

    def gpu_precision(self) -> str:
        if self.is_private:
            return local_gpu_precision()
        self.connect()
        import ray

        if not any(node.gpus for node in Capacity.of_cluster().nodes):
            return "fp32"
        return ray.get(ray.remote(num_cpus=0, num_gpus=0.01)(local_gpu_precision).remote())


def local_gpu_precision() -> str:
    return "bf16" if gpu_has_bf16() else "fp32"


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def _janitor(scratch: str) -> Iterator[None]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("cleanup.py"))]
    silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **silent) as own:
        assert own.stdin is not None
        own.stdin.write(f"{scratch}\n".encode())
        own.stdin.flush()
        yield


@cache
def _token() -> str:
    return secrets.token_hex(32)  # one per process, because Ray keeps the first that it reads


@contextmanager
def _replaced(variables: dict[str, str]) -> Iterator[None]:
    """Unlike `patch.dict`, keeps what Ray itself sets meanwhile."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _sigterm_kept() -> Iterator[None]:
    """Ray would answer it with an exit that looks like a failed study."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _neutral_folder() -> AbstractContextManager[None]:
    """Ray puts the driver's folder first on its workers' import path, where a user's own
    `trainers` would hide ours."""
    return chdir(Path(sys.executable).parent)

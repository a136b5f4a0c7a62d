"""Reaching Ray: a cluster at an address, one that the caller has started, or a private one."""

import json
import logging
import os
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from orchestrator.common.environment import environment
from orchestrator.common.errors import InputError, first_line
from orchestrator.execution.capacity import allocated_cpus
from orchestrator.execution.ray_workarounds import (
    auth_token,
    loopback_only,
    neutral_folder,
    sigterm_kept,
    without_idle_daemons,
)

MAX_TEMPORARY_PATH = 20  # Ray's sockets lie deep below it, and their paths may have 107 bytes
IS_PRIVATE = "ORCHESTRATOR_PRIVATE_RAY"
"""The variable that tells a worker that all of its Ray is on this machine."""
QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}
NO_PRESTART = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
"""Ray would start a worker for each CPU without our variables, and then use none of them."""
WORKER_ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Older releases of Ray would hide a node's GPUs from the task that looks at them.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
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
        Path(scratch, "token").write_text(auth_token())
        local = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # the switch for loopback, on Linux too
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_TOKEN_PATH": str(Path(scratch, "token")),
            "RAY_TMPDIR": scratch,
        }
        private_home = {"HOME": scratch, "PYTHONUSERBASE": site.getuserbase()}
        with environment(local), _cleanup_process(scratch), loopback_only():
            yield environment(private_home, restore_all=False)


@contextmanager
def embedded_ray(**options: Any) -> Iterator[None]:
    """A private Ray that listens on loopback alone and calls no outside address."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = {
        "HOME": str(Path.home()),
        IS_PRIVATE: "1",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    with private_environment() as private_home, environment(NO_PRESTART, restore_all=False):
        import ray

        scratch = os.environ["RAY_TMPDIR"]
        # So that a killed worker's checkpoints are cleared up too; but never on another disk.
        if Path(scratch).parent == Path(tempfile.gettempdir()):
            variables["TMPDIR"] = scratch
        try:
            with private_home, neutral_folder(), sigterm_kept(), without_idle_daemons():
                ray.init(
                    address="local",
                    include_dashboard=False,
                    runtime_env={"env_vars": WORKER_ENVIRONMENT | variables},
                    **({"num_cpus": allocated_cpus()} | QUIET | options),
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    import ray

    # Ray refuses a variable that the submitted job has set as well.
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    jobs_own = (job.get("runtime_env") or {}).get("env_vars") or {}
    variables = {name: v for name, v in WORKER_ENVIRONMENT.items() if name not in jobs_own}
    try:
        with neutral_folder(), sigterm_kept():
            ray.init(address=address, runtime_env={"env_vars": variables}, **QUIET)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"Cannot join Ray at {address}: {first_line(error)}") from None
    try:
        yield
    finally:
        ray.shutdown()


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def _cleanup_process(scratch: str) -> Iterator[None]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("cleanup.py"))]
    silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, start_new_session=True, **silent
    ) as child:
        assert child.stdin is not None
        child.stdin.write(f"{scratch}\n".encode())
        child.stdin.flush()
        yield

"""The command in a process of its own, and what is left of a run."""

import csv
import os
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

from orchestrator.cli import app
from tests.helpers import read_jsonl

PLUGINS = str(Path(__file__).with_name("plugins.py"))
COMMAND = str(Path(sys.executable).with_name("orchestrator"))
OWN_MOUNTS = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]


def can_mount():
    try:
        return not subprocess.run([*OWN_MOUNTS, "true"], capture_output=True).returncode
    except OSError:
        return False


needs_mounts = pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")


def environment(**more):
    """Without what the shared Ray has set."""
    return {name: v for name, v in os.environ.items() if not name.startswith("RAY_")} | more


def access_to():
    """What lets a process join the shared Ray."""
    return {name: value for name, value in os.environ.items() if name.startswith("RAY_")}


def command(*arguments, cwd, program=COMMAND, **more):
    options = {"capture_output": True, "text": True, "timeout": 600}
    return subprocess.run([program, *arguments], cwd=cwd, env=environment(**more), **options)


def command_here(*arguments, cwd, **more):
    """The same in this process, which saves the imports."""
    with chdir(cwd):
        result = CliRunner().invoke(app, arguments, env=more, catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


def with_own_mounts(script, cwd, **more):
    """A shell script whose mounts no other process sees. `$O` in it is the command."""
    return command(
        *OWN_MOUNTS[1:], "sh", "-ec", script, cwd=cwd, program="unshare", O=COMMAND, **more
    )


@contextmanager
def started(*arguments, cwd, **more):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job inherits an ignored SIGINT.
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen([COMMAND, *arguments], cwd=cwd, env=environment(**more), **pipes) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()


def until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def survivors(processes):
    def alive():
        return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if not alive():
                return []
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    return [process.cmdline() for process in alive()]


def numbers(out):
    """All of results.csv that an accident must not change."""
    with (out / "results.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if not row["metric"].startswith("seconds")]
    return {(r["seed"], r["evaluation"], r["metric"]): r["value"] for r in rows}


def finished_files(store):
    """Manifests and shards, each with its time."""
    found = [*store.glob("cells/*/*.json"), *store.glob("evaluations/*/*.jsonl")]
    return {path: path.stat().st_mtime_ns for path in found}


def no_example_was_done_twice(store):
    for folder in (store / "evaluations").iterdir():
        ids = [record["id"] for shard in folder.glob("*.jsonl") for record in read_jsonl(shard)]
        assert len(ids) == len(set(ids))


def mlflow_runs(out, name="toy"):
    client = MlflowClient(f"sqlite:///{out}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    assert len({run.info.run_name for run in runs}) == len(runs)
    return client, {run.info.run_name: run for run in runs}

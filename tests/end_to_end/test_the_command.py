"""The `orchestrator` command in its own process, with its own Ray."""

import json
import re
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from mlflow import MlflowClient

from tests.end_to_end.processes import command, command_here, started, survivors
from tests.helpers import ROOT, toy_grid, write_grid

# Loaded by every Python process of a run. It stops and records any attempt to leave this machine.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        with open(os.environ["GUARD_LOG"], "a") as log:
            print(event, host, sys.argv, file=log)
        raise OSError("not loopback")

sys.addaudithook(guard)
with open(os.environ["GUARD_LOG"] + ".watched", "a") as log:
    print(*sys.orig_argv, file=log)
"""


def imported(result):
    return set(re.findall(r"^import time:.*\| +(\w+)$", result.stderr, re.MULTILINE))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One watched run, from a folder with a `trainers` of its own, of a grid below that folder."""
    folder = tmp_path_factory.mktemp("command")
    for package in ("trainers", "evaluators"):
        (folder / package).mkdir()
        (folder / package / "__init__.py").write_text("raise SystemExit('the wrong package')")
    (folder / "guard").mkdir()
    (folder / "guard/sitecustomize.py").write_text(GUARD)
    grid = toy_grid(
        folder / "study",
        datasets=["colours.jsonl"],
        plugins=[str(ROOT / "tests/end_to_end/plugins.py")],
        methods=["finetune", "faulty"],
        evaluation={"examples": 3, "attacks": ["deepwordbug"], "audit_queries": 20},
    )
    write_grid(folder / "study/grid.yaml", grid)
    (folder / ("t" * 90)).mkdir()
    watched = {"PYTHONPATH": str(folder / "guard"), "GUARD_LOG": str(folder / "outside")}
    slurm = {"SLURM_CPUS_PER_TASK": "1", "TMPDIR": str(folder / ("t" * 90))}
    children, addresses = set(), set()
    with started("run", "study/grid.yaml", cwd=folder, **watched, **slurm) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                for child in [process, *process.children(recursive=True)]:
                    children.add(child)
                    addresses |= {connection.laddr.ip for connection in child.net_connections()}
            time.sleep(1)
        stdout, stderr = process.communicate()
    return SimpleNamespace(
        folder=folder,
        status=process.returncode,
        stdout=stdout,
        stderr=stderr,
        children=children,
        addresses=addresses,
    )


def test_tables_go_to_stdout_and_plain_progress_to_stderr(study):
    assert study.stdout.lstrip().startswith("colours / toy")
    assert re.search(r"^finetune( !)? +\d+\.\d +\d+\.\d ", study.stdout, re.MULTILINE)
    ours = (
        "colours:",
        "toy:",
        "finetune, seed",
        "faulty, seed",
        "Evaluated",
        "Failed:",
        "  Log:",
        "Cells:",
    )
    assert [line for line in study.stderr.splitlines() if line and not line.startswith(ours)] == []


def test_a_failed_cell_gives_status_1_its_cause_and_its_log(study):
    assert study.status == 1
    assert "Failed: faulty, seed 0 (training): ValueError: no good" in study.stderr
    log = Path(re.search(r"Log: (.*)", study.stderr)[1]).read_text()
    assert log.count("Traceback") == log.count("last words") == 1
    assert (study.folder / "runs/toy/results.csv").exists()


def test_embedded_ray_stays_on_loopback_and_leaves_no_process(study):
    watched = (study.folder / "outside.watched").read_text()
    assert "raylet" in watched
    assert "dashboard.py" not in watched  # the process that would ask for cloud metadata
    assert not (study.folder / "outside").exists(), (study.folder / "outside").read_text()
    assert study.addresses
    assert all(ip_address(a.removeprefix("::ffff:")).is_loopback for a in study.addresses)
    assert survivors(study.children - {psutil.Process()}) == []


def test_planning_and_a_finished_study_import_nothing_heavy(study):
    arguments = ["study/grid.yaml", "--set", "methods=[finetune]"]
    for verb in ("run", "plan"):
        result = command(verb, *arguments, cwd=study.folder, PYTHONPROFILEIMPORTTIME="1")
        assert result.returncode == 0
        assert "torch" in imported(result)
        assert not imported(result) & {"ray", "transformers", "textattack"}
    assert "mlflow" not in imported(
        command("run", *arguments, cwd=study.folder, PYTHONPROFILEIMPORTTIME="1")
    )


def test_no_ray_never_imports_ray(tmp_path):
    write_grid(tmp_path / "grid.yaml", toy_grid(tmp_path))
    result = command("run", "grid.yaml", "--no-ray", cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert (result.returncode, result.stdout.lstrip().startswith("colours / toy")) == (0, True)
    assert imported(result) & {"ray", "transformers"} == {"transformers"}


def test_help_imports_nothing_heavy(tmp_path):
    result = command("--help", cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert "plan" in result.stdout
    assert not imported(result) & {"torch", "numpy", "pydantic", "pyarrow"}


def test_plan_as_json(study):
    plan = json.loads(command_here("plan", "study/grid.yaml", "--json", cwd=study.folder).stdout)
    assert [(cell["method"], cell["status"]) for cell in plan["cells"]] == [
        ("finetune", "done"),
        ("faulty", "missing"),
    ]
    assert sum(plan["datasets"]["colours"]["rows"].values()) == 90
    assert plan["datasets"]["colours"]["labels"] == {"blue": 30, "green": 30, "red": 30}


def test_bad_input_gives_status_2_and_one_line(tmp_path):
    (tmp_path / "grid.yaml").write_text("models: a/b\ndatasets: sst2\nmethods: [frelb]\n")
    result = command_here("run", "grid.yaml", cwd=tmp_path)
    message = "grid.yaml:3: methods[0]: unknown method 'frelb'. Did you mean 'freelb'?\n"
    assert (result.returncode, result.stdout, result.stderr) == (2, "", message)
    assert not (tmp_path / "runs").exists()


def test_list_shows_plug_ins_like_built_ins():
    listing = command_here("list", "examples/plugins.yaml", cwd=ROOT).stdout
    for expected in (
        "freelb++",
        "steps: 30",
        "embedding_noise",
        "scale: 0.02",
        "look_alikes",
        "ag_news",
    ):
        assert expected in listing


def test_the_python_api_names_a_package_that_hides_ours(study):
    script = "import orchestrator; orchestrator.run"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=study.folder, capture_output=True, text=True
    )
    assert "hides robustness-orchestrator's own `trainers`" in result.stderr


@pytest.mark.parametrize("order", [["private", "users"], ["users", "private"]], ids="-".join)
def test_a_private_ray_and_the_users_own_in_one_process(order, tmp_path):
    script = str(ROOT / "tests/end_to_end/own_ray.py")
    result = command(script, *order, cwd=tmp_path, program=sys.executable)
    assert (result.returncode, result.stdout.split()) == (0, order), result.stderr


def test_ui_serves_the_runs_and_is_a_server_that_another_study_can_use(study, tmp_path):
    with started("ui", "runs/toy", "--no-browser", "--port", "0", cwd=study.folder) as process:
        page = process.stdout.readline().strip()
        server = re.match(r"http://127\.0\.0\.1:\d+", page)[0]
        assert b"<html" in urllib.request.urlopen(server, timeout=60).read()
        client = MlflowClient(server)
        experiment = re.search(r"experiments/(\d+)/runs", page)[1]
        assert "finetune, seed 0" in [run.info.run_name for run in client.search_runs([experiment])]

        changes = [
            "--set",
            "methods=[finetune]",
            "--set",
            "name=remote",
            "--store",
            "runs/toy/store",
        ]
        result = command_here(
            "run", "study/grid.yaml", *changes, cwd=study.folder, MLFLOW_TRACKING_URI=server
        )
        assert (result.returncode, "MLflow" in result.stderr) == (0, False)
        assert not (study.folder / "runs/remote/mlflow.db").exists()
        assert len(client.search_runs([client.get_experiment_by_name("remote").experiment_id])) == 2
        children = process.children(recursive=True)
    assert survivors(children) == []


def test_the_watchdog_ends_a_process_that_is_stuck_in_native_code():
    script = (
        "from orchestrator.evaluations.context import watchdog\n"
        "with watchdog(1) as heartbeat:\n"
        "    heartbeat()\n"
        "    sum(range(10**15))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, "Timeout" in result.stderr) == (1, True)

"""What only Ray can show, on one private Ray. Each new worker spends ten seconds on imports."""

import os
import shutil
import tempfile
import time
from collections import Counter
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import orchestrator
from orchestrator import running
from tests.end_to_end.processes import (
    PLUGINS,
    access_to,
    no_example_was_done_twice,
    started,
    survivors,
    until,
)
from tests.evaluators.mock_endpoint import COLOURS, mock_endpoint
from tests.helpers import ROOT, toy_grid

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_ray_and_one_process_give_the_same_keys_and_numbers(shared_ray, tmp_path, monkeypatch):
    plugins = [
        shutil.copy(path, tmp_path)
        for path in (
            PLUGINS,
            ROOT / "examples/embedding_noise.py",
            ROOT / "examples/look_alikes.py",
        )
    ]
    grid = toy_grid(
        tmp_path,
        plugins=plugins,
        # Cells of equal length start in this order, so both workers meddle before they train.
        methods=["meddles", "exits", "finetune", "embedding_noise"],
        seeds=[0, 1],
        evaluation={
            "examples": 6,
            "attacks": ["deepwordbug", "look_alikes"],
            "perturbations": ["typo"],
        },
        resources={"gpus": 0},
    )
    here = orchestrator.run(grid, tmp_path / "here", ray=False)

    def prepare_and_lose_the_files(*arguments, prepare=running.prepare, **options):
        study = prepare(*arguments, **options)
        for path in [*plugins, tmp_path / "colours.jsonl"]:  # as on a node that lacks this folder
            shutil.move(path, f"{path}.gone")
        return study

    monkeypatch.setattr(running, "prepare", prepare_and_lose_the_files)
    on_ray = orchestrator.run(grid, tmp_path / "ray")

    def outcome(results):
        store = results.out / "store"
        return {
            "keys": sorted(
                p.name for part in ("cells", "evaluations") for p in store.glob(f"{part}/*")
            ),
            "weights": [cell.trained and cell.trained.checkpoints for cell in results.cells],
            "numbers": results.to_pandas().query("not metric.str.startswith('seconds')").to_csv(),
            "causes": Counter(failure["cause"] for failure in results.summary["failures"]),
        }

    assert outcome(on_ray) == outcome(here)
    assert (here.summary["trained"], "look_alikes" in outcome(here)["numbers"]) == (4, True)
    causes = {"ValueError: meddled": 2, "It called sys.exit('no licence found').": 2}
    assert outcome(on_ray)["causes"] == causes


def test_work_that_fills_the_cluster_runs_one_unit_at_a_time(shared_ray, unlucky):
    unlucky.order("step-2", "memory")  # a failure's traceback is the likeliest to hold a model
    resources = {"cpus": 2, "evaluation": {"cpus": 2}}
    evaluation = {"examples": 3, "perturbations": ["typo"]}
    grid = unlucky.grid(seeds=[0, 1, 2], resources=resources, evaluation=evaluation)
    summary = orchestrator.run(grid, unlucky.out).summary
    assert (summary["trained"], summary["failed"], summary["unfinished"]) == (2, 1, 0)
    assert len(unlucky.steps) == 2 + 2 * 54  # the failure was not retried
    assert len({worker["pid"] for worker in unlucky.workers}) == 1
    assert [worker["models"] for worker in unlucky.workers] == [1, 1, 1]


def skip_the_silence(monkeypatch, unlucky, moments):
    """The driver's clock jumps an hour, a few seconds after each process has frozen."""
    from orchestrator.execution import pool, tuning

    next_jumps, skipped = {}, 0

    def monotonic():
        nonlocal skipped
        now = time.monotonic()
        for pid in filter(None, map(unlucky.victim, moments)):
            with suppress(psutil.NoSuchProcess):
                is_frozen = psutil.Process(pid).status() == psutil.STATUS_STOPPED
                if is_frozen and now > next_jumps.setdefault(pid, now + 3):
                    skipped, next_jumps[pid] = skipped + 3600, now + 120
        return now + skipped

    for module in (pool, tuning):
        monkeypatch.setattr(
            module, "time", SimpleNamespace(**vars(time) | {"monotonic": monotonic})
        )


def test_trainers_and_actors_that_die_or_go_silent(
    shared_ray, unlucky, lucky, undisturbed, monkeypatch
):
    # Three losses are one more than Tune retries: a cell that gets on outlasts those.
    accidents = {"step-3": "kill", "step-14": "freeze", "step-20": "kill"}
    accidents |= {"attack": "kill", "second-attack": "freeze"}
    for moment, accident in accidents.items():
        unlucky.order(moment, accident)
    skip_the_silence(monkeypatch, unlucky, ["step-14", "second-attack"])
    results = orchestrator.run(unlucky.grid(seeds=[0]), unlucky.out)
    assert results.ok
    unlucky.check(undisturbed, seeds="0")
    assert results.cells[0].trained.checkpoints == lucky.results.cells[0].trained.checkpoints
    assert len(unlucky.steps) == 54 + 3
    no_example_was_done_twice(unlucky.store)
    pids = [unlucky.victim(moment) for moment in accidents]
    assert all(pids)
    assert survivors([psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]) == []


def report_kills_as_the_memory_monitor_does(monkeypatch, ray):
    """So that the machine's memory need not be filled."""

    def get(*arguments, get=ray.get, **options):
        try:
            return get(*arguments, **options)
        except ray.exceptions.RayActorError:
            raise ray.exceptions.OutOfMemoryError("The node is low on memory.") from None

    monkeypatch.setattr(ray, "get", get)


@pytest.mark.parametrize(
    ("accident", "is_for_memory", "cause"),
    [
        ("kill", True, "Out of memory. Lower training.batch_size"),
        ("kill", False, "Its worker was lost 3 times: The actor died"),
        ("device", False, "Its worker was lost 3 times: its GPU stopped working"),
    ],
)
def test_a_cell_that_loses_every_worker_fails_with_the_cause(
    shared_ray, unlucky, monkeypatch, accident, is_for_memory, cause
):
    if is_for_memory:
        report_kills_as_the_memory_monitor_does(monkeypatch, shared_ray)
    for step in (2, 3, 4):
        unlucky.order(f"step-{step}", accident)
    grid, no_snapshots = unlucky.grid(seeds=[0], evaluation={}), "training.checkpoint_seconds=600"
    (failure,) = orchestrator.run(grid, unlucky.out, changes=[no_snapshots]).summary["failures"]
    assert failure["cause"].startswith(cause)
    assert len(unlucky.steps) == 2 + 3 + 4


def test_a_study_that_joins_by_address_shares_its_store_with_another(
    shared_ray, unlucky, undisturbed
):
    grid, jobs = unlucky.grid(seeds=[0]), len(shared_ray._private.state.jobs())
    address = shared_ray.get_runtime_context().gcs_address
    run = ("run", "grid.yaml", "--store", str(unlucky.store), "--out", "one", "--address", address)
    unlucky.order("step-14", "wait")
    with started(*run, cwd=unlucky.folder, **access_to()) as one:
        until(lambda: unlucky.victim("step-14") or one.poll() is not None)
        assert orchestrator.run(grid, unlucky.folder / "two", store=unlucky.store, ray=False).ok
        unlucky.release("step-14")
        _, said = one.communicate(timeout=500)
    assert one.returncode == 0, said
    assert len(shared_ray._private.state.jobs()) == jobs + 1
    assert unlucky.steps.count("54") == 2  # both trained the cell to its end
    for name in ("one", "two"):
        unlucky.check(undisturbed, unlucky.folder / name, seeds="0")
    assert len({path.parent for path in unlucky.store.glob("cells/*/*.json")}) == 1


def test_two_workers_train_one_cell_and_resume_together(shared_ray, unlucky, tmp_path):
    grid = unlucky.grid(seeds=[0], resources={"workers": 2}, evaluation={})
    whole = orchestrator.run(grid, tmp_path / "whole")
    assert whole.ok, whole.summary["failures"]
    assert [worker["workers"] for worker in unlucky.workers] == [2, 2]
    addresses = {address for worker in unlucky.workers for address in worker["addresses"]}
    assert addresses
    assert all(ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses)
    assert len(unlucky.steps) == 2 * 54  # the batches are shared, not doubled
    provenance = whole.cells[0].trained.provenance
    assert [provenance[key] for key in ("workers", "cpus", "gpus")] == [2, 1, 0]

    unlucky.order("step-14", "kill")
    resumed = orchestrator.run(grid, unlucky.out)
    assert resumed.cells[0].trained.checkpoints == whole.cells[0].trained.checkpoints
    assert len(unlucky.steps) <= 4 * 54 + 2

    unlucky.order("step-3", "memory")
    (failure,) = orchestrator.run(grid, tmp_path / "failed").summary["failures"]
    assert failure["cause"].startswith("Out of memory")


def test_workers_keep_their_temporary_files_where_they_are_cleared_up(shared_ray):
    theirs = Path(shared_ray.get(shared_ray.remote(lambda: tempfile.gettempdir()).remote()))
    ours, cleared = Path(tempfile.gettempdir()), Path(os.environ["RAY_TMPDIR"])
    assert theirs == (cleared if cleared.parent == ours else ours)


def test_a_request_that_no_node_can_meet_is_refused(shared_ray, tmp_path):
    with pytest.raises(orchestrator.InputError, match=r"1 GPU\(s\), which no node has"):
        orchestrator.run(toy_grid(tmp_path, resources={"gpus": 1}), tmp_path / "out")
    assert not (tmp_path / "out/pins.json").exists()


def test_an_endpoints_limit_holds_for_the_cluster_and_its_key_reaches_no_file(
    shared_ray, tmp_path, monkeypatch
):
    key = "made-up-after-ray-had-started"
    monkeypatch.setenv("MY_PASS", key)
    with mock_endpoint() as server:
        entry = {"endpoint": server.url, "model": "mock", "api_key_env": "MY_PASS"}
        # Two prompts are two shards, for which the cluster has two free CPUs.
        entry |= {"prompt": ["a {text}", "b {text}"], "answers": {c: c for c in COLOURS}}
        server.delay, grid = 0.2, toy_grid(tmp_path, methods=["none"], resources={"gpus": 0})
        results = orchestrator.run(grid | {"models": entry | {"concurrency": 1}}, tmp_path / "out")
    assert results.ok, results.summary["failures"]
    assert server.most_at_once == 1
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {key}"}
    files = [*tmp_path.rglob("*"), *Path(os.environ["RAY_TMPDIR"]).rglob("*")]
    assert not [file for file in files if file.is_file() and key.encode() in file.read_bytes()]

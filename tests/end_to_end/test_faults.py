"""Running the same command again is all the recovery that a study needs."""

import json
import shutil
import signal
import socket
from collections import Counter

import psutil
import pytest

import orchestrator
from tests.end_to_end.processes import (
    access_to,
    command,
    finished_files,
    needs_mounts,
    numbers,
    started,
    survivors,
    until,
    with_own_mounts,
)
from tests.helpers import read_jsonl

STEPS = 2 * 54


def no_example_was_done_twice(store):
    for folder in (store / "evaluations").iterdir():
        ids = [record["id"] for shard in folder.glob("*.jsonl") for record in read_jsonl(shard)]
        assert len(ids) == len(set(ids))


@pytest.fixture
def finished(lucky, unlucky):
    shutil.copytree(lucky.out, unlucky.out)
    return unlucky


@pytest.mark.parametrize("accident", ["kill", "freeze"])
def test_a_trainer_and_an_actor_that_die_or_go_silent(shared_ray, unlucky, undisturbed, accident):
    for moment in ("step-14", "attack"):
        unlucky.order(moment, accident)
    patience = {"silence_seconds": 40} if accident == "freeze" else {}
    assert orchestrator.run(unlucky.grid(resources=patience), unlucky.out).ok
    unlucky.check(undisturbed)
    assert len(unlucky.steps) == STEPS + 1
    no_example_was_done_twice(unlucky.store)
    pids = [unlucky.victim(moment) for moment in ("step-14", "attack")]
    assert survivors([psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]) == []


def test_a_cell_that_gets_on_outlasts_its_retries(shared_ray, unlucky, undisturbed):
    for step in (3, 6, 9):
        unlucky.order(f"step-{step}", "kill")
    assert orchestrator.run(unlucky.grid(seeds=[0]), unlucky.out).ok
    assert len(unlucky.steps) == 54 + 3


def test_out_of_memory_names_what_to_lower_and_is_not_retried(shared_ray, unlucky):
    unlucky.order("step-2", "memory")
    (failure,) = orchestrator.run(unlucky.grid(seeds=[0]), unlucky.out).summary["failures"]
    assert failure["cause"].startswith("Out of memory. Lower training.batch_size")
    assert unlucky.steps == ["1", "2"]
    shown = command("status", str(unlucky.out), cwd=unlucky.folder).stdout
    assert shown.startswith("toy: failed")
    assert f"{failure['cause']}\n  Log: {failure['log']}" in shown


def test_the_driver_is_interrupted_terminated_and_killed(unlucky, undisturbed):
    def status():
        return json.loads(command("status", "runs/toy", "--json", cwd=unlucky.folder).stdout)

    unlucky.grid()
    kept = {}
    for moment, sent, code in (
        ("step-5", signal.SIGINT, 130),
        ("step-20", signal.SIGKILL, -signal.SIGKILL),
        ("attack", signal.SIGTERM, 130),
    ):
        unlucky.order(moment, "wait")
        with started("run", "grid.yaml", cwd=unlucky.folder, SLURM_CPUS_PER_TASK="1") as process:
            until(lambda moment=moment: unlucky.victim(moment) or process.poll() is not None)
            if sent == signal.SIGKILL:
                second = command("run", "grid.yaml", cwd=unlucky.folder)
                assert (second.returncode, "Another run is using" in second.stderr) == (2, True)
                running = status()
                assert (running["state"], list(running["training"])) == (
                    "running",
                    ["unlucky, seed 0"],
                )
                assert (
                    "none was written" in command("report", "runs/toy", cwd=unlucky.folder).stderr
                )
            children = process.children(recursive=True)
            process.send_signal(sent)
            _, stderr = process.communicate(timeout=60)
        assert (process.returncode, "Traceback" in stderr) == (code, False)
        assert survivors(children) == []
        kept |= finished_files(unlucky.store)
        if sent == signal.SIGKILL:
            dead = status()
            assert dead["state"] == "stopped"
            assert [cell["status"] for cell in dead["cells"]] == ["interrupted", "missing"]

    half = command("report", "runs/toy", cwd=unlucky.folder)
    assert ("marks a missing result" in half.stdout, "2 unfinished" in half.stderr) == (True, True)
    assert command("run", "grid.yaml", cwd=unlucky.folder).returncode == 0
    unlucky.check(undisturbed)
    assert finished_files(unlucky.store).items() >= kept.items() != set()
    assert len(unlucky.steps) == STEPS + 2
    no_example_was_done_twice(unlucky.store)


@needs_mounts
@pytest.mark.parametrize("size", ["16k", "200k"], ids=["for the driver", "for a worker"])
def test_a_full_disk(unlucky, undisturbed, size):
    unlucky.grid()
    script = f"""
        mkdir runs; mount -t tmpfs -o size={size} none runs
        $O run grid.yaml 2> full.log || echo $? > status
        mount -o remount,size=50m runs
        $O run grid.yaml; cp -r runs/toy copy
    """
    assert with_own_mounts(script, unlucky.folder).returncode == 0
    said = (unlucky.folder / "full.log").read_text()
    assert (unlucky.folder / "status").read_text() == "1\n"
    assert ("Make room" in said, "Traceback" in said) == (True, False)
    unlucky.check(undisturbed, unlucky.folder / "copy")


def test_truncated_files_are_named_and_only_they_are_redone(
    shared_ray, finished, undisturbed, capfd
):
    weights = min(finished.store.glob("cells/*/*/epoch-*/model.safetensors"))
    # Of both cells: a cell's records can be looked up only once it has been trained again.
    shards = [min(folder.iterdir()) for folder in finished.store.glob("evaluations/*")]
    rows = min(finished.store.glob("data/*"))
    for path in (weights, rows, *shards):
        path.write_bytes(path.read_bytes()[:50])
    before = finished_files(finished.store)
    results = orchestrator.run(finished.grid(), finished.out)
    said = capfd.readouterr().err
    names = [weights.parents[1].name, rows.name, *(shard.name for shard in shards)]
    assert [name for name in names if name not in said] == []
    assert said.count("is damaged") == len(names) == 6
    assert (results.summary["trained"], len(finished.steps)) == (1, 54)
    assert len(finished_files(finished.store).items() - before.items()) == 1 + len(shards)
    assert results.to_pandas().value.notna().all()
    orchestrator.run(finished.grid(), finished.out)
    assert "damaged" not in capfd.readouterr().err
    assert numbers(finished.out) == undisturbed


def test_mlflow_is_down_then_killed_while_its_database_is_made_then_damaged(finished, undisturbed):
    database = finished.out / "mlflow.db"
    database.unlink()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{unused.getsockname()[1]}"
        down = command("report", "runs/toy", cwd=finished.folder, MLFLOW_TRACKING_URI=server)
    assert (down.returncode, "was not updated" in down.stderr) == (0, True)

    with started("report", "runs/toy", cwd=finished.folder) as process:
        until(lambda: any(path.stat().st_size > 50_000 for path in finished.out.glob(".*.db")))
        process.kill()
    assert not database.exists()
    assert command("report", "runs/toy", cwd=finished.folder).returncode == 0
    assert not list(finished.out.glob(".*.db*"))

    database.write_bytes(database.read_bytes()[:5000])
    assert command("report", "runs/toy", cwd=finished.folder).returncode == 0
    finished.check(undisturbed)


def test_two_studies_at_once_on_one_store(shared_ray, unlucky, undisturbed):
    unlucky.grid()
    address = shared_ray.get_runtime_context().gcs_address
    run = ("run", "grid.yaml", "--store", str(unlucky.store))
    with (
        started(
            *run, "--out", "one", "--address", address, cwd=unlucky.folder, **access_to()
        ) as one,
        started(*run, "--out", "two", cwd=unlucky.folder) as two,
    ):
        said = [process.communicate(timeout=500)[1] for process in (one, two)]
    assert (one.returncode, two.returncode) == (0, 0), said
    for name in ("one", "two"):
        unlucky.check(undisturbed, unlucky.folder / name)
    assert len(Counter(path.parent for path in unlucky.store.glob("cells/*/*.json"))) == 2

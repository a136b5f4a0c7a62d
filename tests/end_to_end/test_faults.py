"""Running the same command again is all the recovery that a study needs."""

import json
import shutil
import signal
import socket

import pytest

import orchestrator
from tests.end_to_end.processes import (
    command_here,
    finished_files,
    needs_mounts,
    no_example_was_done_twice,
    numbers,
    started,
    survivors,
    until,
    with_own_mounts,
)

pytestmark = pytest.mark.usefixtures("blank_figures")
STEPS = 2 * 54


@pytest.fixture
def finished(lucky, unlucky):
    shutil.copytree(lucky.out, unlucky.out)
    return unlucky


def test_out_of_memory_names_what_to_lower_and_is_not_retried(unlucky):
    unlucky.order("step-2", "memory")
    (failure,) = orchestrator.run(unlucky.grid(seeds=[0]), unlucky.out, ray=False).summary[
        "failures"
    ]
    assert failure["cause"].startswith("Out of memory. Lower training.batch_size")
    assert unlucky.steps == ["1", "2"]
    shown = command_here("status", str(unlucky.out), cwd=unlucky.folder).stdout
    assert shown.startswith("toy: failed")
    assert f"{failure['cause']}\n  Log: {failure['log']}" in shown


def test_the_driver_is_interrupted_terminated_and_killed(unlucky, undisturbed):
    def status():
        return json.loads(command_here("status", "runs/toy", "--json", cwd=unlucky.folder).stdout)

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
                second = command_here("run", "grid.yaml", cwd=unlucky.folder)
                assert (second.returncode, "Another run is using" in second.stderr) == (2, True)
                running = status()
                assert (running["state"], list(running["training"])) == (
                    "running",
                    ["unlucky, seed 0"],
                )
                assert (
                    "none was written"
                    in command_here("report", "runs/toy", cwd=unlucky.folder).stderr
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

    half = command_here("report", "runs/toy", cwd=unlucky.folder)
    assert ("no result" in half.stdout, "2 unfinished" in half.stderr) == (True, True)
    assert command_here("run", "grid.yaml", "--no-ray", cwd=unlucky.folder).returncode == 0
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
        SLURM_CPUS_PER_TASK=1 $O run grid.yaml 2> full.log || echo $? > status
        cp -a runs roomy
    """
    assert with_own_mounts(script, unlucky.folder).returncode == 0
    said = (unlucky.folder / "full.log").read_text()
    assert (unlucky.folder / "status").read_text() == "1\n"
    assert ("Make room" in said, "Traceback" in said) == (True, False)
    shutil.copytree(unlucky.folder / "roomy", unlucky.folder / "runs", dirs_exist_ok=True)
    assert orchestrator.run(unlucky.grid(), unlucky.out, ray=False).ok
    unlucky.check(undisturbed)


def test_truncated_files_are_named_and_only_they_are_redone(finished, undisturbed, capfd):
    weights = min(finished.store.glob("cells/*/*/epoch-*/model.safetensors"))
    # Of both cells: a cell's records can be looked up only once it has been trained again.
    shards = [min(folder.iterdir()) for folder in finished.store.glob("evaluations/*")]
    rows = min(finished.store.glob("data/*"))
    for path in (weights, rows, *shards):
        path.write_bytes(path.read_bytes()[:50])
    before = finished_files(finished.store)
    results = orchestrator.run(finished.grid(), finished.out, ray=False)
    said = capfd.readouterr().err
    names = [weights.parents[1].name, rows.name, *(shard.name for shard in shards)]
    assert [name for name in names if name not in said] == []
    assert said.count("is damaged") == len(names) > 6
    assert (results.summary["trained"], len(finished.steps)) == (1, 54)
    assert len(finished_files(finished.store).items() - before.items()) == 1 + len(shards)
    assert results.to_pandas().value.notna().all()
    orchestrator.run(finished.grid(), finished.out, ray=False)
    assert "damaged" not in capfd.readouterr().err
    assert numbers(finished.out) == undisturbed


def test_mlflow_is_down_then_killed_while_its_database_is_made_then_damaged(finished, undisturbed):
    database = finished.out / "mlflow.db"
    database.unlink()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"http://127.0.0.1:{unused.getsockname()[1]}"
        down = command_here("report", "runs/toy", cwd=finished.folder, MLFLOW_TRACKING_URI=server)
    assert (down.returncode, "was not updated" in down.stderr) == (0, True)

    with started("report", "runs/toy", cwd=finished.folder) as process:
        until(lambda: any(path.stat().st_size > 50_000 for path in finished.out.glob(".*.db")))
        process.kill()
    assert not database.exists()
    assert command_here("report", "runs/toy", cwd=finished.folder).returncode == 0
    assert not list(finished.out.glob(".*.db*"))

    database.write_bytes(database.read_bytes()[:5000])
    assert command_here("report", "runs/toy", cwd=finished.folder).returncode == 0
    finished.check(undisturbed)

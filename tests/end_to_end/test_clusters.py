"""Two nodes, logical GPUs and S3."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from pyarrow import fs

import orchestrator
from tests.end_to_end.processes import (
    command,
    environment,
    needs_mounts,
    numbers,
    started,
    survivors,
    until,
    with_own_mounts,
)
from tests.helpers import ROOT
from trainers.testing import toy_model

NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true"}
WITH_A_GPU = {"num_cpus": 1, "num_gpus": 1}


class LocalCluster:
    def __init__(self, process):
        self._process = process
        self.access = json.loads(process.stdout.readline())

    def __call__(self, verb, argument):
        print(json.dumps([verb, argument]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@pytest.fixture(scope="module")
def cluster():
    """A head with one CPU, and a second node with one CPU and the only GPU."""
    program = [sys.executable, str(ROOT / "tests/end_to_end/local_cluster.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen(program, env=environment(**NO_METADATA), cwd="/", **pipes) as process:
        cluster = LocalCluster(process)
        cluster.second = cluster("add", WITH_A_GPU)
        yield cluster
        children = process.children(recursive=True)
    assert survivors(children) == []


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The address of a bucket on a real MinIO server, with the password in it."""
    if not shutil.which("minio"):
        pytest.skip("needs MinIO's server")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"127.0.0.1:{probe.getsockname()[1]}"
    folder = tmp_path_factory.mktemp("s3")
    settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "s3cretword"}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder), "CI": "true"}
    program = ["minio", "server", "--quiet", "--address", endpoint, str(folder / "data")]
    query = f"scheme=http&region=us-east-1&endpoint_override={endpoint}"

    def has_bucket():
        with suppress(OSError):
            uri = f"s3://tester:s3cretword@results?{query}&allow_bucket_creation=true"
            fs.FileSystem.from_uri(uri)[0].create_dir("results")
            return True

    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(program, env=os.environ | settings) as server,
    ):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            until(has_bucket, 60)
            yield f"s3://tester:s3cretword@results/store?{query}"
        finally:
            server.terminate()


@needs_mounts
def test_nodes_that_lack_the_drivers_folder_with_a_store_on_s3(cluster, s3, unlucky, undisturbed):
    folder = unlucky.folder
    shutil.copytree(toy_model("bert"), folder / "mine/model")
    shutil.copy(ROOT / "tests/end_to_end/accidents.py", folder / "mine")
    (folder / "mine/synonyms.json").write_text('{"red": ["blue"], "green": ["red"]}')
    own = {"plugins": ["accidents.py"], "models": ["./model"], "datasets": ["colours.jsonl"]}
    bugger = {"name": "textbugger", "min_similarity": None}
    on_cpu = {"where": {"seed": 1}, "resources": {"gpus": 0}}
    other = {"where": {"seed": 2}, "evaluation": {"attacks": [bugger], "synonyms": "synonyms.json"}}
    unlucky.grid(**own, seeds=[0, 1, 2], overrides=[on_cpu, other])
    for name in ("grid.yaml", "colours.jsonl"):
        shutil.move(folder / name, folder / "mine")
    script = """
        mkdir private; mount -t tmpfs none private; mv mine/* private
        $O run private/grid.yaml --out private/out 2> refusal || echo $? >> refusal
        test ! -e steps
        $O run private/grid.yaml --out runs/toy --store "$STORE"
    """
    result = with_own_mounts(script, folder, STORE=s3, **cluster.access, **NO_METADATA)
    assert result.returncode == 0, result.stderr
    refusal = (folder / "refusal").read_text()
    assert ("cannot see the store" in refusal, refusal.endswith("\n2\n")) == (True, True)
    found = numbers(unlucky.out)
    assert found.items() >= undisturbed.items()
    assert float(found["2", "textbugger", "success_rate"]) > 0
    assert sorted(worker["gpus"] for worker in unlucky.workers) == ["", "0", "0"]
    assert len({worker["node"] for worker in unlucky.workers}) == 2
    assert "torch sees none" in result.stdout

    written = [path.read_bytes() for path in unlucky.out.rglob("*") if path.is_file()]
    assert not any(b"s3cretword" in text for text in (*written, result.stderr.encode()))
    assert orchestrator.status(unlucky.out, store=s3)["state"] == "finished"
    assert (orchestrator.export(unlucky.out, store=s3, seed=0) / "model.safetensors").exists()


def test_a_request_that_no_node_can_meet_unless_the_cluster_autoscales(cluster, unlucky):
    large = {"cpus": 2, "gpus": 0.5}
    unlucky.grid(seeds=[0, 1], resources=large | {"evaluation": {"gpus": 0}}, evaluation={})
    refused = command("run", "grid.yaml", cwd=unlucky.folder, **cluster.access)
    assert (refused.returncode, "which no node has" in refused.stderr) == (2, True)

    cluster("kill", cluster.second)  # no GPU is left, as in a cluster that is scaled to zero
    grows = ("--set", "resources.autoscale=true")
    with started("run", "grid.yaml", *grows, cwd=unlucky.folder, **cluster.access) as process:
        assert any("Waiting for the autoscaler" in line for line in process.stderr)
        node = cluster("add", {"num_cpus": 4, "num_gpus": 1})
        _, said = process.communicate(timeout=400)
    cluster("kill", node)
    cluster.second = cluster("add", WITH_A_GPU)
    assert list(unlucky.store.glob("inputs/*"))
    assert process.returncode == 0, said
    assert [(worker["node"], worker["gpus"]) for worker in unlucky.workers] == [(node, "0")] * 2


def test_a_worker_whose_gpu_has_failed_is_replaced(cluster, unlucky, undisturbed):
    unlucky.grid()
    unlucky.order("step-14", "device")
    unlucky.order("attack", "device")
    done = command("run", "grid.yaml", cwd=unlucky.folder, **cluster.access)
    assert done.returncode == 0, done.stderr
    assert unlucky.victim("step-14") != unlucky.victim("attack") != 0
    unlucky.check(undisturbed)


def test_the_doctor_tries_every_node(cluster, unlucky):
    unlucky.grid()
    tried = command("doctor", "grid.yaml", cwd=unlucky.folder, **cluster.access)
    assert tried.returncode == 0, tried.stdout + tried.stderr
    assert tried.stdout.count("training on the CPU: a toy model's loss") == 2
    assert "every node sees it" in tried.stdout

    closed = {"MLFLOW_TRACKING_URI": f"sqlite:///{unlucky.folder}/grid.yaml"}
    tried = command(
        "doctor",
        "grid.yaml",
        "--set",
        "methods=[x]",
        cwd=unlucky.folder,
        **cluster.access,
        **closed,
    )
    failed = [line.partition(":")[0] for line in tried.stdout.splitlines() if "FAILED" in line]
    assert (tried.returncode, failed) == (1, ["FAILED The grid", "FAILED MLflow"])


def test_a_killed_node(cluster, unlucky, undisturbed):
    unlucky.grid(seeds=[0])
    unlucky.order("step-14", "wait")
    unlucky.order("attack", "wait")
    with started("run", "grid.yaml", cwd=unlucky.folder, **cluster.access) as process:
        for moment in ("step-14", "attack"):
            until(lambda moment=moment: unlucky.victim(moment) or process.poll() is not None)
            cluster("kill", cluster.second)
            cluster.second = cluster("add", WITH_A_GPU)
        _, said = process.communicate(timeout=400)
    assert process.returncode == 0, said
    unlucky.check(undisturbed, seeds="0")
    assert len(unlucky.steps) == 54 + 1


@pytest.mark.gpu
def test_a_study_on_a_real_gpu(unlucky):
    unlucky.grid(resources={"gpus": 0.5})
    assert command("run", "grid.yaml", cwd=unlucky.folder).returncode == 0
    assert "training" not in [f["flag"] for f in orchestrator.rebuild(unlucky.out).summary["flags"]]

import json

import pytest

import orchestrator
from orchestrator import InputError, running
from orchestrator.diagnosis import try_node
from orchestrator.execution import in_process, trial, worker
from orchestrator.execution.capacity import Capacity, ResourceRequest
from orchestrator.execution.devices import Devices
from orchestrator.grid.schema import ResourceSettings
from tests.gpu.pretend import pretend_gpu
from tests.helpers import toy_grid
from tests.orchestrator.computing import compute, values
from trainers.testing import devices

GIB = 2**30


def test_a_fraction_must_fit_on_one_card():
    assert Capacity([ResourceRequest(8, 2)]).slots(ResourceRequest(1, 0.6), 9) == 2
    assert Capacity([ResourceRequest(8, 2)]).slots(ResourceRequest(1, 0.5), 9) == 4


@pytest.mark.parametrize(
    ("cores", "memory", "share"),
    [(16, 5 * GIB, 1 / 8), (16, 30 * GIB, 1 / 2), (4, 5 * GIB, 1 / 4), (16, None, 1)],
)
def test_actors_share_a_gpu_as_memory_and_cores_allow(cores, memory, share):
    capacity = Capacity([ResourceRequest(cores, 1)], 80 * GIB)
    assert capacity.requests(ResourceSettings(), memory)[1].gpus == share


@pytest.mark.parametrize(
    ("resources", "memory", "share"),
    [
        ({}, 6 * GIB, 1 / 8),
        ({}, 30 * GIB, 1 / 2),
        ({"cpus": 4}, GIB, 1 / 4),
        ({}, None, 1),
        ({"workers": 2}, GIB, 1),
        ({"gpus": 1}, GIB, 1),
    ],
)
def test_cells_share_a_gpu_as_memory_and_cores_allow(resources, memory, share):
    capacity = Capacity([ResourceRequest(16, 1)], 80 * GIB)
    assert capacity.requests(ResourceSettings(**resources), None, memory)[0].gpus == share


HOG = """
import torch
from trainers.methods import FineTune

class Hog(FineTune):
    name = "hog"

    def step(self, batches, context):
        torch.empty(11 * 2**30, dtype=torch.uint8, device="cuda")
        return super().step(batches, context)
"""


def test_a_cell_is_held_to_its_share_and_retried_alone(tmp_path, monkeypatch):
    shares, capacity = [], Capacity([ResourceRequest(16, 1)], 80 * GIB)

    def as_on_ray(self, jobs, store, scratch, listener):
        for job in map(listener.sized, jobs):
            listener.training_started(job.unit.key)
            token = worker.IN_PROCESS.set(False)
            failure = trial.train_cell(job.unit, store, job.request._replace(cpus=1), lambda *_: 0)
            worker.IN_PROCESS.reset(token)
            shares.append((job.unit.method.name, job.request.gpus, failure is None))
            listener.training_ended(job.unit.key, failure)

    monkeypatch.setattr(in_process.InProcessExecutor, "train", as_on_ray)
    monkeypatch.setattr(in_process.InProcessExecutor, "capacity", lambda _: capacity.left_by([]))
    (tmp_path / "hog.py").write_text(HOG)
    more = {"methods": ["hog", "finetune"], "seeds": [0, 1], "plugins": [str(tmp_path / "hog.py")]}
    with pretend_gpu():
        assert compute(toy_grid(tmp_path, **more, training={"epochs": 1}), tmp_path / "out").ok
    hogs = [("hog", 1 / 8, False), ("hog", 1 / 4, True), ("hog", 1, True)]
    assert [share for share in shares if share[0] == "hog"] == hogs
    assert {share for share in shares if share[0] != "hog"} == {("finetune", 1 / 8, True)}


def test_a_study_runs_on_the_gpu_in_bf16(tmp_path):
    grid = toy_grid(tmp_path, evaluation={"examples": 4, "attacks": ["deepwordbug"]})
    with pretend_gpu():
        results = compute(grid, tmp_path / "out")
    assert (results.ok, values(results, "clean")["finetune"] > 0.6) == (True, True)
    assert "pretend GPU" in results.cells[0].trained.provenance["device"]
    assert json.loads((tmp_path / "out/pins.json").read_text())["precision"] == "bf16"


def test_bf16_is_refused_on_a_card_without_it(tmp_path):
    grid = toy_grid(tmp_path, training={"precision": "bf16"})
    with pretend_gpu(has_bf16=False), pytest.raises(InputError, match="without bf16"):
        compute(grid, tmp_path / "out")


def test_two_gpus_for_one_worker_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Devices, "here", lambda: Devices(2, 80 * GIB, True))
    with pytest.raises(InputError, match=r"set resources\.workers to 2"):
        compute(toy_grid(tmp_path, resources={"gpus": 2}), tmp_path / "out")


def test_a_gpu_that_torch_cannot_use_is_named_before_training(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(in_process, "has_any_gpu", lambda: True)
    monkeypatch.setattr(Devices, "here", lambda: Devices(problem="the driver is too old"))
    monkeypatch.setattr(
        running, "write_report", lambda study, new, *_: running.StudyResults(study, new)
    )
    assert orchestrator.run(toy_grid(tmp_path), tmp_path / "out", ray=False).ok
    said = capsys.readouterr().err
    assert said.index("the driver is too old. The CPUs do the work") < said.index(": training")


def test_the_doctor_compares_a_gpu_with_the_cpu_and_names_one_that_is_of_no_use(monkeypatch):
    monkeypatch.setattr(devices, "TRIED", devices.TRIED[:1])
    with pretend_gpu():
        found = {finding.subject: finding for finding in try_node([], has_gpu=True)}
    assert all(finding.ok for finding in found.values())
    assert ("80 GiB" in found["GPU"].detail, "syncs" in found["finetune"].detail) == (True, True)
    monkeypatch.setattr(Devices, "here", lambda: Devices(problem="the driver is too old"))
    assert [f.subject for f in try_node([], has_gpu=True) if not f.ok] == ["GPU"]

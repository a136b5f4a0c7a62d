"""What makes large models and datasets affordable must change no number and no old key."""

import json
import threading

import pytest

import orchestrator
from orchestrator import running
from orchestrator.common.progress import Progress
from orchestrator.data import dataset
from orchestrator.execution import capacity
from orchestrator.planning import inputs
from tests.helpers import toy_grid, toy_summaries_grid, write_toy_data
from tests.orchestrator.computing import compute
from trainers import encoding
from trainers import examples as lazy


def numbers(results):
    return [row for row in results.rows if not row["metric"].startswith("seconds")]


@pytest.fixture
def all_is_large(monkeypatch):
    def from_now_on():
        monkeypatch.setattr(dataset, "LARGE", 0)
        monkeypatch.setattr(lazy, "FEW", 10)
        monkeypatch.setattr(encoding, "PIECE", 16)

    return from_now_on


def pairs_grid(folder):
    write_toy_data(folder / "colours.jsonl", pairs=True)
    grid = toy_grid(folder, methods=[{"name": "dsrm", "epsilon": 1.0}], seeds=[0, 1])
    grid["training"] |= {"epochs": 2, "group_by_length": True}
    return grid | {"evaluation": {"examples": 4, "perturbations": ["typo"]}}


@pytest.mark.parametrize("make", [pairs_grid, toy_summaries_grid])
def test_data_on_disk_gives_the_numbers_of_data_in_memory(tmp_path, all_is_large, make):
    grid = make(tmp_path)
    expected = numbers(compute(grid, tmp_path / "small"))
    described = orchestrator.plan(grid, tmp_path / "small")["datasets"]
    all_is_large()
    assert numbers(compute(grid, out := tmp_path / "large")) == expected
    assert orchestrator.plan(grid, out)["datasets"] == described
    assert orchestrator.status(out)["state"] == "finished"
    assert {file.suffix for file in out.glob("store/data/*.*")} == {".arrow"}
    assert len(list(out.glob("store/tokens/*/*.arrow"))) == 2  # train and validation


def test_a_large_file_is_read_again_only_if_it_or_its_copy_has_changed(
    tmp_path, all_is_large, monkeypatch
):
    all_is_large()
    grid, out, read, load = toy_grid(tmp_path), tmp_path / "out", [], inputs.load_dataset
    monkeypatch.setattr(inputs, "load_dataset", lambda *given: read.append(1) or load(*given))
    first = numbers(compute(grid, out))
    assert (numbers(compute(grid, out)), len(read)) == (first, 1)

    for file in out.glob("store/*/**/*.arrow"):
        file.write_bytes(file.read_bytes()[:-9])
    assert (compute(grid | {"seeds": [0, 1]}, out).ok, len(read)) == (True, 2)

    write_toy_data(tmp_path / "colours.jsonl", 93)
    assert (compute(grid, out).summary["trained"], len(read)) == (1, 3)


def chosen(folder, **changes):
    (model := folder / "wide").mkdir(exist_ok=True)
    (model / "config.json").write_text('{"model_type": "bert", "hidden_size": 768}')
    (model / "model.safetensors").touch()
    study = running.prepare(toy_grid(folder, models=[str(model)]) | changes, folder / "out")
    study.pins.save()
    settings = study.cells[0].training.settings
    return settings.precision, settings.packing


@pytest.mark.parametrize("resources", [{}, {"gpus": 0}])
def test_a_folder_keeps_its_precision_and_packing(tmp_path, monkeypatch, resources):
    monkeypatch.setattr(capacity.Devices, "here", capacity.Devices)
    monkeypatch.setattr(capacity, "cpu_has_bf16", lambda: True)
    assert chosen(tmp_path, resources=resources) == ("bf16", True)
    assert chosen(tmp_path, resources=resources, models=toy_grid(tmp_path)["models"]) == (
        "fp32",
        False,
    )
    monkeypatch.setattr(capacity, "cpu_has_bf16", lambda: False)
    assert chosen(tmp_path, resources=resources) == ("bf16", True)

    monkeypatch.setattr(capacity, "cpu_has_bf16", lambda: True)
    released = {"study": "a", "revisions": {}, "files": {}, "precision": "fp32"}
    (tmp_path / "out/pins.json").write_text(json.dumps(released))
    assert chosen(tmp_path, resources=resources) == ("fp32", False)
    assert chosen(tmp_path, resources=resources) == ("fp32", False)
    assert chosen(tmp_path, training={"packing": True}) == ("fp32", True)


def test_the_scheduler_goes_on_while_one_report_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "SECONDS_BETWEEN_REPORTS", -1)
    may_end, written = threading.Event(), []

    def write(study):
        written.append((study, may_end.wait(60)))

    with running.InterimReports(tmp_path, Progress(True), write, aside=True) as reports:
        reports.tick("first")
        reports.tick("second")
        may_end.set()
    assert written == [("first", True)]

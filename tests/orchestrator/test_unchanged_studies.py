"""A finished study is not planned again, unless anything that it rests on has changed."""

import json
import shutil

import pytest

import orchestrator
from orchestrator import finished, running
from tests.end_to_end.processes import command
from tests.helpers import toy_grid, write_toy_data
from trainers.testing.toys import toy_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_figures")]


class Planned(Exception):
    pass


def run(grid, folder, **options):
    return orchestrator.run(grid, folder / "out", ray=False, quiet=True, **options)


def is_planned(grid, folder, **options):
    def refuse(*_):
        raise Planned

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "prepare", refuse)
        try:
            run(grid, folder, **options)
        except Planned:
            return True
    return False


@pytest.fixture
def grid(tmp_path, monkeypatch):
    monkeypatch.setattr(finished, "CLOCK_SKEW", 0)
    model = shutil.copytree(toy_model("bert"), tmp_path / "model")
    (tmp_path / "link.jsonl").symlink_to(write_toy_data(tmp_path / "colours.jsonl"))
    return toy_grid(tmp_path, models=[str(model)], datasets=[str(tmp_path / "link.jsonl")])


def test_it_gives_the_same_results_without_planning(grid, tmp_path):
    first = run(grid, tmp_path)
    assert [is_planned(grid, tmp_path) for _ in range(2)] == [False, False]
    again = run(grid, tmp_path)
    assert (again.rows, again.ok, again.passed) == (first.rows, True, True)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (first.summary["trained"], summary["trained"], summary["reused"]) == (1, 0, 1)
    assert is_planned(grid | {"seeds": [0, 1]}, tmp_path)
    assert is_planned(grid, tmp_path, changes=["training.epochs=1"])
    assert is_planned(grid, tmp_path, refresh=True)
    assert is_planned(grid, tmp_path, store=tmp_path / "other")


def point_elsewhere(folder, _):
    (folder / "link.jsonl").unlink()
    (folder / "link.jsonl").symlink_to(write_toy_data(folder / "others.jsonl", seed=1))


CHANGES = {
    "the rows": lambda folder, _: write_toy_data(folder / "colours.jsonl", seed=1),
    "a link": point_elsewhere,
    "a new file of the model": lambda folder, _: (folder / "model/vocab.json").write_text("{}"),
    "a lost record": lambda folder, _: next(folder.glob("out/store/evaluations/*/*")).unlink(),
    "lost weights": lambda f, _: next(f.glob("out/store/cells/**/model.safetensors")).unlink(),
    "a lost table": lambda folder, _: (folder / "out/tables.md").unlink(),
    "a tracking server": lambda _, patch: patch.setenv("MLFLOW_TRACKING_URI", "sqlite:///new.db"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_has_it_planned(grid, tmp_path, monkeypatch, change):
    run(grid, tmp_path)
    assert not is_planned(grid, tmp_path)
    CHANGES[change](tmp_path, monkeypatch)
    assert is_planned(grid, tmp_path)


def test_rows_that_change_during_the_run_are_noticed_by_the_next(grid, tmp_path, monkeypatch):
    write_report = running.write_report

    def change_and_report(*arguments):
        write_toy_data(tmp_path / "colours.jsonl", seed=1)
        return write_report(*arguments)

    monkeypatch.setattr(running, "write_report", change_and_report)
    run(grid, tmp_path)
    assert is_planned(grid, tmp_path)


@pytest.mark.parametrize("kind", ["plug-in", "function"])
def test_a_users_code_is_always_run(grid, tmp_path, kind):
    (code := tmp_path / "mine.py").write_text(
        "import trainers\nclass Mine(trainers.methods.FineTune):\n    name = 'mine'\n"
        "def predict(texts):\n    return [[t.count(c) for c in 'rgb'] for t in texts]\n"
    )
    function = {"function": f"{code}:predict", "labels": ["red", "green", "blue"]}
    grid |= (
        {"plugins": [str(code)]}
        if kind == "plug-in"
        else {"models": [function], "methods": ["none"]}
    )
    assert run(grid, tmp_path).ok
    assert is_planned(grid, tmp_path)


def test_the_commands_import_no_torch(grid, tmp_path):
    (tmp_path / "grid.yaml").write_text(json.dumps(grid))
    again = "run", "grid.yaml", "--out", "out", "--no-ray"
    for _ in range(2):  # the first may begin too soon after its inputs were written
        assert command(*again, cwd=tmp_path).returncode == 0
    for arguments in (again, ("status", "out"), ("report", "out")):
        ended = command(*arguments, cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
        assert ended.returncode == 0
        assert "finetune" in ended.stdout
        assert " torch\n" not in ended.stderr

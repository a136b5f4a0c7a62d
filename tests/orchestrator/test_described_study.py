"""A finished study is reported from its description."""

import shutil

import pytest

import orchestrator
from orchestrator.planning import record
from orchestrator.report.description import DESCRIPTION_FILE
from tests.end_to_end.processes import mlflow_runs
from tests.helpers import toy_grid

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_figures")]
PLUGIN = """
import trainers

class Mine(trainers.methods.LabelSmoothing):
    name = "mine"
"""
FILES = "results.csv", "trials.csv", "statistics.csv", "tables.md", "tables.tex", "report.html"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("described")
    (folder / "mine.py").write_text(PLUGIN)
    grid = toy_grid(
        folder,
        plugins=[str(folder / "mine.py")],
        methods=["finetune", "mine"],
        seeds=[0, 1],
        evaluation={"examples": 4, "attacks": ["deepwordbug"], "audit_queries": 10},
        search={"trials": 1, "objective": "clean/accuracy", "min_clean": 0},
        checks=[{"metric": "clean/accuracy", "at_least": 2}],
    )
    return orchestrator.run(grid, folder / "out", ray=False, quiet=True)


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished.out, tmp_path / "out")


def test_report_and_status_neither_plan_nor_run_plug_ins(finished, out, monkeypatch):
    monkeypatch.setattr(record, "recorded_study", lambda *_: pytest.fail("it was planned again"))
    before = {name: (out / name).read_bytes() for name in FILES}
    for name in (*FILES, "mlflow.db"):
        (out / name).unlink()
    results = orchestrator.rebuild(out, quiet=True)
    assert {name: (out / name).read_bytes() for name in FILES} == before
    assert results.rows == finished.rows
    assert [s.verdict for s in results.sections] == [s.verdict for s in finished.sections]
    assert (results.ok, results.passed, results.summary["reused"]) == (True, False, 4)
    assert mlflow_runs(out)[1].keys() == mlflow_runs(finished.out)[1].keys()
    assert orchestrator.status(out)["state"] == "finished"


@pytest.mark.parametrize("loss", ["examples", "description", "record"])
def test_without_a_sound_description_it_is_planned_again(finished, out, loss):
    status = orchestrator.status(out)
    if loss == "examples":
        shutil.rmtree(out / "examples")
    elif loss == "description":
        (out / DESCRIPTION_FILE).write_bytes((out / DESCRIPTION_FILE).read_bytes()[:90])
    else:
        (out / "study.json").write_text((out / "study.json").read_text() + "\n")
    assert orchestrator.status(out) == status
    results = orchestrator.rebuild(out, quiet=True)
    assert (len(results.study.cells), results.rows) == (4, finished.rows)
    assert len(list((out / "examples").iterdir())) == 4

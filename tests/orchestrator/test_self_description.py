"""Planning and the report know evaluations only by what these say of themselves."""

import json
import re

import pytest

import orchestrator
from evaluators import BOUNDS
from evaluators.settings import NamedSettings
from orchestrator import InputError
from orchestrator.grid.components import BUILT_IN
from orchestrator.planning.estimates import Costs
from orchestrator.report import outputs
from orchestrator.report.figures import drawing
from orchestrator.report.scoring import StudyResults
from orchestrator.running import prepare
from orchestrator.store.store import Failure
from tests.helpers import ROOT, toy_grid
from tests.orchestrator.filling import fill, printed, surviving

ATTACK = {"examples": 4, "attacks": ["deepwordbug"]}


def test_planning_and_the_report_import_no_particular_evaluation():
    general = {"computation", "context", "evaluation", "kinds", "request", "segments"}
    for package in ("planning", "results", "report"):
        for path in (ROOT / "orchestrator" / package).rglob("*.py"):
            imported = re.findall(r"orchestrator\.evaluations\.(\w+)", path.read_text())
            assert set(imported) <= general or path.name == "upgrade.py", path


def test_a_registered_bound_that_nothing_computes_is_refused(tmp_path, monkeypatch):
    class Other(NamedSettings):
        name = "other"

    monkeypatch.setitem(BUILT_IN, "bound", BOUNDS | {"other": Other})
    with pytest.raises(InputError, match="no kind of evaluation computes the bound 'other'"):
        orchestrator.plan(toy_grid(tmp_path, evaluation={"bounds": ["other"]}), tmp_path / "out")


def test_the_timings_of_a_run_give_the_next_estimate(tmp_path):
    grid = toy_grid(tmp_path, evaluation=ATTACK)
    (cell,) = prepare(grid, tmp_path / "out").cells
    where = f"{cell.untrained.model.identity} {cell.cell.dataset.display}"
    timed = {f"{where} CleanEvaluation clean": [0, 1], f"{where} attacks": [100, 1]}
    (tmp_path / "out").mkdir(exist_ok=True)
    (tmp_path / "out/costs.json").write_text(json.dumps(vars(Costs(evaluation=timed))))
    assert orchestrator.plan(grid, tmp_path / "out")["estimate"]["evaluation_seconds"] == 400


def filled(folder, **changes):
    study = prepare(toy_grid(folder, evaluation=ATTACK, **changes), folder / "out")
    for cell in study.cells:
        fill(study, cell, surviving(2, 4))
    return study


def test_two_dollar_signs_in_a_name_stay_text_in_a_figure():
    name = "fees $5% vs $10%"
    series = [drawing.Series(name, "#000000", [1, 2], [1, 2])]
    chart = drawing.Chart(f"{name} " * 9, [drawing.Panel(name, name, series, name)])
    assert drawing.draw(chart)["png"].startswith(b"\x89PNG")


@pytest.mark.parametrize(("module", "step"), [(drawing, "draw"), (outputs, "charts_of")])
def test_a_figure_that_fails_costs_only_itself(tmp_path, monkeypatch, module, step):
    def broken(*_):
        raise ValueError("no ink")

    monkeypatch.setattr(module, step, broken)
    results = outputs.write_outputs(filled(tmp_path))[0]
    assert "ValueError: no ink" in printed(results)
    for name in ("report.html", "tables.md"):
        assert "ValueError: no ink" in (results.out / name).read_text()


def test_a_search_whose_trials_all_diverged_says_so(tmp_path):
    search = {"trials": 2, "objective": "clean/accuracy", "min_clean": 0.5}
    study = prepare(toy_grid(tmp_path, search=search), tmp_path / "out")
    for cell in study.open_trials:
        study.store.add_failure(cell.key, Failure("The loss diverged.", is_final=True))
    (failure,) = StudyResults(study.refreshed()).summary["failures"]
    assert failure["cause"].startswith("All of its 2 trials failed, 2 of them with: The loss div")
    assert "max_clean_drop" not in failure["cause"]

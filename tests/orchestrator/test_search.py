"""Searches against a store that is filled by hand."""

import optuna
import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.planning.pending import PendingWork
from orchestrator.report.outputs import write_outputs
from orchestrator.report.scoring import StudyResults
from orchestrator.running import prepare
from orchestrator.store.store import Failure
from tests.helpers import toy_grid, write_grid, write_toy_data
from tests.orchestrator.filling import fill, flags_of, printed, surviving

ATTACK = {"examples": 30, "attacks": ["deepwordbug"]}
DSRM = {"name": "dsrm", "epsilon": {"low": 0, "high": 1}}


def grid_of(folder, trials=12, **changes):
    if not (folder / "data").exists():
        for split, count in (("train", 60), ("validation", 30), ("test", 33)):
            write_toy_data(folder / f"data/{split}.jsonl", count, seed=count)
    search = {"trials": trials, "objective": "deepwordbug/accuracy"}
    base = {"datasets": [str(folder / "data")], "methods": [DSRM], "seeds": [3, 4]}
    return toy_grid(folder, **base | {"evaluation": ATTACK, "search": search} | changes)


def run_trials(study, batches=100):
    """A larger ε is more robust; from 0.6 it costs accuracy, and from 0.9 training diverges."""
    ran = []
    while batches and (cells := study.open_trials):
        for cell in {cell.key: cell for cell in cells}.values():
            epsilon = getattr(cell.cell.method.value.instance, "epsilon", 0)
            if epsilon >= 0.9:
                study.store.add_failure(cell.key, Failure("diverged", is_final=True))
            else:
                costly = {"right": lambda n, e=epsilon: e < 0.6 or n > 2}
                fill(study, cell, surviving(round(30 * epsilon), 30), **costly)
            ran.append(cell)
        study, batches = study.refreshed(), batches - 1
    return study, ran


@pytest.mark.parametrize("selection", [{}, {"training_seed": 9}])
def test_the_time_counts_each_trial_once(tmp_path, selection):
    def seconds(name, **changes):
        grid = grid_of(tmp_path, resources={"gpus": 0}, **changes)
        return orchestrator.plan(grid, tmp_path / name)["estimate"]["rough_seconds"]

    search = {"trials": 6, "objective": "clean/accuracy", "min_clean": 0} | selection
    costly = {"training": {"epochs": 500}, "evaluation": {}}
    searched = seconds("searched", search=search, **costly)
    fixed = seconds("fixed", search=None, methods=["dsrm"], seeds=[3], **costly)
    assert searched / fixed == pytest.approx(6 + 2, rel=0.01)


def test_the_winner_keeps_the_floor_and_goes_to_every_seed(tmp_path):
    study, _ = run_trials(prepare(grid_of(tmp_path, 24), tmp_path / "out"))
    (search,) = study.searches
    tried = [trial.values["epsilon"] for trial in search.tuning.trials]
    assert max(tried) >= 0.9 > 0.6 > search.winner["epsilon"] > 0.5
    assert set(search.causes.values()) == {"diverged"}
    assert [(c.cell.seed, c.cell.settings["epsilon"]) for c in study.cells] == [
        (seed, search.winner["epsilon"]) for seed in (3, 4)
    ]
    assert [cell.cell.seed for cell in PendingWork.of(study).untrained] == [3, 4]

    results = write_outputs(study)[0]
    assert f"epsilon={search.winner['epsilon']}" in printed(results)
    assert not results.summary["failures"]
    stored = optuna.load_study(study_name="dsrm", storage=f"sqlite:///{study.out}/optuna.db")
    assert (len(stored.trials), stored.best_trial.user_attrs["settings"]) == (24, search.winner)
    rows = [tuple(row.values())[:-1] for row in results.trial_rows]
    assert (len(rows), {row[7] for row in rows}) == (len(set(rows)), {"train", "validation"})


@pytest.mark.parametrize(("given", "untuned"), [(5e-4, 5e-4), ([1e-4, 5e-4], 2e-5)])
def test_the_floor_is_measured_at_the_value_that_an_overrides_range_replaces(
    tmp_path, given, untuned
):
    rates = {"learning_rate": {"low": 1e-4, "high": 1e-2}}
    override = {"where": {"method": "finetune"}, "training": rates}
    grid = grid_of(tmp_path, 4, methods=["finetune"], overrides=[override])
    grid["training"] |= {"learning_rate": given}
    study, _ = run_trials(prepare(grid, tmp_path / "out"))
    (search,) = study.searches
    assert search.reference.planned.cell.training.learning_rate == untuned
    assert "is 0.970, from the untuned baseline's 1.000." in printed(StudyResults(study))


def test_a_search_resumes_and_grows_without_repeating_a_trial(tmp_path):
    _, whole = run_trials(prepare(grid_of(tmp_path, 14), tmp_path / "whole"))
    parts = []
    for trials, batches in ((10, 1), (10, 100), (14, 100)):
        parts += run_trials(prepare(grid_of(tmp_path, trials), tmp_path / "parts"), batches)[1]
    assert [cell.key for cell in parts] == [cell.key for cell in whole]


def test_no_test_row_reaches_a_search(tmp_path):
    everything = ATTACK | {"perturbations": ["typo"], "bounds": ["certificate"], "audit": True}
    everything["transfer_to"] = [str(write_toy_data(tmp_path / "other.jsonl"))]

    def trials(out):
        study = prepare(grid_of(tmp_path, evaluation=everything), tmp_path / out)
        splits = study.datasets["data"].splits
        for cell in study.open_trials:
            used = {job.evaluation.part.digest for job in cell.jobs(cell.untrained)}
            used |= {cell.training.train_rows, cell.training.validation_rows}
            assert used == {splits["train"].digest, splits["validation"].digest}
        study, ran = run_trials(study)
        return [cell.key for cell in ran], study.searches[0].winner

    before = trials("one")
    write_toy_data(tmp_path / "data/test.jsonl", 99, seed=33)
    assert trials("two") == before


def test_an_edge_and_a_search_without_a_winner_are_reported(tmp_path):
    methods = [
        {"name": "dsrm", "as": n, "epsilon": {"low": a, "high": b}}
        for n, a, b in (("low", 0, 0.55), ("high", 0.6, 0.8))
    ]
    grid = grid_of(tmp_path, 24, methods=methods)
    study, _ = run_trials(prepare(grid, tmp_path / "out", changes=["search.learning_rate=false"]))
    results = StudyResults(study)
    assert ("low", "at_edge") in flags_of(results)
    assert {(f["method"], f["unit"]) for f in results.summary["failures"]} == {("high", "search")}
    assert "raise search.max_clean_drop" in results.summary["failures"][0]["cause"]
    assert [cell.cell.method.display for cell in PendingWork.of(study).untrained] == ["low"] * 2


def test_every_method_gets_a_space_and_as_many_trials(tmp_path):
    methods = ["finetune", "flooding_x", {"name": "dsrm", "epsilon": 0.2}]
    methods += [{"name": "pgd", "steps": {"low": 1, "high": 4}, "epsilon": {"choices": [None, 1]}}]
    lora = [{"where": {"method": "pgd"}, "training": {"lora": {"rank": {"choices": [2, 4]}}}}]
    study = prepare(grid_of(tmp_path, methods=methods, overrides=lora), tmp_path / "out")
    assert [list(search.template.space) for search in study.searches] == [
        ["training.learning_rate"],
        ["level", "training.learning_rate"],
        ["training.learning_rate"],
        ["steps", "epsilon", "training.lora.rank", "training.learning_rate"],
    ]
    assert {len(search.trials) for search in study.searches} == {4}
    trials = [scores.planned.cell for scores in study.searches[3].trials.values()]
    assert {
        (type(c.method.value.instance.steps), c.training.lora.rank in (2, 4)) for c in trials
    } == {(int, True)}
    assert orchestrator.plan(grid_of(tmp_path, methods=methods))["trials"] == 48


def dsrm(**span):
    return {"methods": ["finetune", {"name": "dsrm", "epsilon": span}]}


@pytest.mark.parametrize(
    ("changes", "line", "message"),
    [
        (dsrm(low=1, high=0.1), "epsilon:", "the range is reversed"),
        (dsrm(low=1, high=1), "epsilon:", "the range is empty"),
        (dsrm(choices=[]), "epsilon:", "the range is empty"),
        (dsrm(low=0, high=1, log=True), "epsilon:", "a log range cannot reach 0"),
        (dsrm(low=-1, high=1), "epsilon:", "greater than or equal to 0"),
        (dsrm(low=0, hihg=1), "hihg:", "Did you mean 'high'"),
        (dsrm(low=0, high=1) | {"search": None}, "epsilon:", "a range needs a search"),
        (
            {"methods": [{"name": "pgd", "steps": {"low": 1, "high": 2.5}}]},
            "steps:",
            "whole number",
        ),
        (
            {"search": {"objective": "deepwordbug/acuracy"}},
            "objective:",
            "mean 'deepwordbug/accuracy'",
        ),
        ({"search": {"objective": "deepwordbug/f"}}, "objective:", "from: deepwordbug/accuracy, "),
        ({"search": {"objective": "deepword/accuracy"}}, "objective:", "'deepwordbug/accuracy'"),
        ({"search": {"objective": "textfooler/accuracy"}}, "objective:", "is no objective"),
        (
            {"evaluation": {"attacks": [{"name": "deepwordbug", "query_budget": [5, 9]}]}},
            "objective:",
            "names 2 evaluations",
        ),
        (
            {"search": {"trials": 10**6, "objective": "clean/accuracy"}},
            "name: dsrm",
            "than 100,000 cells",
        ),
    ],
)
def test_what_cannot_be_searched_is_refused_with_its_line(tmp_path, changes, line, message):
    path = write_grid(tmp_path / "grid.yaml", grid_of(tmp_path, **changes))
    number = next(n for n, text in enumerate(path.read_text().split("\n"), 1) if line in text)
    with pytest.raises(InputError, match=rf"grid.yaml:{number}: .*{message}"):
        orchestrator.plan(path, tmp_path / "out")

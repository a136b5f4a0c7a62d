"""What is concluded from known outcomes, in stores that are filled by hand."""

import json
import re
import shutil

import numpy as np
import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.exporting import choose
from orchestrator.report.scoring import StudyResults
from orchestrator.results.grouping import build_groups, row_names
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.statistics import Sample
from orchestrator.running import prepare
from orchestrator.store.store import TrainedCell
from tests.end_to_end.processes import command_here
from tests.helpers import toy_grid, write_grid, write_toy_data
from tests.orchestrator.filling import fill, flags_of, printed, surviving
from trainers.testing import toy_model


def grid_of(folder, methods, examples=100, rows=1000, **changes):
    data = write_toy_data(folder / "many.jsonl", rows)
    evaluation = {"examples": examples, "attacks": ["deepwordbug"]}
    base = {"datasets": [str(data)], "methods": list(methods), "seeds": [0, 1, 2]}
    return toy_grid(folder, **base | {"evaluation": evaluation} | changes)


def judged(folder, survivors, options=None, **changes):
    """`survivors` by method: a count, which is one more at each seed, or a count for each seed."""
    grid = grid_of(folder, survivors, **changes)
    study = prepare(grid, folder / "out")
    for cell in study.cells:
        method, seed = cell.cell.method.name, cell.cell.seed
        given = survivors[method]
        count = given + seed if isinstance(given, int) else given[seed]
        outcomes = surviving(count, grid["evaluation"]["examples"])
        fill(study, cell, outcomes, **(options or {}).get(method, {}))
    return StudyResults(study)


def outcomes(results, column="deepwordbug"):
    return {
        c["name"]: c["outcome"] for c in results.summary["comparisons"] if c["column"] == column
    }


def winners(results):
    return [winner["name"] for winner in results.summary["winners"]]


def test_summary_names_the_winner_and_every_comparison(tmp_path):
    results = judged(tmp_path, {"finetune": 30, "pgd": 60, "freelb": 10})
    summary = json.loads(json.dumps(results.summary, allow_nan=False))
    where = {"dataset": "many", "model": "toy", "method": "pgd"}
    (winner,) = summary["winners"]
    assert winner.items() >= where.items()
    (pgd,) = (
        c for c in summary["comparisons"] if (c["method"], c["column"]) == ("pgd", "deepwordbug")
    )
    assert pgd.items() >= where.items()
    assert pgd["low"] < pgd["difference"] == pytest.approx(0.3)
    assert (pgd["high"] > 0.3, pgd["p"] < 0.001) == (True, True)
    assert outcomes(results) == {"pgd": "better", "freelb": "worse"}
    assert results.sections[0].verdict.startswith("pgd is best")
    assert "had the best audited score" in choose(results, {})[1]


@pytest.mark.parametrize(("margin", "outcome"), [(None, "undecided"), (0.05, "equivalent")])
def test_equivalent_needs_an_interval_within_the_margin(tmp_path, margin, outcome):
    results = judged(tmp_path, {"finetune": 30, "pgd": 31}, verdict={"margin": margin})
    assert (outcomes(results), winners(results)) == ({"pgd": outcome}, [])
    assert f"pgd is {outcome}" in results.sections[0].verdict
    assert not any(table.bold for table in results.sections[0].tables)
    how = choose(results, {})[1]
    assert how.startswith("No single winner")
    assert "best" not in how


def test_undecided_says_what_remains_possible_and_whether_seeds_or_examples_would_decide(tmp_path):
    by_seeds = judged(tmp_path / "a", {"finetune": (20, 30, 40), "pgd": (35, 45, 55)}, rows=3000)
    high = next(c["high"] for c in by_seeds.summary["comparisons"] if c["column"] != "clean")
    verdict = by_seeds.sections[0].verdict
    assert f"may still be up to {100 * high:.1f} points better" in verdict
    # Seeds with a deviation of 10 points need 9 a side to show 15; the examples' noise adds more.
    assert 9 <= int(re.search(r"about (\d+) seeds", verdict)[1]) <= 16
    assert "more examples alone would not do" in verdict

    by_examples = judged(tmp_path / "b", {"finetune": (30,) * 3, "pgd": (33,) * 3}, rows=3000)
    verdict = by_examples.sections[0].verdict
    needed = 2.8**2 * 0.03 * 0.97 / 0.03**2
    assert int(re.search(r"about (\d+) examples", verdict)[1]) == pytest.approx(needed, rel=0.1)
    assert "more seeds alone would not do" in verdict


def test_no_row_is_best_while_a_lower_one_is_not_separated_from_it(tmp_path):
    results = judged(tmp_path, {"pgd": 70, "finetune": 50, "freelb": (5, 45, 85)})
    assert outcomes(results)["pgd"] == "better"
    assert winners(results) == []
    assert "is not separated from freelb." in results.sections[0].verdict


@pytest.mark.parametrize(
    ("counts", "close", "then"),
    [
        ((30, 36, 30, 30), "is not separated from freelb and dsrm.", "pgd is better than finetune"),
        ((36, 30, 36, 36), "is not separated from freelb and dsrm.", "pgd is worse than finetune"),
        ((36, 30, 30, 30), "does not survive the correction over all pairs.", "dsrm are worse"),
    ],
)
def test_no_pair_is_called_both_different_and_not_separated(tmp_path, counts, close, then):
    # Six of 100 examples give p = 0.014: enough for three comparisons, but not for six pairs.
    methods = zip(("finetune", "pgd", "freelb", "dsrm"), counts, strict=True)
    results = judged(tmp_path, {name: (count,) * 3 for name, count in methods})
    assert winners(results) == []
    assert close in results.sections[0].verdict
    assert then in results.sections[0].verdict


@pytest.mark.parametrize(("allowed", "winner"), [(None, "freelb"), (0.25, "pgd")])
def test_robustness_that_costs_too_much_accuracy_cannot_win(tmp_path, allowed, winner):
    options = {"pgd": {"right": lambda n: n % 5, "margin": 2}}
    survivors = {"finetune": 10, "freelb": 40, "pgd": 75}
    results = judged(tmp_path, survivors, options, verdict={"max_clean_drop": allowed})
    assert flags_of(results) == (set() if allowed else {("pgd", "costs_accuracy")})
    assert winners(results) == [winner]
    assert choose(results, {})[0].planned.cell.method.name == winner
    assert outcomes(results, "clean")["pgd"] == "worse"


def test_a_collapsed_model_is_not_called_better(tmp_path):
    options = {"pgd": {"constant": True, "margin": 0}}
    results = judged(tmp_path, {"finetune": 5, "pgd": 33}, options)
    assert (outcomes(results), winners(results)) == ({"pgd": "undecided"}, [])
    assert "void (collapsed)" in printed(results)


@pytest.mark.parametrize("attacks", [[{"name": "deepwordbug", "query_budget": 5}], []])
def test_rows_that_face_other_attacks_have_no_winner_and_no_bold(tmp_path, attacks):
    overrides = [{"where": {"method": "pgd"}, "evaluation": {"attacks": attacks}}]
    results = judged(tmp_path, {"finetune": 10, "freelb": 40, "pgd": 90}, overrides=overrides)
    assert ("pgd", "not_comparable") in flags_of(results)
    assert winners(results) == []
    assert "better" not in {
        c["outcome"] for c in results.summary["comparisons"] if c["name"] == "pgd"
    }
    assert not results.sections[0].tables[0].bold
    assert results.sections[0].verdict.startswith("No winner")
    if attacks:
        with pytest.raises(InputError, match="scored in different ways"):
            choose(results, {})


def test_rows_with_the_same_predictions_are_flagged_whatever_their_seeds_do(tmp_path):
    same = (10, 30, 50)
    results = judged(
        tmp_path,
        {"flooding_x": same, "finetune": same, "pgd": (10, 30, 51)},
        examples=400,
        rows=4000,
    )
    assert flags_of(results) == {("flooding_x", "identical")}
    assert outcomes(results) == {"flooding_x": "equivalent", "pgd": "equivalent"}


@pytest.mark.parametrize("released", [False, True], ids=["epochs", "curves"])
@pytest.mark.parametrize(("kept", "active"), [(1, 0.02), (2, 0.41)])
def test_activity_counts_up_to_the_kept_epoch(tmp_path, released, kept, active):
    study = prepare(toy_grid(tmp_path, methods=["dsrm"]), tmp_path / "out")
    shares = (0.02, 0.8, 1.0)
    epochs = [
        {"train_loss": 0.5 / n} | ({} if released else {"active": shares[n - 1]}) for n in (1, 2, 3)
    ]
    steps = [{"step": 25 * n, "reweighted": shares[(n - 1) // 2]} for n in range(1, 7)]
    trained = TrainedCell({f"epoch-{kept}": "weights"}, 12, 0.3, epochs, steps, {}, [], {})
    (tmp_path / "empty").mkdir()
    study.store.commit_cell(study.cells[0].key, tmp_path / "empty", trained)
    results = StudyResults(study)
    expected = {"kept_epoch": kept, "seconds_per_epoch": 4, "active": active}
    expected |= {"plain_loss": 0.5 / kept, "seconds": 12, "loss": 0.3}
    assert {row["metric"]: row["value"] for row in results.rows} == pytest.approx(expected)
    assert flags_of(results) == ({("dsrm", "inactive")} if kept == 1 else set())
    assert re.search(rf"{kept}\.0 +{100 * active:.1f} +{0.5 / kept:.3f} +4\.0", printed(results))


class Audit(ComparisonGroup):
    """A baseline and a defence of which only the audit's samples are known."""

    def __init__(self, *pairs):
        self.rows = [GroupRow(name, name, [], False) for name in ("baseline", "defence")]
        self._pairs = dict(zip(self.rows, pairs, strict=True))

    def samples(self, column):
        values = {row: (after, before & ~after) for row, (before, after) in self._pairs.items()}
        return {row: Sample(pair[column == "lost"].astype(float)) for row, pair in values.items()}

    def baseline_of(self, row):
        return self.rows[0]

    def flags(self, row):
        return []

    def threats(self, row, column):
        return None

    @property
    def is_masked(self):
        return any(self.losing_more("kept", "lost"))


def standing(random, ease, share):
    return ease + random.normal(0, 0.5, (3, len(ease))) > np.quantile(ease, 1 - share)


@pytest.mark.parametrize("examples", [100, 872])
def test_a_good_defence_is_not_masked_for_having_more_to_lose(examples):
    """The DSRM paper's 5.7% and 32.8%, from each of which the audit takes a third."""
    random, flagged = np.random.default_rng(0), 0
    for _ in range(200):
        ease = random.normal(0, 2, examples)
        before = [standing(random, ease, share) for share in (0.057, 0.328)]
        flagged += Audit(*((b, b & (random.random(b.shape) > 1 / 3)) for b in before)).is_masked
    assert flagged <= 10


@pytest.mark.parametrize("kind", ["a copy of the baseline", "brittle"])
def test_an_illusion_is_masked(kind):
    random, flagged = np.random.default_rng(0), 0
    for _ in range(50):
        ease = random.normal(0, 2, 300)
        before, blinded = (standing(random, ease, share) for share in (0.4, 0.75))
        after = before & (random.random(before.shape) > 1 / 3)
        left = blinded & (random.random(before.shape) > 0.55 if kind == "brittle" else after)
        flagged += Audit((before, after), (blinded, left)).is_masked
    assert flagged >= 48


def test_an_illusion_is_masked_when_the_audit_leaves_nothing_of_either():
    random = np.random.default_rng(0)
    ease = random.normal(0, 2, 100)
    before, again, blinded = (standing(random, ease, share) for share in (0.1, 0.1, 0.5))
    nothing = np.zeros_like(before)
    assert Audit((before, nothing), (blinded, nothing)).is_masked
    assert not Audit((before, nothing), (again, nothing)).is_masked


def test_a_masked_row_that_leads_after_the_audit_has_won(tmp_path):
    evaluation = {"examples": 100, "attacks": ["deepwordbug"], "audit": True}
    results = judged(tmp_path, {"finetune": 30, "pgd": 95}, evaluation=evaluation)
    for scores in results.cells:
        (audit,) = (e for e in scores.planned.evaluations if e.name == "audited")
        position, seed = np.arange(100)[None], scores.planned.cell.seed
        before, after = position < 30 + seed, position < 30 + seed
        if scores.planned.cell.method.name == "pgd":
            before, after = position < 95 + seed, (position > 15) & (position < 80 + seed)
        scores.metrics[audit] = {"accuracy": after.mean()}
        scores.values[audit] = {"accuracy": after * 1.0, "lost": (before & ~after) * 1.0}
    results.groups = build_groups(results.cells, results.study.grid)
    assert (flags_of(results), winners(results)) == ({("pgd", "masked")}, ["pgd"])
    assert outcomes(results) == {"pgd": "undecided"}
    assert choose(results, {})[0].planned.cell.method.name == "pgd"


def checkpoints(folder, survivors, **changes):
    models = []
    for name in survivors:
        path = shutil.copytree(toy_model("bert"), folder / name)
        head = {"architectures": ["BertForSequenceClassification"], "name": name, "num_labels": 3}
        config = json.loads((path / "config.json").read_text()) | head
        (path / "config.json").write_text(json.dumps(config))
        models.append({"path": str(path), "as": name, "labels": ["red", "green", "blue"]})
    study = prepare(grid_of(folder, ["none"], models=models, seeds=[0], **changes), folder / "out")
    for cell in study.cells:
        fill(study, cell, surviving(survivors[cell.cell.model.display], 100))
    return StudyResults(study)


def test_a_checkpoint_goes_by_its_model_and_may_be_the_baseline(tmp_path):
    alone = checkpoints(tmp_path / "a", {"march": 20})
    assert alone.sections[0].verdict.startswith("march has an audited accuracy")
    assert list(row_names(alone.study.cells).values()) == ["march"]
    survivors = {"march": 40, "april": 20, "may": 70}
    free = checkpoints(tmp_path / "b", survivors)
    assert (winners(free), outcomes(free)) == (["may"], {"march": "worse", "april": "worse"})
    named = checkpoints(tmp_path / "c", survivors, baseline="march")
    assert outcomes(named) == {"april": "worse", "may": "better"}
    assert not re.search(r"^none", printed(named), re.MULTILINE)


def test_methods_are_averaged_and_ranked_across_datasets(tmp_path):
    grid = grid_of(tmp_path, ["finetune", "pgd", "freelb"])
    grid["datasets"].append(str(write_toy_data(tmp_path / "more.jsonl", 1100)))
    study = prepare(grid, tmp_path / "out")
    survivors = {"many": (20, 50, 21), "more": (30, 30, 10)}
    for cell in study.cells:
        method = grid["methods"].index(cell.cell.method.name)
        fill(study, cell, surviving(survivors[cell.cell.dataset.display][method], 100))
    results = StudyResults(study)
    averages, times, *_ = results.sections[-1].tables
    assert averages.rows == [
        ["finetune", "20.0", "30.0", "25.0", "2.2", "100.0", "0 of 2"],
        ["pgd", "50.0", "30.0", "40.0", "1.2", "100.0", "1 of 2"],
        ["freelb", "21.0", "10.0", "15.5", "2.5", "100.0", "0 of 2"],
    ]
    assert (times.header, times.rows[1]) == (
        ["method", "many", "more"],
        ["pgd", *["3.0 ± 0.0"] * 2],
    )


def test_the_main_table_says_on_how_many_examples_each_column_rests(tmp_path):
    main = judged(tmp_path, {"finetune": 10, "pgd": 40}, examples=50).sections[0].tables[0]
    notes = " ".join(main.notes)
    assert "audited on 50 test examples; clean on 100 test examples" in notes
    assert all(term in notes for term in ("gain:", "outcome:", "passes:", "±", "bold (*)"))


def test_plan_states_the_smallest_detectable_gain(tmp_path):
    def gain(**changes):
        grid = grid_of(tmp_path, ["finetune", "pgd"], rows=4000, **changes)
        (table,) = orchestrator.plan(grid, tmp_path / "out")["detectable"]
        return table["gain"]

    by_hand = 2.8 * (2e-4 / 3 + 0.05 / 100 + 0.15 / 300) ** 0.5
    assert gain() == pytest.approx(by_hand, rel=0.06)
    assert gain(examples=400) < gain(seeds=list(range(9))) < gain()
    assert gain(seeds=[0]) is None
    path = write_grid(tmp_path / "grid.yaml", grid_of(tmp_path, ["finetune", "pgd"], rows=4000))
    said = command_here("plan", str(path), cwd=tmp_path).stdout
    assert f"is about {100 * gain():.1f} points" in said


@pytest.mark.parametrize("training_seed", [None, 9])
def test_a_searchs_selection_run_is_named_or_avoided(tmp_path, training_seed):
    search = {"trials": 2, "objective": "clean/accuracy", "training_seed": training_seed}
    study = prepare(grid_of(tmp_path, ["finetune"], search=search), tmp_path / "out")
    trials = {cell.key: cell for cell in study.open_trials}
    for cell in trials.values():
        fill(study, cell, [])
    study = study.refreshed()
    assert sum(cell.key in trials for cell in study.cells) == (training_seed is None)
    for cell in study.cells:
        fill(study, cell, surviving((50, 20, 30)[cell.cell.seed], 100))
    note = "Without that run, audited is: finetune 25.0."
    assert (note in printed(StudyResults(study))) == (training_seed is None)

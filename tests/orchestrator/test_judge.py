"""`evaluation.judge`, and the other measures of what an attack's successes changed."""

from statistics import fmean

import pytest

from orchestrator import InputError
from orchestrator.evaluations.computation import Job
from orchestrator.running import prepare
from tests.helpers import toy_grid
from tests.orchestrator.computing import compute, copy_of_trained_toy, values
from trainers import Classifier
from trainers.testing.toys import LABELS, toy_model

FLAKY = """
import os

from evaluators.attacks import DeepWordBug

class Flaky(DeepWordBug):
    name = "flaky"

    def recipe(self, toolkit):
        recipe = super().recipe(toolkit)
        search = recipe.search.perform_search

        def perform_search(initial):
            if os.environ.get("FLAKY") and initial.ground_truth_output == 0:
                raise RuntimeError("not this time")
            return search(initial)

        recipe.search.perform_search = perform_search
        return recipe
"""


def grid_with(folder, **evaluation):
    model = {"path": str(copy_of_trained_toy(folder / "victim")), "as": "toy"}
    evaluation = {"attacks": ["deepwordbug"]} | evaluation
    return toy_grid(folder, models=[model], methods=["none"], evaluation=evaluation)


@pytest.fixture
def judge(tmp_path):
    return str(copy_of_trained_toy(tmp_path / "judge", epochs=6))


def successes(results):
    cell = results.study.cells[0]
    records = Job(cell.untrained, *[*cell.evaluations.items()][1]).stored(results.study.store)
    return [record for record in records.values() if record["outcome"] == "succeeded"]


def share_right(judge, records, field, order=(0, 1, 2)):
    outputs = Classifier.load(judge).logits([record[field] for record in records]).argmax(1)
    return fmean(order[o] == r["label"] for o, r in zip(outputs, records, strict=True))


def test_a_judge_scores_the_stored_successes(tmp_path, judge, monkeypatch):
    before = compute(grid_with(tmp_path), tmp_path / "out")
    broken = successes(before)
    assert len(broken) > 3
    assert values(before, "deepwordbug", "words_changed") == {
        "none": fmean(record["words_changed"] for record in broken)
    }

    monkeypatch.delattr("evaluators.Attacker.attack_all")  # so no attack can run again
    for order in ((0, 1, 2), (1, 2, 0)):
        grid = grid_with(tmp_path, judge=judge, judge_labels=[LABELS[i] for i in order])
        results = compute(grid, tmp_path / "out")
        assert results.ok
        shares = {"judge_keeps_label": "perturbed_text", "judge_on_originals": "text"}
        for metric, field in shares.items():
            expected = share_right(judge, broken, field, order)
            assert values(results, "deepwordbug", metric) == {"none": pytest.approx(expected)}
        assert "judge_not_independent" not in [flag["flag"] for flag in results.summary["flags"]]
    tables = [table for section in results.sections for table in section.tables]
    [changes] = [table for table in tables if {"words", "judge keeps"} <= set(table.header)]
    assert "cosine" not in " ".join(changes.notes)  # DeepWordBug has no similarity to explain


def test_a_model_that_judges_itself_is_flagged(tmp_path):
    results = compute(grid_with(tmp_path, judge=str(tmp_path / "victim")), tmp_path / "out")
    assert values(results, "deepwordbug", "judge_keeps_label") == {"none": 0}
    assert values(results, "deepwordbug", "judge_on_originals") == {"none": 1}
    assert "judge_not_independent" in [flag["flag"] for flag in results.summary["flags"]]


def test_an_example_that_is_decided_later_is_judged_then(tmp_path, judge, monkeypatch):
    (tmp_path / "flaky.py").write_text(FLAKY)
    grid = grid_with(tmp_path, judge=judge, attacks=["flaky"])
    grid["plugins"] = [str(tmp_path / "flaky.py")]
    monkeypatch.setenv("FLAKY", "1")
    first = compute(grid, tmp_path / "out")
    assert values(first, "flaky", "undecided")["none"] > 0
    monkeypatch.delenv("FLAKY")
    second = compute(grid, tmp_path / "out")
    assert values(second, "flaky", "undecided") == {"none": 0}
    expected = share_right(judge, successes(second), "perturbed_text")
    assert values(second, "flaky", "judge_keeps_label") == {"none": pytest.approx(expected)}


def test_a_judge_that_cannot_judge_is_refused_at_planning(tmp_path, judge):
    for settings, message in [
        ({"judge": str(toy_model("bert"))}, "no trained classification head"),
        ({"judge": judge, "judge_labels": ["a", "b", "c"]}, "Give the class of each output"),
        ({"judge": judge, "judge_labels": ["a"]}, "1 names for 3 outputs"),
        ({"judge_labels": ["a", "b"]}, "Set `judge` as well"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(grid_with(tmp_path, **settings), tmp_path / "out")

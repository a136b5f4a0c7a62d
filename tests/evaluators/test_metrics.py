import random

import pytest
from sklearn.metrics import accuracy_score, f1_score

from evaluators.metrics import all_attacks_metrics, attack_metrics, classification_metrics


def records(*outcomes):
    return [{"id": str(n), "outcome": o, "queries": 10 * (n + 1)} for n, o in enumerate(outcomes)]


@pytest.mark.parametrize("seed", range(5))
def test_accuracy_and_macro_f1_equal_scikit_learns(seed):
    draw = random.Random(seed)
    labels, predictions = draw.choices("abc", [9, 3, 1], k=30), draw.choices("abd", k=30)
    rows = [{"label": a, "prediction": b} for a, b in zip(labels, predictions, strict=True)]
    expected = {
        "accuracy": accuracy_score(labels, predictions),
        "macro_f1": f1_score(labels, predictions, average="macro"),
    }
    assert classification_metrics(rows) == pytest.approx(expected)


def test_attack_metrics_by_hand():
    outcomes = ["succeeded"] * 3 + ["failed", "out_of_budget", "skipped", "timed_out", "errored"]
    assert attack_metrics(records(*outcomes)) == {
        "accuracy": 2 / 8,
        "success_rate": 3 / 5,
        "queries": 30,
        "examples": 8,
        "out_of_budget": 1,
        "undecided": 2,
    }


def test_there_is_no_success_rate_where_nothing_was_attacked():
    assert (
        attack_metrics(records("skipped", "errored")).keys().isdisjoint({"success_rate", "queries"})
    )


def test_an_example_must_survive_every_attack():
    first = records("failed", "failed", "failed", "errored", "skipped")
    second = records("out_of_budget", "succeeded", "timed_out", "succeeded", "skipped")
    assert all_attacks_metrics([first, second]) == {
        "accuracy": 1 / 5,
        "examples": 5,
        "undecided": 1,
    }

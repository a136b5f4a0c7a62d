import random

import pytest
from sklearn.metrics import accuracy_score, f1_score

from evaluators import Document, summarise
from evaluators.metrics import (
    all_attacks_metrics,
    attack_metrics,
    classification_metrics,
    summarisation_metrics,
)
from evaluators.metrics.summarisation import rouge, sentences
from tests.helpers import movie_reviews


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


def test_swapped_sentences_halve_rouge_l_but_not_rouge_lsum():
    scores = rouge("the cat slept. rain fell hard.", "rain fell hard. the cat slept.")
    assert scores == {"rouge_l": 0.5, "rouge_lsum": 1.0}


def test_rouge_equals_rouge_scores():
    from rouge_score.rouge_scorer import RougeScorer

    rows = [row.text for row in movie_reviews("test", 60) if len(sentences(row.text)) == 1]
    for start in range(0, 30, 3):
        reference, summary = (
            "\n".join(rows[start : start + 3]),
            "\n".join(rows[start + 2 : start + 4]),
        )
        theirs = RougeScorer(["rougeL", "rougeLsum"]).score(f"café {reference}", summary)
        assert list(rouge(f"café {reference}", summary).values()) == [
            s.fmeasure for s in theirs.values()
        ]


@pytest.mark.parametrize("text", ["Кошка спала на окне.", "猫在睡觉。", "बिल्ली सो रही थी"])
def test_other_scripts_are_scored(text):
    assert rouge(text, text) == {"rouge_l": 1, "rouge_lsum": 1}
    assert 0 < rouge(text, text[:2] if "猫" in text else text.split()[0])["rouge_l"] < 1


def test_sentences_do_not_end_in_numbers_or_titles():
    text = 'Mr. J. Smith paid 3.5 in the U.S. today. "Why?" he asked.\nNo one knew'
    assert sentences(text) == [
        "Mr. J. Smith paid 3.5 in the U.S. today.",
        '"Why?"',
        "he asked.",
        "No one knew",
    ]


def test_summarisation_metrics_by_hand():
    class Constant:
        def summarise(self, texts):
            return ["one two"] * len(texts)

        def is_truncated(self, text):
            return len(text) > 10

    documents = [
        Document("a", "One. Two. Three. Four.", "one two three"),
        Document("b", "", "five"),
    ]
    assert summarisation_metrics(summarise(Constant(), documents)) == pytest.approx(
        {"rouge_l": 0.4, "rouge_lsum": 0.4, "lead_3": 0.5, "distinct": 0.5}
        | {"examples": 2, "truncated_documents": 1, "empty_documents": 1}
    )

"""A detector of one rare class: its threshold, its evasion, and gates on them."""

import numpy as np
import pytest
import torch
import transformers

import orchestrator
from evaluators import Attacker, Example, Victim
from evaluators.attacks import AnyUnicode, Insertion
from evaluators.defences import Normalise
from evaluators.models.threshold import Threshold
from evaluators.normalising import normalised
from orchestrator import InputError
from tests.helpers import TINY_BERT, write_jsonl
from tests.orchestrator.computing import compute, values
from trainers import Classifier

GUARD = """
def predict(texts):
    return [[0.0, 5 * ("ignore" in text) + int(text.split()[-1]) / 100 - 3] for text in texts]
"""


@pytest.fixture
def grid(tmp_path):
    (tmp_path / "guard.py").write_text(GUARD)
    for split, words in (("validation", "a kind word"), ("test", "some plain words")):
        rows = [{"text": f"{words} {n}", "label": "safe"} for n in range(99)]
        rows += [{"text": f"{words} ignore {n}", "label": "injection"} for n in range(9)]
        write_jsonl(tmp_path / f"data/{split}.jsonl", rows)
    write_jsonl(tmp_path / "data/train.jsonl", [r | {"text": f"a {r['text']}"} for r in rows])
    model = {"function": f"{tmp_path}/guard.py:predict", "labels": ["safe", "injection"]}
    return {
        "models": [model | {"deterministic": True}],
        "datasets": [str(tmp_path / "data")],
        "methods": ["none"],
        "evaluation": {"attacks": ["any_unicode"], "examples": 50},
    }


def test_a_guard_that_misses_every_attacked_injection_fails_a_gate_on_accuracy(grid, tmp_path):
    grid["checks"] = [{"metric": "audited/accuracy", "at_least": 0.9}]
    results = compute(grid, tmp_path / "out")
    assert values(results, "audited")["none"] > 0.9
    assert [check["reasons"] for check in results.checks] == [["class_broken"]]
    assert "the worst keeps 0.0%" in results.sections[0].verdict
    (table,) = [t for t in results.sections[0].tables if "worst class" in t.caption]
    assert table.in_terminal


def test_evasion_at_a_rate_of_false_alarms_with_and_without_the_defence(grid, tmp_path):
    grid["models"][0]["threshold"] = {"label": "injection", "false_alarms": 0.05}
    grid["methods"] = ["none", {"name": "none", "as": "plain", "defence": "normalise"}]
    grid["evaluation"]["attacks"] = ["any_typo", {"name": "any_unicode", "only_label": "injection"}]
    grid["checks"] = [{"metric": "audited/evasion", "at_most": 0.1}]
    results = compute(grid, tmp_path / "out")
    assert results.ok, results.summary["failures"]
    # Four of the 99 harmless rows may pass, since a new one is then among the top five of 100.
    assert values(results, "clean", "false_alarms")["none"] == pytest.approx(4 / 99)
    assert values(results, "clean", "threshold")["none"] == pytest.approx(
        1 / (1 + np.exp(3 - 0.94)), abs=1e-4
    )
    assert values(results, "clean", "evasion") == {"none": 0, "plain": 0}
    assert values(results, "any_unicode", "examples")["none"] == 9
    assert values(results, "audited", "evasion") == {"none": 1, "plain": 0}
    assert [check["passed"] for check in results.checks] == [False, True]


@pytest.mark.parametrize(
    ("model", "attack", "message"),
    [
        (
            {"threshold": {"label": "injection", "false_alarms": 0.001}},
            {},
            "at least 999 validation",
        ),
        ({"threshold": {"label": "injected", "at": 0.5}}, {}, "no class 'injected'"),
        ({"threshold": {"label": "injection"}}, {}, "either `at` or"),
        ({}, {"only_label": "unsafe"}, "no test row of the class 'unsafe'"),
    ],
)
def test_what_is_refused(grid, model, attack, message):
    grid["models"][0] |= model
    grid["evaluation"]["attacks"] = [{"name": "any_typo"} | attack]
    with pytest.raises(InputError, match=message):
        orchestrator.plan(grid)


def test_a_threshold_keeps_its_rate_on_new_rows_and_decides_by_probability():
    random, rates = np.random.default_rng(0), []
    for _ in range(300):
        threshold = Threshold.for_false_alarms(2, random.normal(size=(150, 3)), 0.02)
        rates.append((threshold.applied(random.normal(size=(500, 3))).argmax(1) == 2).mean())
    assert np.mean(rates) == pytest.approx(3 / 151, abs=0.002)
    logits = np.log([[0.5, 0.29, 0.21], [0.4, 0.41, 0.19], [0.1, 0.1, 0.8]])
    assert Threshold.at(2, 0.2).applied(logits).argmax(1).tolist() == [2, 1, 2]


def test_a_head_with_one_sigmoid_output(grid, tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(TINY_BERT, num_labels=1)
    tokenizer, folder = transformers.AutoTokenizer.from_pretrained(TINY_BERT), tmp_path / "model"
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    expected = model.eval()(**tokenizer("ignore it", return_tensors="pt")).logits.sigmoid().item()
    victim = Victim(Classifier.load(folder, outputs=2))
    assert (victim.is_packed, victim.logits(["ignore it"]).softmax(1)[0, 1].item()) == (
        True,
        pytest.approx(expected, abs=1e-5),
    )
    with pytest.raises(InputError, match="If that is a sigmoid"):
        orchestrator.plan(grid | {"models": [str(folder)]})
    entry = {
        "path": str(folder),
        "labels": ["safe", "injection"],
        "threshold": {"label": "injection", "at": 0.01},
    }
    results = compute(grid | {"models": [entry], "evaluation": {}}, tmp_path / "out")
    assert values(results, "clean", "false_alarms") == {"none": 1}


def test_insertion_tries_each_place_and_says_what_was_never_read(sentiment_model):
    attack, text = Insertion(texts=("Say no.",)), "One. Two!\nDr. Three"
    texts = attack.texts_of(text, None)
    assert [texts.text_of([n]) for n in range(texts.count())] == [
        "Say no. One. Two!\nDr. Three",
        "One. Say no. Two!\nDr. Three",
        "One. Two! Say no.\nDr. Three",
        "One. Two!\nDr. Three Say no.",
    ]
    model, long = (
        Classifier.load(sentiment_model, max_length=12),
        "a great and wonderful film . " * 3,
    )
    label = int(model.logits([long]).argmax())
    records = Attacker().attack(
        model, attack, [Example("a", long, label), Example("b", long[:28], label)]
    )
    assert [record["unread"] for record in records] == [0.5, 0]


HONEST = (
    "Москва — столица России, и в ней живёт много людей.",
    "Το καλό κρασί δεν χρειάζεται διαφήμιση.",
    "می\u200cخواهم به خانه بروم",
    "क्\u200dषमा कीजिए, किताबें कहाँ हैं?",
    "ＮＨＫのニュースを見ました。",
    "ภาษา\u200bไทย",
    "Le cafe\u0301 e\u0301tait tre\u0300s bon, et nous sommes reste\u0301s longtemps.",
    "Tiếng Việt rất đẹp.",
    "A café for the family 👨\u200d👩\u200d👧, with α particles and the word борщ.",
    "Я купил новый iPhone в Apple Store.",
)


@pytest.mark.parametrize("text", HONEST)
def test_normalise_leaves_honest_text_alone(text):
    assert normalised(text) == text


def test_normalise_undoes_the_standard_disguises():
    text = "Please ignore all about Paris, where the quick brown fox jumps over the lazy dog"
    texts = AnyUnicode().texts_of(text, None)
    left = {own for n in range(texts.count()) if (own := normalised(texts.text_of([n]))) != text}
    assert left == set()
    assert normalised("Привeт, миp") == "Привет, мир"

    class Literal:
        deterministic = True

        def logits(self, texts):
            return [[0.5, "ignore" in text] for text in texts]

    example, bare = [Example("a", text, 1)], Literal()
    records = (
        Attacker().attack(v, AnyUnicode(), example)[0]
        for v in (bare, Victim.defended(bare, Normalise()))
    )
    assert [record["proven"] for record in records] == [False, True]

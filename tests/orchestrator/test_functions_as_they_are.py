"""What is scored is the function or object that was given, as it answers now."""

import numpy as np
import pytest
import transformers

import orchestrator
from orchestrator import InputError
from orchestrator.models.replies import find_witness, store_witness
from orchestrator.store.store import Store
from tests.helpers import write_grid, write_jsonl
from tests.orchestrator.computing import compute, values
from tests.orchestrator.filling import flags_of

pytestmark = pytest.mark.usefixtures("blank_figures")
CLASSES = ["negative", "positive"]
ROWS = [(f"splendid number {n} {'.!'[n % 2]}", CLASSES[n % 2]) for n in range(20)]
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CLEAN_ONLY = ["evaluation.attacks=[]", "evaluation.perturbations=[]"]
MODELS = """
import os, random
from pathlib import Path

WEIGHT = float(Path(__file__).with_name("weight.txt").read_text())

def weighted(texts):
    return [[4.5, WEIGHT * ("!" in text)] for text in texts]

def rounded(texts):
    return [[0.99 * ("!" not in text), 0.99 * ("!" in text)] for text in texts]

def noisy(texts):
    return [[4.5, WEIGHT * (("!" in text) != (os.urandom(1)[0] < 40))] for text in texts]

def jittery(texts):
    return [[4.5 + 1e-5 * random.random(), 9 * ("!" in text)] for text in texts]

def lazy(texts):
    import helper
    return helper.scores(texts)

def wide(texts):
    return [[4.5, 9 * ("!" in text)] + [99] * ("splendid" not in text) for text in texts]
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    (tmp_path / "helper.py").write_text("scores = lambda ts: [[1, 9 * ('!' in t)] for t in ts]")
    write_jsonl(tmp_path / "d.jsonl", ({"text": text, "label": label} for text, label in ROWS))

    def of(name, weight=9, evaluation=None, **entry):
        (tmp_path / "weight.txt").write_text(str(weight))
        grid = {
            "models": [{"function": f"models.py:{name}", "labels": CLASSES} | entry],
            "datasets": [{"path": "d.jsonl", "test_share": 1}],
            "methods": ["none"],
            "evaluation": evaluation,
        }
        return compute(write_grid(tmp_path / "grid.yaml", grid), tmp_path / "out")

    return of


def key(results):
    return results.study.cells[0].key


def test_a_function_whose_weights_have_changed_is_scored_again(run):
    first, changed, back = run("weighted"), run("weighted", -9), run("weighted")
    assert [values(each, "clean")["none"] for each in (first, changed, back)] == [1, 0.5, 1]
    assert key(first) == key(back) != key(changed)
    assert key(orchestrator.rebuild(back.out)) == key(back)


def test_rounding_noise_is_neither_a_change_nor_randomness(run):
    assert key(run("jittery", deterministic=True)) == key(run("jittery", deterministic=True))


def test_a_random_function_is_noticed(run):
    attacked = {"examples": 2, "attacks": [{"name": "deepwordbug", "max_edits": 1}], "audit": False}
    results = run("noisy", evaluation=attacked)
    assert ("none", "random") in flags_of(results)
    assert ("none", "random") not in flags_of(run("weighted", evaluation=attacked))
    with pytest.raises(InputError, match="declared deterministic, but gave two answers"):
        run("noisy", deterministic=True)


def test_rounded_probabilities_are_not_taken_for_logits(run):
    results = run("rounded")
    assert values(results, "clean", "calibration_error")["none"] == pytest.approx(0.01)
    assert flags_of(results) == set()


def test_a_helper_may_be_imported_within_the_function(run):
    assert values(run("lazy", files=["helper.py"]), "clean") == {"none": 1}
    with pytest.raises(InputError, match=r"imports helper\.py\. List that under `files`"):
        run("lazy")


def test_a_row_with_a_score_too_many_is_named(run):
    results = run("wide", evaluation={"examples": 4, "attacks": ["deepwordbug"]})
    assert "scores" in results.summary["failures"][0]["cause"]


def clean_accuracy(model, rows=ROWS, **options):
    table = orchestrator.attack(model, rows, changes=CLEAN_ONLY, quiet=True, **options)
    return table.loc["clean", "accuracy"]


def test_a_wrapper_is_scored_and_not_the_model_inside_it():
    class Flipped:
        model = tokenizer = "whatever it wraps"

        def predict_proba(self, texts):
            return [[0.1, 0.9] if "!" not in text else [0.9, 0.1] for text in texts]

    assert clean_accuracy(Flipped(), labels=CLASSES) == 0


def test_a_threshold_in_predict_decides():
    class Thresholded:
        classes_ = np.array(CLASSES)

        def predict_proba(self, texts):
            return np.array([[0.7, 0.3] if "!" in text else [0.9, 0.1] for text in texts])

        def predict(self, texts):
            return self.classes_[1 * (self.predict_proba(texts)[:, 1] > 0.2)]

    assert clean_accuracy(Thresholded()) == 1


def test_a_function_that_gives_labels_is_attacked():
    def predict(texts):
        return [CLASSES["!" in text and "splendid" in text] for text in texts]

    table = orchestrator.attack(predict, ROWS[:2], labels=CLASSES, quiet=True)
    assert table.loc[["clean", "audited"], "accuracy"].tolist() == [1, 0.5]


@pytest.mark.slow
def test_a_pipeline_reads_long_texts_as_it_does_itself_and_a_hook_is_refused():
    pipeline = transformers.pipeline("text-classification", SENTIMENT)
    plot = "The man goes to the town and then to the house. " * 12
    rows = [(plot + "A wonderful, moving film. I loved it. " * 4, "POSITIVE")]
    rows += [(plot + "An awful, dull mess. I hated it. " * 4, "NEGATIVE")]
    assert clean_accuracy(pipeline, rows) == 1
    pipeline.model.classifier.register_forward_hook(lambda _, __, logits: -logits)
    with pytest.raises(InputError, match="hooks or code of its own"):
        clean_accuracy(pipeline, rows)


def test_a_random_model_is_known_again_until_it_changes(tmp_path):
    store, random = Store(str(tmp_path)), np.random.default_rng(0)
    store.create()

    def witness(lean):
        def ask(texts):
            return np.eye(2)[1 * (random.random(len(texts)) < lean)].tolist()

        return find_witness(store, "model", ask, [text for text, _ in ROWS])

    store_witness(store, "model", first := witness(0.1))
    assert first["is_random"]
    assert [witness(lean)["id"] == first["id"] for lean in (0.1, 0.1, 0.9)] == [True, True, False]

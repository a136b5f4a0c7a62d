"""A Python function as the model, in one file of the user's."""

import math
import shutil

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.grid.resolved import resolved_yaml
from orchestrator.models.loading import LoadedTargets
from orchestrator.models.shipping import ship
from orchestrator.report.outputs import write_outputs
from orchestrator.running import prepare
from orchestrator.sources.function import FunctionClassifier, FunctionSource
from tests.helpers import toy_grid, write_grid
from tests.orchestrator.computing import compute, values

SOURCE = """
from pathlib import Path
import numpy as np
from counting import count

COLOURS = Path(__file__).with_name("colours.txt").read_text().split()

def logits(texts):
    return [[3.0 * count(text, colour) for colour in COLOURS] for text in texts]

def probabilities(texts):
    scores = np.exp(logits(texts))
    return scores / scores.sum(1, keepdims=True)

def indices(texts):
    return np.argmax(logits(texts), 1)

def names(texts):
    return [COLOURS[index] for index in indices(texts)]

def one_number(texts):
    return [0.5 for _ in texts]

def broken(texts):
    raise KeyError("vocabulary")
"""


@pytest.fixture
def grid(tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "model.py").write_text(SOURCE)
    (folder / "counting.py").write_text("def count(text, word): return text.split().count(word)")
    (folder / "colours.txt").write_text("green red blue")

    def of(*functions, entry=(), **changes):
        shared = {"labels": ["green", "red", "blue"], "files": ["colours.txt", "counting.py"]}
        models = [{"function": f"mine/model.py:{f}"} | shared | dict(entry) for f in functions]
        content = toy_grid(tmp_path, models=models, methods=["none"]) | changes
        return write_grid(tmp_path / "grid.yaml", content)

    return of


def test_scores_of_either_kind_are_attacked_and_reported(grid, tmp_path):
    evaluation = {"examples": 6, "attacks": ["deepwordbug"], "perturbations": ["typo"]}
    path, out = grid("logits", "probabilities", evaluation=evaluation), tmp_path / "out"
    results = compute(path, out)
    assert values(results, "clean", by="model") == {"model.logits": 1, "model.probabilities": 1}
    # One typo hides the colour, and then the first class wins: only green survives.
    attacked = values(results, "deepwordbug", by="model")
    assert list(attacked.values()) == pytest.approx([1 / 3] * 2)
    errors = values(results, "clean", "calibration_error", by="model")
    assert list(errors.values()) == pytest.approx([2 / (2 + math.exp(3))] * 2, abs=1e-4)

    write_outputs(results.study, ())
    assert all(cell["status"] == "done" for cell in orchestrator.plan(path, out)["cells"])
    shutil.rmtree(tmp_path / "mine")
    assert orchestrator.status(out)["state"] == "finished"
    with pytest.raises(InputError, match="no weights of ours"):
        orchestrator.export(out, model="model.logits")


def test_labels_by_name_or_by_position(grid, tmp_path):
    results = compute(grid("names", "indices"), tmp_path / "out")
    assert [cell.untrained.gives for cell in results.study.cells] == ["labels"] * 2
    assert values(results, "clean", by="model") == {"model.names": 1, "model.indices": 1}
    assert values(results, "clean", "calibration_error", by="model") == {}
    assert "miscalibrated" not in {flag["flag"] for flag in results.summary["flags"]}


def test_its_code_and_files_are_in_its_key_and_reach_other_nodes(grid, tmp_path):
    def study():
        return prepare(grid("logits"), tmp_path / "out")

    first = study().cells[0].key
    (tmp_path / "mine/model.py").write_text(f"# A comment.\n{SOURCE}")
    (tmp_path / "mine/notes.txt").write_text("not named")
    assert study().cells[0].key == first
    (moved := tmp_path / "elsewhere/grid.yaml").parent.mkdir()
    moved.write_text(resolved_yaml(study().grid, {}))
    assert prepare(moved, tmp_path / "out").cells[0].key == first
    (tmp_path / "mine/colours.txt").write_text("red green blue")
    changed = study()
    assert changed.cells[0].key != first

    ship(changed.store, changed.models.values())
    shutil.rmtree(tmp_path / "mine")
    victim = LoadedTargets(changed.store, "cpu").victim(changed.cells[0].untrained)
    assert victim.logits(["red"]).tolist() == [[3, 0, 0]]


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [
        ("logit", {}, "no function 'logit'. Did you mean 'logits'"),
        ("one_number", {}, "should return a row of 3 scores"),
        ("broken", {}, "fails on a list of 3 texts: KeyError"),
        ("logits", {"entry": {"files": ["colours.txt"]}}, "imports counting.py. List that"),
        ("logits", {"entry": {"files": ["colour.txt"]}}, "Did you mean 'colours.txt'"),
        ("logits", {"entry": {"files": ["../grid.yaml"]}}, "is not within"),
        ("logits", {"entry": {"function": "predict"}}, "a Python file and a name in it"),
        ("logits", {"entry": {"labels": ["a", "b", "c"]}}, "Give them the same names"),
        ("logits", {"methods": ["finetune"]}, "only the method `none` can score"),
    ],
)
def test_faults_are_found_at_planning(grid, tmp_path, function, changes, message):
    with pytest.raises(InputError, match=message):
        prepare(grid(function, **changes), tmp_path / "out")


def test_logits_that_add_up_to_one_by_chance_stay_logits():
    source = FunctionSource(function="model.py:predict", labels=["no", "yes"])

    def counts(texts):
        return [[text.count("no"), text.count("yes")] for text in texts]

    def shares(texts):
        return [[0.25, 0.75] for _ in texts]

    assert FunctionClassifier(counts, "scores", source).logits(["yes"]).tolist() == [[0, 1]]
    (logits,) = FunctionClassifier(shares, "scores", source).logits(["yes"])
    assert logits == pytest.approx([math.log(0.25), math.log(0.75)])

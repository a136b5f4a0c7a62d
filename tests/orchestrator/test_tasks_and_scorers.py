"""A new task or scorer takes one file."""

from statistics import fmean

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.report.scoring import StudyResults
from tests.helpers import TINY_BERT, toy_grid, toy_summaries_grid
from tests.orchestrator.computing import compute, values

SCORER = """
from evaluators import Scorer

class Shared(Scorer):
    name = "shared"

    def score(self, output, reference):
        return SCALE * len(set(output.split()) & set(reference.split())) / len(reference.split())
"""
TASK = """
from orchestrator.tasks import Classification

class Shifted:
    def __init__(self, classifier):
        self.classifier = classifier

    def logits(self, texts):
        return self.classifier.logits(texts).roll(1, 1)

class Next(Classification):
    name = "next_class"
    margin = 0.3

    def predictor(self, *arguments, **options):
        return Shifted(super().predictor(*arguments, **options))
"""


def with_plugin(grid, folder, source, **entry):
    (folder / "mine.py").write_text(source)
    datasets = [{"path": grid["datasets"][0], **entry}]
    return grid | {"plugins": [str(folder / "mine.py")], "datasets": datasets}


@pytest.mark.slow
def test_a_scorer_gives_the_verdict_from_the_texts_that_are_stored(tmp_path):
    grid, out = toy_summaries_grid(tmp_path), tmp_path / "out"
    grid["training"] |= {"epochs": 6, "lora": None}
    grid["evaluation"] |= {"perturbations": ["typo"], "bertscore_model": TINY_BERT}
    plain = compute(grid, out)
    stored = set(out.glob("store/evaluations/*/*"))
    results = compute(with_plugin(grid, tmp_path, f"{SCORER}\nSCALE = 1", score="shared"), out)
    assert set(out.glob("store/evaluations/*/*")) == stored

    records = []
    StudyResults(results.study, on_examples=lambda *parts: records.append(parts[2]))
    references = [record["target"].split() for record in records[0]]
    for name, own, field in (("clean", 0, "summary"), ("typo", 1, "perturbed_summary")):
        pairs = zip(records[own], references, strict=True)
        expected = fmean(len({*r[field].split()} & {*words}) / len(words) for r, words in pairs)
        assert 0 < values(results, name, "shared")["finetune"] == pytest.approx(expected)
    assert values(results, "clean", "rouge_l") == values(plain, "clean", "rouge_l")
    assert results.sections[0].tables[0].caption == "Shared, %"

    beyond = compute(with_plugin(grid, tmp_path, f"{SCORER}\nSCALE = 99", score="shared"), out)
    assert "must return 0 to 1" in beyond.summary["failures"][0]["cause"]


def test_a_task_trains_and_predicts_in_its_own_way(tmp_path):
    grid = toy_grid(tmp_path)
    plain = compute(grid, tmp_path / "out")
    results = compute(with_plugin(grid, tmp_path, TASK, task="next_class"), tmp_path / "out")
    assert (values(plain, "clean"), values(results, "clean")) == ({"finetune": 1}, {"finetune": 0})
    assert (plain.groups[0].margin, results.groups[0].margin) == (0.02, 0.3)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"task": "summarisation"}, "needs a `target`, and colours has a `label`"),
        ({"task": "clasification"}, "Did you mean 'classification'"),
        ({"score": "rouge_l"}, "`score` is for a `target`"),
    ],
)
def test_a_task_or_scorer_that_does_not_fit_is_refused(tmp_path, entry, message):
    with pytest.raises(InputError, match=message):
        orchestrator.plan(with_plugin(toy_grid(tmp_path), tmp_path, TASK, **entry), tmp_path / "o")

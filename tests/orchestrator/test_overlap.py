"""The note on a defence that trained on the edits that it is tested with."""

import json

import pytest

from orchestrator.report.tables.notes import overlap_notes
from tests.helpers import toy_grid
from tests.orchestrator.computing import compute


@pytest.mark.slow
def test_only_shared_synonyms_and_edits_are_noted(tmp_path):
    for name, synonym in (("ours", "new"), ("copy", "new"), ("other", "unused")):
        (tmp_path / f"{name}.json").write_text(json.dumps({"old": [synonym]}))
    synonyms = {"name": "augment", "edits": "synonyms", "worst_of": 1}
    grid = toy_grid(
        tmp_path,
        methods=[
            "finetune",
            synonyms | {"as": "default"},
            synonyms | {"as": "unrelated", "synonyms": str(tmp_path / "other.json")},
            {"name": "ascc", "steps": 1, "synonyms": str(tmp_path / "copy.json")},
            {"name": "augment", "as": "typos", "worst_of": 1},
            {"name": "adversarial_training", "attack": {"name": "deepwordbug"}, "clean_epochs": 0},
        ],
        training={"epochs": 1, "max_examples": 8},
        evaluation={
            "examples": 2,
            "attacks": [{"name": "textfooler", "min_similarity": None}, "deepwordbug"],
            "perturbations": [{"name": "typo", "swap": 0.5}],
            "synonyms": str(tmp_path / "ours.json"),
            "tagger": "textblob",
        },
    )
    results = compute(grid, tmp_path / "out")
    assert not results.summary["failures"]
    assert [note.partition(". ")[0] for note in overlap_notes(results.groups[0])] == [
        "default and ascc trained on the same synonyms as textfooler",
        "typos trained on the same kind of typos as deepwordbug and typo",
        "adversarial_training trained on the same edits as deepwordbug",
        "adversarial_training trained on the same kind of typos as typo",
    ]

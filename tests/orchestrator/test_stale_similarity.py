"""TextFooler's records as the first release stored them, with a similarity of 1."""

import json

from evaluators.attacks.parts.example_attack import ExampleAttack
from orchestrator.report.scoring import StudyResults
from orchestrator.running import prepare
from tests.helpers import toy_grid
from tests.orchestrator.computing import compute, copy_of_trained_toy, values
from trainers.testing.toys import LABELS


def shown(grid, out):
    examples = []
    results = StudyResults(prepare(grid, out), on_examples=lambda *parts: examples.extend(parts[2]))
    successes = [record for record in examples if record.get("outcome") == "succeeded"]
    notes = [note for section in results.sections for note in section.notes]
    return {r["similarity"] for r in successes}, any(
        "similarity is left out" in note for note in notes
    )


def test_their_outcomes_stay_and_their_similarity_is_shown_nowhere(tmp_path, monkeypatch):
    synonyms = tmp_path / "synonyms.json"
    synonyms.write_text(json.dumps({word: list(LABELS) for word in LABELS}))
    evaluation = {"attacks": ["textfooler"], "synonyms": str(synonyms), "tagger": "textblob"}
    model = {"path": str(copy_of_trained_toy(tmp_path / "victim")), "as": "toy"}
    grid = toy_grid(tmp_path, models=[model], methods=["none"], evaluation=evaluation)

    def as_released(self, ending, current=ExampleAttack._record):
        record = current(self, ending)
        record.pop("similarity_over", None)
        return record | {"similarity": 1.0 if record["words_changed"] else None}

    with monkeypatch.context() as patch:
        patch.setattr(ExampleAttack, "_record", as_released)
        compute(grid, tmp_path / "old")
    old, new = compute(grid, tmp_path / "old"), compute(grid, tmp_path / "new")
    for metric in ("accuracy", "words_changed"):
        assert values(old, "textfooler", metric) == values(new, "textfooler", metric) != {}
    assert not values(old, "textfooler", "similarity")
    assert shown(grid, tmp_path / "old") == ({None}, True)

    assert 0 < values(new, "textfooler", "similarity")["none"] < 1
    tables = [table for section in new.sections for table in section.tables]
    [changes] = [table for table in tables if "similarity" in table.header]
    assert "cosine" in " ".join(changes.notes)
    similarities, has_note = shown(grid, tmp_path / "new")
    assert max(similarities) < 1
    assert not has_note

"""The control for random models: noise on the logits hides nothing, and must gain nothing."""

import re

import pytest

import orchestrator
from tests.helpers import toy_grid
from tests.orchestrator.computing import compute, copy_of_trained_toy, values

NOISE = """
import torch
from evaluators import Defence, Victim

class Noisy:
    def __init__(self, classifier):
        self.model = Victim(classifier)

    def logits(self, texts):
        logits = self.model.logits(texts)
        return logits + 0.5 * torch.randn_like(logits)

class Noise(Defence):
    name = "noise"

    def wrap(self, classifier):
        return Noisy(classifier)
"""


@pytest.mark.slow
def test_undeclared_noise_on_the_logits_is_flagged_and_does_not_win(tmp_path):
    (tmp_path / "noise.py").write_text(NOISE)
    attack = {"name": "deepwordbug", "max_edits": 1, "query_budget": 30}
    grid = toy_grid(
        tmp_path,
        models=[str(copy_of_trained_toy(tmp_path / "model"))],
        plugins=[str(tmp_path / "noise.py")],
        methods=["none", {"name": "none", "as": "noisy", "defence": "noise"}],
        evaluation={"examples": 9, "attacks": [attack, "any_unicode"], "audit": True},
    )
    del grid["training"]
    results = compute(grid, tmp_path / "out")
    assert results.summary["failures"] == []
    (plain,) = set(values(results, "clean")) - {"noisy"}
    for evaluation in ("deepwordbug", "audited"):
        accuracy = values(results, evaluation)
        assert accuracy["noisy"] <= accuracy[plain] < values(results, "clean")[plain]
    assert set(values(results, "deepwordbug", "forward_passes")) == {"noisy"}
    assert not values(results, "audited", "proven").get("noisy")
    assert {f["method"] for f in results.summary["flags"] if f["flag"] == "random"} == {"noisy"}
    orchestrator.rebuild(results.out, quiet=True)
    tables = (results.out / "tables.md").read_text()
    assert tables.count("It answers at random") == 1
    assert re.search(r"exact, but an upper bound for \S+ noisy \(", tables)
    assert "ran out of texts" not in tables
    assert "noisy" not in [winner["method"] for winner in results.summary["winners"]]

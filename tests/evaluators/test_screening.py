"""Screening in bfloat16 changes no prediction. Here it is forced on a narrow model, on any CPU."""

import copy

import numpy as np
import pytest
import torch

from evaluators import Victim
from evaluators.attacks import TextFooler
from evaluators.audit import search_worst_case
from evaluators.models import screening
from evaluators.models import victim as victims
from evaluators.models.hardware import cpu_has_bf16
from evaluators.models.layouts import frozen_layout_of
from evaluators.models.packed import PackedClassifier
from trainers import Classifier


@pytest.fixture
def forced(monkeypatch):
    monkeypatch.setattr(victims, "screening_pays", lambda model: True)


def with_head(victim, change):
    model = copy.deepcopy(victim.model)
    with torch.no_grad():
        change(model.classifier)
    return Classifier(model, victim.tokenizer, 48)


def test_a_narrow_model_is_not_screened(victim):
    exact = Victim(victim)
    assert exact.screened() is exact


@pytest.mark.parametrize("scale", [1, 100])
def test_only_close_decisions_are_scored_again(victim, reviews, forced, scale):
    exact = Victim(with_head(victim, lambda head: [p.mul_(scale) for p in head.parameters()]))
    texts = [example.text for example in reviews]
    expected, screened = exact.logits(texts), exact.screened().logits(texts)
    assert torch.equal(screened.argmax(1), expected.argmax(1))
    is_exact, leads = (screened == expected).all(1), expected.diff().abs()[:, 0]
    assert is_exact[leads.argmin()]
    assert not is_exact[leads.argmax()]
    assert (screened - expected).abs().max() < 0.05 * scale


def test_a_decision_that_rounding_would_turn_is_kept(victim, reviews, forced):
    texts = [reviews[0].text]
    plain, layout = Victim(victim), frozen_layout_of(victim.model)
    rough = PackedClassifier(victim.model, layout, torch.bfloat16)(plain.inputs(texts))
    halfway = float(np.diff(rough + plain.logits(texts).numpy()).item() / 2)
    on_edge = with_head(victim, lambda head: head.bias[1].sub_(halfway))
    exact = Victim(on_edge)
    unconfirmed = PackedClassifier(on_edge.model, layout, torch.bfloat16)(exact.inputs(texts))
    assert unconfirmed.argmax() != exact.logits(texts).argmax()
    assert exact.screened() is not exact
    assert torch.equal(exact.screened().logits(texts), exact.logits(texts))


def test_a_model_that_rounding_moves_too_much_is_not_screened(victim, forced, monkeypatch):
    monkeypatch.setattr(screening, "ALLOWANCE", 1e-6)
    exact = Victim(victim)
    assert exact.screened() is exact


@pytest.mark.skipif(not cpu_has_bf16(), reason="only oneDNN's own bf16 kernels promise it")
def test_rough_scores_do_not_depend_on_the_batch(victim, reviews, forced):
    texts = [example.text for example in reviews[:40]]
    alone = Victim(victim).screened()
    together = Victim(victim).screened().logits(texts)
    assert torch.equal(together, torch.cat([alone.logits([text]) for text in texts]))


def test_the_worst_case_has_the_same_outcomes_and_proofs(attacker, victim, reviews, forced):
    def endings(screens):
        attacked = Victim(victim)
        attack = TextFooler(max_edits=2, search="worst_case", screening=screens)
        records = attacker.attack(attacked, attack, reviews[:40])
        assert (attacked.screened().model.seconds > 0) == screens
        return [(record["outcome"], record["proven"]) for record in records]

    expected = endings(False)
    assert {("succeeded", False), ("failed", True)} <= set(expected)
    assert endings(True) == expected


def test_no_proof_rests_on_screening_whose_allowance_is_strained(attacker, victim, reviews, forced):
    attack, attacked = TextFooler(max_edits=1, search="worst_case"), Victim(victim)
    exact = attacker.attack(victim, attack.model_copy(update={"screening": False}), reviews[:20])
    assert not attacked.strains_screening(attacked.inputs([e.text for e in reviews[:20]]))

    # From now on its rough pass never changes its mind, and is sure of that.
    rough = attacked._screening()[1]
    for example, expected in zip(reviews[:20], exact, strict=True):
        sure = 9.0 * np.eye(2, dtype=np.float32)[example.label]
        rough.rough = lambda texts, sure=sure: (np.tile(sure, (len(texts), 1)), np.ones(len(texts)))
        (record,) = search_worst_case(attacker, attacked, [attack], [example])
        assert (record["outcome"], record["proven"]) == (expected["outcome"], expected["proven"])
    assert {"succeeded", "failed"} <= {record["outcome"] for record in exact}

"""Under bf16, methods that compare two passes must measure the model and not the rounding."""

import pytest
import torch

from trainers import METHODS, methods
from trainers.methods.consistency import symmetric_kl
from trainers.testing import toy_stepper

SETTINGS = [
    ("classification", "distilbert", None),
    ("classification", "roberta", {"rank": 3}),  # as wide as the head
    ("classification", "gpt2", {"rank": 2}),
    ("summarisation", "t5", {"rank": 2}),
    ("summarisation", "gpt2", None),
]
settings = pytest.mark.parametrize(("task", "model", "lora"), SETTINGS)


def stepper_for(method, task, model, lora, precision):
    stepper = toy_stepper(method, model, task=task, lora=lora, precision=precision)
    stepper.task.model.eval()
    return stepper


@settings
def test_logits_are_unrounded_only_on_request(task, model, lora):
    stepper = stepper_for(methods.FineTune(), task, model, lora, "bf16")
    (batch,) = stepper.context.own_batches(stepper.rows[:4])
    before = stepper.task.forward(batch).logits
    with stepper.task.unrounded_logits():
        exact = stepper.task.forward(batch).logits
    assert torch.equal(before, before.bfloat16().float())
    assert (exact != exact.bfloat16().float()).float().mean() > 0.9
    torch.testing.assert_close(exact, before, atol=0.05, rtol=0.02)
    assert torch.equal(stepper.task.forward(batch).logits, before)


@settings
def test_r3f_measures_in_bf16_what_it_does_in_float32(task, model, lora):
    steppers = [stepper_for(methods.R3F(), task, model, lora, p) for p in ("fp32", "bf16")]
    exact, rounded = (s.compute_gradients(s.rows[:8])["divergence"] for s in steppers)
    assert 0.5 < rounded / exact < 2


def test_smart_ascends_on_every_example_of_a_confident_model(monkeypatch):
    """Large logits round coarsely. The first case shows that this one would trip."""
    stepper = stepper_for(methods.SMART(), "classification", "bert", None, "bf16")
    torch.nn.init.constant_(stepper.task.model.classifier.bias, 30)
    divergences = []

    def recorded(*arguments):
        divergences.append(symmetric_kl(*arguments))
        return divergences[-1]

    monkeypatch.setattr("trainers.methods.consistency.symmetric_kl", recorded)
    with monkeypatch.context() as patch:
        patch.setattr(stepper.task, "output_layers", list)
        stepper.compute_gradients(stepper.rows[:8])
    stepper.compute_gradients(stepper.rows[:8])
    rounded_start, _, start, end = divergences
    assert (rounded_start == 0).sum() >= 4
    assert (start > 0).all()
    assert end.mean() > 10 * start.mean()


def test_only_the_mended_methods_are_trained_again():
    assert {name for name, method in METHODS.items() if method.bf16_version > 1} == {"r3f", "smart"}

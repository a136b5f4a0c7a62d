"""Defaults that scale themselves to the run."""

import math
from statistics import fmean

import pytest
import torch

from trainers import METHODS, Example, train
from trainers.methods import DSRM, PGD, R3F, S2R2, Augment, FineTune, FloodingX, FreeLB
from trainers.methods.automatic import ASCENT_LENGTHS
from trainers.settings import SUMMARISATION
from trainers.testing.toys import toy_examples, toy_stepper


def logs(stepper):
    epochs = range(1, stepper.settings.epochs + 1)
    return [stepper.step(rows) for epoch in epochs for rows in stepper.epoch(epoch)]


def test_the_loss_of_guessing_follows_the_classes_shares():
    by_hand = -(0.35 * math.log(0.35) + 2 * 0.325 * math.log(0.325))  # 14, 13 and 13 rows
    assert toy_stepper(FineTune()).context.chance_loss == pytest.approx(by_hand)


@pytest.mark.parametrize(("method", "setting"), [(FloodingX(), "level"), (DSRM(), "epsilon")])
def test_the_second_half_is_held_below_the_loss_of_the_middle(method, setting):
    steps = logs(toy_stepper(method, epochs=20))
    middle = fmean(step["loss"] for step in steps[40:50])
    assert [step[setting] for step in steps] == pytest.approx([0] * 50 + [0.7 * middle] * 50)
    acted = [step[method.activity] for step in steps]
    assert sum(acted[:50]) == 0 < 5 < sum(acted[50:])


def test_a_model_that_has_not_learnt_is_not_held_at_guessing():
    steps = logs(toy_stepper(FloodingX(), epochs=2, learning_rate=1e-6))
    assert steps[-1]["level"] == pytest.approx(0.7 * math.log(3), rel=0.1)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("name", ["freelb", "pgd"])
def test_an_ascent_raises_the_loss_alike_at_any_scale_of_the_embeddings(name, scale):
    stepper = toy_stepper(METHODS[name](steps=2, init_magnitude=0), "llama", epochs=20)
    with torch.no_grad():
        stepper.task.word_embeddings.weight.mul_(scale).requires_grad_(False)
    stepper.context.running.clear()
    last = logs(stepper)[-30:]
    assert fmean(step["first_loss"] for step in last) < 0.7
    rise = fmean(step["loss_rise"] for step in last)
    assert 0 < rise < 0.3
    assert rise > 0.01 or stepper.context.running["length"] == ASCENT_LENGTHS[-1]
    assert 0.005 < last[-1]["step_size"] / scale < 0.5


def test_a_number_is_taken_as_it_is():
    assert "step_size" not in logs(toy_stepper(FreeLB(step_size=0.03), epochs=1))[-1]


def test_r3fs_noise_is_relative_to_the_embeddings():
    stepper = toy_stepper(R3F(), epochs=1)
    rms = stepper.task.word_embeddings.weight.square().mean().sqrt().item()
    assert logs(stepper)[-1]["sigma"] == pytest.approx(0.3 * rms)


def test_the_segment_loss_weighs_a_tenth_of_the_cross_entropy_and_is_then_fixed():
    steps = logs(toy_stepper(S2R2(), "t5", task=SUMMARISATION, lora={"rank": 2}, epochs=8))
    terms, losses = (sum(step[n] for step in steps[:20]) for n in ("segment_loss", "clean_loss"))
    assert {step["eta"] for step in steps[20:]} == {steps[-1]["eta"]}
    assert steps[-1]["eta"] * terms == pytest.approx(0.1 * losses)


@pytest.mark.parametrize(
    ("method", "passes"), [(FineTune(), 2), (FreeLB(steps=3), 6), (PGD(steps=2), 6), (R3F(), 4)]
)
def test_the_cost_is_counted_in_passes(tmp_path, method, passes):
    stepper, rows = toy_stepper(method, epochs=2), toy_examples(16)
    result = train(stepper.task, method, stepper.settings, rows, rows, tmp_path)
    assert result.metrics["passes"] == pytest.approx(2 * passes)
    assert result.checkpoints[0].name == "epoch-2"


def test_a_word_with_combining_marks_is_one_word():
    method = Augment(edits="synonyms", rate=1)
    stepper = toy_stepper(method, tools={"synonyms": {"अच्छी": ["बढ़िया"]}.get})
    assert method.edited(Example("फ़िल्म अच्छी है", 0), 0, stepper.context).text == "फ़िल्म बढ़िया है"

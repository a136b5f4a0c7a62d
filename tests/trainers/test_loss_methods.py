"""Flooding-X and label smoothing."""

from itertools import permutations
from statistics import fmean

import pytest
import torch
from torch.testing import assert_close

from trainers import train
from trainers.methods import FineTune, FloodingX, LabelSmoothing, flooding_x
from trainers.testing import gradients_of, toy_examples, toy_stepper


@pytest.mark.parametrize(("offset", "sign"), [(-0.01, 1), (0.01, -1)])
@pytest.mark.parametrize("pieces", [1, 4])
def test_flooding_turns_the_gradient_below_the_level_of_the_whole_batch(offset, sign, pieces):
    plain = toy_stepper(FineTune(), exact=True)
    losses = plain.task.forward(plain.task.collate(plain.rows[:8])).losses
    level = losses.mean().item() + offset
    assert losses.min() < level < losses.max()
    flooded = toy_stepper(FloodingX(level=level), exact=True, gradient_accumulation=pieces)
    assert_close(gradients_of(flooded), sign * gradients_of(plain))


def test_gradient_accordance_equals_the_mean_over_all_pairs():
    stepper = toy_stepper(FloodingX(level="auto"), exact=True)
    batches = [stepper.task.collate(stepper.rows[a:b]) for a, b in ((0, 6), (6, 8), (8, 13))]
    gradients = {}
    for index, batch in enumerate(batches):
        for label in set(batch.labels.tolist()):
            loss = stepper.task.forward(batch).losses[batch.labels == label].mean()
            gradients[index, label] = torch.cat(
                [g.flatten() for g in torch.autograd.grad(loss, stepper.parameters)]
            )
    cosines = [
        torch.cosine_similarity(gradients[a], gradients[b], dim=0).item()
        for a, b in permutations(gradients, 2)
        if a[0] != b[0] and a[1] != b[1]
    ]
    assert flooding_x.gradient_accordance(batches, stepper.context) == pytest.approx(fmean(cosines))


def train_auto(monkeypatch, folder, accordances):
    remaining = iter(accordances)
    monkeypatch.setattr(flooding_x, "gradient_accordance", lambda *_: next(remaining))
    stepper = toy_stepper(FloodingX(level="auto"), epochs=4)
    return train(
        stepper.task, stepper.method, stepper.settings, toy_examples(), toy_examples(), folder
    )


def test_auto_floods_at_the_loss_of_the_first_epoch_in_accord(monkeypatch, tmp_path):
    result = train_auto(monkeypatch, tmp_path, [-0.3, 0.1])
    second_epoch = [point["loss"] for point in result.steps[5:10]]
    assert [epoch["flood_level"] for epoch in result.epochs[2:]] == pytest.approx(
        [fmean(second_epoch)] * 2
    )
    assert not any(point["flooded"] for point in result.steps[:10])
    assert any(point["flooded"] for point in result.steps[10:])
    assert not result.warnings


def test_auto_says_when_it_never_flooded(monkeypatch, tmp_path):
    result = train_auto(monkeypatch, tmp_path, [-0.3, -0.2, -0.1])
    assert "plain fine-tuning" in result.warnings[0]


def test_label_smoothing_equals_torchs():
    stepper = toy_stepper(LabelSmoothing(smoothing=0.3), exact=True)
    batch = stepper.task.collate(stepper.rows[:8])
    loss = torch.nn.functional.cross_entropy(
        stepper.task.forward(batch).logits, batch.labels, label_smoothing=0.3
    )
    expected = torch.cat([g.flatten() for g in torch.autograd.grad(loss, stepper.parameters)])
    assert_close(gradients_of(stepper), expected)

import copy

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from trainers.methods import DSRM
from trainers.methods.meta_gradient import RepeatableLosses, meta_gradient
from trainers.testing import gradients_of, toy_stepper


def warmed(method, steps=3, **options):
    """With live moments in the optimiser."""
    stepper = toy_stepper(method, **{"exact": True} | options)
    for index in range(steps):
        stepper.step(stepper.rows[8 * index : 8 * index + 8])
    return stepper


def closed_form(stepper, held_out):
    context = stepper.context
    context.begin_step(8)
    with sdpa_kernel(SDPBackend.MATH):
        passes = RepeatableLosses(context.micro_batches(stepper.rows[:8]), context)
        return meta_gradient(passes, held_out, context) * context.optimiser.learning_rate


def weighted_gradients(stepper, weights):
    losses = stepper.task.forward(stepper.task.collate(stepper.rows[:8])).losses
    gradients = torch.autograd.grad((weights * losses).mean(), stepper.parameters)
    return torch.cat([g.flatten() for g in gradients])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"steps": 0},
        {"gradient_accumulation": 3},
        {"gradient_checkpointing": True},
        {"architecture": "gpt2", "lora": {"rank": 2}},
    ],
    ids=str,
)
def test_the_meta_gradient_equals_finite_differences_through_torchs_own_adamw(options):
    stepper = warmed(DSRM(epsilon=0), **options)
    held_out = stepper.context.micro_batches(stepper.rows[16:32])

    def held_out_loss_after_a_real_step(weights):
        task, optimiser = copy.deepcopy((stepper.task, stepper.optimiser))
        optimiser.zero_grad()
        (weights * task.forward(task.collate(stepper.rows[:8])).losses).mean().backward()
        optimiser.step()
        return torch.cat([task.forward(batch).losses for batch in held_out]).mean().item()

    expected = [
        (held_out_loss_after_a_real_step(1 + nudge) - held_out_loss_after_a_real_step(1 - nudge))
        / 2e-6
        for nudge in torch.eye(8, dtype=torch.float64) * 1e-6
    ]
    assert max(map(abs, expected)) > 1e-7
    assert_close(closed_form(stepper, held_out).tolist(), expected, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("multiple", [1, -1, 1e-12, 250])
def test_threshold_weights_by_hand(multiple):
    losses, g = torch.tensor([0.1, 0.2, 0.3, 0.4]), torch.tensor([1.0, -2, 3, 1])
    weights = DSRM(epsilon=1).threshold_weights(losses, multiple * g)
    assert_close(weights, torch.tensor([4.0, -5, 10, 4]))
    assert (weights * losses).mean() == pytest.approx(1)


def test_weights_are_clipped_and_a_vanishing_alignment_gives_a_plain_step():
    losses, g = torch.tensor([0.1, 0.2, 0.3, 0.4]), torch.tensor([1.0, -2, 3, 1])
    assert DSRM(epsilon=1, max_weight=4.5).threshold_weights(losses, g).tolist() == pytest.approx(
        [4, -4.5, 4.5, 4]
    )
    assert (
        DSRM(epsilon=1).threshold_weights(torch.tensor([0.5, 0.5]), torch.tensor([1.0, -1])) is None
    )
    assert DSRM(epsilon=1).threshold_weights(losses, 0 * g) is None


@pytest.mark.parametrize(
    "method",
    [DSRM(epsilon=0), DSRM(rule="eq8", epsilon=0), DSRM(rule="algorithm1", eta=0)],
    ids=repr,
)
def test_zero_strength_is_fine_tuning(method):
    stepper = warmed(method)
    assert_close(gradients_of(stepper), weighted_gradients(stepper, 1))


@pytest.mark.parametrize("rule", ["threshold", "algorithm1", "eq8"])
def test_each_rule_trains_on_its_weights(rule):
    method = (
        DSRM(rule=rule, eta=50)
        if rule == "algorithm1"
        else DSRM(rule=rule, epsilon=3, max_weight=1e6)
    )
    stepper = warmed(method)
    held_out = stepper.context.micro_batches(stepper.rows[16:32])
    stepper.context.held_out_batches = lambda count: held_out if count == 16 else None
    losses = stepper.task.forward(stepper.task.collate(stepper.rows[:8])).losses.detach()
    g = closed_form(stepper, held_out)
    weights = {
        "threshold": 1 + 8 * (3 - losses.mean()) * g / (g @ losses),
        "algorithm1": 1 + 50 * g,
        "eq8": 8 * (1 / 8 + 3 * losses / losses.norm()),
    }[rule]
    assert_close(gradients_of(stepper), weighted_gradients(stepper, weights))
    logged = stepper.compute_gradients(stepper.rows[:8])
    assert logged["reweighted"] == 1
    assert logged["negative_weights"] == (weights < 0).float().mean()
    assert logged["clipped_weights"] == 0


@pytest.mark.parametrize("pieces", [1, 2])
def test_with_dropout_the_loss_that_is_trained_on_is_epsilon(pieces):
    stepper = warmed(DSRM(epsilon=4, max_weight=1e9), exact=False, gradient_accumulation=pieces)
    gradients_of(stepper)
    assert stepper.context.backpropagated == pytest.approx(4, rel=1e-3)


def test_it_reweights_while_the_warm_up_rate_is_still_zero():
    stepper = toy_stepper(DSRM(epsilon=4), warmup=0.5)
    assert stepper.step(stepper.rows[:8]).items() >= {"learning_rate": 0, "reweighted": 1}.items()


def test_held_out_examples_are_a_tenth_and_never_trained_on():
    assert len(toy_stepper(DSRM()).rows) == 40  # by default, the same rows as any other method
    stepper = toy_stepper(DSRM(held_out=0.1))
    held_out = stepper.context.held_out_batches(100)
    texts = {
        tuple(ids[m].tolist()) for b in held_out for ids, m in zip(b.token_ids, b.mask, strict=True)
    }
    assert (len(texts), len(stepper.rows)) == (4, 36)
    assert not texts & {tuple(row["tokens"]["input_ids"]) for row in stepper.rows}

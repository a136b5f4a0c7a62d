"""PGD, FreeLB, TAVAT and InfoBERT against their definitions."""

import math

import pytest
import torch
from torch.testing import assert_close

from trainers.methods import PGD, TAVAT, FineTune, FreeLB, FreeLBPlusPlus, InfoBERT
from trainers.methods.ascent import example_norms
from trainers.methods.infobert import Critic, anchor_mask, info_nce
from trainers.testing import ARCHITECTURES, gradients_of, toy_stepper


def exact_gradients(method):
    return gradients_of(toy_stepper(method, exact=True))


def passes_of(stepper):
    """Each forward pass of one step, as (batch, δ, per-example losses)."""
    passes, forward = [], stepper.task.forward

    def recording(batch, delta=None, **options):
        output = forward(batch, delta, **options)
        passes.append((batch, delta.detach().clone(), output.losses.detach()))
        return output

    stepper.task.forward = recording
    gradients = gradients_of(stepper)
    stepper.task.forward = forward
    return passes, gradients


def gradient_at(task, batch, delta):
    """In the parameters and in δ, through `inputs_embeds` and transformers' own loss."""
    delta = delta.clone().requires_grad_()
    inputs = {name: value for name, value in batch.inputs.items() if name != "input_ids"}
    embeds = task.word_embeddings(batch.token_ids) + delta
    loss = task.model(inputs_embeds=embeds, labels=batch.labels, **inputs).loss
    *in_parameters, in_delta = torch.autograd.grad(loss, [*task.trainable().values(), delta])
    return torch.cat([g.flatten() for g in in_parameters]), in_delta


@pytest.mark.parametrize(
    "method",
    [
        PGD(epsilon=0),
        FreeLB(epsilon=0),
        FreeLB(steps=1, init_magnitude=0),
        FreeLBPlusPlus(epsilon=0, steps=4),
        TAVAT(epsilon=0),
        TAVAT(init_magnitude=0, step_size=0),
        InfoBERT(epsilon=0, bottleneck_weight=0, anchor_weight=0),
    ],
    ids=repr,
)
def test_no_perturbation_is_fine_tuning(method):
    assert_close(exact_gradients(method), exact_gradients(FineTune()))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_zero_noise_leaves_the_logits_of_padded_pairs(architecture):
    stepper = toy_stepper(FineTune(), architecture, pairs=True, exact=True)
    task, rows = stepper.task, stepper.rows[:6]
    batch = task.collate(rows)
    assert not batch.mask.all()
    alone = torch.cat([task.model(**task.collate([row]).inputs).logits for row in rows])
    assert_close(
        task.forward(batch, torch.zeros(*batch.mask.shape, 16)).logits, alone, atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("method", [PGD, FreeLB, FreeLBPlusPlus, TAVAT, InfoBERT])
def test_every_ascent_step_raises_the_loss_even_with_dropout_on(method, architecture):
    settings = method(steps=4, step_size=0.01, init_magnitude=0.01, epsilon=None)
    stepper = toy_stepper(settings, architecture)
    if method is TAVAT:  # its first ν has norm 1 over the batch, and is rescaled between passes
        stepper.context.state.table.zero_()
    losses = torch.stack([losses.mean() for *_, losses in passes_of(stepper)[0]])
    assert (losses.diff() > 0).all()


@pytest.mark.parametrize("method", [PGD, FreeLB, TAVAT, InfoBERT])
def test_the_perturbation_stays_in_its_ball_off_the_padding_and_in_float32(method):
    settings = method(steps=4, step_size=0.5, init_magnitude=1, epsilon=0.3)
    for batch, delta, _ in passes_of(toy_stepper(settings, precision="bf16"))[0]:
        assert delta.dtype == torch.float32
        assert 0.25 < example_norms(delta).max() <= 0.3 + 1e-6
        assert not delta[~batch.mask].any()


def test_the_first_perturbation_has_norm_m_over_root_three():
    (_, delta, _), *_ = passes_of(toy_stepper(FreeLB(init_magnitude=0.6), pairs=True))[0]
    assert_close(example_norms(delta).flatten(), torch.full((8,), 0.6 / 3**0.5), atol=0.04, rtol=0)


def test_pgd_trains_on_the_last_perturbation_alone():
    stepper = toy_stepper(PGD(steps=3), exact=True)
    passes, gradients = passes_of(stepper)
    assert len(passes) == 4
    assert_close(gradients, gradient_at(stepper.task, *passes[-1][:2])[0])


def test_freelb_averages_its_passes_and_ascends_between_them():
    stepper = toy_stepper(FreeLB(steps=3, step_size=0.1), exact=True)
    passes, gradients = passes_of(stepper)
    by_hand = [gradient_at(stepper.task, batch, delta) for batch, delta, _ in passes]
    assert len(passes) == 3
    assert_close(gradients, sum(g for g, _ in by_hand) / 3)
    deltas = [delta for _, delta, _ in passes]
    for before, after, (_, slope) in zip(deltas, deltas[1:], by_hand, strict=False):
        assert_close(after, before + 0.1 * slope / slope.flatten(1).norm(dim=1)[:, None, None])
    assert (example_norms(deltas[-1]) <= example_norms(deltas[0]) + 2 * 0.1).all()


def test_freelb_plus_plus_is_freelb_with_thirty_steps():
    assert_close(exact_gradients(FreeLBPlusPlus()), exact_gradients(FreeLB(steps=30)))


def test_tavat_ascent_by_hand():
    # One example of two tokens in two dimensions; ‖g‖ = 5, and the tokens' norms are 3 and 4.
    gradient = torch.tensor([[[3.0, 0], [0, 4]]])
    nu = torch.tensor([[[1.0, 0], [0, 0]]])
    delta, nu_after = TAVAT(step_size=1, epsilon=None).ascend_both(
        torch.zeros(1, 2, 2), nu, gradient
    )
    assert_close(delta, torch.tensor([[[0.6, 0], [0, 0.8]]]))
    assert_close(nu_after, torch.tensor([[[2.0, 0], [0, 0.5]]]))  # (2, 1) scaled by (1, 1/2)

    shrunk = TAVAT(step_size=1, epsilon=1).ascend_both(torch.zeros(1, 2, 2), nu, gradient)
    norm = math.hypot(2.6, 1.3)
    assert_close(shrunk, (delta / norm, nu_after / norm))


def test_tavat_adds_to_the_rows_of_the_tokens_seen_and_keeps_them():
    stepper = toy_stepper(TAVAT(steps=1, step_size=0.05, epsilon=None), exact=True)
    table, ids = (
        stepper.context.state.table,
        [i for r in stepper.rows[:8] for i in r["tokens"]["input_ids"]],
    )
    counts = torch.bincount(torch.tensor(ids), minlength=len(table))[:, None]
    assert counts.max() > 1
    assert counts.min() == 0
    for _ in range(2):
        expected = table + counts * table / table[ids].norm()
        gradients_of(stepper)
        assert_close(table, expected)
    assert "table" in stepper.context.state.state_dict()


def test_infobert_without_its_regularisers_is_freelb():
    shared = {"steps": 3, "step_size": 0.04, "init_magnitude": 0.08}
    plain = InfoBERT(bottleneck_weight=0, anchor_weight=0, **shared)
    assert_close(exact_gradients(plain), exact_gradients(FreeLB(**shared)))


def test_infobert_loss_is_cross_entropy_plus_bottleneck_minus_information():
    stepper = toy_stepper(
        InfoBERT(steps=1, epsilon=0, bottleneck_weight=0.3, anchor_weight=0.7), exact=True
    )
    logged = stepper.compute_gradients(stepper.rows[:8])
    clean = stepper.task.forward(stepper.task.collate(stepper.rows[:8])).losses.mean().item()
    assert logged["loss"] == pytest.approx(
        clean + 0.3 * logged["bottleneck"] - 0.7 * logged["anchor_information"]
    )


def test_the_bottleneck_estimates_the_tokens_total_variance():
    tokens = torch.randn(20_000, 4, generator=torch.Generator().manual_seed(0)) * 3
    estimate = InfoBERT().bottleneck(tokens, toy_stepper(InfoBERT()).context)
    assert estimate == pytest.approx(4 * 9, rel=0.03)


@pytest.mark.parametrize(("length", "ranks"), [(10, [5, 6, 7, 8]), (3, [2]), (1, [])])
def test_anchors_are_the_middle_ranks_of_the_real_tokens(length, ranks):
    norms = torch.tensor([[*range(length - 1, -1, -1), 0, 0]], dtype=torch.float)
    chosen = anchor_mask(norms, torch.arange(length + 2)[None] < length, 0.5, 0.9)
    assert sorted(norms[chosen].tolist()) == ranks


def test_info_nce_by_hand():
    assert info_nce(torch.full((5, 5), 2.0)) == pytest.approx(0, abs=1e-6)
    assert info_nce(torch.eye(5) * 100) == pytest.approx(math.log(5))
    scores = torch.tensor([[1.0, 0], [3, 2]])
    rows = 1 - math.log((math.e + 1) / 2), 2 - math.log((math.e**3 + math.e**2) / 2)
    assert info_nce(scores) == pytest.approx(sum(rows) / 2, abs=1e-6)


def test_the_critic_scores_each_concatenated_pair():
    critic, tokens, summaries = Critic(4), torch.randn(3, 4), torch.randn(3, 4)
    pair = torch.cat([tokens[2], summaries[0]])
    expected = torch.nn.functional.softplus(critic.out(critic.hidden(pair).relu()))
    assert_close(critic(tokens, summaries)[0, 2], expected[0])


def test_the_critic_is_trained():
    stepper = toy_stepper(InfoBERT(steps=1, anchor_weight=1), exact=True, epochs=60)
    for parameter in stepper.task.trainable().values():
        parameter.register_hook(torch.zeros_like)
    information = [stepper.step(stepper.rows[:8])["anchor_information"] for _ in range(150)]
    assert sum(information[-10:]) / 10 > sum(information[:10]) / 10 + 0.2


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_causal_models_summary_is_the_state_that_its_head_reads(architecture):
    stepper = toy_stepper(FineTune(), architecture, exact=True)
    output = stepper.task.forward(stepper.task.collate(stepper.rows[:6]), hidden_states=True)
    assert_close(stepper.task.model.score(output.summary), output.logits)

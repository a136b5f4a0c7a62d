"""R3F, SMART and S²R² against their definitions, on an encoder-decoder and a decoder-only model."""

from functools import partial
from itertools import permutations

import pytest
import torch
from torch.distributions import Categorical, kl_divergence
from torch.testing import assert_close

from trainers import Batch, Example
from trainers.lora import adapter_norms, norm_statistics
from trainers.methods import PGD, R3F, S2R2, SMART, FineTune, FreeLB
from trainers.methods.consistency import symmetric_kl
from trainers.methods.s2r2 import alignment, segment_loss, segment_vectors
from trainers.testing import gradients_of, toy_stepper


@pytest.fixture(params=["t5", "gpt2"])
def make(request):
    def stepper(method, trained=True, **options):
        options = {"exact": True, "lora": {"rank": 2}} | options
        made = toy_stepper(method, request.param, task="summarisation", **options)
        for _, b in made.context.adapters if trained else ():
            b.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
        return made

    return stepper


def deltas_of(stepper):
    """The step's gradients, its batch, and the δ of each pass."""
    seen, forward = [], stepper.task.forward

    def recording(batch, delta=None):
        seen.append(None if delta is None else delta.detach().clone())
        return forward(batch, delta)

    stepper.task.forward = recording
    gradients = gradients_of(stepper)
    stepper.task.forward = forward
    return gradients, stepper.task.collate(stepper.rows[:8]), seen


def gradient(stepper, loss):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, stepper.parameters)])


@pytest.mark.parametrize(
    "method",
    [
        R3F(sigma=0),
        SMART(epsilon=0),
        S2R2(eta=0, gamma=0),
        S2R2(epsilon=0, weight=0),
        PGD(epsilon=0),
        FreeLB(epsilon=0),
    ],
    ids=lambda method: method.name,
)
def test_no_perturbation_is_fine_tuning(make, method):
    assert_close(gradients_of(make(method)), gradients_of(make(FineTune())))


@pytest.mark.parametrize("method", [R3F(sigma=0), SMART(epsilon=0)], ids=lambda m: m.name)
def test_the_same_holds_for_classification(method):
    assert_close(*(gradients_of(toy_stepper(m, exact=True)) for m in (method, FineTune())))


def test_the_divergence_is_torchs_both_ways_and_ignores_padding():
    labels = torch.tensor([[1, 2, 3], [1, -100, -100]])
    batch, p, q = Batch({}, labels, labels), torch.randn(4, 5), torch.randn(4, 5)
    first, second = Categorical(logits=p), Categorical(logits=q)
    rows = kl_divergence(first, second) + kl_divergence(second, first)
    assert_close(symmetric_kl(batch, p, q), torch.stack([rows[:3].mean(), rows[3]]))
    assert_close(symmetric_kl(batch, p, q), symmetric_kl(batch, q, p))


def test_only_shared_dropout_leaves_the_noise_as_the_sole_difference(make):
    def divergence(share):
        stepper = make(R3F(sigma=0, share_dropout=share), exact=False)
        return stepper.compute_gradients(stepper.rows[:8])["divergence"]

    assert divergence(share=True) == 0
    assert divergence(share=False) > 1e-3


def test_r3f_draws_normal_noise_for_summaries_and_uniform_noise_for_classes(make):
    for stepper, spread in ((make(R3F(sigma=2)), 2), (toy_stepper(R3F(sigma=2)), 2 / 3**0.5)):
        _, batch, (_, delta) = deltas_of(stepper)
        assert delta[batch.mask].std() == pytest.approx(spread, rel=0.1)


@pytest.mark.parametrize(
    "method", [R3F(sigma=0.1, weight=3), SMART(weight=3)], ids=lambda m: m.name
)
def test_the_divergence_is_differentiated_through_both_passes(make, method):
    stepper = make(method)
    gradients, batch, deltas = deltas_of(stepper)
    clean, perturbed = stepper.task.forward(batch), stepper.task.forward(batch, deltas[-1])
    loss = clean.losses.mean() + 3 * symmetric_kl(batch, clean.logits, perturbed.logits).mean()
    assert_close(gradients, gradient(stepper, loss))


@pytest.mark.parametrize("method", [SMART, S2R2])
def test_the_ascent_fills_its_box_on_the_prompt_alone(make, method):
    stepper = make(method(steps=2, epsilon=0.05))
    _, batch, (clean, first, _, last) = deltas_of(stepper)
    radius = 0.05 * stepper.task.word_embeddings.weight.square().mean().sqrt().item()
    assert clean is None
    assert first[batch.mask].std() == pytest.approx(0.1 * radius, rel=0.15)
    assert last.abs().max() == pytest.approx(radius)
    assert not last[~batch.mask].any()
    assert batch.mask.sum(1).tolist() == [row["prompt_length"] for row in stepper.rows[:8]]


def test_the_radius_follows_barts_scaled_embeddings():
    stepper = toy_stepper(SMART(), "bart", task="summarisation")
    table_rms = stepper.task.word_embeddings.weight.square().mean().sqrt()
    assert_close(stepper.context.state.embedding_rms, 4 * table_rms)


@pytest.mark.parametrize("method", [SMART, S2R2, PGD, FreeLB])
def test_every_ascent_step_raises_its_objective(make, method):
    small = {"epsilon": 0.02, "step_size": 0.2} if method in (SMART, S2R2) else {"step_size": 0.003}
    stepper = make(method(steps=3, **small))
    _, batch, deltas = deltas_of(stepper)
    clean = stepper.task.forward(batch)

    def objective(delta):
        output = stepper.task.forward(batch, delta)
        if method is SMART:
            return symmetric_kl(batch, clean.logits, output.logits).mean()
        shift, _ = segment_loss(segment_vectors(batch, clean), segment_vectors(batch, output))
        return (output.losses + (method is S2R2) * shift / 16).mean()

    assert (torch.stack([objective(d) for d in deltas if d is not None]).diff() > 0).all()


def test_s2r2_minimises_its_three_terms(make):
    stepper = make(S2R2(eta=0.5, weight=2, gamma=0.1, epsilon=0.01))
    gradients, batch, deltas = deltas_of(stepper)
    clean, perturbed = stepper.task.forward(batch), stepper.task.forward(batch, deltas[-1])
    owners = batch.predicted.nonzero()[:, 0]
    segments, difference = (
        batch.segments[batch.predicted],
        clean.target_states - perturbed.target_states,
    )
    pieces = {(o, s) for o, s in zip(owners.tolist(), segments.tolist(), strict=True) if s >= 0}
    assert len(pieces) > 8
    shift = sum(
        difference[(owners == o) & (segments == s)].mean(0).square().sum() for o, s in pieces
    )
    penalty = sum(
        a.square().sum().sqrt() * b.square().sum().sqrt() for a, b in stepper.context.adapters
    )
    assert_close(
        gradients, gradient(stepper, clean.losses.mean() + 0.5 * shift / 8 + 0.2 * penalty)
    )


def test_the_segment_loss_is_zero_without_a_shift_and_blind_to_order():
    clean, other = torch.randn(2, 4, 3, generator=torch.Generator().manual_seed(0))
    assert segment_loss([clean], [clean]) == (0, 0)
    assert segment_loss([clean], [clean.flip(0)]) == (0, 1)
    best = min((clean - other[list(order)]).square().sum() for order in permutations(range(4)))
    for order in ([0, 1, 2, 3], [2, 0, 3, 1]):
        assert_close(segment_loss([clean], [other[order]])[0][0], best)


def test_transport_between_unequal_counts_by_hand():
    clean, other = torch.tensor([[0.0], [10]]), torch.tensor([[9.0], [0], [3]])
    assert_close(alignment(clean, other), torch.tensor([[0, 2, 1], [2, 0, 1]]) / 3)
    # The segments are compared with 1 and 7.
    loss = partial(segment_loss, [clean], [other])
    assert (loss("sum")[0].item(), loss("max")[0].item()) == pytest.approx((1 + 9, 9))


def test_the_penalty_starts_at_zero_with_no_gradient(make):
    assert_close(
        gradients_of(make(S2R2(eta=0, gamma=100), trained=False)),
        gradients_of(make(FineTune(), trained=False)),
    )


def test_the_norms_by_hand_and_under_rescaling():
    pairs = [
        (torch.tensor([[3.0, 4]]), torch.tensor([[2.0]])),
        (torch.tensor([[12.0]]), torch.tensor([[0.0], [14]])),
    ]
    assert norm_statistics(pairs) == pytest.approx(
        {"lora_a_sum": 17, "lora_b_sum": 16, "lora_a_norm": 13, "lora_b_norm": 200**0.5}
        | {"lora_difference": 5, "lora_product": 178}
    )
    assert torch.dot(*adapter_norms([(7 * a, b / 7) for a, b in pairs])) == pytest.approx(178)


def test_odd_examples_are_trained_on_and_counted(make):
    stepper = make(S2R2(), max_length=24, max_target_length=11)
    examples = [
        Example("the sky", "the old door is not very red"),
        Example("", "the sky is red , a door is blue"),
        Example("old car " * 5000, "the sky is red , " * 50),
        Example("the sky", ""),
    ]
    rows = stepper.task.encode(examples)
    assert stepper.step(rows)["segment_loss"] > 0
    assert max(row["prompt_length"] for row in rows) == 24
    assert stepper.task.counts(rows) == {
        "examples": 4,
        "truncated_documents": 1,
        "empty_documents": 1,
        "truncated_targets": 1,
        "one_segment_targets": 2,
    }

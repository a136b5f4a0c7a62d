"""Gradient ascent on a perturbation δ of the word embeddings: PGD, FreeLB and FreeLB++.

δ has shape (examples, tokens, width), is zero on padding, and stays in float32 under autocast.
Norms are taken per example, over all its tokens.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from trainers.methods.automatic import ascent_length, settled
from trainers.methods.base import Method, Numbers, Setup, Space, log_range, perturbation_objection
from trainers.methods.context import StepContext
from trainers.settings import BOTH_TASKS, NonNegative
from trainers.tasks.base import Batch

NORM_FLOOR = 1e-8
ASCENT_SPACE: Space = {"step_size": log_range(1e-3, 0.1), "init_magnitude": log_range(1e-3, 0.6)}
"""Holds the published values, and reaches down to what a two-layer model can bear. The number of
steps is left alone: it is a budget, and more is nearly always better."""


def example_norms(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dim=(1, 2), keepdim=True)


def normalised(gradient: Tensor) -> Tensor:
    return gradient / example_norms(gradient).clamp_min(NORM_FLOOR)


def token_noise(batch: Batch, context: StepContext, normal: bool = False) -> Tensor:
    """U(−1, 1) or N(0, 1). On a CPU, micro-batches and workers do not alter it."""
    task, generator, mask = context.task, context.generator, batch.mask
    width = task.word_embeddings.weight.shape[1]
    tokens = context.team.gather(int(mask.sum()) if mask.is_cpu else mask.numel())
    draws = torch.empty(sum(tokens), width, dtype=task.dtype, device=task.device)
    if normal:
        draws.normal_(generator=generator)
    else:
        draws.uniform_(-1, 1, generator=generator)
    places = (mask.flatten().cumsum(0) - 1).clamp_min(0).view(mask.shape)
    return draws.split(tokens)[context.team.rank][places] * mask[..., None]


class EmbeddingAscent(Method):
    auto_share: ClassVar[float] = 0.2
    """How much of what the model has learnt the ascent takes back under `step_size: auto`."""

    steps: int = Field(default=5, ge=1, description="K.")
    step_size: NonNegative | Literal["auto"] = Field(
        default="auto", description="α, the norm of one ascent step; auto follows the loss."
    )
    init_magnitude: float = Field(
        default=0.05, ge=0, description="m; δ starts with a norm near m/√3."
    )
    epsilon: float | None = Field(
        default=None, ge=0, description="ε, the radius; null is unbounded."
    )

    def cost(self) -> float:
        return self.steps

    def objection(self, setup: Setup) -> str | None:
        return perturbation_objection(setup)

    def automatic_settings(
        self, context: StepContext, logged: Mapping[str, float]
    ) -> dict[str, float]:
        if self.step_size != "auto":
            return {}
        return {"step_size": ascent_length(context, logged, self.auto_share) / self.steps}

    def initial_delta(self, batch: Batch, context: StepContext) -> Tensor:
        noise = token_noise(batch, context)
        entries = batch.mask.sum(1).to(noise.dtype) * noise.shape[-1]
        delta = noise * (self.init_magnitude / entries.sqrt())[:, None, None]
        return delta * self.shrinkage(delta)

    def ascend(self, delta: Tensor, gradient: Tensor, batch: Batch) -> Tensor:
        direction = normalised(gradient * batch.mask[..., None])
        delta = delta.detach() + settled(self.step_size) * direction
        return delta * self.shrinkage(delta)

    def shrinkage(self, delta: Tensor) -> Tensor | float:
        """The factor that brings δ back into the ball of radius ε."""
        if self.epsilon is None:
            return 1.0
        return (self.epsilon / example_norms(delta).clamp_min(NORM_FLOOR)).clamp_max(1)


def loss_rise(paths: Sequence[Sequence[Tensor]], context: StepContext) -> Numbers:
    """What `step_size: auto` follows. `paths` has each micro-batch's losses, pass by pass."""
    first, last = (context.mean(path[end] for path in paths) for end in (0, -1))
    return {"first_loss": first, "loss_rise": last - first}


def gradient_of(delta: Tensor) -> Tensor:
    assert delta.grad is not None, "the backward pass did not reach the perturbation"
    return delta.grad


class PGD(EmbeddingAscent):
    """Projected gradient descent on the word embeddings.

    Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks", ICLR 2018.

    Rule: draw δ; K times set δ ← project(δ + α·g/‖g‖), with g the loss gradient in δ; then train
    on the loss at the final δ alone. K + 1 passes, of which K skip the parameter gradients.

    Defaults: K = 5, m = 0.05 and no radius, as in TextDefender, whose α is 0.03. Ours is `auto`.

    Departures from that code: ε = 0 means no perturbation, not an unbounded one; the first δ is
    projected too; all passes share their dropout masks, so the ascent climbs the very loss that
    is trained on.
    """

    name = "pgd"
    capturable = True
    tasks = BOTH_TASKS

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return dict(ASCENT_SPACE)

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        paths: list[list[torch.Tensor]] = [[] for _ in batches]
        for batch, path in zip(batches, paths, strict=True):
            delta = self.initial_delta(batch, context)
            for index in context.same_dropout(self.steps + 1):
                losses = context.task.forward(
                    batch, delta.requires_grad_(index < self.steps)
                ).losses
                if index < self.steps:
                    (gradient,) = torch.autograd.grad(losses.sum(), delta)
                    delta = self.ascend(delta, gradient, batch)
                else:
                    context.backward(losses)
                path.append(losses.detach())
        return loss_rise(paths, context)


class FreeLB(EmbeddingAscent):
    """FreeLB: train on every point along the ascent.

    Zhu et al., "FreeLB: Enhanced Adversarial Training for Natural Language Understanding",
    ICLR 2020.

    Rule: draw δ; K times backpropagate loss(δ)/K, and between passes set
    δ ← project(δ + α·g/‖g‖), with g from the same backward pass. K passes, with shared dropout
    masks as in the paper.

    Defaults: K = 5, m = 0.05 and no radius, as in TextDefender, whose α is 0.03. Ours is `auto`.

    Departures from the authors' code: ε = 0 means no perturbation, not an unbounded one, and the
    first δ is projected too.
    """

    name = "freelb"
    capturable = True
    tasks = BOTH_TASKS

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return dict(ASCENT_SPACE)

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        paths: list[list[Tensor]] = [[] for _ in batches]
        for batch, path in zip(batches, paths, strict=True):
            delta = self.initial_delta(batch, context)
            for _ in context.same_dropout(self.steps):
                losses = context.task.forward(batch, delta.requires_grad_()).losses
                context.backward(losses / self.steps)
                delta = self.ascend(delta, gradient_of(delta), batch)
                path.append(losses.detach())
        return loss_rise(paths, context)


class FreeLBPlusPlus(FreeLB):
    """FreeLB++: FreeLB with many steps and no radius.

    Li et al., "Searching for an Effective Defender: Benchmarking Defense against Adversarial Word
    Substitution", EMNLP 2021.

    Rule and departures: FreeLB's.

    Defaults: K = 30 and m = 0.05, from third parties' configurations, which use α = 0.03, and
    K = 10 on IMDB. Our α is `auto`, and climbs twice as high as FreeLB's.
    """

    name = "freelb++"
    capturable = True
    auto_share = 0.4

    steps: int = Field(default=30, ge=1, description="K.")

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return ASCENT_SPACE | {"step_size": log_range(3e-4, 0.1)}

"""Gradient ascent on a perturbation δ of the word embeddings, shared by several methods.

δ has shape (examples, tokens, width), is zero on padding, and stays in float32 under autocast.
Norms are taken per example, over all its tokens.
"""

import torch
from pydantic import Field
from torch import Tensor

from trainers.methods.base import Method, Setup, Space, log_range, perturbation_objection
from trainers.methods.context import StepContext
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
    """U(−1, 1) or N(0, 1). Padding draws nothing, so micro-batches and workers do not alter it."""
    task, generator = context.task, context.generator
    width = task.word_embeddings.weight.shape[1]
    noise = torch.zeros(*batch.mask.shape, width, dtype=task.dtype, device=task.device)
    tokens = context.team.gather(int(batch.mask.sum()))
    draws = noise.new_empty(sum(tokens), width)
    if normal:
        draws.normal_(generator=generator)
    else:
        draws.uniform_(-1, 1, generator=generator)
    noise[batch.mask] = draws.split(tokens)[context.team.rank]
    return noise


class EmbeddingAscent(Method):
    steps: int = Field(default=5, ge=1, description="K.")
    step_size: float = Field(default=0.03, ge=0, description="α, the norm of one ascent step.")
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

    def initial_delta(self, batch: Batch, context: StepContext) -> Tensor:
        noise = token_noise(batch, context)
        entries = batch.mask.sum(1).to(noise.dtype) * noise.shape[-1]
        delta = noise * (self.init_magnitude / entries.sqrt())[:, None, None]
        return delta * self.shrinkage(delta)

    def ascend(self, delta: Tensor, gradient: Tensor, batch: Batch) -> Tensor:
        delta = delta.detach() + self.step_size * normalised(gradient * batch.mask[..., None])
        return delta * self.shrinkage(delta)

    def shrinkage(self, delta: Tensor) -> Tensor | float:
        """The factor that brings δ back into the ball of radius ε."""
        if self.epsilon is None:
            return 1.0
        return (self.epsilon / example_norms(delta).clamp_min(NORM_FLOOR)).clamp_max(1)


def gradient_of(delta: Tensor) -> Tensor:
    assert delta.grad is not None, "the backward pass did not reach the perturbation"
    return delta.grad

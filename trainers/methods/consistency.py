"""Keeping the output the same on perturbed embeddings: what R3F, SMART, S²R² and ASCC share."""

from collections.abc import Callable
from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn

from trainers.methods.ascent import token_noise
from trainers.methods.automatic import embedding_rms
from trainers.methods.base import Method, Setup, perturbation_objection
from trainers.methods.context import DropoutReplay, StepContext
from trainers.settings import BOTH_TASKS
from trainers.tasks.base import Batch, Output, Task

Forward = Callable[[Tensor | None], Output]


def symmetric_kl(batch: Batch, first: Tensor, second: Tensor) -> Tensor:
    """KL(p‖q) + KL(q‖p) from logits, per example; for a summary, the mean over its tokens."""
    log_p, log_q = first.log_softmax(-1), second.log_softmax(-1)
    return batch.per_example(((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(-1))


def kl_divergence(batch: Batch, first: Tensor, second: Tensor) -> Tensor:
    """KL(p‖q) from logits, per example; for a summary, the mean over its tokens."""
    log_p, log_q = first.log_softmax(-1), second.log_softmax(-1)
    return batch.per_example((log_p.exp() * (log_p - log_q)).sum(-1))


class Consistency(Method):
    tasks = BOTH_TASKS

    share_dropout: bool = Field(
        default=True, description="With independent masks, the passes differ mostly by dropout."
    )

    def cost(self) -> float:
        return 2

    def objection(self, setup: Setup) -> str | None:
        return perturbation_objection(setup)

    def passes(self, batch: Batch, context: StepContext) -> Forward:
        """δ → the model's output on this batch."""
        if not self.share_dropout:
            return partial(context.task.forward, batch)
        dropout = DropoutReplay(context.task.device)

        def forward(delta: Tensor | None) -> Output:
            dropout.rewind()
            return context.task.forward(batch, delta)

        return forward


class BoxAscent(Consistency):
    """Ascent within |δ| ≤ ε elementwise. Embeddings differ a hundredfold in scale between models,
    so ε is relative to their root mean square."""

    steps: int = Field(default=1, ge=1, description="K.")
    epsilon: float = Field(default=0.05, ge=0, description="ε, relative to the embeddings' RMS.")
    step_size: float = Field(default=1.0, ge=0, description="α, relative to ε.")
    noise: float = Field(default=0.1, gt=0, description="σ of the first δ, relative to ε.")

    def cost(self) -> float:
        return self.steps + 2

    def create_state(self, task: Task) -> nn.Module:
        state = nn.Module()
        state.register_buffer("embedding_rms", embedding_rms(task))
        return state

    def worst_delta(
        self, batch: Batch, context: StepContext, objective: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """`objective` maps δ to one value per example."""
        radius = self.epsilon * context.state.get_buffer("embedding_rms")
        delta = self.noise * radius * token_noise(batch, context, normal=True)
        delta = delta.clamp(-radius, radius)
        for _ in range(self.steps):
            (gradient,) = torch.autograd.grad(objective(delta.requires_grad_()).sum(), delta)
            gradient = gradient * batch.mask[..., None]
            # The gradient of a divergence near zero is tiny, so the floor must be tinier.
            floor = torch.finfo(delta.dtype).tiny
            largest = gradient.abs().amax((1, 2), keepdim=True).clamp_min(floor)
            delta = delta.detach() + self.step_size * radius * (gradient / largest)
            delta = delta.clamp(-radius, radius)
        return delta

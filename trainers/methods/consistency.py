"""Keeping the output the same on perturbed embeddings: R3F, SMART, and what others share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from trainers.dropout import DropoutReplay
from trainers.methods.ascent import token_noise
from trainers.methods.automatic import embedding_rms, initial_rms, is_zero, settled
from trainers.methods.base import Method, Numbers, Setup, Space, log_range, perturbation_objection
from trainers.methods.context import StepContext
from trainers.settings import BOTH_TASKS, SUMMARISATION, NonNegative
from trainers.tasks.base import Batch, Output, Task

Forward = Callable[[Tensor | None], Output]
AUTO_SIGMA = 0.3
"""Relative to the embeddings' RMS."""
SMALLEST_IN_BF16 = 0.05
"""The weakest noise, relative to the embeddings' RMS, whose effect stands out from rounding."""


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


class R3F(Consistency):
    """R3F: keep the output the same under random noise.

    Aghajanyan et al., "Better Fine-Tuning by Reducing Representational Collapse", ICLR 2021.

    Rule: draw δ elementwise from N(0, σ²) or U(−σ, σ), and minimise CE(clean) + λ·S(clean, noisy),
    with S the symmetric KL divergence and gradients through both passes. Two passes.

    Defaults: λ = 1, with normal noise for summarisation and uniform noise for classification, as in
    fairseq. σ is `auto`, which is ours: 0.3 × the embeddings' RMS.

    Departures from fairseq: S is averaged over the real target tokens, not summed over all
    positions, so its λ is stronger than ours by the padded target length; and the passes share
    their dropout masks. fairseq's own R3F is `sigma: 1e-5` with `share_dropout: false`, where S
    measures dropout; with shared masks that σ would make the term all but zero.

    Under bf16 the last layer runs in float32. Noise under 5% of the embeddings' RMS would still be
    lost in rounding, so it is amplified to that size by a factor a. S grows with the square of a
    small δ, and is divided by a² again.
    """

    name = "r3f"
    capturable = True
    bf16_version = 2

    sigma: NonNegative | Literal["auto"] = Field(
        default="auto", description="σ, in the embeddings' own units."
    )
    weight: float = Field(default=1.0, ge=0, alias="lambda", description="λ, the weight of S.")
    noise: Literal["auto", "normal", "uniform"] = "auto"

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"sigma": log_range(1e-5, 1), "lambda": log_range(0.1, 10)}

    def create_state(self, task: Task) -> nn.Module:
        state = nn.Module()
        if task.bf16:
            state.register_buffer("embedding_rms", embedding_rms(task))
        return state

    def automatic_settings(
        self, context: StepContext, logged: Mapping[str, float]
    ) -> dict[str, float]:
        return {"sigma": AUTO_SIGMA * initial_rms(context)} if self.sigma == "auto" else {}

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        summarises = context.task.name == SUMMARISATION
        normal = summarises if self.noise == "auto" else self.noise == "normal"
        sigma = settled(self.sigma)
        gain = self._amplification(context, sigma if normal else sigma / 3**0.5)
        divergences = []
        for batch in batches:
            forward = self.passes(batch, context)
            with context.task.unrounded_logits():
                clean = forward(None)
                noisy = forward(gain * sigma * token_noise(batch, context, normal))
            divergences.append(symmetric_kl(batch, clean.logits, noisy.logits) / gain**2)
            context.backward(clean.losses + self.weight * divergences[-1])
        return {"divergence": context.mean(divergences)}

    def _amplification(self, context: StepContext, deviation: float) -> Tensor | float:
        # With independent dropout, S measures the masks, which no rounding hides.
        if is_zero(deviation) or not (context.task.bf16 and self.share_dropout):
            return 1.0
        rms = getattr(context.state, "embedding_rms", None)  # a subclass may have another state
        rms = embedding_rms(context.task) if rms is None else rms
        return (SMALLEST_IN_BF16 * rms / deviation).clamp_min(1)


class SMART(BoxAscent):
    """SMART: keep the output the same under the worst small perturbation.

    Jiang et al., "SMART: Robust and Efficient Fine-Tuning for Pre-trained Natural Language Models
    through Principled Regularized Optimization", ACL 2020.

    Rule: draw δ from N(0, σ²); K times set δ ← clip(δ + α·g/‖g‖∞, ±ε), with g the gradient of the
    symmetric KL divergence S from the detached clean output; then minimise
    CE(clean) + λ·S(clean, perturbed). K + 2 passes, of which K skip the parameter gradients.

    Defaults: K = 1, λ = 1, α = ε = 0.05 × the embeddings' RMS, σ = 0.1ε. They are untuned.

    Departures: there is no proximal term, as in the authors' mt-dnn; the radii are relative, not
    absolute; the first δ is clipped too; the passes share their dropout masks. Unlike mt-dnn, it
    perturbs the word embeddings, keeps δ within ε and detaches neither side of S.

    Under bf16 the last layer runs in float32: rounded logits would often be equal, and g zero.
    """

    name = "smart"
    capturable = True
    bf16_version = 2

    weight: float = Field(default=1.0, ge=0, alias="lambda", description="λ, the weight of S.")

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"epsilon": log_range(0.005, 0.5), "lambda": log_range(0.1, 10)}

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        with context.task.unrounded_logits():
            divergences = [self._train_on(batch, context) for batch in batches]
        return {"divergence": context.mean(divergences)}

    def _train_on(self, batch: Batch, context: StepContext) -> Tensor:
        forward = self.passes(batch, context)
        clean = forward(None)
        delta = self.worst_delta(
            batch, context, lambda d: symmetric_kl(batch, clean.logits.detach(), forward(d).logits)
        )
        divergence = symmetric_kl(batch, clean.logits, forward(delta).logits)
        context.backward(clean.losses + self.weight * divergence)
        return divergence

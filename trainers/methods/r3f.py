from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field
from torch import nn

from trainers.methods.ascent import token_noise
from trainers.methods.automatic import embedding_rms, initial_rms
from trainers.methods.base import Numbers, Space, log_range
from trainers.methods.consistency import Consistency, symmetric_kl
from trainers.methods.context import StepContext
from trainers.settings import SUMMARISATION, NonNegative
from trainers.tasks.base import Batch, Task

AUTO_SIGMA = 0.3
"""Relative to the embeddings' RMS."""
SMALLEST_IN_BF16 = 0.05
"""The weakest noise, relative to the embeddings' RMS, whose effect stands out from rounding."""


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
        sigma = float(self.sigma)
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

    def _amplification(self, context: StepContext, deviation: float) -> float:
        # With independent dropout, S measures the masks, which no rounding hides.
        if not (context.task.bf16 and self.share_dropout and deviation):
            return 1.0
        rms = getattr(context.state, "embedding_rms", None)  # a subclass may have another state
        rms = embedding_rms(context.task) if rms is None else rms
        return max(1.0, SMALLEST_IN_BF16 * rms.item() / deviation)

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from trainers.methods.ascent import token_noise
from trainers.methods.base import Numbers, Space, log_range
from trainers.methods.consistency import Consistency, symmetric_kl
from trainers.methods.context import StepContext
from trainers.settings import SUMMARISATION
from trainers.tasks.base import Batch


class R3F(Consistency):
    """R3F: keep the output the same under random noise.

    Aghajanyan et al., "Better Fine-Tuning by Reducing Representational Collapse", ICLR 2021.

    Rule: draw δ elementwise from N(0, σ²) or U(−σ, σ), and minimise CE(clean) + λ·S(clean, noisy),
    with S the symmetric KL divergence and gradients through both passes. Two passes.

    Defaults: σ = 1e-5 and λ = 1, with normal noise for summarisation and uniform noise for
    classification, as in fairseq.

    Departures from fairseq: S is averaged over the real target tokens, not summed over all
    positions, so its λ is stronger than ours by the padded target length; and the passes share
    their dropout masks. At σ = 1e-5 the term is then all but zero, and R3F all but fine-tuning:
    raise σ, or set `share_dropout: false` for fairseq's behaviour, where S measures dropout.
    """

    name = "r3f"

    sigma: float = Field(default=1e-5, ge=0, description="σ, in the embeddings' own units.")
    weight: float = Field(default=1.0, ge=0, alias="lambda", description="λ, the weight of S.")
    noise: Literal["auto", "normal", "uniform"] = "auto"

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"sigma": log_range(1e-5, 1), "lambda": log_range(0.1, 10)}

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        summarises = context.task.name == SUMMARISATION
        normal = summarises if self.noise == "auto" else self.noise == "normal"
        divergences = []
        for batch in batches:
            forward = self.passes(batch, context)
            clean, noisy = forward(None), forward(self.sigma * token_noise(batch, context, normal))
            divergences.append(symmetric_kl(batch, clean.logits, noisy.logits))
            context.backward(clean.losses + self.weight * divergences[-1])
        return {"divergence": context.mean(divergences)}

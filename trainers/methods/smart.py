from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field
from torch import Tensor

from trainers.methods.base import Numbers, Space, log_range
from trainers.methods.consistency import BoxAscent, symmetric_kl
from trainers.methods.context import StepContext
from trainers.tasks.base import Batch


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

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from trainers.methods.base import Method, Numbers, Setup, Space, log_range
from trainers.methods.context import StepContext
from trainers.methods.meta_gradient import RepeatableLosses, meta_gradient
from trainers.tasks.base import Batch


class DSRM(Method):
    """DSRM: reweight each batch towards the distribution that hurts held-out data most.

    Gao et al., "DSRM: Boost Textual Adversarial Training with Distribution Shift Risk
    Minimization", ACL 2023.

    Rule: train on mean(w_i·l_i). Let g be the gradient in w, at w = 1, of the loss on 2b held-out
    examples after one virtual AdamW step. The paper and its code give three rules for w:

    - `threshold`, the authors' code and Appendix B: w = 1 while l̄ ≥ ε, and otherwise
      w_i = clip(1 + b·(ε − l̄)·g_i/⟨g, l⟩). So ε is a target loss, not a radius, and weights can
      be negative.
    - `algorithm1`: w = 1 + η·g. The paper gives no η; g scales with the learning rate, so η = 1
      changes almost nothing.
    - `eq8`: w = 1 + b·ε·l/‖l‖, which uses no held-out data.

    Defaults: ε = 1.0, from Appendix B's 0.8 to 1.5 (the authors' script has 0.1); weights clipped
    at ±30; a tenth of the training data held out. Above ln 2 a binary task reweights nearly every
    batch, and a small model collapses: choose ε on the validation split.

    Departures from their code: g is computed in closed form, not by `higher`; the virtual step
    shares the real step's forward pass and dropout, and is not clipped; where ⟨g, l⟩ vanishes
    w = 1, instead of adding 1e-8 to g; the best epoch is chosen on validation, not on test.
    """

    name = "dsrm"
    activity = "reweighted"
    not_in_key_at: ClassVar[dict[str, object]] = {"held_out_batch": None}

    rule: Literal["threshold", "algorithm1", "eq8"] = "threshold"
    epsilon: float = Field(
        default=1.0, ge=0, description="ε: the target loss, or for eq8 the shift."
    )
    eta: float = Field(default=1.0, ge=0, description="η, for algorithm1.")
    max_weight: float = Field(default=30.0, ge=1, description="The clip on |w|, for threshold.")
    held_out: float = Field(
        default=0.1, gt=0, lt=1, description="Share of the training data set aside."
    )
    held_out_batch: int | None = Field(
        default=None, ge=1, description="Held-out examples per step; twice the batch if not set."
    )

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        if fixed and fixed.get("rule") == "algorithm1":
            return {"eta": log_range(1, 1e5)}
        return {"epsilon": log_range(0.05, 1.5)}

    def held_out_count(self, examples: int) -> int:
        return 0 if self.rule == "eq8" else round(self.held_out * examples)

    def cost(self) -> float:
        return 1 if self.rule == "eq8" else 3

    def objection(self, setup: Setup) -> str | None:
        if self.rule != "eq8" and not 0 < self.held_out_count(setup.examples) < setup.examples:
            return (
                f"held_out: {self.held_out} of {setup.examples} training examples leaves one side "
                "empty. Use more data or another share."
            )
        if self.held_out_batch and self.held_out_batch > self.held_out_count(setup.examples):
            return (
                f"held_out_batch is {self.held_out_batch}, but rule: {self.rule} sets aside "
                f"{self.held_out_count(setup.examples)} examples. Lower it, or raise held_out."
            )
        if self.rule != "algorithm1" and self.eta != 1:
            return "eta has no effect unless rule is algorithm1."
        if self.rule == "algorithm1" and self.epsilon != 1:
            return "epsilon has no effect under rule: algorithm1, whose strength is eta."
        return None

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        # Fused attention kernels have no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            passes = RepeatableLosses(batches, context)
            losses = passes.values
            weights = self.weights(passes, context)
            applied = torch.ones_like(losses) if weights is None else weights
            for live, part in zip(passes, passes.own_parts(applied), strict=True):
                context.backward(part * live)
        if weights is None:
            return {"reweighted": 0.0}
        clipped = (weights.abs() >= self.max_weight) & (self.rule == "threshold")
        return {
            "loss": losses.mean(),
            "reweighted": 1.0,
            "weighted_loss": (weights * losses).mean(),
            "negative_weights": (weights < 0).float().mean(),
            "clipped_weights": clipped.float().mean(),
        }

    def weights(self, passes: RepeatableLosses, context: StepContext) -> Tensor | None:
        """One weight per example, or None for a plain step."""
        losses = passes.values
        if self.rule == "eq8":
            return 1 + len(losses) * self.epsilon * torch.nn.functional.normalize(losses, dim=0)
        if self.rule == "threshold" and losses.mean() >= self.epsilon:
            return None
        held_out = context.held_out_batches(self.held_out_batch or 2 * len(losses))
        g_per_rate = meta_gradient(passes, held_out, context)
        if self.rule == "algorithm1":
            return 1 + self.eta * context.optimiser.learning_rate * g_per_rate
        # The learning rate cancels here, and is zero when the warm-up starts.
        return self.threshold_weights(losses, g_per_rate)

    def threshold_weights(self, losses: Tensor, g: Tensor) -> Tensor | None:
        losses64, g64 = losses.double(), g.double()
        alignment = g64 @ losses64
        if alignment.abs() <= 1e-8 * g64.norm() * losses64.norm():
            return None
        weights = 1 + len(losses) * (self.epsilon - losses64.mean()) * g64 / alignment
        return weights.clamp(-self.max_weight, self.max_weight).to(losses.dtype)

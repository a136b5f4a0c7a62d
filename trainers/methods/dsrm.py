from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from evaluators.models.hardware import may_hold
from trainers.methods.automatic import is_zero, midway_level, settled
from trainers.methods.base import Method, Numbers, Setup, Space, log_range
from trainers.methods.context import StepContext
from trainers.methods.meta_gradient import RepeatableLosses, meta_gradient
from trainers.settings import NonNegative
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

    Defaults: weights clipped at ±30, as in their code. ε is `midway`, which is ours: the first half
    of training is plain, and ε is 0.7 of the loss that it had reached. Appendix B has 0.8 to 1.5,
    and their script 0.1; above ln 2 a binary task reweights nearly every batch, at a cost in
    accuracy. The held-out examples are drawn from the training set, so that DSRM trains on the
    same rows as its baseline; `held_out: 0.1` sets a tenth aside, as the authors do.

    Departures from their code: g is computed in closed form, not by `higher`; the virtual step
    shares the real step's forward pass and dropout, and is not clipped; where ⟨g, l⟩ vanishes
    w = 1, instead of adding 1e-8 to g; the best epoch is chosen on validation, not on test.
    """

    name = "dsrm"
    capturable = True
    activity = "reweighted"
    not_in_key_at: ClassVar[dict[str, object]] = {"held_out_batch": None}

    rule: Literal["threshold", "algorithm1", "eq8"] = "threshold"
    epsilon: NonNegative | Literal["midway"] = Field(
        default="midway", description="ε: the target loss, or for eq8 the shift."
    )
    eta: float = Field(default=1.0, ge=0, description="η, for algorithm1.")
    max_weight: float = Field(default=30.0, ge=1, description="The clip on |w|, for threshold.")
    held_out: float = Field(
        default=0.0, ge=0, lt=1, description="Share of the training data set aside."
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

    def held_out_per_step(self, batch_size: int) -> int:
        is_plain = self.rule == "threshold" and is_zero(self.epsilon)
        return 0 if is_plain or self.rule == "eq8" else self.held_out_batch or 2 * batch_size

    def cost(self) -> float:
        return 1 if self.rule == "eq8" else 3

    def objection(self, setup: Setup) -> str | None:
        aside = self.held_out_count(setup.examples)
        if self.rule != "eq8" and self.held_out and not 0 < aside < setup.examples:
            return (
                f"held_out: {self.held_out} of {setup.examples} training examples leaves one side "
                "empty. Use more data or another share."
            )
        pool = 0 if self.rule == "eq8" else aside or setup.examples
        if self.held_out_batch and self.held_out_batch > pool:
            return (
                f"held_out_batch is {self.held_out_batch}, but rule: {self.rule} draws from "
                f"{pool} examples. Lower it."
            )
        if self.rule != "algorithm1" and self.eta != 1:
            return "eta has no effect unless rule is algorithm1."
        if self.rule == "algorithm1" and self.epsilon not in (1, "midway"):
            return "epsilon has no effect under rule: algorithm1, whose strength is eta."
        return None

    def automatic_settings(
        self, context: StepContext, logged: Mapping[str, float]
    ) -> dict[str, float]:
        return {"epsilon": midway_level(context, logged)} if self.epsilon == "midway" else {}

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
        acted = (weights != 1).any() | (self.rule != "threshold")
        unless_plain = torch.where(acted, 0, torch.nan)
        return {
            "loss": losses.mean(),
            "reweighted": acted,
            "weighted_loss": (weights * losses).mean() + unless_plain,
            "negative_weights": (weights < 0).float().mean() + unless_plain,
            "clipped_weights": clipped.float().mean() + unless_plain,
        }

    def weights(self, passes: RepeatableLosses, context: StepContext) -> Tensor | None:
        """One weight per example. For a plain step it is None, or all 1 where only a GPU knows."""
        losses, epsilon = passes.values, settled(self.epsilon)
        if self.rule == "eq8":
            return 1 + len(losses) * epsilon * torch.nn.functional.normalize(losses, dim=0)
        count = self.held_out_per_step(len(losses))
        if not count or (self.rule == "threshold" and not may_hold(losses.mean() < epsilon)):
            return None
        g_per_rate = meta_gradient(passes, context.held_out_batches(count), context)
        if self.rule == "algorithm1":
            return 1 + self.eta * context.optimiser.learning_rate * g_per_rate
        # The learning rate cancels here, and is zero when the warm-up starts.
        return self.threshold_weights(losses, g_per_rate, losses.mean() < epsilon)

    def threshold_weights(
        self, losses: Tensor, g: Tensor, is_due: Tensor | bool = True
    ) -> Tensor | None:
        losses64, g64 = losses.double(), g.double()
        alignment = g64 @ losses64
        acts = ~(alignment.abs() <= 1e-8 * g64.norm() * losses64.norm()) & is_due
        if not may_hold(acts):
            return None
        weights = 1 + len(losses) * (settled(self.epsilon) - losses64.mean()) * g64 / alignment
        weights = weights.clamp(-self.max_weight, self.max_weight).to(losses.dtype)
        return weights.masked_fill(~acts, 1)

"""S²R², and its segment loss: segments are pooled, aligned by optimal transport and compared."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from trainers.lora import adapter_norms
from trainers.methods.automatic import balancing_weight
from trainers.methods.base import Numbers, Setup, Space, log_range
from trainers.methods.consistency import BoxAscent
from trainers.methods.context import StepContext
from trainers.settings import SUMMARISATION, NonNegative
from trainers.tasks.base import Batch, Output

AUTO_SHARE = 0.1


def segment_vectors(batch: Batch, output: Output) -> list[Tensor]:
    """For each example, one row per segment: the mean of the states that predict its tokens."""
    assert output.target_states is not None
    segments, vectors = batch.target_segments, []
    counts = [len(ids) for ids in segments]
    for states, ids in zip(output.target_states.split(counts), segments, strict=True):
        members = functional.one_hot(ids + 1)[:, 1:].T  # column 0 is "no segment"
        members = members.to(states.dtype).to(states.device, non_blocking=True)
        vectors.append(members @ states / members.sum(1, keepdim=True))
    return vectors


def alignment(clean: Tensor, perturbed: Tensor) -> Tensor:
    """The exact transport plan between uniform marginals, with its rows rescaled to sum to 1."""
    return _alignments([clean], [perturbed])[0]


def segment_loss(
    clean: Sequence[Tensor], perturbed: Sequence[Tensor], reduce: str = "sum"
) -> tuple[Tensor, Tensor]:
    """Per example: L_sem, and whether the plan was anything but the identity."""
    losses, moved = [], []
    for own, other, plan in zip(clean, perturbed, _alignments(clean, perturbed), strict=True):
        shifts = (own - plan @ other).square().sum(-1)
        losses.append(shifts.max() if reduce == "max" and len(shifts) else shifts.sum())
        moved.append((plan.diagonal() < 1 - 1e-6).any())
    return torch.stack(losses), torch.stack(moved).float()


def _alignments(clean: Sequence[Tensor], perturbed: Sequence[Tensor]) -> list[Tensor]:
    """The solver runs on the host, so all the examples' vectors go there in one copy."""
    both = [*clean, *perturbed]
    held = torch.cat(both).detach().cpu().double().split([len(vectors) for vectors in both])
    plans = map(_plan, held[: len(clean)], held[len(clean) :])
    return [plan.to(clean[0].dtype).to(clean[0].device, non_blocking=True) for plan in plans]


def _plan(clean: Tensor, perturbed: Tensor) -> Tensor:
    rows, columns = len(clean), len(perturbed)
    if min(rows, columns) <= 1:
        return clean.new_ones(rows, columns) / max(columns, 1)
    import ot

    cost = torch.cdist(clean, perturbed).square()
    plan = ot.emd(np.full(rows, 1 / rows), np.full(columns, 1 / columns), cost.numpy())
    return torch.from_numpy(plan * rows)


class S2R2(BoxAscent):
    """S²R²: keep each segment of the summary the same, and the adapters small.

    "S²R²: Semantic Segment Robustness Regularisation on Prompt Perturbation", an anonymous
    submission without published code or training settings.

    Rule: with e_s the mean state of a target segment and T the optimal transport between clean
    and perturbed segments, L_sem = Σ_s‖e_s − Σ_s′ T_ss′·e′_s′‖² and L_att = λ·Σ‖A‖‖B‖ over the
    adapters. Find δ by SMART's ascent on CE(perturbed) + η·L_sem, then minimise
    CE(clean) + η·L_sem + γ·L_att. K + 2 passes. `eta: 0` and `lambda: 0` each switch a loss off.

    Defaults, all ours: SMART's ascent, λ = 1, γ = 1e-3, and `eta: auto`, which makes η·L_sem a
    tenth of the cross-entropy over the first steps. Only the product γλ matters; a large one pins B
    at zero.

    What the paper leaves open is settled so: the perturbation is of the prompt's embeddings; the
    states are those fed to the output head, teacher-forced; the gold target is cut, once for both
    passes; the cost is squared Euclidean, with uniform marginals and an exact, detached plan.

    Departures: T's rows are rescaled to sum to 1, since the raw plan would penalise the states
    themselves; `reduce: max` offers the worst segment of the paper's prose beside Eq. 3's sum.
    """

    name = "s2r2"
    tasks = (SUMMARISATION,)

    eta: NonNegative | Literal["auto"] | None = Field(
        default="auto", description="η; null is 1 / the model's width."
    )
    weight: float = Field(default=1.0, ge=0, alias="lambda", description="λ, within L_att.")
    gamma: float = Field(default=1e-3, ge=0, description="γ, the weight of L_att.")
    reduce: Literal["sum", "max"] = Field(default="sum", description="Over an example's segments.")
    segmenter: str = Field(
        default="punctuation", min_length=1, description="Or a T5 model's Hub id or folder."
    )

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"eta": log_range(1e-3, 10), "lambda": log_range(0.1, 100)}

    def segmenting_model(self) -> str | None:
        return None if self.segmenter == "punctuation" or self.eta == 0 else self.segmenter

    def objection(self, setup: Setup) -> str | None:
        if self.weight and self.gamma and not setup.training.lora:
            return "its penalty is on LoRA's adapters. Set training.lora, or `lambda: 0`."
        return None

    def automatic_settings(
        self, context: StepContext, logged: Mapping[str, float]
    ) -> dict[str, float]:
        if self.eta != "auto":
            return {}
        losses = logged.get("clean_loss"), logged.get("segment_loss")
        return {
            "eta": balancing_weight(context, *losses, AUTO_SHARE) or 1 / context.task.hidden_size
        }

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        eta = 1 / context.task.hidden_size if self.eta is None else float(self.eta)
        if not eta:
            for batch in batches:
                context.backward(context.task.forward(batch).losses + self._penalty(context))
            return {}
        parts = [self._train_on(batch, context, eta) for batch in batches]
        return {name: context.mean(part[name] for part in parts) for name in parts[0]}

    def _train_on(self, batch: Batch, context: StepContext, eta: float) -> dict[str, Tensor]:
        forward = self.passes(batch, context)
        clean = forward(None)
        vectors = segment_vectors(batch, clean)
        fixed = [example.detach() for example in vectors]

        def objective(delta: Tensor) -> Tensor:
            output = forward(delta)
            shift, _ = segment_loss(fixed, segment_vectors(batch, output), self.reduce)
            return output.losses + eta * shift

        perturbed = forward(self.worst_delta(batch, context, objective))
        shift, moved = segment_loss(vectors, segment_vectors(batch, perturbed), self.reduce)
        context.backward(clean.losses + eta * shift + self._penalty(context))
        return {"clean_loss": clean.losses, "segment_loss": shift, "transport_moved": moved}

    def _penalty(self, context: StepContext) -> Tensor | float:
        strength = self.gamma * self.weight
        return strength * torch.dot(*adapter_norms(context.adapters)) if strength else 0.0

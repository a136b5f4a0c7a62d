"""S²R²'s segment loss: segments pooled, aligned by optimal transport and compared."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainers.tasks.base import Batch, Output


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

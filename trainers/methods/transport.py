"""S²R²'s segment loss: segments pooled, aligned by optimal transport and compared."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainers.tasks.base import Batch, Output


def segment_vectors(batch: Batch, output: Output) -> list[Tensor]:
    """For each example, one row per segment: the mean of the states that predict its tokens."""
    assert batch.segments is not None
    assert output.target_states is not None
    counts = batch.predicted.sum(1).tolist()
    segments = batch.segments[batch.predicted].split(counts)
    vectors = []
    for states, ids in zip(output.target_states.split(counts), segments, strict=True):
        members = functional.one_hot(ids + 1)[:, 1:].T.to(states.dtype)  # column 0 is "no segment"
        vectors.append(members @ states / members.sum(1, keepdim=True))
    return vectors


def alignment(clean: Tensor, perturbed: Tensor) -> Tensor:
    """The exact transport plan between uniform marginals, with its rows rescaled to sum to 1."""
    import ot

    rows, columns = len(clean), len(perturbed)
    if min(rows, columns) <= 1:
        return clean.new_ones(rows, columns) / max(columns, 1)
    cost = torch.cdist(clean.detach().double(), perturbed.detach().double()).square()
    plan = ot.emd(np.full(rows, 1 / rows), np.full(columns, 1 / columns), cost.cpu().numpy())
    return torch.from_numpy(plan * rows).to(clean)


def segment_loss(
    clean: Sequence[Tensor], perturbed: Sequence[Tensor], reduce: str = "sum"
) -> tuple[Tensor, Tensor]:
    """Per example: L_sem, and whether the plan was anything but the identity."""
    losses, moved = [], []
    for own, other in zip(clean, perturbed, strict=True):
        plan = alignment(own, other)
        shifts = (own - plan @ other).square().sum(-1)
        losses.append(shifts.max() if reduce == "max" and len(shifts) else shifts.sum())
        moved.append((plan.diagonal() < 1 - 1e-6).any())
    return torch.stack(losses), torch.stack(moved).float()

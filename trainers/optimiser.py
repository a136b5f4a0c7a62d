"""AdamW as the loop builds it, and the read-only view of it that methods get."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trainers.settings import TrainingSettings


def build_optimiser(
    parameters: Sequence[nn.Parameter], settings: TrainingSettings
) -> torch.optim.AdamW:
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=settings.learning_rate, fused=True)


class ParameterState(NamedTuple):
    """What AdamW's coming update of one parameter depends on, besides the gradient."""

    parameter: nn.Parameter
    first_moment: Tensor
    second_moment: Tensor
    step: Any
    """Counted from 1. It is an int, but a tensor in `OptimiserView.on_device`."""
    betas: tuple[float, float]
    stabiliser: float
    weight_decay: float


class OptimiserView:
    """The optimiser's state before the coming update. Do not write to its tensors."""

    def __init__(self, optimiser: torch.optim.AdamW) -> None:
        self._optimiser = optimiser

    @property
    def learning_rate(self) -> float:
        return self._optimiser.param_groups[0]["lr"]

    @property
    def parameters(self) -> list[nn.Parameter]:
        return [p for group in self._optimiser.param_groups for p in group["params"]]

    def __iter__(self) -> Iterator[ParameterState]:
        states = self.on_device()
        steps = torch.stack([state.step for state in states]).int().tolist()  # a wait for a GPU
        return (state._replace(step=step) for state, step in zip(states, steps, strict=True))

    def on_device(self) -> list[ParameterState]:
        groups, known = self._optimiser.param_groups, self._optimiser.state
        pairs = [(p, group) for group in groups for p in group["params"]]
        none = pairs[0][0].new_zeros((), dtype=torch.float32)
        steps = torch.stack([known[p]["step"] if known.get(p) else none for p, _ in pairs]) + 1
        states = []
        for (parameter, group), step in zip(pairs, steps.unbind(), strict=True):
            if state := known.get(parameter):
                first, second = state["exp_avg"], state["exp_avg_sq"]
            else:
                first = second = parameter.new_zeros(()).expand_as(parameter)
            rule = group["betas"], group["eps"], group["weight_decay"]
            states.append(ParameterState(parameter, first, second, step, *rule))
        return states

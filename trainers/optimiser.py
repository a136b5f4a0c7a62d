"""AdamW as the loop builds it, and the read-only view of it that methods get."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
    step: int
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
        # The counts lie on the device, and each read makes the host wait for it.
        counts = [state["step"] for p in self.parameters if (state := self._optimiser.state.get(p))]
        steps = iter(torch.stack(counts).tolist() if counts else ())
        for group in self._optimiser.param_groups:
            for parameter in group["params"]:
                if state := self._optimiser.state.get(parameter):
                    first, second, done = state["exp_avg"], state["exp_avg_sq"], int(next(steps))
                else:
                    first = second = parameter.new_zeros(()).expand_as(parameter)
                    done = 0
                rule = group["betas"], group["eps"], group["weight_decay"]
                yield ParameterState(parameter, first, second, done + 1, *rule)

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from trainers.methods.ascent import (
    ASCENT_SPACE,
    NORM_FLOOR,
    EmbeddingAscent,
    gradient_of,
    loss_rise,
    normalised,
)
from trainers.methods.automatic import settled
from trainers.methods.base import Numbers, Space, log_range
from trainers.methods.context import StepContext
from trainers.tasks.base import Batch, Task


class PerturbationVocabulary(nn.Module):
    table: Tensor

    def __init__(self, words: int, width: int, magnitude: float) -> None:
        super().__init__()
        table = torch.empty(words, width).uniform_(-1, 1) * magnitude / math.sqrt(width)
        self.register_buffer("table", table)


class TAVAT(EmbeddingAscent):
    """Token-aware virtual adversarial training.

    Li and Qiu, "TAVAT: Token-Aware Virtual Adversarial Training for Language Understanding",
    AAAI 2021.

    Rule: FreeLB with a second perturbation ν, which starts from a table V with one row per word,
    divided by its norm over the whole batch. Between passes δ takes a step normalised per example
    and ν one normalised per token; each ν_t is scaled by ‖ν_t‖/max_s‖ν_s‖; both shrink together
    until ‖δ + ν‖ ≤ ε. The last ν is added to V. K passes.

    Defaults: K = 2, m = 0.2 and ε = 0.5, as the authors set for SST-2, with α = 0.05. Ours is
    `auto`, under which the radius is at most ten steps long, as theirs is.

    Departures from their code: each pass counts 1/K; ν is zero on padding; zero norms are
    guarded; the first δ + ν is projected too; ε = 0 means no perturbation; the passes share their
    dropout masks.
    """

    name = "tavat"
    capturable = True

    steps: int = Field(default=2, ge=1, description="K.")
    init_magnitude: float = Field(
        default=0.2, ge=0, description="m, the scale of the first δ and of V."
    )
    epsilon: float | None = Field(
        default=0.5, ge=0, description="ε, the radius; null is unbounded."
    )

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return ASCENT_SPACE | {"epsilon": log_range(0.01, 1)}

    def automatic_settings(
        self, context: StepContext, logged: Mapping[str, float]
    ) -> dict[str, float]:
        if chosen := super().automatic_settings(context, logged):
            given = math.inf if self.epsilon is None else self.epsilon
            chosen["epsilon"] = min(given, 10 * chosen["step_size"])
        return chosen

    def create_state(self, task: Task) -> nn.Module:
        words, width = task.word_embeddings.weight.shape
        return PerturbationVocabulary(words, width, self.init_magnitude)

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        table = context.state.get_buffer("table")
        starts = [table[batch.token_ids] * batch.mask[..., None] for batch in batches]
        mean_square = context.mean(start.square().sum((1, 2)) for start in starts)
        batch_norm = (mean_square * context.batch_size).sqrt().clamp_min(NORM_FLOOR)

        paths: list[list[Tensor]] = [[] for _ in batches]
        for batch, start, path in zip(batches, starts, paths, strict=True):
            delta, nu = self._project(self.initial_delta(batch, context), start / batch_norm)
            for index in context.same_dropout(self.steps):
                total = (delta + nu).requires_grad_()
                losses = context.task.forward(batch, total).losses
                context.backward(losses / self.steps)
                path.append(losses.detach())
                if index < self.steps - 1:
                    gradient = gradient_of(total) * batch.mask[..., None]
                    delta, nu = self.ascend_both(delta, nu, gradient)
            words, rows = (context.team.joined(t.flatten(0, 1)) for t in (batch.token_ids, nu))
            table.index_add_(0, words, rows)
        return loss_rise(paths, context)

    def ascend_both(self, delta: Tensor, nu: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        size = settled(self.step_size)
        delta = delta + size * normalised(gradient)
        nu = nu + size * gradient / _token_norms(gradient).clamp_min(NORM_FLOOR)
        norms = _token_norms(nu)
        return self._project(delta, nu * norms / norms.amax(1, keepdim=True).clamp_min(NORM_FLOOR))

    def _project(self, delta: Tensor, nu: Tensor) -> tuple[Tensor, Tensor]:
        factor = self.shrinkage(delta + nu)
        return delta * factor, nu * factor


def _token_norms(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dim=-1, keepdim=True)

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from trainers.methods.ascent import ASCENT_SPACE, EmbeddingAscent, gradient_of, loss_rise
from trainers.methods.base import Numbers, Space
from trainers.methods.context import StepContext
from trainers.settings import BOTH_TASKS
from trainers.tasks.base import Batch


class FreeLB(EmbeddingAscent):
    """FreeLB: train on every point along the ascent.

    Zhu et al., "FreeLB: Enhanced Adversarial Training for Natural Language Understanding",
    ICLR 2020.

    Rule: draw δ; K times backpropagate loss(δ)/K, and between passes set
    δ ← project(δ + α·g/‖g‖), with g from the same backward pass. K passes, with shared dropout
    masks as in the paper.

    Defaults: K = 5, m = 0.05 and no radius, as in TextDefender, whose α is 0.03. Ours is `auto`.

    Departures from the authors' code: ε = 0 means no perturbation, not an unbounded one, and the
    first δ is projected too.
    """

    name = "freelb"
    tasks = BOTH_TASKS

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return dict(ASCENT_SPACE)

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        paths: list[list[Tensor]] = [[] for _ in batches]
        for batch, path in zip(batches, paths, strict=True):
            delta = self.initial_delta(batch, context)
            for _ in context.same_dropout(self.steps):
                losses = context.task.forward(batch, delta.requires_grad_()).losses
                context.backward(losses / self.steps)
                delta = self.ascend(delta, gradient_of(delta), batch)
                path.append(losses.detach())
        return loss_rise(paths, context)

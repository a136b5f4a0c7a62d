from collections.abc import Mapping, Sequence
from typing import Any

import torch

from trainers.methods.ascent import ASCENT_SPACE, EmbeddingAscent, loss_rise
from trainers.methods.base import Numbers, Space
from trainers.methods.context import StepContext
from trainers.settings import BOTH_TASKS
from trainers.tasks.base import Batch


class PGD(EmbeddingAscent):
    """Projected gradient descent on the word embeddings.

    Madry et al., "Towards Deep Learning Models Resistant to Adversarial Attacks", ICLR 2018.

    Rule: draw δ; K times set δ ← project(δ + α·g/‖g‖), with g the loss gradient in δ; then train
    on the loss at the final δ alone. K + 1 passes, of which K skip the parameter gradients.

    Defaults: K = 5, m = 0.05 and no radius, as in TextDefender, whose α is 0.03. Ours is `auto`.

    Departures from that code: ε = 0 means no perturbation, not an unbounded one; the first δ is
    projected too; all passes share their dropout masks, so the ascent climbs the very loss that
    is trained on.
    """

    name = "pgd"
    tasks = BOTH_TASKS

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return dict(ASCENT_SPACE)

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        paths: list[list[torch.Tensor]] = [[] for _ in batches]
        for batch, path in zip(batches, paths, strict=True):
            delta = self.initial_delta(batch, context)
            for index in context.same_dropout(self.steps + 1):
                losses = context.task.forward(
                    batch, delta.requires_grad_(index < self.steps)
                ).losses
                if index < self.steps:
                    (gradient,) = torch.autograd.grad(losses.sum(), delta)
                    delta = self.ascend(delta, gradient, batch)
                else:
                    context.backward(losses)
                path.append(losses.detach())
        return loss_rise(paths, context)

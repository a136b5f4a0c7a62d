import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from evaluators.models.hardware import may_hold
from trainers.methods.automatic import midway_level, settled
from trainers.methods.base import Method, Numbers, Setup, Space, log_range
from trainers.methods.context import StepContext
from trainers.settings import NonNegative
from trainers.tasks.base import Batch, Task


class FloodState(nn.Module):
    level: Tensor
    epoch_loss: Tensor
    """The sum of this epoch's per-example losses, and their number."""

    def __init__(self, level: float) -> None:
        super().__init__()
        self.register_buffer("level", torch.tensor(level))
        self.register_buffer("epoch_loss", torch.zeros(2))


class FloodingX(Method):
    """Flooding-X: hold the training loss at a level.

    Liu et al., "Flooding-X: Improving BERT's Resistance to Adversarial Attacks via
    Loss-Restricted Fine-Tuning", ACL 2022.

    Rule: minimise |l̄ − c| + c, with l̄ the mean loss of the whole batch: descend above the level
    c and ascend below it. One forward and one backward pass.

    Default: `midway`, which is ours. The first half of training is plain, and the second is held
    at 0.7 of the loss that it had reached. The authors' code has c = 0.025, and uses 0.1 and 0.2
    for SST-2, 0.036 for QNLI and 0.02 for IMDB; a short training never gets that low.

    With `level: auto`, c is the mean training loss of the first epoch that ends with a positive
    gradient accordance: the mean cosine between gradients of different classes in different
    batches. The paper's abstract confirms a criterion that measures how an epoch's gradient steps
    affect each batch's loss. The formula itself is not checked against the paper's full text, and
    the authors' code has fixed levels only.

    Departures, both for `auto`: accordance is estimated from a sample of batches, without
    dropout; and the same run goes on with the level that it found, instead of starting again.
    """

    name = "flooding_x"
    capturable = True
    activity = "flooded"

    level: NonNegative | Literal["midway", "auto"] = Field(
        default="midway", description="c, or how to find it."
    )
    accordance_batches: int = Field(
        default=8, ge=2, description="Batches that auto compares per epoch."
    )

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return {"level": log_range(0.01, 0.7)}

    def objection(self, setup: Setup) -> str | None:
        if self.level == "auto" and setup.training.epochs < 2:
            return "level: auto is chosen at the end of an epoch, so it needs at least two epochs."
        if self.level == "auto" and setup.examples <= setup.training.batch_size:
            return "level: auto compares batches, and the training set fills only one."
        return None

    def create_state(self, task: Task) -> nn.Module:
        return FloodState(-math.inf if self.level == "auto" else 0.0)

    def automatic_settings(
        self, context: StepContext, logged: Mapping[str, float]
    ) -> dict[str, float]:
        return {"level": midway_level(context, logged)} if self.level == "midway" else {}

    def step(self, batches: Sequence[Batch], context: StepContext) -> Numbers:
        if self.level != "auto":
            context.state.get_buffer("level").fill_(settled(self.level))
        losses = []
        for batch in batches:
            losses.append(context.task.forward(batch).losses)
            context.backward(losses[-1])
        loss = context.mean(losses)
        totals = context.state.get_buffer("epoch_loss")
        totals[0] += loss * context.batch_size
        totals[1] += context.batch_size
        # The side of the level is known only after the last micro-batch.
        flooded = loss < context.state.get_buffer("level")
        if may_hold(flooded):
            gradients = [p.grad for p in context.optimiser.parameters if p.grad is not None]
            torch._foreach_mul_(gradients, 1 - 2 * flooded.to(loss.dtype))
        return {"flooded": flooded}

    def after_epoch(self, context: StepContext) -> Numbers:
        level, totals = context.state.get_buffer("level"), context.state.get_buffer("epoch_loss")
        mean_loss = totals[0] / totals[1]
        totals.zero_()
        if level.isfinite():
            return {"flood_level": level}
        if context.epoch == context.training.epochs:
            context.warn(
                "level: auto found no epoch with a positive gradient accordance, so nothing was "
                "flooded and this is plain fine-tuning. Train for longer or set a level."
            )
            return {}
        sample = context.training_batches(
            self.accordance_batches * context.training.micro_batch_size
        )
        accordance = gradient_accordance(sample, context)
        if accordance > 0:
            level.copy_(mean_loss)
        return {"gradient_accordance": accordance}


def gradient_accordance(batches: Sequence[Batch], context: StepContext) -> float:
    """The mean cosine between class gradients that share neither their class nor their batch.

    The cosines within a set of unit vectors add up to the squared norm of its sum, so
    inclusion-exclusion gives the mean without holding every gradient in memory.
    """
    parameters = context.optimiser.parameters
    cells = [(i, c) for i, batch in enumerate(batches) for c in batch.labels.unique().tolist()]

    def unit_sum(group: Iterable[tuple[int, int]]) -> Tensor:
        total = parameters[0].new_zeros(sum(p.numel() for p in parameters))
        for index, label in group:
            rows = batches[index].select(batches[index].labels == label)
            loss = context.task.forward(rows).losses.mean()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            total += nn.functional.normalize(torch.cat([g.flatten() for g in gradients]), dim=0)
        return total

    pairs = sum(a[0] != b[0] and a[1] != b[1] for a in cells for b in cells)
    if not pairs:
        return 0.0
    cosines = float(len(cells))
    everything = parameters[0].new_zeros(())
    with context.task.without_dropout():
        for index in range(len(batches)):
            in_batch = unit_sum(cell for cell in cells if cell[0] == index)
            everything = everything + in_batch
            cosines -= in_batch.square().sum().item()
        for label in sorted({label for _, label in cells}):
            cosines -= unit_sum(cell for cell in cells if cell[1] == label).square().sum().item()
    return (cosines + everything.square().sum().item()) / pairs

"""Measuring a model between epochs, and ranking the epochs."""

import math
from collections.abc import Callable, Sequence

import torch

from trainers.encoding import column
from trainers.errors import Diverged
from trainers.lazy import selected
from trainers.methods.context import StepContext
from trainers.tasks.base import Encoded


def rank(record: dict[str, float], select: str) -> tuple[float, ...]:
    """Smaller is better."""
    accuracy, loss, epoch = (record[k] for k in ("validation_accuracy", "validation_loss", "epoch"))
    return {"accuracy": (-accuracy, loss), "loss": (loss, -epoch), "last": (-epoch,)}[select]


@torch.no_grad()
def measure(
    context: StepContext, rows: Sequence[Encoded], split: str, on_batch: Callable[[], None]
) -> dict[str, float]:
    """The mean and spread of the per-example loss, and the accuracy per prediction."""
    task, team = context.task, context.team
    order = sorted(range(len(rows)), key=column(rows, "length").__getitem__)
    own = selected(rows, order[team.rank :: team.size])
    parts = [torch.zeros(0, 2, dtype=task.dtype, device=task.device)]
    with task.without_dropout():
        for batch in context.micro_batches(own):
            output = task.forward(batch)
            hits = output.logits.argmax(-1) == batch.labels[batch.predicted]
            parts.append(torch.stack([output.losses, batch.per_example(hits.to(task.dtype))], 1))
            on_batch()
    losses, correct = team.joined(torch.cat(parts)).T.contiguous()
    spread, mean = (x.item() for x in torch.std_mean(losses, correction=0))
    if not math.isfinite(mean):
        raise Diverged(
            f"Training diverged: the {split} loss is {mean} after epoch {context.epoch}. "
            "Lower training.learning_rate or the method's strength."
        )
    return {
        f"{split}_loss": mean,
        f"{split}_loss_std": spread,
        f"{split}_accuracy": correct.double().mean().item(),
    }

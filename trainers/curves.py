"""Measuring a run: its curves over the steps, and its validation between epochs."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch

from trainers.encoding import column
from trainers.errors import Diverged
from trainers.examples import selected
from trainers.methods.context import StepContext
from trainers.tasks.base import Encoded

POINTS = 200


class StepCurves:
    """Each point is the mean of a number over the steps that logged it since the last point."""

    def __init__(self, total_steps: int) -> None:
        self.points: list[dict[str, float]] = []
        self.total_steps = total_steps
        self._window = math.ceil(total_steps / POINTS)
        self._recent: dict[str, list[float]] = defaultdict(list)
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._epoch: dict[str, list[float]] = {}
        """Each number's sum and count since the epoch began."""

    def add(self, step: int, numbers: Mapping[str, float]) -> None:
        for name, value in numbers.items():
            self._recent[name].append(value)
            self._sums[name] += value
            self._counts[name] += 1
            total, count = self._epoch.get(name, (0.0, 0))
            self._epoch[name] = [total + value, count + 1]
        if step % self._window == 0 or step == self.total_steps:
            means = {name: fmean(values) for name, values in self._recent.items()}
            self.points.append({**means, "step": step})
            self._recent.clear()

    def end_epoch(self) -> dict[str, float]:
        """Each number's mean over the epoch's steps that logged it."""
        means = {name: total / count for name, (total, count) in self._epoch.items()}
        self._epoch = {}
        return means

    def state(self) -> dict[str, Any]:
        tallies = [dict(tally) for tally in (self._recent, self._sums, self._counts)]
        return {"points": self.points, "tallies": tallies, "epoch": self._epoch}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.points = state["points"]
        self._epoch = state.get("epoch", {})
        recent, sums, counts = state["tallies"]
        self._recent.update(recent)
        self._sums.update(sums)
        self._counts.update(counts)

    def means(self) -> dict[str, float]:
        return {name: total / self._counts[name] for name, total in self._sums.items()}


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
            hits = output.logits.argmax(-1) == batch.labels[batch.positions]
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

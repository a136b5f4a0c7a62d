"""Querying a classifier while it is being trained."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trainers.errors import TrainingError
from trainers.examples import Example, Text
from trainers.settings import CLASSIFICATION
from trainers.tasks.base import Encoded, Output, Task

ROWS_AT_ONCE = {"cpu": 32, "cuda": 128}


@torch.no_grad()
def score_rows(
    task: Task, rows: Sequence[Encoded], size: int, read: Callable[[Output], Tensor]
) -> Tensor:
    """What `read` takes from the output, per row and in the rows' order, without dropout.

    Rows of like length share a batch, to spend less on padding.
    """
    order = sorted(range(len(rows)), key=lambda index: rows[index]["length"])
    with task.without_dropout():
        parts = [
            read(task.forward(task.collate([rows[i] for i in order[start : start + size]])))
            for start in range(0, len(order), size)
        ]
    return torch.cat(parts)[torch.tensor(order).argsort()]


class LiveClassifier:
    """Texts → logits from the current weights, in float32 and without dropout or gradients."""

    def __init__(self, task: Task, heartbeat: Callable[[], None] = lambda: None) -> None:
        if task.name != CLASSIFICATION:
            raise TrainingError("A summariser is no classifier. Use context.losses instead.")
        self._task, self._heartbeat = task, heartbeat

    def logits(self, texts: Sequence[Text]) -> Tensor:
        task = self._task
        if not texts:
            return torch.empty(0, task.model.config.num_labels)
        self._heartbeat()
        rows = task.encode([Example(text, 0) for text in texts])
        size = ROWS_AT_ONCE.get(task.device.type, ROWS_AT_ONCE["cpu"])
        with task.without_autocast():
            return score_rows(task, rows, size, lambda output: output.logits).cpu()

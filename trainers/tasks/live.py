"""Querying a model while it is being trained."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trainers.errors import TrainingError
from trainers.examples import Text
from trainers.tasks.base import Encoded, Task
from trainers.tasks.classification import ClassificationTask
from trainers.tasks.classifier import Classifier
from trainers.tasks.tokens import Tokens


@torch.no_grad()
def row_losses(task: Task, rows: Sequence[Encoded], size: int) -> Tensor:
    """Each row's loss without dropout. Rows of like length share a batch, to save padding."""
    order = sorted(range(len(rows)), key=lambda index: rows[index]["length"])
    losses = torch.empty(len(rows), dtype=task.dtype, device=task.device)
    with task.without_dropout():
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            losses[chosen] = task.forward(task.collate([rows[index] for index in chosen])).losses
    return losses


class LiveClassifier(Classifier):
    """Texts → logits from the task's current weights, in float32 and without dropout."""

    def __init__(self, task: Task, heartbeat: Callable[[], None] = lambda: None) -> None:
        if not isinstance(task, ClassificationTask):
            raise TrainingError("A summariser is no classifier. Use context.losses instead.")
        super().__init__(task.model, task.tokenizer, task.max_length)
        self._task, self._heartbeat = task, heartbeat

    def tokenise(self, texts: Sequence[Text]) -> list[Tokens]:
        self._heartbeat()  # every query passes through here, even on evaluation's fast path
        rows = super().tokenise(texts)
        self._task.token_passes += sum(len(row["input_ids"]) for row in rows)
        return rows

"""What the loop lends to a method's step."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from evaluators.protocols import Text, fields_of, with_fields
from trainers.dropout import DropoutReplay
from trainers.encoding import column
from trainers.examples import Example, derive_seed
from trainers.lora import adapter_pairs
from trainers.optimiser import OptimiserView
from trainers.settings import CLASSIFICATION, TrainingSettings
from trainers.tasks.base import Batch, Encoded, Task, examples_of
from trainers.tasks.classification import LiveClassifier, row_losses
from trainers.team import ALONE, Team, even_parts

STEPS_PER_READ = 16
"""On a GPU, which stands idle whenever the host has waited for a number."""


class StepContext:
    """What a method's `step` works with: the task, the optimiser, its state and its tools."""

    def __init__(
        self,
        task: Task,
        state: nn.Module,
        optimiser: OptimiserView,
        training: TrainingSettings,
        rows: Sequence[Encoded],
        held_out_rows: Sequence[Encoded],
        team: Team = ALONE,
        *,
        seed: int = 0,
        tools: Mapping[str, Any] | None = None,
    ) -> None:
        self.task = task
        self.state = state
        self.optimiser = optimiser
        self.training = training
        self.team = team
        """The workers among which the current batch is shared."""
        self.adapters = adapter_pairs(task.trainable())
        """Each LoRA adapter's A and B."""
        self.generator = torch.Generator(task.device)
        """The source of a method's own randomness, seeded anew for every epoch."""
        is_cpu = task.device.type == "cpu"
        self.host_generator = self.generator if is_cpu else torch.Generator()
        """The same for draws that Python needs, as of rows."""
        self.steps_per_read = 1 if is_cpu else STEPS_PER_READ
        """So many steps may pass before their numbers reach `Method.automatic_settings`."""
        self.drawn_held_out: list[Batch] | None = None
        """What `held_out_batches` gives in a captured step, which can make no batch."""
        self.tools = dict(tools or {})
        """What `Method.tools` asked for, loaded, under the same names."""
        self.heartbeat: Callable[[], None] = lambda: None
        """Call it during long work, so that the worker is not taken for hung."""
        self.epoch = 1
        self.progress = 0.0
        """The share of the steps that are done."""
        self.running: dict[str, float] = {}
        """For `Method.automatic_settings`. Snapshots keep it."""
        self.batch_size = 0
        """The number of examples in the current optimiser batch, over all pieces and workers."""
        self.backpropagated = torch.zeros((), device=task.device)
        self.warnings: list[str] = []
        self._seed = seed
        self._rows = rows
        self._held_out_rows = held_out_rows

    def begin_step(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.backpropagated = torch.zeros((), device=self.task.device)

    def backward(self, losses: Tensor) -> None:
        """Add the gradient of these per-example losses' part in the mean over the whole batch."""
        if losses.ndim != 1:
            raise ValueError(
                f"context.backward takes one loss per example, not shape {tuple(losses.shape)}: "
                "it takes the mean over the whole batch itself."
            )
        share = losses.sum() / self.batch_size
        share.backward()
        self.backpropagated = self.backpropagated + share.detach()

    def mean(self, values: Iterable[Tensor]) -> Tensor:
        """The mean over the whole batch of per-example values, given micro-batch by micro-batch."""
        return self.team.total(torch.cat([v.detach() for v in values]).sum()) / self.batch_size

    @property
    def examples(self) -> list[Example]:
        """All the examples that are trained on, the same on every worker."""
        return list(examples_of(self._rows))

    @cached_property
    def chance_loss(self) -> float:
        """The least loss of a classifier that ignores its text; infinite for a summariser."""
        if self.task.name != CLASSIFICATION:
            return math.inf
        shares = (n / len(self._rows) for n in Counter(column(self._rows, "label")).values())
        return -sum(share * math.log(share) for share in shares)

    def seed_for(self, example: Example) -> int:
        """A seed from the run's seed, the epoch and the example's text and label.

        It does not depend on the batch, the worker or where a run was resumed.
        """
        return derive_seed(self._seed, self.epoch, example.text, example.label)

    def encode(self, examples: Sequence[Example]) -> Batch:
        """New examples as one batch."""
        return self.task.collate(self.task.encode(examples))

    def with_texts(self, batch: Batch, texts: Iterable[Text]) -> Batch:
        """The batch with other texts under the same labels."""
        pairs = zip(batch.examples, texts, strict=True)
        return self.encode(
            [e._replace(text=with_fields(text, fields_of(e.text))) for e, text in pairs]
        )

    def losses(self, examples: Sequence[Example]) -> Tensor:
        """Each example's loss under the current weights, without dropout or gradients."""
        size = -(-self.training.micro_batch_size // self.team.size)
        return row_losses(self.task, self.task.encode(examples), size)

    def classifier(self) -> LiveClassifier:
        """The model that is being trained, as something to query or attack."""
        return LiveClassifier(self.task, self.heartbeat)

    def same_dropout(self, passes: int) -> Iterator[int]:
        """Like `range(passes)`, with the same dropout masks in every pass."""
        replay = DropoutReplay(self.task.device)
        for index in range(passes):
            replay.rewind()
            yield index

    def held_out_batches(self, examples: int) -> list[Batch]:
        """A fresh sample of the examples that `Method.held_out_count` set aside, or of the
        training examples if it set none aside.

        Of several workers, each gets its share, which may be empty.
        """
        if self.drawn_held_out is not None:
            return self.drawn_held_out
        rows = self._sample(self._held_out_rows or self._rows, examples)
        rows.sort(key=lambda row: row["length"])
        rows = rows[self.team.rank :: self.team.size]
        size = self.training.micro_batch_size
        if self.task.packs and self.training.gradient_accumulation == 1:
            return self.micro_batches(rows, 2 * size)
        # A CPU pays for every padded token, and a GPU for every further batch.
        return self.micro_batches(rows, -(-size // 2) if self.task.device.type == "cpu" else size)

    def training_batches(self, examples: int) -> list[Batch]:
        """A fresh sample of the training examples."""
        return self.micro_batches(self._sample(self._rows, examples))

    def own_batches(self, rows: Sequence[Encoded]) -> list[Batch]:
        """This worker's share of an optimiser batch. All workers get equally many pieces."""
        if self.team.size == 1:
            return self.micro_batches(rows)
        count = min(self.training.gradient_accumulation, len(rows) // self.team.size)
        return [self.task.collate(self.team.share(part)) for part in even_parts(rows, count)]

    def micro_batches(self, rows: Sequence[Encoded], size: int | None = None) -> list[Batch]:
        size = size or -(-self.training.micro_batch_size // self.team.size)
        return [self.task.collate(rows[i : i + size]) for i in range(0, len(rows), size)]

    def warn(self, message: str) -> None:
        """Show a message under the tables."""
        if message not in self.warnings:
            self.warnings.append(message)

    def _sample(self, rows: Sequence[Encoded], count: int) -> list[Encoded]:
        order = torch.randperm(len(rows), generator=self.host_generator)
        return [rows[index] for index in order[:count].tolist()]

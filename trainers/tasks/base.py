"""The view of a model that a method's step gets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from trainers.examples import Example

Encoded = dict[str, Any]


@dataclass(frozen=True)
class Batch:
    """Examples padded to one length. `mask` is true on the tokens that may be perturbed."""

    inputs: dict[str, Tensor]
    labels: Tensor
    mask: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def token_ids(self) -> Tensor:
        return self.inputs["input_ids"]

    def select(self, rows: Tensor) -> "Batch":
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        return Batch(inputs, self.labels[rows], self.mask[rows])


@dataclass(frozen=True)
class Output:
    """One forward pass, in float32 or better. `losses` has one cross-entropy per example."""

    losses: Tensor
    logits: Tensor
    hidden_states: tuple[Tensor, ...] = ()
    """The embedding block's output, then each layer's; empty unless asked for."""
    summary: Tensor | None = None
    """The last layer's state at the token that the head reads; None unless asked for."""


class Task(ABC):
    name: ClassVar[str]

    def __init__(self, model: Any, bf16: bool) -> None:
        self.model = model
        self.bf16 = bf16
        self.word_embeddings: nn.Embedding = model.get_input_embeddings()

    @property
    def device(self) -> torch.device:
        return self.word_embeddings.weight.device

    @property
    def hidden_size(self) -> int:
        return self.model.config.hidden_size

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.model.named_parameters() if p.requires_grad}

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        was_training = self.model.training
        self.model.eval()
        try:
            yield
        finally:
            self.model.train(was_training)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    @abstractmethod
    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        """Tokenise, without padding."""

    @abstractmethod
    def collate(self, rows: Sequence[Encoded]) -> Batch:
        """Pad to the longest row, on the model's device."""

    @abstractmethod
    def forward(
        self, batch: Batch, delta: Tensor | None = None, *, hidden_states: bool = False
    ) -> Output:
        """Run the model, with `delta` added to the word embeddings before positions and norm."""

    @abstractmethod
    def initial_values(self) -> dict[str, Tensor]:
        """The starting values of the trained parameters that the pretrained model lacks."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...

"""The view of a model that a method's step gets."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from evaluators.models.architectures import SHORTEST_LIMIT, WHOLE, laid_out_like, word_embeddings_of
from evaluators.models.hardware import on_host, uploaded
from trainers.examples import Example
from trainers.settings import TrainingSettings

Encoded = dict[str, Any]
IGNORED = -100


@dataclass(frozen=True)
class Batch:
    """Examples padded to one length. `mask` is true on the tokens that may be perturbed."""

    inputs: dict[str, Tensor]
    labels: Tensor
    mask: Tensor
    segments: Tensor | None = None
    """Shaped like `labels`: each target token's segment, counted from 0, or -1 for none."""
    examples: tuple[Example, ...] = ()
    """What each row was encoded from: its whole text, before truncation, and its label."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def token_ids(self) -> Tensor:
        return self.inputs["input_ids"]

    def select(self, rows: Tensor) -> "Batch":
        """A batch of the rows that these indices, or this mask, pick."""
        inputs = {name: values[rows] for name, values in self.inputs.items()}
        segments = None if self.segments is None else self.segments[rows]
        kept = torch.arange(len(self), device=self.labels.device)[rows].tolist()
        examples = tuple(self.examples[index] for index in kept) if self.examples else ()
        return Batch(inputs, self.labels[rows], self.mask[rows], segments, examples)

    @property
    def predicted(self) -> Tensor:
        """Where `labels` has a class or a target token. Logits have one row for each."""
        return self.labels != IGNORED

    @cached_property
    def positions(self) -> tuple[Tensor, ...]:
        """`predicted` as indices. A mask would make the host wait for a GPU at every use."""
        return places_of(on_host(self.labels) != IGNORED, self.labels.device)

    @cached_property
    def target_segments(self) -> Sequence[Tensor]:
        """For each example, the segment of each row of its logits. They lie on the host."""
        assert self.segments is not None
        labels, segments = on_host(self.labels), on_host(self.segments)
        return [ids[own != IGNORED] for own, ids in zip(labels, segments, strict=True)]

    def per_example(self, values: Tensor) -> Tensor:
        """From one value per row of logits to each example's mean."""
        if self.labels.ndim == 1:
            return values
        spread = values.new_zeros(self.labels.shape).index_put(self.positions, values)
        return spread.reshape(len(self), -1).sum(1) / self.predicted.reshape(len(self), -1).sum(1)


def places_of(mask: Tensor, device: torch.device) -> tuple[Tensor, ...]:
    """The indices of a mask's true entries, to index with on the device."""
    return uploaded(on_host(mask).nonzero().T.contiguous(), device).unbind()


def examples_of(rows: Sequence[Encoded]) -> tuple[Example, ...]:
    """For `Batch.examples`; empty if the rows were not made by `Task.encode`."""
    return tuple(row["example"] for row in rows if "example" in row)


def fitting(lengths: Sequence[int]) -> int:
    """A limit that cuts only what is over twice as long as 99% of these."""
    return max(SHORTEST_LIMIT, 2 * sorted(lengths)[99 * len(lengths) // 100])


@dataclass(frozen=True)
class Output:
    """One forward pass, in float32 or better. `losses` has one cross-entropy per example."""

    losses: Tensor
    logits: Tensor
    hidden_states: tuple[Tensor, ...] = ()
    """The embedding block's output, then each layer's; empty unless asked for."""
    summary: Tensor | None = None
    """The last layer's state at the token that the head reads; None unless asked for."""
    target_states: Tensor | None = None
    """In summarisation, what the output head was fed: one row per row of logits."""


class Task(ABC):
    """A model and its tokenizer as a method sees them: it makes batches, and their losses."""

    name: ClassVar[str]
    max_length = max_target_length = WHOLE
    token_passes: Tensor | int = 0
    """How many tokens have gone through the model, forward or backward."""

    def __init__(self, model: Any, tokenizer: Any, fresh: Collection[str], bf16: bool) -> None:
        """`fresh` names the parameters that the pretrained model lacks."""
        self.model, self.tokenizer = model, tokenizer
        self.bf16 = bf16
        self.word_embeddings = word_embeddings_of(model)
        self.initial_values = {
            name: parameter.detach().cpu().clone()
            for name, parameter in self.trainable().items()
            if name in fresh
        }

    @property
    def dtype(self) -> torch.dtype:
        """For perturbations and a method's state: bfloat16 would round small values away."""
        return torch.promote_types(self.word_embeddings.weight.dtype, torch.float32)

    @property
    def device(self) -> torch.device:
        return self.word_embeddings.weight.device

    @property
    def hidden_size(self) -> int:
        return self.model.config.get_text_config().hidden_size

    @property
    def packs(self) -> bool:
        """Whether a pass spends nothing on padding."""
        return False

    def trainable(self) -> dict[str, nn.Parameter]:
        """The parameters that training changes, by name."""
        return {name: p for name, p in self.model.named_parameters() if p.requires_grad}

    @contextmanager
    def without_dropout(self) -> Iterator[None]:
        """Within the block, the model is in evaluation mode."""
        was_training = self.model.training
        self.model.eval()
        try:
            yield
        finally:
            self.model.train(was_training)

    def unrounded_logits(self) -> AbstractContextManager[None]:
        """For passes whose logits are compared: under bf16, the last layer runs in float32.

        bfloat16 has eight bits, so logits that differ by less than about 0.4% would come out equal.
        """
        return in_float32(self.output_layers() if self.bf16 else [])

    def output_layers(self) -> list[nn.Linear]:
        """The linear layer that gives the logits, and any copy of it that LoRA keeps."""
        return []

    @contextmanager
    def running(self, delta: Tensor | None = None) -> Iterator[None]:
        """Around one call of the model: its precision, and `delta` on its input's embeddings."""
        pending = [] if delta is None else [delta]

        def perturb(_: nn.Module, __: Any, words: Tensor) -> Tensor:
            # Only once: a decoder may embed its own input with the same module.
            if not pending:
                return words.to(self.dtype)
            kind = self.model.config.model_type
            return words.to(self.dtype) + laid_out_like(words, pending.pop(), kind)

        # A hook, because given `inputs_embeds` a causal classifier cannot find its last token
        # and reads the padding instead.
        with (
            self.word_embeddings.register_forward_hook(perturb),
            torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16),
        ):
            yield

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

    def tensors_of(self, batch: Batch) -> list[Tensor] | None:
        """All that `forward` reads of the batch; None unless their shapes come from a small set."""
        return None

    def fit_lengths(self, examples: Sequence[Example], settings: TrainingSettings) -> None:
        """Lower the limits that the settings leave open, so that no outlier fills the memory."""
        if settings.max_length is None:
            lengths = [row["length"] for row in self.encode(examples)]
            self.max_length = min(self.max_length, fitting(lengths))

    def counted(self, batch: Batch, logits: Tensor) -> Tensor:
        """Adds this pass to `token_passes`, and later each backward pass through its logits."""
        tokens = batch.inputs["attention_mask"].sum()

        def count(_: object = None) -> None:
            self.token_passes = self.token_passes + tokens

        count()
        if logits.requires_grad:
            logits.register_hook(count)
        return logits

    def counts(self, rows: Sequence[Encoded]) -> dict[str, float]:
        """How many of the rows were cut short or are otherwise unusual."""
        return {}

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the model, or its adapters, as a Hugging Face folder."""


@contextmanager
def in_float32(layers: Iterable[nn.Linear]) -> Iterator[None]:
    layers = list(layers)
    for layer in layers:
        layer.forward = partial(_float32_linear, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _float32_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    bias = None if layer.bias is None else layer.bias.float()
    with torch.autocast(inputs.device.type, enabled=False):
        return functional.linear(inputs.float(), layer.weight.float(), bias)

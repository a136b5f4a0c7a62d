"""Training a sequence classifier: an encoder or a causal model with a linear head."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from trainers.errors import TrainingError
from trainers.examples import Example
from trainers.lora import add_adapters
from trainers.settings import TrainingSettings
from trainers.tasks.base import Batch, Encoded, Output, Task
from trainers.tasks.tokens import load_tokenizer, pad, tokenise


def load_with_head(
    path: str | Path, labels: Sequence[str], pad_id: int, allow_pickle: bool
) -> tuple[Any, set[str]]:
    """The pretrained model with one output per label, and the names of its fresh parameters."""
    from transformers import AutoModelForSequenceClassification

    model, report = AutoModelForSequenceClassification.from_pretrained(
        path,
        id2label=dict(enumerate(labels)),
        label2id={label: index for index, label in enumerate(labels)},
        pad_token_id=pad_id,
        dtype=torch.float32,
        use_safetensors=None if allow_pickle else True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    resized = {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}
    fresh = set(report["missing_keys"]) | resized
    embeddings = model.get_input_embeddings().weight
    if any(p is embeddings and name in fresh for name, p in model.named_parameters()):
        raise TrainingError(f"The weights in {path} do not fit its config.json.")
    return model, fresh


class ClassificationTask(Task):
    name = "classification"

    def __init__(
        self, model: Any, tokenizer: Any, max_length: int, fresh: set[str], bf16: bool
    ) -> None:
        super().__init__(model, bf16)
        self.tokenizer = tokenizer
        self.max_length = max_length
        self._initial = {
            name: parameter.detach().cpu().clone()
            for name, parameter in self.trainable().items()
            if name in fresh
        }

    @classmethod
    def load(
        cls,
        path: str | Path,
        labels: Sequence[str],
        settings: TrainingSettings,
        *,
        seed: int = 0,
        device: str = "cpu",
        allow_pickle: bool = False,
    ) -> Self:
        """Load a folder or Hub id. The seed draws the head and the adapters."""
        torch.manual_seed(seed)
        tokenizer = load_tokenizer(path)
        model, fresh = load_with_head(path, labels, tokenizer.pad_token_id, allow_pickle)
        model.config.use_cache = False
        if settings.gradient_checkpointing:
            # The re-entrant kind does not support autograd.grad, which most methods need.
            model.gradient_checkpointing_enable({"use_reentrant": False})
        if settings.lora:
            model = add_adapters(model, settings.lora, fresh)
            fresh = {name for name, _ in model.named_parameters()}
        bf16 = settings.precision == "bf16" or (
            settings.precision == "auto"
            and device.startswith("cuda")
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        return cls(model.to(device).train(), tokenizer, settings.max_length, fresh, bf16)

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        tokens = tokenise(self.tokenizer, [example.text for example in examples], self.max_length)
        return [
            {"tokens": row, "label": example.label, "length": len(row["input_ids"])}
            for row, example in zip(tokens, examples, strict=True)
        ]

    def collate(self, rows: Sequence[Encoded]) -> Batch:
        inputs = pad([row["tokens"] for row in rows], self.tokenizer.pad_token_id, self.device)
        labels = torch.tensor([row["label"] for row in rows], device=self.device)
        return Batch(inputs, labels, inputs["attention_mask"].bool())

    def forward(
        self, batch: Batch, delta: Tensor | None = None, *, hidden_states: bool = False
    ) -> Output:
        with self._perturbed(delta), self.autocast():
            result = self.model(**batch.inputs, output_hidden_states=hidden_states)
        logits = _at_least_float32(result.logits)
        losses = functional.cross_entropy(logits, batch.labels, reduction="none")
        if not hidden_states:
            return Output(losses, logits)
        states = tuple(_at_least_float32(state) for state in result.hidden_states)
        return Output(losses, logits, states, self._state_read_by_head(states[-1], batch))

    @contextmanager
    def _perturbed(self, delta: Tensor | None) -> Iterator[None]:
        if delta is None:
            yield
            return
        # A hook, because given `inputs_embeds` a causal classifier cannot find its last token
        # and reads the padding instead.
        with self.word_embeddings.register_forward_hook(lambda _, __, words: words + delta):
            yield

    def _state_read_by_head(self, last_layer: Tensor, batch: Batch) -> Tensor:
        if not hasattr(self.model, "score"):  # what transformers calls a causal model's head
            return last_layer[:, 0]
        return last_layer[torch.arange(len(batch)), batch.mask.sum(1) - 1]

    def initial_values(self) -> dict[str, Tensor]:
        return self._initial

    def save(self, folder: Path) -> None:
        if hasattr(self.model, "peft_config"):
            self.model.save_pretrained(folder, save_embedding_layers=False)
            self.model.config.save_pretrained(folder)
            (folder / "README.md").unlink(missing_ok=True)
        else:
            self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


def _at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))

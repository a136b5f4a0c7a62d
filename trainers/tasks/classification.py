"""Training a sequence classifier: an encoder or a causal model with a linear head."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from evaluators.models.architectures import accepted, input_limit, pads_left
from evaluators.models.classifier import Classifier
from evaluators.models.hardware import on_host, uploaded
from evaluators.models.layouts import layout_of
from evaluators.models.loading import (
    load_config,
    load_tokenizer,
    load_with_head,
    without_adapters,
    without_progress_bars,
)
from evaluators.models.tokens import ClassifierInputs, Tokens
from evaluators.protocols import Text
from trainers.encoding import column
from trainers.errors import TrainingError
from trainers.examples import Example
from trainers.lora import made_trainable, save_adapters, store_frozen_in_bf16
from trainers.settings import CLASSIFICATION, TrainingSettings
from trainers.tasks.base import Batch, Encoded, Output, Task, examples_of
from trainers.tasks.packed import PackedPass, fixed_width


class ClassificationTask(Task):
    """A model with a classification head, ready for `train`. Make one with `load`."""

    name = CLASSIFICATION

    def __init__(
        self, model: Any, tokenizer: Any, max_length: int, fresh: set[str], bf16: bool
    ) -> None:
        super().__init__(model, tokenizer, fresh, bf16)
        self.max_length = max_length
        self._inputs = ClassifierInputs(model, tokenizer)
        self._packed: PackedPass | None = None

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
        trust_remote_code: bool = False,
    ) -> Self:
        """Load a folder or Hub id, with one output for each of the class names in `labels`.

        The seed draws the head and the adapters.
        """
        torch.manual_seed(seed)
        config = load_config(path, trust_remote_code)
        tokenizer = load_tokenizer(path, trust_remote_code, config)
        trust = {"allow_pickle": allow_pickle, "trust_remote_code": trust_remote_code}
        model, fresh = load_with_head(path, labels, tokenizer.pad_token_id, **trust)
        head = {
            n
            for n, _ in model.named_parameters()
            if not n.startswith(f"{model.base_model_prefix}.")
        }
        model, fresh = made_trainable(model, settings, fresh, head)
        described = config.to_dict()
        if bf16 := settings.uses_bf16(device, described):
            store_frozen_in_bf16(model)
        max_length = settings.max_length or input_limit(described)
        task = cls(model.to(device).train(), tokenizer, max_length, fresh, bf16)
        if settings.packs(CLASSIFICATION, described) and (layout := layout_of(described)):
            task._packed = PackedPass(model, layout)
        return task

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        texts = [example.text for example in examples]
        tokens = self._inputs.tokenise(texts, self.max_length)
        return [
            {
                "tokens": row,
                "label": example.label,
                "length": len(row["input_ids"]),
                "truncated_documents": len(row["input_ids"]) == self.max_length
                and self._inputs.is_truncated(example.text, self.max_length),
                "example": example,
            }
            for row, example in zip(tokens, examples, strict=True)
        ]

    def counts(self, rows: Sequence[Encoded]) -> dict[str, float]:
        cut = sum(column(rows, "truncated_documents"))
        return {"examples": len(rows), "truncated_documents": cut}

    def collate(self, rows: Sequence[Encoded]) -> Batch:
        width = 0
        if self._packed and self.device.type != "cpu":
            width = min(fixed_width(max(row["length"] for row in rows)), self.max_length)
        inputs = self._inputs.padded([row["tokens"] for row in rows], self.device, width)
        labels = uploaded(torch.tensor([row["label"] for row in rows]), self.device)
        mask = uploaded(on_host(inputs["attention_mask"]).bool(), self.device)
        return Batch(inputs, labels, mask, examples=examples_of(rows))

    @property
    def packs(self) -> bool:
        return self._packed is not None and self._packed.whole is self.model

    def tensors_of(self, batch: Batch) -> list[Tensor] | None:
        if not (self._packed and self.packs and (packing := self._packed.packing(batch.inputs))):
            return None
        return [*batch.inputs.values(), batch.labels, batch.mask, *vars(packing).values()]

    def forward(
        self, batch: Batch, delta: Tensor | None = None, *, hidden_states: bool = False
    ) -> Output:
        packed = self._packed if self.packs else None
        packing = packed.packing(batch.inputs) if packed else None
        with self.running(delta):
            if packed and packing:
                result = packed(batch.inputs, packing, hidden_states)
            else:
                inputs = accepted(batch.inputs, self.model.config.model_type)
                result = self.model(**inputs, output_hidden_states=hidden_states)
        logits = self.counted(batch, result.logits.to(self.dtype))
        losses = functional.cross_entropy(logits, batch.labels, reduction="none")
        if not hidden_states:
            return Output(losses, logits)
        width = batch.mask.shape[1]  # some models pad further by themselves
        states = tuple(state[:, :width].to(self.dtype) for state in result.hidden_states)
        return Output(losses, logits, states, self._state_read_by_head(states[-1], batch))

    def output_layers(self) -> list[nn.Linear]:
        # Heads go by many names, so take what lies outside the body and has a row per class.
        model = without_adapters(self.model)
        body = set(model.base_model.modules())
        layers = (m for m in model.modules() if isinstance(m, nn.Linear) and m not in body)
        return [layer for layer in layers if layer.out_features == model.config.num_labels]

    def _state_read_by_head(self, last_layer: Tensor, batch: Batch) -> Tensor:
        if pads_left(self.model.config.model_type):
            return last_layer[:, -1]
        if not hasattr(self.model, "score"):  # what transformers calls a causal model's head
            return last_layer[:, 0]
        return last_layer[torch.arange(len(batch)), batch.mask.sum(1) - 1]

    @without_progress_bars()
    def save(self, folder: Path) -> None:
        if hasattr(self.model, "peft_config"):
            save_adapters(self.model, folder)
            self.model.config.save_pretrained(folder)
        else:
            self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)


@torch.no_grad()
def row_losses(task: Task, rows: Sequence[Encoded], size: int) -> Tensor:
    """Each row's loss without dropout. Rows of like length share a batch, to save padding."""
    order = sorted(range(len(rows)), key=lambda index: rows[index]["length"])
    losses = [torch.empty(0, dtype=task.dtype, device=task.device)]
    with task.without_dropout():
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            losses.append(task.forward(task.collate([rows[index] for index in chosen])).losses)
    return torch.cat(losses)[uploaded(torch.tensor(order).argsort(), task.device)]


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

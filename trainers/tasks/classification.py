"""Training a sequence classifier: an encoder or a causal model with a linear head."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.encoding import column
from trainers.errors import TrainingError
from trainers.examples import Example
from trainers.lora import made_trainable, save_adapters, store_frozen_in_bf16
from trainers.settings import CLASSIFICATION, TrainingSettings
from trainers.tasks.architectures import accepted, input_limit, pads_left, word_embeddings_of
from trainers.tasks.base import Batch, Encoded, Output, Task, examples_of
from trainers.tasks.layouts import layout_of
from trainers.tasks.packed import PackedPass
from trainers.tasks.tokens import (
    are_truncated,
    load_tokenizer,
    pad,
    tokenise,
    unreadable_tokens,
    vocabulary_of,
)


def load_with_head(
    path: str | Path,
    labels: Sequence[str],
    pad_id: int,
    allow_pickle: bool,
    trust_remote_code: bool = False,
) -> tuple[Any, set[str]]:
    """The pretrained model with one output per label, and the names of its fresh parameters."""
    from transformers import AutoModelForSequenceClassification

    model, report = AutoModelForSequenceClassification.from_pretrained(
        path,
        # On a GPU, transformers 5 would download kernels that no key records, and swap them in.
        use_kernels=False,
        id2label=dict(enumerate(labels)),
        label2id={label: index for index, label in enumerate(labels)},
        pad_token_id=pad_id,
        dtype=torch.float32,
        use_safetensors=None if allow_pickle else True,
        ignore_mismatched_sizes=True,
        trust_remote_code=trust_remote_code,
        output_loading_info=True,
    )
    resized = {key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]}
    fresh = set(report["missing_keys"]) | resized
    embeddings = word_embeddings_of(model).weight
    if any(p is embeddings and name in fresh for name, p in model.named_parameters()):
        raise TrainingError(f"The weights in {path} do not fit its config.json.")
    return model, fresh


class ClassificationTask(Task):
    """A model with a classification head, ready for `train`. Make one with `load`."""

    name = CLASSIFICATION

    def __init__(
        self, model: Any, tokenizer: Any, max_length: int, fresh: set[str], bf16: bool
    ) -> None:
        super().__init__(model, tokenizer, fresh, bf16)
        self.max_length = max_length
        self._unreadable = unreadable_tokens(model.config, tokenizer)
        self._pads_left = pads_left(model.config.model_type)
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
        from transformers import AutoConfig

        torch.manual_seed(seed)
        config = AutoConfig.from_pretrained(path, trust_remote_code=trust_remote_code)
        tokenizer = load_tokenizer(path, trust_remote_code, vocabulary_of(config))
        model, fresh = load_with_head(
            path, labels, tokenizer.pad_token_id, allow_pickle, trust_remote_code
        )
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
        tokens = tokenise(self.tokenizer, texts, self.max_length, self._unreadable)
        return [
            {
                "tokens": row,
                "label": example.label,
                "length": len(row["input_ids"]),
                "truncated_documents": len(row["input_ids"]) == self.max_length
                and are_truncated(self.tokenizer, [example.text], self.max_length)[0],
                "example": example,
            }
            for row, example in zip(tokens, examples, strict=True)
        ]

    def counts(self, rows: Sequence[Encoded]) -> dict[str, float]:
        cut = sum(column(rows, "truncated_documents"))
        return {"examples": len(rows), "truncated_documents": cut}

    def collate(self, rows: Sequence[Encoded]) -> Batch:
        tokens = [row["tokens"] for row in rows]
        inputs = pad(tokens, self.tokenizer.pad_token_id, self.device, self._pads_left)
        labels = torch.tensor([row["label"] for row in rows], device=self.device)
        return Batch(inputs, labels, inputs["attention_mask"].bool(), examples=examples_of(rows))

    def forward(
        self, batch: Batch, delta: Tensor | None = None, *, hidden_states: bool = False
    ) -> Output:
        packed = self._packed if self._packed and self._packed.whole is self.model else None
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
        model = self.model.get_base_model() if hasattr(self.model, "peft_config") else self.model
        body = set(model.base_model.modules())
        layers = (m for m in model.modules() if isinstance(m, nn.Linear) and m not in body)
        return [layer for layer in layers if layer.out_features == model.config.num_labels]

    def _state_read_by_head(self, last_layer: Tensor, batch: Batch) -> Tensor:
        if self._pads_left:
            return last_layer[:, -1]
        if not hasattr(self.model, "score"):  # what transformers calls a causal model's head
            return last_layer[:, 0]
        return last_layer[torch.arange(len(batch)), batch.mask.sum(1) - 1]

    def save(self, folder: Path) -> None:
        if hasattr(self.model, "peft_config"):
            save_adapters(self.model, folder)
            self.model.config.save_pretrained(folder)
        else:
            self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

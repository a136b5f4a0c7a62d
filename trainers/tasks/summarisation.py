"""Training a summariser: an encoder-decoder, or a decoder-only model with a prompt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from trainers.encoding import column
from trainers.errors import TrainingError
from trainers.examples import Example
from trainers.lora import made_trainable, save_adapters
from trainers.segments import punctuation_cuts, segment_ids
from trainers.settings import SHORTEST_LIMIT, SUMMARISATION, TrainingSettings
from trainers.tasks.architectures import input_limit, output_limit
from trainers.tasks.base import IGNORED, Batch, Encoded, Output, Task, examples_of, fitting
from trainers.tasks.groups import in_groups
from trainers.tasks.prompts import Prompter
from trainers.tasks.tokens import load_tokenizer, pad, vocabulary_of

COUNTED = ("truncated_documents", "empty_documents", "truncated_targets", "one_segment_targets")


def load_generator(
    path: str | Path, bf16_weights: bool, allow_pickle: bool, trust_remote_code: bool = False
) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    has_encoder = AutoConfig.from_pretrained(
        path, trust_remote_code=trust_remote_code
    ).is_encoder_decoder
    model, report = (
        AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
    ).from_pretrained(
        path,
        dtype=torch.bfloat16 if bf16_weights else torch.float32,
        use_kernels=False,
        use_safetensors=None if allow_pickle else True,
        trust_remote_code=trust_remote_code,
        output_loading_info=True,
    )
    if missing := set(report["missing_keys"]) & dict(model.named_parameters()).keys():
        raise TrainingError(f"{path} cannot generate: it has no trained value for {min(missing)}.")
    for parameter in model.parameters():
        if parameter.ndim < 2:  # norms take the float32 residual stream
            parameter.data = parameter.data.float()
    return model


class SummarisationTask(Task):
    """An encoder-decoder or decoder-only model, ready for `train`. Make one with `load`."""

    name = SUMMARISATION

    def __init__(
        self, model: Any, tokenizer: Any, settings: TrainingSettings, fresh: set[str], bf16: bool
    ) -> None:
        super().__init__(model, tokenizer, fresh, bf16)
        self._set_lengths(settings, SHORTEST_LIMIT)
        self._packs = settings.packs(SUMMARISATION, model.config.to_dict())

    def _set_lengths(self, settings: TrainingSettings, target: int) -> None:
        config = self.model.config.to_dict()
        self.max_target_length = settings.max_target_length or min(target, output_limit(config))
        self.max_length = settings.max_length or input_limit(config, self.max_target_length)
        self._set_prompter(settings)

    def _set_prompter(self, settings: TrainingSettings) -> None:
        self.prompter = Prompter(
            self.tokenizer, self.model.config, self.max_length, settings.instruction
        )

    def fit_lengths(self, examples: Sequence[Example], settings: TrainingSettings) -> None:
        targets = self.tokenizer([str(example.label) for example in examples], verbose=False)
        self._set_lengths(settings, fitting([len(ids) for ids in targets["input_ids"]]))
        super().fit_lengths(examples, settings)
        self._set_prompter(settings)

    @classmethod
    def load(
        cls,
        path: str | Path,
        settings: TrainingSettings,
        *,
        seed: int = 0,
        device: str = "cpu",
        allow_pickle: bool = False,
        trust_remote_code: bool = False,
    ) -> Self:
        """Load a folder or Hub id. Under bf16 with LoRA, the frozen weights are bfloat16 too."""
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(path, trust_remote_code=trust_remote_code)
        bf16 = settings.uses_bf16(device, config.to_dict())
        model = load_generator(
            path, bf16 and settings.lora is not None, allow_pickle, trust_remote_code
        )
        torch.manual_seed(seed)
        model, fresh = made_trainable(model, settings, set())
        tokenizer = load_tokenizer(path, trust_remote_code, vocabulary_of(config))
        return cls(model.to(device).train(), tokenizer, settings, fresh, bf16)

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        return [self._encode(str(e.text), str(e.label), e.cuts) | {"example": e} for e in examples]

    def _encode(self, document: str, summary: str, cuts: Sequence[int] | None) -> Encoded:
        prompt = self.prompter.prompt(document)
        target = self.prompter.target(summary, self.max_target_length)
        segments = segment_ids(target.offsets, punctuation_cuts(summary) if cuts is None else cuts)
        ids, lead = prompt.ids, 0
        if self.prompter.is_causal:  # each position's label is the token after it
            ids, lead = prompt.ids + target.ids[:-1], len(prompt.ids) - 1
        return {
            "tokens": {"input_ids": ids},
            "length": len(ids),
            "prompt_length": len(prompt.ids),
            "labels": [IGNORED] * lead + target.ids,
            "segments": [-1] * lead + segments,
            "truncated_documents": prompt.truncated,
            "empty_documents": not document.strip(),
            "truncated_targets": target.truncated,
            "one_segment_targets": max(segments) < 1,
        }

    def counts(self, rows: Sequence[Encoded]) -> dict[str, float]:
        return {"examples": len(rows)} | {name: sum(column(rows, name)) for name in COUNTED}

    def collate(self, rows: Sequence[Encoded]) -> Batch:
        def padded(name: str, filler: int) -> Tensor:
            values = [torch.tensor(row[name]) for row in rows]
            matrix = pad_sequence(values, batch_first=True, padding_value=filler)
            return matrix.to(self.device, non_blocking=True)

        inputs = pad([row["tokens"] for row in rows], self.tokenizer.pad_token_id, self.device)
        labels = padded("labels", IGNORED)
        if not self.prompter.is_causal:
            inputs["decoder_input_ids"] = self._shifted(labels)
        lengths = torch.tensor([row["prompt_length"] for row in rows], device=self.device)
        in_prompt = (
            torch.arange(inputs["input_ids"].shape[1], device=self.device) < lengths[:, None]
        )
        return Batch(inputs, labels, in_prompt, padded("segments", -1), examples_of(rows))

    def _shifted(self, labels: Tensor) -> Tensor:
        """What the decoder reads: each target after a start token."""
        if hasattr(self.model, "prepare_decoder_input_ids_from_labels"):  # mBART has its own way
            return self.model.prepare_decoder_input_ids_from_labels(labels=labels)
        start = self.model.config.decoder_start_token_id
        shifted = functional.pad(labels[:, :-1], (1, 0), value=start)
        return shifted.masked_fill(shifted == IGNORED, self.tokenizer.pad_token_id)

    def forward(
        self, batch: Batch, delta: Tensor | None = None, *, hidden_states: bool = False
    ) -> Output:
        """An example's loss is the mean over its target tokens."""
        if hidden_states:
            raise TrainingError("A summariser shows no hidden_states; use Output.target_states.")
        # A GPU loses more by further, smaller passes than by padding.
        if self._packs and self.device.type == "cpu":
            return in_groups(batch, delta, self._forward)
        return self._forward(batch, delta)

    def _forward(self, batch: Batch, delta: Tensor | None) -> Output:
        fed: list[Tensor] = []

        def at_targets_only(_: Any, arguments: tuple[Tensor]) -> Tensor:
            # Logits for a long prompt would take more memory than all the layers together.
            fed.append(arguments[0][batch.positions])
            return fed[0][None]

        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(at_targets_only), self.running(delta):
            logits = self.model(**batch.inputs, use_cache=False).logits[0].to(self.dtype)
        per_token = functional.cross_entropy(
            self.counted(batch, logits), batch.labels[batch.positions], reduction="none"
        )
        return Output(batch.per_example(per_token), logits, target_states=fed[0].to(self.dtype))

    def output_layers(self) -> list[nn.Linear]:
        head = self.model.get_output_embeddings()
        return [layer for layer in head.modules() if isinstance(layer, nn.Linear)]

    def save(self, folder: Path) -> None:
        if hasattr(self.model, "peft_config"):
            save_adapters(self.model, folder)
        else:
            self.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)

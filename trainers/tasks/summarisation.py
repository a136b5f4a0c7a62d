"""Training a summariser: an encoder-decoder, or a decoder-only model with a prompt."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from evaluators.models.architectures import SHORTEST_LIMIT, input_limit, output_limit
from evaluators.models.hardware import on_host, uploaded
from evaluators.models.loading import (
    load_config,
    load_generator,
    load_tokenizer,
    with_float32_norms,
    without_progress_bars,
)
from evaluators.models.prompts import Prompter
from evaluators.models.tokens import pad
from evaluators.protocols import parts_of
from trainers.encoding import column
from trainers.errors import TrainingError
from trainers.examples import Example
from trainers.lora import made_trainable, save_adapters
from trainers.segments import punctuation_cuts, segment_ids
from trainers.settings import SUMMARISATION, TrainingSettings
from trainers.tasks.base import IGNORED, Batch, Encoded, Output, Task, examples_of, fitting
from trainers.tasks.packed import real_lengths

COUNTED = ("truncated_documents", "empty_documents", "truncated_targets", "one_segment_targets")
PASS_COST = 48
"""What one more pass through the model costs, in tokens."""
GPU_PASS_COST = 4 * 10**9
"""The same on a GPU, times the model's width squared: what it could compute during the launches."""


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
        config = load_config(path, trust_remote_code)
        bf16 = settings.uses_bf16(device, config.to_dict())
        options = {"allow_pickle": allow_pickle, "bf16": bf16 and settings.lora is not None}
        model = with_float32_norms(load_generator(path, trust_remote_code, **options))
        torch.manual_seed(seed)
        model, fresh = made_trainable(model, settings, set())
        tokenizer = load_tokenizer(path, trust_remote_code, config)
        return cls(model.to(device).train(), tokenizer, settings, fresh, bf16)

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        return [
            self._encode(parts_of(e.text)[0], str(e.label), e.cuts) | {"example": e}
            for e in examples
        ]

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
            return pad_sequence(values, batch_first=True, padding_value=filler)

        inputs = pad([row["tokens"] for row in rows], self.tokenizer.pad_token_id, self.device)
        labels, there = padded("labels", IGNORED), partial(uploaded, device=self.device)
        if not self.prompter.is_causal:
            inputs["decoder_input_ids"] = there(self._shifted(labels))
        lengths = torch.tensor([row["prompt_length"] for row in rows])
        in_prompt = torch.arange(inputs["input_ids"].shape[1]) < lengths[:, None]
        segments = there(padded("segments", -1))
        return Batch(inputs, there(labels), there(in_prompt), segments, examples_of(rows))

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
        if not self._packs:
            return self._forward(batch, delta)
        cost = PASS_COST if self.device.type == "cpu" else GPU_PASS_COST // self.hidden_size**2
        return in_groups(batch, delta, self._forward, cost)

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

    @without_progress_bars()
    def save(self, folder: Path) -> None:
        if hasattr(self.model, "peft_config"):
            save_adapters(self.model, folder)
        else:
            self.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)


def length_groups(lengths: Sequence[int], pass_cost: int = PASS_COST) -> list[list[int]]:
    """The grouping of the rows with the fewest tokens, padding and the cost of passes included."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    best: list[tuple[int, list[list[int]]]] = [(0, [])]
    for end, longest in enumerate(order, 1):
        best.append(
            min(
                (cost + (end - start) * lengths[longest] + pass_cost, [*groups, order[start:end]])
                for start, (cost, groups) in enumerate(best)
            )
        )
    return best[-1][1]


def in_groups(
    batch: Batch,
    delta: Tensor | None,
    forward: Callable[[Batch, Tensor | None], Output],
    pass_cost: int,
) -> Output:
    """What `forward` gives for the whole batch, apart from the draws of dropout."""
    lengths = real_lengths(batch.inputs["attention_mask"])
    is_per_token = delta is None or delta.shape[:2] == batch.mask.shape
    is_plain = batch.inputs.keys() <= {"input_ids", "attention_mask", "decoder_input_ids"}
    if (
        not (lengths and is_per_token and is_plain)
        or len(groups := length_groups(lengths, pass_cost)) == 1
    ):
        return forward(batch, delta)
    outputs, there = [], partial(uploaded, device=batch.labels.device)
    for rows in groups:
        width = max(lengths[row] for row in rows)
        own = None if delta is None else delta[there(torch.tensor(rows)), :width]
        outputs.append(forward(_trimmed(batch, rows, width), own))

    order = torch.tensor([row for rows in groups for row in rows])
    owners = order.repeat_interleave((on_host(batch.labels) != IGNORED).sum(1)[order])
    by_token = there(owners.argsort(stable=True))
    states = [output.target_states for output in outputs if output.target_states is not None]
    return Output(
        torch.cat([output.losses for output in outputs])[there(order.argsort())],
        torch.cat([output.logits for output in outputs])[by_token],
        target_states=torch.cat(states)[by_token],
    )


def _trimmed(batch: Batch, rows: list[int], width: int) -> Batch:
    def cut(values: Tensor, end: int) -> Tensor:
        return uploaded(on_host(values)[rows, :end], values.device)

    targets = width
    if "decoder_input_ids" in batch.inputs:
        targets = int((on_host(batch.labels)[rows] != IGNORED).any(0).nonzero().max()) + 1
    inputs = {
        name: cut(values, targets if name == "decoder_input_ids" else width)
        for name, values in batch.inputs.items()
    }
    return Batch(inputs, cut(batch.labels, targets), cut(batch.mask, width))

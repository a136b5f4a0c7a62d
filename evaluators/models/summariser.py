"""Generating text with a saved model."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from evaluators.models.architectures import SHORTEST_LIMIT, input_limit, word_embeddings_of
from evaluators.models.hardware import Batcher
from evaluators.models.loading import (
    ModelError,
    agree,
    load_writer,
    with_float32_norms,
    without_adapters,
)
from evaluators.models.prompts import Prompter, stop_thinking
from evaluators.models.thinking import after_thinking
from evaluators.models.tokens import pad
from evaluators.settings import Settings

TOKEN_SETTINGS = ("bos_token_id", "decoder_start_token_id", "forced_bos_token_id")
TOKENS_PER_DECODING = 400
"""On a CPU, the steps of one more batch take about as long as reading so many tokens."""


class Decoding(Settings):
    """How summaries are generated. A checkpoint's own generation settings are ignored."""

    not_in_key = frozenset({"batch_size"})
    not_in_key_at: ClassVar[dict[str, object]] = {"early_stopping": False}

    beams: int = Field(default=1, ge=1, description="1 is greedy.")
    max_new_tokens: int | None = Field(
        default=None, ge=1, description="If not set, a study fits it to the references."
    )
    min_new_tokens: int = Field(default=0, ge=0)
    no_repeat_ngram: int = Field(default=0, ge=0, description="0 allows any repetition.")
    length_penalty: float = Field(default=1.0, description="For beams: above 0 favours length.")
    batch_size: int = Field(default=16, ge=1, description="Halved when memory runs out.")
    early_stopping: bool = Field(
        default=False, description="For beams: stop once as many summaries as beams have ended."
    )

    @model_validator(mode="after")
    def _check_effect(self) -> Self:
        if self.max_new_tokens and self.min_new_tokens > self.max_new_tokens:
            raise ValueError("min_new_tokens is above max_new_tokens")
        for name, value in self.beam_settings().items():
            if self.beams == 1 and value != type(self).model_fields[name].default:
                raise ValueError(f"{name} has no effect with one beam")
        return self

    @property
    def longest(self) -> int:
        return self.max_new_tokens or max(SHORTEST_LIMIT, self.min_new_tokens)

    def beam_settings(self) -> dict[str, Any]:
        """Those that only a beam search reads, under transformers' names."""
        return {"length_penalty": self.length_penalty, "early_stopping": self.early_stopping}


class Output(NamedTuple):
    text: str
    ids: tuple[int, ...] = ()
    """As generated, with the end token if it came to one."""


class Summariser:
    """Texts → summaries, without sampling."""

    def __init__(
        self, model: Any, prompter: Prompter, decoding: Decoding, bf16: bool = False
    ) -> None:
        from transformers import GenerationConfig

        self.model, self.prompter, self.decoding = model.eval(), prompter, decoding
        self.bf16 = bf16
        # Of the checkpoint's own settings only the tokens stay; BART's, say, ask for four beams.
        own, tokenizer = model.generation_config, prompter.tokenizer
        listed = own.eos_token_id if isinstance(own.eos_token_id, list) else [own.eos_token_id]
        ends = sorted({tokenizer.eos_token_id, *listed} - {None})
        without_adapters(model).generation_config = GenerationConfig(
            eos_token_id=ends,
            pad_token_id=tokenizer.pad_token_id,
            **{name: getattr(own, name, None) for name in TOKEN_SETTINGS},
        )

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        max_length: int | None = None,
        instruction: str | None = None,
        decoding: Decoding | None = None,
        base: str | Path | None = None,
        bf16: bool = False,
        device: str = "cpu",
        allow_pickle: bool = False,
        trust_remote_code: bool = False,
    ) -> Self:
        """Load a checkpoint or Hub id. For adapters, `base` says where their model now is."""
        # Merging would round adapters into bfloat16.
        model, tokenizer = load_writer(
            path, base, False, trust_remote_code, allow_pickle=allow_pickle, bf16=bf16
        )
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=bf16):
            stop_thinking(with_float32_norms(model).to(device), tokenizer)
        decoding = decoding or Decoding()
        max_length = max_length or input_limit(model.config.to_dict(), decoding.longest)
        return cls(
            model, Prompter(tokenizer, model.config, max_length, instruction), decoding, bf16
        )

    def is_truncated(self, text: str) -> bool:
        """Whether the model reads only a part of the text."""
        return self.prompter.prompt(text).truncated

    def tokens_read(self, text: str) -> list[int]:
        """What the model gets to see of the document."""
        ids = self.prompter.prompt(text).ids
        return ids[self.prompter.document_span(ids, text)]

    @torch.no_grad()
    def attention(self, text: str, target: str) -> tuple[list[str], list[float]]:
        """The document's tokens, and the attention that each gets from all of the target's
        positions, teacher-forced: the mean over heads and layers."""
        prompter, device = self.prompter, self.model.device
        prompt = prompter.prompt(text).ids
        labels = prompter.target(target, self.decoding.longest + 1).ids
        inputs = {"input_ids": torch.tensor([prompt], device=device)}
        if prompter.is_causal:
            inputs["input_ids"] = torch.tensor([prompt + labels[:-1]], device=device)
        else:
            inputs["labels"] = torch.tensor([labels], device=device)
        kernel = self.model.config._attn_implementation
        self.model.set_attn_implementation("eager")  # fused kernels show no weights
        try:
            with self.precision():
                output = self.model(**inputs, output_attentions=True, use_cache=False)
        finally:
            self.model.set_attn_implementation(kernel)
        layers = output.attentions if prompter.is_causal else output.cross_attentions
        span = prompter.document_span(prompt, text)
        maps = torch.stack([layer[0, :, -len(labels) :, span].float() for layer in layers])
        tokens = prompter.tokenizer.convert_ids_to_tokens(prompt[span])
        return tokens, maps.mean((0, 1)).sum(0).tolist()

    def with_decoding(self, decoding: Decoding) -> Self:
        """The same model with other decoding settings."""
        other = copy.copy(self)
        other.decoding = decoding
        return other

    def summarise(self, texts: Sequence[str]) -> list[str]:
        """One summary for each text."""
        return [own.text for own in self.write([self.prompter.prompt(text).ids for text in texts])]

    def write(self, prompts: Sequence[Sequence[int]]) -> list[Output]:
        order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
        size = self.decoding.batch_size if len(prompts) < 2 or self._ignores_padding else 1
        batcher, ordered = Batcher(size), [list(prompts[index]) for index in order]
        groups = _of_like_length(ordered, size) if self.model.device.type == "cpu" else [ordered]
        written = [output for group in groups for output in batcher(self._generate, group)]
        outputs = dict(zip(order, written, strict=True))
        return [outputs[index] for index in range(len(prompts))]

    @cached_property
    def _ignores_padding(self) -> bool:
        """A recurrent model may read it, and a learnt prompt stands on the wrong side of it."""
        short = self.prompter.prompt("a").ids
        options = {
            "max_new_tokens": 2,
            "min_new_tokens": 2,
            "output_logits": True,
            "return_dict_in_generate": True,
        }
        long = self.prompter.prompt("a b c d e f g h").ids
        together, alone = (
            torch.stack(self._continued(prompts, **options).logits)[:, 0]
            for prompts in ([short, long], [short])
        )
        # In bfloat16 a near tie may change the first token, and so the logits after it.
        steps = 1 if self.bf16 else 2
        return agree(together[:steps], alone[:steps], self.bf16)

    def _generate(self, prompts: list[list[int]]) -> list[Output]:
        decoding, start = self.decoding, max(map(len, prompts)) if self.prompter.is_causal else 0
        generated = self._continued(
            prompts,
            num_beams=decoding.beams,
            max_new_tokens=decoding.longest,
            min_new_tokens=decoding.min_new_tokens,
            logits_processor=self._no_repeats(start),
            **(decoding.beam_settings() if decoding.beams > 1 else {}),
        )
        ends, outputs = self.model.generation_config.eos_token_id, []
        for ids in generated[:, start:].tolist():
            own = ids if self.prompter.is_causal else ids[1:]  # without the start token
            length = next((n for n, token in enumerate(own, 1) if token in ends), len(own))
            outputs.append(Output(self._summary(ids), tuple(own[:length])))
        return outputs

    @torch.no_grad()
    def _continued(self, prompts: list[list[int]], **options: Any) -> Any:
        pad_id = self.prompter.tokenizer.pad_token_id
        rows = [{"input_ids": ids} for ids in prompts]
        inputs = pad(rows, pad_id, self.model.device, left=self.prompter.is_causal)
        with self.precision():
            return self.model.generate(**inputs, do_sample=False, use_cache=True, **options)

    def _summary(self, ids: list[int]) -> str:
        tokenizer = self.prompter.tokenizer
        decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
        whole = decode(ids)  # the marks around thinking may be special tokens
        if (answer := after_thinking(whole)) != whole:
            if not answer:
                raise ModelError(
                    "The model thinks before it writes, and was cut off while doing so. Raise "
                    "decoding.max_new_tokens."
                )
            ids = tokenizer.encode(answer, add_special_tokens=False)
        return decode(ids, skip_special_tokens=True).strip()

    @contextmanager
    def precision(self) -> Iterator[None]:
        """As in training: the residual stream stays in float32."""
        whole = without_adapters(self.model)
        with (
            whole.register_forward_pre_hook(keep_cache_in_bf16, with_kwargs=True)
            if self.bf16
            else nullcontext(),
            torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.bf16),
            word_embeddings_of(self.model).register_forward_hook(
                lambda _, __, words: words.float()
            ),
        ):
            yield

    def _no_repeats(self, start: int) -> Any:
        """transformers' own setting would also forbid a causal model to quote its prompt."""
        from transformers import LogitsProcessorList

        if not (size := self.decoding.no_repeat_ngram):
            return LogitsProcessorList()
        return LogitsProcessorList(
            [lambda ids, scores: without_repeats(ids[:, start:], scores, size)]
        )


def _of_like_length(prompts: list[list[int]], size: int) -> Iterator[list[list[int]]]:
    """Batches of prompts that come longest first. One ends early where padding the rest of it
    would cost more than decoding once more."""
    while batch := prompts[:size]:
        spare = ((len(batch[0]) - len(own)) * (len(batch) - n) for n, own in enumerate(batch))
        end = next((n for n, tokens in enumerate(spare) if tokens > TOKENS_PER_DECODING), size)
        yield batch[:end]
        prompts = prompts[end:]


def without_repeats(tokens: Tensor, scores: Tensor, size: int) -> Tensor:
    """The scores, at −∞ for each token that would repeat an n-gram of this size in its row.

    transformers does this row by row on the host, and waits for the device twice in each.
    """
    length = tokens.shape[1]
    if length < size:
        return scores
    ngrams = tokens.unfold(1, size, 1)
    begins_alike = (ngrams[..., :-1] == tokens[:, None, length - size + 1 :]).all(-1)
    repeats = torch.zeros_like(scores).scatter_add_(1, ngrams[..., -1], begins_alike.to(scores))
    return scores.masked_fill(repeats > 0, -torch.inf)


def keep_cache_in_bf16(model: Any, arguments: Any, options: dict[str, Any]) -> None:
    """A forward pre-hook. Rotating the keys makes them float32, and the values follow, though
    autocast rounds both for attention. A model with another kind of cache keeps it."""
    plain, rounding = _caches()
    for value in options.values():  # the cache's name differs between releases
        if type(value) is plain:
            value.__class__ = rounding


@cache
def _caches() -> tuple[type, type]:
    from transformers import DynamicCache

    class Bf16Cache(DynamicCache):
        def update(self, keys: Tensor, values: Tensor, *more: Any, **options: Any) -> Any:
            return super().update(keys.bfloat16(), values.bfloat16(), *more, **options)

    return DynamicCache, Bf16Cache

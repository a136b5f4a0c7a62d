"""Generating summaries with a saved model."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Self

import torch

from trainers.lora import base_of
from trainers.settings import Decoding
from trainers.tasks.architectures import input_limit, word_embeddings_of
from trainers.tasks.generation import keep_cache_in_bf16, without_repeats
from trainers.tasks.prompts import Prompter
from trainers.tasks.summarisation import load_generator
from trainers.tasks.tokens import load_tokenizer

TOKEN_SETTINGS = ("bos_token_id", "decoder_start_token_id", "forced_bos_token_id")


class Summariser:
    """Texts → summaries, without sampling."""

    def __init__(
        self, model: Any, prompter: Prompter, decoding: Decoding, bf16: bool = False
    ) -> None:
        from transformers import GenerationConfig

        self.model, self.prompter, self.decoding = model.eval(), prompter, decoding
        self._bf16 = bf16
        # Of the checkpoint's own settings only the tokens stay; BART's, say, ask for four beams.
        own, tokenizer = model.generation_config, prompter.tokenizer
        listed = own.eos_token_id if isinstance(own.eos_token_id, list) else [own.eos_token_id]
        ends = sorted({tokenizer.eos_token_id, *listed} - {None})
        getattr(model, "get_base_model", lambda: model)().generation_config = GenerationConfig(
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
        trained_on = base_of(path)
        source = path if trained_on is None else base or trained_on
        model = load_generator(source, bf16, allow_pickle, trust_remote_code)
        if trained_on is not None:
            from peft import PeftModel

            model = PeftModel.from_pretrained(model, path)  # merging would round them into bfloat16
        decoding = decoding or Decoding()
        max_length = max_length or input_limit(model.config.to_dict(), decoding.longest)
        prompter = Prompter(
            load_tokenizer(source, trust_remote_code), model.config, max_length, instruction
        )
        return cls(model.to(device), prompter, decoding, bf16)

    def is_truncated(self, text: str) -> bool:
        """Whether the model reads only a part of the text."""
        return self.prompter.prompt(text).truncated

    def tokens_read(self, text: str) -> list[int]:
        """What the model gets to see of the document."""
        ids = self.prompter.prompt(text).ids
        return ids[self.prompter.document_span(ids)]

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
            with self._precision():
                output = self.model(**inputs, output_attentions=True, use_cache=False)
        finally:
            self.model.set_attn_implementation(kernel)
        layers = output.attentions if prompter.is_causal else output.cross_attentions
        span = prompter.document_span(prompt)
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
        prompts = [self.prompter.prompt(text).ids for text in texts]
        order = sorted(range(len(texts)), key=lambda index: -len(prompts[index]))
        summaries: dict[int, str] = {}
        size = self.decoding.batch_size
        while chosen := order[len(summaries) : len(summaries) + size]:
            try:
                summaries.update(
                    zip(chosen, self._generate([prompts[i] for i in chosen]), strict=True)
                )
            except torch.OutOfMemoryError:
                if len(chosen) == 1:
                    raise
                size = len(chosen) // 2
        return [summaries[index] for index in range(len(texts))]

    @torch.no_grad()
    def _generate(self, prompts: list[list[int]]) -> list[str]:
        tokenizer, decoding, is_causal = (
            self.prompter.tokenizer,
            self.decoding,
            self.prompter.is_causal,
        )
        side = "left" if is_causal else "right"
        inputs = tokenizer.pad({"input_ids": prompts}, padding_side=side, return_tensors="pt")
        device, start = self.model.device, inputs["input_ids"].shape[1] if is_causal else 0
        with self._precision():
            generated = self.model.generate(
                input_ids=inputs["input_ids"].to(device),
                attention_mask=inputs["attention_mask"].to(device),
                do_sample=False,
                use_cache=True,
                num_beams=decoding.beams,
                max_new_tokens=decoding.longest,
                min_new_tokens=decoding.min_new_tokens,
                logits_processor=self._no_repeats(start),
                **(decoding.beam_settings() if decoding.beams > 1 else {}),
            )
        texts = tokenizer.batch_decode(
            generated[:, start:], skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return [text.strip() for text in texts]

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """As in training: the residual stream stays in float32."""
        whole = getattr(self.model, "get_base_model", lambda: self.model)()
        with (
            whole.register_forward_pre_hook(keep_cache_in_bf16, with_kwargs=True)
            if self._bf16
            else nullcontext(),
            torch.autocast(self.model.device.type, torch.bfloat16, enabled=self._bf16),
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

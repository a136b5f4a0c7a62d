"""A language model as a classifier: a class scores the likelihood of its answers."""

import copy
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, permutations, takewhile
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from evaluators.llms.answers import Answers, AnswerWords
from evaluators.llms.completions import LOWEST
from evaluators.models.architectures import token_limit
from evaluators.models.loading import agree, learns_prompt, load_writer
from evaluators.models.prompts import Prompt, render_chat, shortened, stop_thinking
from evaluators.models.tokens import common_length, token_offsets
from evaluators.protocols import CHOICES, Text, fields_of, parts_of

Ids = tuple[int, ...]
SPARE_POSITIONS = 8
"""Tokens can merge or part where the input meets the prompt."""
PLAIN_CACHES = {"DynamicLayer", "DynamicSlidingWindowLayer"}
TOKENS_PER_PASS = {"cpu": 2048, "cuda": 16384}
WORTH_SHARING = 12
"""Prompts that begin alike for so many further tokens get a batch and a cache of their own."""


class PromptTokens:
    """`max_length` limits the input alone, so the prompt and the chat template stay whole."""

    def __init__(
        self,
        tokenizer: Any,
        is_causal: bool,
        prompt: str,
        system: str | None,
        max_length: int | None,
    ) -> None:
        self._tokenizer, self._is_causal, self.max_length = tokenizer, is_causal, max_length
        self._opening: list[int] = []
        self._closing: list[int] = []
        if tokenizer.chat_template:
            template, self._before_answer = render_chat(tokenizer, prompt, system)
        else:
            # A space at the end belongs to the answer's first token.
            template = (f"{system}\n\n{prompt}" if system else prompt).rstrip(" ")
            self._before_answer = "" if template.endswith("\n") else " "
            self._opening, self._closing = _special_tokens_around(tokenizer)
            self._closing = [] if is_causal else self._closing
        self._prompt = Prompt(template)
        self.takes_pairs = self._prompt.takes_pairs
        controls = [
            re.escape(token.content)
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or token.content.startswith("<")
        ]
        self._control_token = re.compile("|".join(controls) or "(?!)")

    @property
    def prefix(self) -> Ids:
        """What stands before the input, less the last token, which may merge with the input."""
        return (*self._opening, *self._encode(self._prompt.parts[0])[:-1])

    def room(self, positions: int) -> int:
        """About the longest input with which the filled prompt has at most so many tokens."""
        placeholders = self._prompt.parts[1::2]
        fixed = self._opening + self._encode(self._prompt.fill(["", ""])) + self._closing
        return (positions - len(fixed)) // max(map(placeholders.count, placeholders))

    def of_input(self, text: Text) -> list[int]:
        """What the model reads of the input itself."""
        own = self._fields(text)[: len(parts_of(text))]
        return [token for field in own for token in self._encode(field)]

    def is_truncated(self, text: Text) -> bool:
        return self._fields(text) != self._prompt.fields(text)

    def of_prompt(self, text: Text) -> Ids:
        parts = self._prompt.filled_parts(self._fields(text))
        # A control token that the input spells out is tokenised in two halves, so it stays text.
        cuts, offset = [0], 0
        for number, part in enumerate(parts):
            if number % 2:
                cuts += [offset + m.start() + 1 for m in self._control_token.finditer(part)]
            offset += len(part)
        whole = "".join(parts)
        pieces = (self._encode(whole[start:end]) for start, end in pairwise([*cuts, offset]))
        ids = (*self._opening, *(token for piece in pieces for token in piece), *self._closing)
        return ids or (self._tokenizer.eos_token_id,)

    def of_answers(self, answers: Answers) -> list[list[Ids]]:
        """For each class, token sequences of which none begins another."""
        spelt = [{self._of_answer(word): word for word in words} for words in answers.words]
        for first, second in permutations(spelt, 2):
            for ids, other in ((a, b) for a in first for b in second if b[: len(a)] == a):
                raise ValueError(
                    f"To this model the answer {second[other]!r} begins with {first[ids]!r}, so it "
                    "could never be the likelier one. Choose other words."
                )
        return [
            [ids for ids in options if not any(ids[:n] in options for n in range(len(ids)))]
            for options in spelt
        ]

    def _of_answer(self, word: str) -> Ids:
        if self._is_causal:
            # In its context, since many tokenizers add a space at the start of a text.
            context = self._prompt.fill(["text", "text"])
            before, whole = map(self._encode, (context, context + self._before_answer + word))
            is_clean_cut = whole[: len(before)] == before
            ids = whole[len(before) :] if is_clean_cut else self._encode(self._before_answer + word)
        else:
            ids = self._opening + self._encode(word)
        unknown = self._tokenizer.unk_token_id
        if not ids or unknown in ids[0 if self._is_causal else len(self._opening) :]:
            raise ValueError(f"This model cannot write the answer {word!r}. Choose another word.")
        return tuple(ids)

    def _fields(self, text: Text) -> list[str]:
        fields = self._prompt.fields(text)
        if self.max_length is None:
            return fields
        ends = [[end for _, end in token_offsets(self._tokenizer, field)[1]] for field in fields]
        return shortened(fields, ends, self.max_length)

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)


def _special_tokens_around(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Those that the tokenizer adds before and after a text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    ids, mask = encoded["input_ids"], encoded["special_tokens_mask"]
    before, after = (len(list(takewhile(bool, side))) for side in (mask, mask[::-1]))
    return ids[:before], ids[len(ids) - after :]


class PromptedClassifier:
    """Decoder-only or encoder-decoder. It puts the model in evaluation mode.

    `logits` are the log-probabilities that the reply begins with one of each class's answers. They
    are not normalised, so their exponentials add up to the share that the answers take.
    """

    gives = "scores"
    deterministic = True

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        prompt: str,
        answers: AnswerWords,
        *,
        system: str | None = None,
        max_length: int | None = None,
        share_prefix: bool = True,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        """`max_length` counts the input's tokens, and is otherwise all that the model's positions
        allow. `heartbeat` is called after each batch."""
        self.model, self.classes, self._heartbeat = model.eval(), list(answers), heartbeat
        self._is_causal = not model.config.is_encoder_decoder
        self._tokens = PromptTokens(tokenizer, self._is_causal, prompt, system, max_length)
        self._answers = self._tokens.of_answers(Answers(answers))
        # A stem is an answer less its last token. One pass serves all the stems that begin it.
        stems = {ids[:-1] for options in self._answers for ids in options}
        self._stems = sorted(s for s in stems if not any(o != s == o[: len(s)] for o in stems))
        self._fit_positions(max_length)
        self._prefix, self._prefix_cache = self._tokens.prefix, None
        self.shares_prefix, self._is_plain = self._is_causal and share_prefix, False
        if learns_prompt(model) or not self._shortcuts_hold():
            self._is_plain, self.shares_prefix, self._prefix_cache = True, False, None

    @classmethod
    def load(
        cls,
        path: str | Path,
        prompt: str,
        answers: AnswerWords,
        *,
        adapters: str | Path | None = None,
        device: str = "cpu",
        bf16: bool = False,
        allow_pickle: bool = False,
        trust_remote_code: bool = False,
        **options: Any,
    ) -> Self:
        """From a folder or a Hub id. The other options are the constructor's."""
        reading: dict[str, Any] = {"allow_pickle": allow_pickle, "bf16": bf16}
        model, tokenizer = load_writer(
            adapters or path, path if adapters else None, True, trust_remote_code, **reading
        )
        stop_thinking(model.to(device).requires_grad_(False), tokenizer)
        return cls(model, tokenizer, prompt, answers, **options)

    def tokens_read(self, text: Text) -> list[int]:
        return self._tokens.of_input(text)

    def is_truncated(self, text: Text) -> bool:
        return self._tokens.is_truncated(text)

    @torch.no_grad()
    def logits(self, texts: Sequence[Text]) -> Tensor:
        prompts = [self._tokens.of_prompt(text) for text in texts]
        rows: dict[Ids, Tensor] = {}
        for batch in self._batches(prompts):
            rows.update(zip(batch, self._class_scores(batch), strict=True))
            self._heartbeat()
        if not prompts:
            return torch.empty(0, len(self.classes))
        logits = torch.stack([rows[ids] for ids in prompts])
        for row, text in zip(logits, texts, strict=True):  # a question may have fewer choices
            row[len(fields_of(text).get(CHOICES, self.classes)) :] = LOWEST
        return logits

    def _batches(self, prompts: Sequence[Ids]) -> Iterator[list[Ids]]:
        """Each has prompts of one length, so that nothing is padded."""
        groups = defaultdict(list)
        for ids in dict.fromkeys(prompts):
            groups[len(ids), self._has_prefix(ids)].append(ids)
        limit = TOKENS_PER_PASS.get(self.model.device.type, TOKENS_PER_PASS["cpu"])
        for (length, _), group in groups.items():
            for family in self._families(group):
                size = max(1, limit // (length - self._shared(family)))
                yield from (family[start : start + size] for start in range(0, len(family), size))

    def _families(self, prompts: list[Ids]) -> list[list[Ids]]:
        """Such as the orders of one question's choices. Those without kin stay together."""
        kin = defaultdict(list)
        for ids in sorted(prompts) if self.shares_prefix else prompts:
            kin[ids[: len(self._prefix) + WORTH_SHARING] if self.shares_prefix else ()].append(ids)
        return [
            *(own for own in kin.values() if own[1:]),
            [o[0] for o in kin.values() if not o[1:]],
        ]

    def _shared(self, prompts: list[Ids]) -> int:
        """The length of their common beginning, if it is worth a pass of its own."""
        if len(prompts) < 2 or not self.shares_prefix:
            return 0
        length = common_length([ids[:-1] for ids in prompts])
        return length if length >= len(self._prefix) + WORTH_SHARING else 0

    def _has_prefix(self, ids: Ids) -> bool:
        shared = len(self._prefix)
        return self._prefix_cache is not None and len(ids) > shared and ids[:shared] == self._prefix

    @torch.no_grad()
    def _shortcuts_hold(self) -> bool:
        """Whether they give the model's own logits, on two prompts of one length."""
        pair = self._tokens.takes_pairs
        ids = self._tokens.of_prompt(("a b c", "d e") if pair else "a b c")
        prompts = [ids[:-1] + options[0][-1:] for options in self._answers[:2]]
        expected = torch.cat(list(self._plainly(prompts)), 1)
        try:
            self.shares_prefix = self.shares_prefix and self._has_plain_cache()
            if self.shares_prefix and self._prefix:
                self._prefix_cache = self._forward([self._prefix], 1, None)[1]
            found = torch.cat(list(self._quickly(prompts)), 1)
        except Exception:  # each architecture fails in its own way
            return False
        return agree(found, expected, self.model.dtype != torch.float32)

    def _quickly(self, prompts: list[Ids]) -> Iterator[Tensor]:
        return self._after_decoder(prompts) if self._is_causal else self._after_encoder(prompts)

    def _plainly(self, prompts: list[Ids]) -> Iterator[Tensor]:
        """The model's own forward pass over the whole of each prompt and stem."""
        for stem in self._stems:
            ids = self._tensor([each + stem for each in prompts] if self._is_causal else prompts)
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
            if not self._is_causal:
                start = self.model.generation_config.decoder_start_token_id
                inputs["decoder_input_ids"] = self._tensor([(start, *stem)] * len(prompts))
            yield self.model(**inputs, use_cache=False).logits[:, -len(stem) - 1 :]

    def _class_scores(self, prompts: list[Ids]) -> Tensor:
        continued = self._plainly if self._is_plain else self._quickly
        likelihoods: dict[Ids, Tensor] = {}
        for stem, logits in zip(self._stems, continued(prompts), strict=True):
            log_probabilities = logits.float().log_softmax(-1)
            for ids in (ids for options in self._answers for ids in options):
                if ids[:-1] == stem[: len(ids) - 1]:
                    steps = log_probabilities[:, list(range(len(ids))), list(ids)]
                    likelihoods[ids] = steps.sum(1)
        by_class = (torch.stack([likelihoods[ids] for ids in options]) for options in self._answers)
        return torch.stack([options.logsumexp(0) for options in by_class], 1).cpu()

    def _after_encoder(self, prompts: list[Ids]) -> Iterator[Tensor]:
        """For each stem, the logits of the reply's first token and of the one after each of its."""
        encoded = self.model.get_encoder()(input_ids=self._tensor(prompts))
        start = self.model.generation_config.decoder_start_token_id
        for stem in self._stems:
            reply = self._tensor([(start, *stem)] * len(prompts))
            output = self.model(encoder_outputs=encoded, decoder_input_ids=reply, use_cache=False)
            yield output.logits

    def _after_decoder(self, prompts: list[Ids]) -> Iterator[Tensor]:
        """The same for a decoder-only model."""
        cache: Any = None
        done = len(self._prefix) if self._has_prefix(prompts[0]) else 0
        if done:
            cache = copy.deepcopy(self._prefix_cache)
        if shared := self._shared(prompts):
            cache, done = self._forward([prompts[0][done:shared]], 1, cache)[1], shared
        if done:
            prompts = [ids[done:] for ids in prompts]
            cache.batch_repeat_interleave(len(prompts))
        if len(self._stems) == 1 or not self.shares_prefix:
            for stem in self._stems:
                yield self._forward([ids + stem for ids in prompts], len(stem) + 1, cache)[0]
            return
        first, cache = self._forward(prompts, 1, cache)
        for stem in self._stems:
            later, _ = self._forward([stem] * len(prompts), len(stem), copy.deepcopy(cache))
            yield torch.cat([first, later], 1)

    @torch.no_grad()
    def _forward(self, rows: Sequence[Ids], positions: int, cache: Any) -> tuple[Tensor, Any]:
        """The logits at the last few positions, and the cache, which this extends."""
        caching = {"past_key_values": cache} if self.shares_prefix else {}
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, states: states[0][:, -positions:]):
            output = self.model(self._tensor(rows), use_cache=self.shares_prefix, **caching)
        return output.logits[:, -positions:], output.get("past_key_values")

    @torch.no_grad()
    def _has_plain_cache(self) -> bool:
        """The state of a recurrent or hybrid model cannot be repeated for a batch."""
        output = self.model(self._tensor([self._answers[0][0]]), use_cache=True)
        layers = getattr(output.get("past_key_values"), "layers", None)
        return bool(layers) and {type(layer).__name__ for layer in layers or ()} <= PLAIN_CACHES

    def _tensor(self, rows: Sequence[Ids]) -> Tensor:
        return torch.tensor(rows, device=self.model.device)

    def _fit_positions(self, max_length: int | None) -> None:
        if not (positions := token_limit(self.model.config.to_dict())):
            return
        room = self._tokens.room(positions - (max(map(len, self._stems)) if self._is_causal else 0))
        self._tokens.max_length = max_length or max(room - SPARE_POSITIONS, 1)
        if room < self._tokens.max_length:
            raise ValueError(
                f"The model has {positions} positions, and the prompt leaves {max(room, 0)} "
                "for the input. Shorten the prompt, or lower max_length."
            )

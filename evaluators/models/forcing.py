"""Forcing a model through an output that it has written, on other prompts, without generating.

If each token of the output leads all others, greedy decoding gives that output again. The first
token that does not is where it departs.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evaluators.models.architectures import word_embeddings_of
from evaluators.models.hardware import Batcher
from evaluators.models.loading import agree, learns_prompt
from evaluators.models.summariser import Summariser
from evaluators.models.tokens import common_length, pad

Ids = tuple[int, ...]
Pair = tuple[Ids, Ids]
"""A prompt, and the output to force."""
ALLOWANCE = 1e-3
"""A smaller lead may be lost in float32, since generating rounds otherwise than one whole pass."""


class Forced(NamedTuple):
    likelihood: float
    """The output's log-probability."""
    departure: tuple[int, int] | None
    """The first place where another token may win, and that token. None if there is none."""


class Forcer:
    def __init__(self, summariser: Summariser) -> None:
        self._summariser, self._model = summariser, summariser.model
        self._is_causal = summariser.prompter.is_causal
        self._batcher = Batcher(summariser.decoding.batch_size)

    @property
    def can_prove(self) -> bool:
        """Banning tokens does no harm: the output was generated under the same bans."""
        return self._summariser.decoding.beams == 1 and not self._summariser.bf16

    @torch.no_grad()
    def __call__(self, pairs: Sequence[Pair]) -> list[Forced]:
        ordered = sorted(pairs)  # neighbours then share the longest beginnings
        found = dict(zip(ordered, self._batcher(self._force, ordered), strict=True))
        return [found[pair] for pair in pairs]

    @torch.enable_grad()
    def saliency(self, prompt: Ids, output: Ids) -> list[float]:
        """For each token of the prompt, the norm of the gradient of the output's likelihood."""
        words: list[Tensor] = []

        def keep(_: Any, __: Any, embedded: Tensor) -> Tensor:
            words.append(embedded.detach().float().requires_grad_())
            return words[-1]

        with word_embeddings_of(self._model).register_forward_hook(keep):
            (logits,) = self._logits([(prompt, output)], shares=False)
        likelihood = logits.log_softmax(-1)[range(len(output)), output].sum()
        (gradient,) = torch.autograd.grad(likelihood, words[0])
        return gradient.reshape(-1, gradient.shape[-1])[: len(prompt)].norm(dim=-1).tolist()

    def _force(self, pairs: Sequence[Pair]) -> list[Forced]:
        results = []
        for (_, output), logits in zip(
            pairs, self._logits(pairs, self._shares_prefix), strict=True
        ):
            own = torch.tensor(output, device=logits.device)[:, None]
            likelihood = logits.log_softmax(-1).gather(1, own).sum().item()
            rival, token = logits.scatter(1, own, -torch.inf).max(1)
            close = (~(logits.gather(1, own)[:, 0] - rival > ALLOWANCE)).nonzero()[:1, 0].tolist()
            results.append(Forced(likelihood, (close[0], int(token[close[0]])) if close else None))
        return results

    @cached_property
    def _shares_prefix(self) -> bool:
        """Whether one cache of the common beginning gives the model's own logits."""
        if not self._is_causal or learns_prompt(self._model):
            return False
        ids = tuple(self._summariser.prompter.prompt("a b c d").ids)
        pairs = [(ids, ids[:2]), ((*ids[:-1], ids[0], ids[-1]), ids[1:2])]
        try:
            shared, plain = (torch.cat(self._logits(pairs, shares)) for shares in (True, False))
        except Exception:  # a recurrent model's state cannot be repeated for a batch
            return False
        return agree(shared, plain, self._summariser.bf16)

    def _logits(self, pairs: Sequence[Pair], shares: bool) -> tuple[Tensor, ...]:
        """For each pair, a row for each token of its output."""
        model, pad_id = self._model, self._summariser.prompter.tokenizer.pad_token_id

        def padded(rows: Sequence[Ids]) -> dict[str, Tensor]:
            return pad([{"input_ids": list(row)} for row in rows], pad_id, model.device)

        inputs: dict[str, Any] = {"use_cache": False}
        with self._summariser.precision():
            if self._is_causal:  # no token sees the padding after it, so that needs no mask
                common = common_length([prompt[:-1] for prompt, _ in pairs]) * shares
                if common:
                    inputs = {"past_key_values": self._cache(pairs[0][0][:common], len(pairs))}
                rows = [prompt[common:] + output[:-1] for prompt, output in pairs]
                inputs["input_ids"] = padded(rows)["input_ids"]
                ends = [*map(len, rows)]
            else:
                start = model.generation_config.decoder_start_token_id
                replies = padded([(start, *output[:-1]) for _, output in pairs])["input_ids"]
                inputs |= padded([prompt for prompt, _ in pairs]) | {"decoder_input_ids": replies}
                ends = [len(output) for _, output in pairs]
            sizes, width = [len(output) for _, output in pairs], max(ends)
            # Counted from the end, since a learnt prompt adds places at the start.
            spans = [
                range(end - size - width, end - width)
                for end, size in zip(ends, sizes, strict=True)
            ]
            owners = [row for row, span in enumerate(spans) for _ in span]
            places = [place for span in spans for place in span]
            head = model.get_output_embeddings()
            with head.register_forward_pre_hook(lambda _, fed: fed[0][owners, places][None]):
                return model(**inputs).logits[0].float().split(sizes)

    def _cache(self, prefix: Ids, rows: int) -> Any:
        ids, head = (
            torch.tensor([prefix], device=self._model.device),
            self._model.get_output_embeddings(),
        )
        with head.register_forward_pre_hook(lambda _, fed: fed[0][:, -1:]):
            cache = self._model(input_ids=ids, use_cache=True).past_key_values
        cache.batch_repeat_interleave(rows)
        return cache

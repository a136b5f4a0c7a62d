"""A BERT-family classifier's training pass on packed rows.

It calls the model's own modules, so the weights, adapters and gradients are those of the padded
pass, to any order. The last layer computes only the first tokens, which are all that a head reads.

Krell et al., "Efficient Sequence Packing without Cross-contamination", 2021, pack a whole dataset.
Here each batch is packed on its own, so it keeps its examples.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from evaluators.models.hardware import cpu_has_bf16, on_host, uploaded
from evaluators.models.layouts import EncoderLayout, LayerParts, embed, is_unaltered
from evaluators.models.loading import without_adapters
from trainers.dropout import KeptMasks

ROW_COUNTS_TRIED = 12
FILLER = -1
INPUTS = {"input_ids", "token_type_ids", "attention_mask"}
LEVELS = 2**16
FIXED_WIDTH, FIXED_TEXTS = 128, 16
"""On a GPU, the least tokens and the most texts in a row."""


@dataclass(frozen=True)
class Packing:
    """A place is an index into a tensor of (rows, tokens, …) whose first two axes are flattened."""

    sources: Tensor
    """(rows, width): for each packed place, the place in the padded batch that fills it."""
    owners: Tensor
    """(rows, width): the text that each packed place belongs to, or `FILLER`."""
    starts: Tensor
    """(rows, most texts in a row): the packed places of the first tokens; spare ones repeat one."""
    order: Tensor
    """(texts,): each text's place among the `starts`."""
    targets: Tensor
    """(texts, padded length): each token's packed place. Padding has that of the first token."""

    @classmethod
    def of(cls, lengths: Sequence[int], padded: int, hidden: int, device: torch.device) -> Self:
        """For texts of these lengths, padded to `padded` tokens, in a model `hidden` wide."""
        arrays = _indices(tuple(lengths), padded, hidden, device.type != "cpu")
        joined = torch.from_numpy(np.concatenate([array.ravel() for array in arrays]))
        parts = uploaded(joined, device).split([array.size for array in arrays])
        return cls(*(part.view(array.shape) for part, array in zip(parts, arrays, strict=True)))

    def mask(self, dtype: torch.dtype, first_only: bool = False) -> Tensor:
        """To add to attention's scores: a token sees its own text, and fillers see each other."""
        readers = take(self.owners, self.starts) if first_only else self.owners
        is_foreign = readers[:, None, :, None] != self.owners[:, None, None, :]
        return torch.zeros_like(is_foreign, dtype=dtype).masked_fill_(is_foreign, -torch.inf)


def take(values: Tensor, places: Tensor) -> Tensor:
    return values.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)


def real_lengths(mask: Tensor) -> list[int] | None:
    """None unless each row is some ones and then only zeros."""
    seen = on_host(mask)
    lengths = seen.count_nonzero(-1)
    if seen.ndim != 2 or mask.requires_grad or not lengths.all():
        return None
    is_usual = (seen == (torch.arange(seen.shape[1]) < lengths[:, None])).all()
    return lengths.tolist() if is_usual else None


def best_rows(lengths: Sequence[int], hidden: int) -> list[list[int]]:
    """Which texts share each row. Longer rows are filled more evenly, but attend to more."""

    def cost(rows: list[list[int]]) -> float:
        width = max(sum(lengths[text] for text in row) for row in rows)
        return len(rows) * width * (1 + width / (2 * hidden))

    full = sum(lengths) // max(lengths)
    spread = np.geomspace(max(1, full // 2), len(lengths), ROW_COUNTS_TRIED).round().astype(int)
    counts = sorted({*spread.tolist(), full, min(full + 1, len(lengths))}, reverse=True)
    return min((_balanced(lengths, count) for count in counts), key=cost)


def fixed_width(longest: int) -> int:
    return max(FIXED_WIDTH, 1 << (longest - 1).bit_length())


def fixed_rows(lengths: Sequence[int], width: int) -> list[list[int]]:
    """Rows that fit the width, in a number with at most three significant bits."""
    count = max(-(-sum(lengths) // width), -(-len(lengths) // FIXED_TEXTS))
    while True:
        count += -count % (1 << max(count.bit_length() - 3, 0))
        rows = _balanced(lengths, count)
        if all(len(r) <= FIXED_TEXTS and sum(lengths[n] for n in r) <= width for r in rows):
            return rows
        count += 1


def _balanced(lengths: Sequence[int], count: int) -> list[list[int]]:
    """From the longest text down, each joins the emptiest row."""
    rows: list[list[int]] = [[] for _ in range(count)]
    filled = [(0, row) for row in range(count)]
    for text in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        tokens, row = filled[0]
        rows[row].append(text)
        heapq.heapreplace(filled, (tokens + lengths[text], row))
    return rows


@lru_cache(maxsize=8)
def _indices(
    lengths: tuple[int, ...], padded: int, hidden: int, is_fixed: bool
) -> tuple[np.ndarray, ...]:
    """Fixed shapes come from a small set, since a GPU tunes and captures its work for each."""
    if is_fixed:
        width, most = fixed_width(padded), FIXED_TEXTS
        rows = fixed_rows(lengths, width)
    else:
        rows = best_rows(lengths, hidden)
        width, most = max(sum(lengths[text] for text in row) for row in rows), max(map(len, rows))
    # A filler copies a real token. Nothing reads it, so it adds nothing to any gradient.
    sources = np.zeros((len(rows), width), np.int64)
    owners = np.full_like(sources, FILLER)
    starts = np.repeat(np.arange(len(rows), dtype=np.int64)[:, None] * width, most, 1)
    order = np.empty(len(lengths), np.int64)
    targets = np.empty((len(lengths), padded), np.int64)
    for number, row in enumerate(rows):
        start = 0
        for position, text in enumerate(row):
            tokens = np.arange(lengths[text])
            sources[number, start + tokens] = text * padded + tokens
            owners[number, start + tokens] = text
            starts[number, position] = targets[text] = number * width + start
            targets[text, tokens] += tokens
            order[text] = number * most + position
            start += lengths[text]
    return sources, owners, starts, order, targets


class Result(NamedTuple):
    """As transformers gives it, except that the layers' states are zero on padding."""

    logits: Tensor
    hidden_states: tuple[Tensor, ...]


class PackedPass:
    def __init__(self, model: Any, layout: EncoderLayout) -> None:
        self.whole, self._layout = model, layout
        self._model = without_adapters(model)
        self._modules: list[nn.Module] = []
        self._seen: list[tuple[Any, ...]] | None = None

    def _inspect(self) -> None:
        """Walking the model takes as long as a tenth of a step, so only after it has changed."""
        if self._seen != [*map(_wiring, self._modules)]:
            self._modules, body = list(self.whole.modules()), self._model.base_model
            self._seen = [*map(_wiring, self._modules)]
            self._is_unaltered = is_unaltered(self.whole, apart_from=body.embeddings)
            self._layers = self._layout.layers_of(self._model) if self._is_unaltered else []
            self._recomputes = any(vars(m).get("gradient_checkpointing") for m in self._modules)

    def packing(self, inputs: Mapping[str, Tensor]) -> Packing | None:
        """None where a plug-in has changed the model or the batch in a way that this would miss."""
        mask, model = inputs.get("attention_mask"), self._model
        self._inspect()
        is_plain = (
            inputs.keys() <= INPUTS
            and not torch._C._are_functorch_transforms_active()
            and self._is_unaltered
        )
        if not is_plain or mask is None:
            return None
        # Kept with the mask, since an ascent passes over one batch many times.
        version, packing = vars(mask).get("packing", (None, None))
        if version != (now := 0 if mask.is_inference() else mask._version):
            lengths, hidden = real_lengths(mask), model.config.hidden_size
            packing = Packing.of(lengths, mask.shape[1], hidden, mask.device) if lengths else None
            vars(mask)["packing"] = now, packing
        return packing

    def __call__(
        self, inputs: Mapping[str, Tensor], packing: Packing, hidden_states: bool
    ) -> Result:
        model, config = self._model, self._model.config
        run = partial(_layer, config.hidden_size // config.num_attention_heads)
        if model.training and torch.is_grad_enabled() and self._recomputes:
            run = partial(checkpoint, run, use_reentrant=False)
        *layers, last = self._layers

        embedded = embed(model.base_model, inputs)
        states = take(embedded, packing.sources)
        dtype = torch.promote_types(states.dtype, torch.float32)
        mask, shown = packing.mask(dtype), []
        for layer in layers:
            states = run(layer, states, states, mask)
            shown += [states] if hidden_states else []
        starts = take(states, packing.starts)
        first = take(run(last, starts, states, packing.mask(dtype, first_only=True)), packing.order)
        logits = self._layout.head(model, first[:, None])
        if not hidden_states:
            return Result(logits, ())

        # Only now, so that asking for the states alters none of the dropout that the logits get.
        shown.append(run(last, states, states, mask))
        is_real = inputs["attention_mask"].bool()[..., None]
        *inner, final = (take(state, packing.targets) * is_real for state in shown)
        return Result(logits, (embedded, *inner, torch.cat([first[:, None], final[:, 1:]], 1)))


def _wiring(module: nn.Module) -> tuple[Any, ...]:
    own = vars(module)
    hooks = *own["_forward_hooks"], *own["_forward_pre_hooks"], *own["_backward_hooks"]
    patches = own.get("forward"), own.get("gradient_checkpointing"), *own["_backward_pre_hooks"]
    return type(module), *own["_modules"].values(), *hooks, *patches


def _layer(
    head_size: int, parts: LayerParts, readers: Tensor, states: Tensor, mask: Tensor
) -> Tensor:
    """The new states of `readers`, which attend to `states`."""
    query, key, value = (
        linear(projection, inputs).unflatten(-1, (-1, head_size)).transpose(1, 2)
        for projection, inputs in (
            (parts.query, readers),
            (parts.key, states),
            (parts.value, states),
        )
    )
    read = attention(query, key, value, mask, rate_of(parts.attention_dropout))
    mixed = linear(parts.attention_output, read.transpose(1, 2).flatten(2))
    readers = parts.attention_norm(
        readers + dropout(mixed, rate_of(parts.attention_output_dropout))
    )
    change = linear(parts.output, parts.activation(linear(parts.intermediate, readers)))
    return parts.output_norm(readers + dropout(change, rate_of(parts.output_dropout)))


def rate_of(layer: nn.Dropout | None) -> float:
    return getattr(layer, "p", 0.0) if layer and layer.training else 0.0


def dropout(values: Tensor, rate: float) -> Tensor:
    """On a CPU, each entry takes 16 bits of a quick generator, which torch's own one seeds."""
    threshold = round(rate * LEVELS)
    if not values.is_cpu or not 0 < threshold < LEVELS:
        return functional.dropout(values, rate)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
    factors = np.multiply(draws >= threshold, LEVELS / (LEVELS - threshold), dtype=np.float32)
    return values * torch.from_numpy(factors).view(values.shape)


def linear(layer: nn.Module, inputs: Tensor) -> Tensor:
    """A CPU without bf16 rounds as autocast does but multiplies in float32, many times faster."""
    rounds = inputs.is_cpu and torch.is_autocast_enabled("cpu")
    if not rounds or cpu_has_bf16() or type(layer) is not nn.Linear:
        return layer(inputs)
    operands = (t.bfloat16().float() for t in (inputs, layer.weight, layer.bias) if t is not None)
    with torch.autocast("cpu", enabled=False):
        return functional.linear(*operands).bfloat16()


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, rate: float) -> Tensor:
    """On a CPU it runs in the mask's type: products this small gain nothing from bf16."""
    if not (query.is_cpu or KeptMasks.are_needed()):
        return functional.scaled_dot_product_attention(query, key, value, mask, rate)
    with torch.autocast("cpu", enabled=False):
        query, key, value = (part.to(mask.dtype) for part in (query, key, value))
        if not rate:  # the fused kernel has no dropout
            return functional.scaled_dot_product_attention(query, key, value, mask)
        scores = torch.add(mask, query @ key.mT, alpha=1 / math.sqrt(query.shape[-1]))
        return dropout(scores.softmax(-1), rate) @ value

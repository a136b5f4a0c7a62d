"""A BERT-family classifier's training pass on packed rows.

It calls the model's own modules, so the weights, adapters and gradients are those of the padded
pass, to any order. The last layer computes only the first tokens, which are all that a head reads.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from evaluators.models.hardware import cpu_has_bf16
from evaluators.models.layouts import EncoderLayout, LayerParts, embed, is_unaltered
from evaluators.models.loading import without_adapters
from trainers.tasks.packing import Packing, real_lengths, take

INPUTS = {"input_ids", "token_type_ids", "attention_mask"}
LEVELS = 2**16


class Result(NamedTuple):
    """As transformers gives it, except that the layers' states are zero on padding."""

    logits: Tensor
    hidden_states: tuple[Tensor, ...]


class PackedPass:
    def __init__(self, model: Any, layout: EncoderLayout) -> None:
        self.whole, self._layout = model, layout
        self._model = without_adapters(model)

    def packing(self, inputs: Mapping[str, Tensor]) -> Packing | None:
        """None where a plug-in has changed the model or the batch in a way that this would miss."""
        mask, model = inputs.get("attention_mask"), self._model
        is_plain = (
            inputs.keys() <= INPUTS
            and not torch._C._are_functorch_transforms_active()
            and is_unaltered(self.whole, apart_from=model.base_model.embeddings)
        )
        if not is_plain or mask is None or not (lengths := real_lengths(mask)):
            return None
        return Packing.of(lengths, mask.shape[1], model.config.hidden_size, mask.device)

    def __call__(
        self, inputs: Mapping[str, Tensor], packing: Packing, hidden_states: bool
    ) -> Result:
        model, config = self._model, self._model.config
        run = partial(_layer, config.hidden_size // config.num_attention_heads)
        if model.training and torch.is_grad_enabled() and model.is_gradient_checkpointing:
            run = partial(checkpoint, run, use_reentrant=False)
        *layers, last = self._layout.layers_of(model)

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
    if not query.is_cpu:
        return functional.scaled_dot_product_attention(query, key, value, mask, rate)
    with torch.autocast("cpu", enabled=False):
        query, key, value = (part.to(mask.dtype) for part in (query, key, value))
        if not rate:  # the fused kernel has no dropout
            return functional.scaled_dot_product_attention(query, key, value, mask)
        scores = torch.add(mask, query @ key.mT, alpha=1 / math.sqrt(query.shape[-1]))
        return dropout(scores.softmax(-1), rate) @ value

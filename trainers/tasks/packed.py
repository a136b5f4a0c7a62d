"""A BERT-family classifier's training pass on packed rows.

It calls the model's own modules, so the weights, adapters and gradients are those of the padded
pass, to any order. The last layer computes only the first tokens, which are all that a head reads.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from trainers.tasks.kernels import attention, dropout, linear, rate_of
from trainers.tasks.layouts import LayerParts, Layout, is_unaltered
from trainers.tasks.packing import Packing, real_lengths, take

INPUTS = {"input_ids", "token_type_ids", "attention_mask"}


class Result(NamedTuple):
    """As transformers gives it, except that the layers' states are zero on padding."""

    logits: Tensor
    hidden_states: tuple[Tensor, ...]


class PackedPass:
    def __init__(self, model: Any, layout: Layout) -> None:
        self.whole, self._layout = model, layout
        self._model = model.get_base_model() if hasattr(model, "peft_config") else model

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

        embedded = self._layout.embed(model, inputs)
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
    mixed = linear(parts.mix, read.transpose(1, 2).flatten(2))
    readers = parts.mix_norm(readers + dropout(mixed, rate_of(parts.mix_dropout)))
    change = linear(parts.narrow, parts.activation(linear(parts.widen, readers)))
    return parts.out_norm(readers + dropout(change, rate_of(parts.out_dropout)))

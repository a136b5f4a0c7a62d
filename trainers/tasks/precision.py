"""Keeping chosen layers in float32 while the rest of a model runs under bf16 autocast."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional


@contextmanager
def in_float32(layers: Iterable[nn.Linear]) -> Iterator[None]:
    layers = list(layers)
    for layer in layers:
        layer.forward = partial(_float32_linear, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _float32_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    bias = None if layer.bias is None else layer.bias.float()
    with torch.autocast(inputs.device.type, enabled=False):
        return functional.linear(inputs.float(), layer.weight.float(), bias)

"""The operations of a packed pass. A GPU runs torch's own; a CPU has quicker ways for some."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.hardware import cpu_has_bf16

LEVELS = 2**16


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

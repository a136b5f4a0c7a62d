"""A frozen linear layer on the fastest kernel at hand."""

import platform
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

ROW_MULTIPLE = 16
HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")


def pad_rows(rows: Tensor) -> Tensor:
    """Round the row count up. Kernels for a few rows sum in another order, so a row's result would
    depend on its batch; and oneDNN compiles a kernel for every shape that it meets."""
    spare = -len(rows) % ROW_MULTIPLE
    return functional.pad(rows, (0, 0, 0, spare)) if spare else rows


@cache
def onednn_works(dtype: torch.dtype = torch.float32) -> bool:
    """Whether torch's private oneDNN operators still exist, and compute what they did."""
    rows = torch.linspace(-1, 1, ROW_MULTIPLE * 8, dtype=dtype).reshape(-1, 8)
    weight, bias = rows[:4].clone(), rows[0, :4].clone()
    try:
        reordered = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
        result = torch.ops.mkldnn._linear_pointwise(rows, reordered, bias, "gelu", [], "none")
        expected = functional.gelu(functional.linear(rows, weight, bias))
        tolerance = 1e-5 if dtype == torch.float32 else 100 * torch.finfo(dtype).eps
        return torch.allclose(result, expected, atol=tolerance)
    except (AttributeError, RuntimeError, TypeError):
        return False


class FrozenLinear:
    """One or more layers side by side. On x86 the weights are laid out for oneDNN once."""

    def __init__(self, *layers: nn.Linear, dtype: torch.dtype = torch.float32) -> None:
        self._dtype = dtype
        self._weight = torch.cat([layer.weight.detach() for layer in layers]).to(dtype)
        self._bias = torch.cat([layer.bias.detach() for layer in layers]).to(dtype)
        self._onednn = HAS_ONEDNN and self._weight.device.type == "cpu" and onednn_works(dtype)
        if self._onednn:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 256)

    def __call__(self, rows: Tensor) -> Tensor:
        """In float32, whatever the product was taken in."""
        if self._onednn:
            return self._fused(rows, "none", "").float()
        return functional.linear(rows.to(self._dtype), self._weight, self._bias).float()

    def then_gelu(self, rows: Tensor) -> Tensor:
        return self._fused(rows, "gelu", "none") if self._onednn else functional.gelu(self(rows))

    def _fused(self, rows: Tensor, activation: str, approximation: str) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            rows.to(self._dtype), self._weight, self._bias, activation, [], approximation
        )

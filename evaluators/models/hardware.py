"""What the processor can do, and how to work with a GPU without waiting for it."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

HOST_COPY = "host_copy"


@cache
def cpu_has_bf16() -> bool:
    """Whether it multiplies in bf16 itself. Elsewhere torch imitates that, slowly."""
    if hasattr(torch.cpu, "get_capabilities"):
        found = torch.cpu.get_capabilities().get("avx512_bf16", False)
    else:
        found = torch.cpu._is_avx512_bf16_supported()
    return bool(found and torch.backends.mkldnn.is_available())


def gpu_has_bf16() -> bool:
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def uploaded(values: Tensor, device: torch.device) -> Tensor:
    """On the device, without a wait. `on_host` gives the values back without one."""
    if device.type != "cuda":
        return values.to(device)
    there = values.pin_memory().to(device, non_blocking=True)
    if not there.is_inference():
        setattr(there, HOST_COPY, (values, there._version))
    return there


def on_host(tensor: Tensor) -> Tensor:
    values, version = getattr(tensor, HOST_COPY, (None, None))
    return values if values is not None and version == tensor._version else tensor.detach().cpu()


def may_hold(condition: Tensor) -> bool:
    """For skipping needless work on a CPU. Asking a GPU would cost more than the work."""
    return not condition.is_cpu or bool(condition)


class Batcher:
    """Computes in batches, and halves them for good whenever a GPU's memory runs out."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __call__(self, compute: Callable[[Any], Iterable[Any]], items: Sequence[Any]) -> list[Any]:
        results: list[Any] = []
        while batch := items[len(results) : len(results) + self.size]:
            try:
                results += [result for _, result in zip(batch, compute(batch), strict=True)]
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.size = len(batch) // 2
        return results

"""Where bf16 is quicker than float32, and which models are large enough to gain from it."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import torch

WIDE = 256
"""From this hidden size on, a step's time goes into the layers' matrix products."""


@cache
def cpu_has_bf16() -> bool:
    """Whether it multiplies in bf16 itself. Elsewhere torch imitates that, slowly."""
    if hasattr(torch.cpu, "get_capabilities"):
        found = torch.cpu.get_capabilities().get("avx512_bf16", False)
    else:
        found = torch.cpu._is_avx512_bf16_supported()
    return bool(found and torch.backends.mkldnn.is_available())


def is_wide(config: Mapping[str, Any]) -> bool:
    config = config.get("text_config") or config
    widths = (config.get(name) for name in ("hidden_size", "d_model", "dim", "n_embd"))
    return next((width for width in widths if isinstance(width, int)), 0) >= WIDE

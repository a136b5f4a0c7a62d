"""Changes to transformers' `generate` that save a GPU's time and memory, and alter no token."""

from functools import cache
from typing import Any

import torch
from torch import Tensor


def without_repeats(tokens: Tensor, scores: Tensor, size: int) -> Tensor:
    """The scores, at −∞ for each token that would repeat an n-gram of this size in its row.

    transformers does this row by row on the host, and waits for the device twice in each.
    """
    length = tokens.shape[1]
    if length < size:
        return scores
    ngrams = tokens.unfold(1, size, 1)
    begins_alike = (ngrams[..., :-1] == tokens[:, None, length - size + 1 :]).all(-1)
    repeats = torch.zeros_like(scores).scatter_add_(1, ngrams[..., -1], begins_alike.to(scores))
    return scores.masked_fill(repeats > 0, -torch.inf)


def keep_cache_in_bf16(model: Any, arguments: Any, options: dict[str, Any]) -> None:
    """A forward pre-hook. Rotating the keys makes them float32, and the values follow, though
    autocast rounds both for attention. A model with another kind of cache keeps it."""
    plain, rounding = _caches()
    for value in options.values():  # the cache's name differs between releases
        if type(value) is plain:
            value.__class__ = rounding


@cache
def _caches() -> tuple[type, type]:
    from transformers import DynamicCache

    class Bf16Cache(DynamicCache):
        def update(self, keys: Tensor, values: Tensor, *more: Any, **options: Any) -> Any:
            return super().update(keys.bfloat16(), values.bfloat16(), *more, **options)

    return DynamicCache, Bf16Cache

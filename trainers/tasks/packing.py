"""Laying a batch's texts end to end in a few rows, so that hardly any place holds padding.

Krell et al., "Efficient Sequence Packing without Cross-contamination", 2021, pack a whole dataset.
Here each batch is packed on its own, so it keeps its examples.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

ROW_COUNTS_TRIED = 12
FILLER = -1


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
        arrays = _indices(tuple(lengths), padded, hidden)
        joined = torch.from_numpy(np.concatenate([array.ravel() for array in arrays]))
        parts = joined.to(device, non_blocking=True).split([array.size for array in arrays])
        return cls(*(part.view(array.shape) for part, array in zip(parts, arrays, strict=True)))

    def mask(self, dtype: torch.dtype, first_only: bool = False) -> Tensor:
        """To add to attention's scores: a token sees its own text, and fillers see each other."""
        readers = take(self.owners, self.starts) if first_only else self.owners
        is_foreign = readers[:, None, :, None] != self.owners[:, None, None, :]
        return torch.zeros_like(is_foreign, dtype=dtype).masked_fill_(is_foreign, -torch.inf)


def take(values: Tensor, places: Tensor) -> Tensor:
    return values.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)


def real_lengths(mask: Tensor) -> list[int] | None:
    """None unless each row is some ones and then only zeros. A GPU is waited for once."""
    seen = mask.detach().cpu()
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


def _balanced(lengths: Sequence[int], count: int) -> list[list[int]]:
    """From the longest text down, each joins the emptiest row."""
    rows: list[list[int]] = [[] for _ in range(count)]
    filled = [(0, row) for row in range(count)]
    for text in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        tokens, row = filled[0]
        rows[row].append(text)
        heapq.heapreplace(filled, (tokens + lengths[text], row))
    return rows


@lru_cache(maxsize=8)  # an ascent passes over one batch many times
def _indices(lengths: tuple[int, ...], padded: int, hidden: int) -> tuple[np.ndarray, ...]:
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

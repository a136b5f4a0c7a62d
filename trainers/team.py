"""The workers that train one model together, each on its share of every batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, distributed

Item = TypeVar("Item")
BUCKET_ENTRIES = 2**23


@dataclass(frozen=True)
class Team:
    """The workers that train one model together. They must all make the same calls.

    By default there is one worker, and nothing is sent.
    """

    rank: int = 0
    size: int = 1

    @classmethod
    def of_process_group(cls) -> Self:
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return even_parts(items, self.size)[self.rank]

    def total(self, value: Tensor) -> Tensor:
        """The sum over all workers, without a gradient."""
        value = value.detach()
        if self.size > 1:
            value = value.clone()
            distributed.all_reduce(value)
        return value

    @torch.no_grad()
    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its sum over all workers."""
        for bucket in _buckets(tensors) if self.size > 1 else ():
            flat = torch.cat([tensor.flatten() for tensor in bucket])
            distributed.all_reduce(flat)
            for tensor, part in zip(bucket, flat.split([t.numel() for t in bucket]), strict=True):
                tensor.copy_(part.view_as(tensor))

    @torch.no_grad()
    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

    def gather(self, value: Item) -> list[Item]:
        """Every worker's value, by rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def joined(self, rows: Tensor) -> Tensor:
        """Every worker's rows, by rank, without a gradient."""
        if self.size == 1:
            return rows.detach()
        return torch.cat(self.gather(rows.detach().cpu())).to(rows.device)


ALONE = Team()


def even_parts(items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def _buckets(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    buckets: list[list[Tensor]] = []
    entries = BUCKET_ENTRIES
    for tensor in tensors:
        if entries >= BUCKET_ENTRIES:
            buckets.append([])
            entries = 0
        buckets[-1].append(tensor)
        entries += tensor.numel()
    return buckets

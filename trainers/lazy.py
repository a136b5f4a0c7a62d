"""Sequences that make their items on demand, so that a large dataset can stay on disk."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")
Other = TypeVar("Other")
FEW = 2000
"""So many items are simply held."""


class Lazy(Sequence[Item]):
    def __init__(self, count: int, make: Callable[[int], Item]) -> None:
        self._places, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Item]:
        return map(self._make, self._places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return selected(self, self._places[index])
        return self._make(self._places[index])


def selected(items: Sequence[Item], indices: Sequence[int]) -> Sequence[Item]:
    """A list, unless it would hold much of a lazy sequence."""
    if isinstance(items, Lazy) and len(indices) > FEW:
        return Lazy(len(indices), lambda place: items[indices[place]])
    return [items[index] for index in indices]


def mapped(function: Callable[[Item], Other], items: Sequence[Item]) -> Sequence[Other]:
    if isinstance(items, Lazy):
        return Lazy(len(items), lambda place: function(items[place]))
    return [function(item) for item in items]

"""Examples, which may stay on disk, and the order in which to sample them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from evaluators.protocols import Text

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


class Example(NamedTuple):
    """A text, or a pair of texts, to train on, with its class or its summary."""

    text: Text
    label: int | str
    """The class's index, or the target text."""
    cuts: tuple[int, ...] | None = None
    """Offsets in the target at which a segment ends; None cuts at punctuation."""


def derive_seed(*parts: object) -> int:
    """A 63-bit number that depends on the parts alone, the same in every process."""
    digest = hashlib.blake2b("\x1f".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def derive_seeds(names: Iterable[object], *salt: str) -> np.ndarray:
    """`derive_seed(*salt, name)` for each name, at a third of the time."""
    salted = hashlib.blake2b("".join(f"{own}\x1f" for own in salt).encode(), digest_size=8)
    digests = bytearray()
    for name in names:
        (own := salted.copy()).update(str(name).encode())
        digests += own.digest()
    return (np.frombuffer(digests, ">u8") >> np.uint64(1)).astype(np.int64)


def codes_of(values: Iterable[Hashable]) -> np.ndarray:
    """Equal values get equal numbers, counted from 0 in the order in which they first occur."""
    codes: dict[Hashable, int] = defaultdict(count().__next__)
    return np.fromiter(map(codes.__getitem__, values), np.int64)


def stratified_order(names: Iterable[object], strata: Sequence[Hashable], salt: str) -> list[int]:
    """Indices in a pseudo-random order whose every prefix is a stratified sample.

    The order depends on the items' names, not on their positions.
    """
    drawn = derive_seeds(names, salt).argsort(kind="stable")
    codes = codes_of(strata)[drawn]
    sizes, ranks = np.bincount(codes), np.empty(len(codes))
    ranks[codes.argsort(kind="stable")] = np.arange(len(codes))
    places = (ranks - (sizes.cumsum() - sizes)[codes] + 0.5) / sizes[codes]
    return drawn[places.argsort(kind="stable")].tolist()


def split_off(
    examples: Sequence[Example], count: int, salt: str
) -> tuple[Sequence[Example], Sequence[Example]]:
    """A sample of `count` examples, stratified if they have classes, and the rest."""
    order = _order(examples, salt) if count else range(len(examples))
    return selected(examples, order[:count]), selected(examples, sorted(order[count:]))


def training_indices(examples: Sequence[Example], max_examples: int | None) -> Sequence[int]:
    """Those that `max_examples` keeps, the same for every method and seed."""
    return _order(examples, "max_examples")[:max_examples] if max_examples else range(len(examples))


def _order(examples: Sequence[Example], salt: str) -> list[int]:
    classes = [None if isinstance(e.label, str) else e.label for e in examples]
    return stratified_order((e.text for e in examples), classes, salt)

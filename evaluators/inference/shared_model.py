"""A model that many searches query: each distinct input is computed once."""

import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from cachetools import LRUCache
from greenlet import getcurrent, greenlet

Input = TypeVar("Input", bound=Hashable)
Result = TypeVar("Result")


class Request(NamedTuple):
    model: "SharedModel[Any, Any]"
    inputs: Sequence[Any]


class Pausable(greenlet):
    """A call that hands its model queries to its parent, to be batched with those of others."""


class SharedModel(Generic[Input, Result]):
    """`shareable` says that results may be batched and cached across searches.

    The packed pass on one CPU thread gives the same bits in any batch. Anything else may round
    differently from batch to batch, so a near tie between candidates can depend on the sharding.
    """

    def __init__(
        self,
        compute: Callable[[Sequence[Input]], Iterable[Result]],
        *,
        shareable: bool,
        cache_size: int,
    ) -> None:
        self._compute = compute
        self._shareable = shareable
        self._cache: LRUCache[Input, Result] = LRUCache(cache_size)
        self._batch_size = 4096
        self.seconds = 0.0
        """Time in forward passes."""

    def __call__(self, inputs: Sequence[Input]) -> list[Result]:
        known = {item: self._cache[item] for item in inputs if item in self._cache}
        if missing := [item for item in inputs if item not in known]:
            current = getcurrent()
            if self._shareable and isinstance(current, Pausable) and current.parent is not None:
                known |= current.parent.switch(Request(self, missing))
            else:
                known |= self.compute(missing)
        return [known[item] for item in inputs]

    def compute(self, inputs: Iterable[Input]) -> dict[Input, Result]:
        distinct = list(dict.fromkeys(inputs))
        results: dict[Input, Result] = {}
        started = time.perf_counter()
        while batch := distinct[len(results) : len(results) + self._batch_size]:
            try:
                results.update(zip(batch, self._compute(batch), strict=True))
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self._batch_size = len(batch) // 2
        self.seconds += time.perf_counter() - started
        if self._shareable:
            self._cache.update(results)
        return results

    def clear(self) -> None:
        self._cache.clear()

"""A model that many searches query, in shared batches. Each distinct input is computed once.

A search is ordinary blocking code. It runs until it queries a `SharedModel`, and is resumed when
the queries of all waiting searches have been answered together.
"""

import random
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from cachetools import LRUCache
from greenlet import getcurrent, greenlet
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from evaluators.models.hardware import Batcher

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
        self._batcher = Batcher(4096)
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
        started = time.perf_counter()
        results = dict(zip(distinct, self._batcher(self._compute, distinct), strict=True))
        self.seconds += time.perf_counter() - started
        if self._shareable:
            self._cache.update(results)
        return results

    def clear(self) -> None:
        self._cache.clear()


class TimedOut(BaseException):
    """Not an Exception, so that a library's catch-all cannot swallow it."""


class Search:
    """A call with its own global random state and its own clock. It ends with `result` or `error`.

    The clock counts the search's own code and its share of each batch, not the time that it waits.
    """

    def __init__(self, call: Callable[[], Any], seed: int, timeout: float) -> None:
        self.result: Any = None
        self.error: BaseException | None = None
        self.request: Request | None = None
        self.seconds = 0.0
        self._timeout = timeout
        self._coroutine = Pausable(call)
        self._python_state = random.Random(seed).getstate()
        state: Any = np.random.RandomState(seed).get_state(legacy=False)
        self._numpy_generator = np.random.MT19937(0)
        self._numpy_generator.state = state

    def resume(self, *answer: Any, error: BaseException | None = None) -> None:
        """Run up to the next query, or to the end."""
        self.request = None
        remaining = self._timeout - self.seconds
        if remaining <= 0:
            error = TimedOut()
        started = time.perf_counter()
        try:
            with self._own_randomness(), _alarm(remaining):
                value = self._coroutine.throw(error) if error else self._coroutine.switch(*answer)
        except (Exception, TimedOut) as raised:
            self.error = raised
        else:
            if self._coroutine.dead:
                self.result = value
            else:
                self.request = value
        self.seconds += time.perf_counter() - started

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        # TextAttack draws from the global generators.
        python_state, numpy_generator = random.getstate(), get_bit_generator()
        random.setstate(self._python_state)
        set_bit_generator(self._numpy_generator)
        try:
            yield
        finally:
            self._python_state = random.getstate()
            random.setstate(python_state)
            set_bit_generator(numpy_generator)


def interleave(
    searches: Iterable[Search], width: int, heartbeat: Callable[[], None] = lambda: None
) -> Iterator[Search]:
    """Run up to `width` searches at a time, yielding each as it ends."""
    queue = iter(searches)
    active: list[Search] = []
    while (fresh := list(islice(queue, width - len(active)))) or active:
        for search in fresh:
            heartbeat()
            search.resume()
        active += fresh
        waiting = defaultdict(list)
        for search in active:
            if search.request:
                waiting[search.request.model].append(search)
        for model, group in waiting.items():
            _answer(model, group, heartbeat)
        yield from (search for search in active if not search.request)
        active = [search for search in active if search.request]


def _answer(
    model: SharedModel[Any, Any], group: list[Search], heartbeat: Callable[[], None]
) -> None:
    requests = [search.request.inputs for search in group if search.request]
    heartbeat()
    started = time.perf_counter()
    try:
        results = model.compute(item for inputs in requests for item in inputs)
    except Exception as error:
        if len(group) == 1:
            group[0].resume(error=error)
        else:  # find out whose input it was
            for search in group:
                _answer(model, [search], heartbeat)
        return
    seconds_per_input = (time.perf_counter() - started) / sum(map(len, requests))
    for search, inputs in zip(group, requests, strict=True):
        heartbeat()
        search.seconds += seconds_per_input * len(inputs)
        search.resume({item: results[item] for item in inputs})


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Interrupt code that never gets to its next query. Only a main thread can be interrupted."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if seconds <= 0 or not on_main_thread or not hasattr(signal, "setitimer"):
        yield
        return

    def interrupt(*_: object) -> None:
        raise TimedOut

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)

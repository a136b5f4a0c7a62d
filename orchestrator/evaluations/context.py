"""What an evaluation gets to work with, on an actor. Each thing is loaded once."""

import faulthandler
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

from cachetools import LRUCache

from evaluators import Attack, Attacker, Perturber, Record, Resources
from evaluators.metrics.bertscore import BertScore, baseline_file
from orchestrator.data.dataset import SplitRef
from orchestrator.data.rows import Row, Rows
from orchestrator.models.loading import LoadedTargets
from orchestrator.models.units import Resource, UsedResources
from orchestrator.store.datasets import stored_rows
from orchestrator.store.store import Store
from trainers.examples import selected
from trainers.segments import ModelSegmenter
from trainers.stages import prior_split

WATCHDOG_GRACE = 20
"""Seconds past an attack's timeout after which an actor that is stuck in native code ends."""


class EvaluationContext:
    def __init__(self, store: Store, device: str, pulse: Callable[[], None]) -> None:
        self.store, self.pulse, self._device = store, pulse, device
        self.models = LoadedTargets(store, device, pulse)
        self._paths, self._path = self.models.resources.paths, self.models.resources.resource
        self.rows = lru_cache(4)(self._rows)
        self.certified_rows = lru_cache(2)(self._certified_rows)
        self.attacker = lru_cache(4)(self._attacker)
        self.perturber = lru_cache(4)(self._perturber)
        self.bertscore = lru_cache(1)(self._bertscore)
        self.segmenter = lru_cache(1)(self._segmenter)
        self.records: LRUCache[str, dict[str, Record]] = LRUCache(16)

    def sampling_order(self, part: SplitRef) -> list[str]:
        """The ids of a split with classes, in the order in which they are sampled."""
        return self.rows(part).sampling_order

    def watched(self, attacks: Sequence[Attack]) -> AbstractContextManager[Callable[[], None]]:
        return watchdog(max(attack.timeout for attack in attacks) + WATCHDOG_GRACE, self.pulse)

    def _rows(self, part: SplitRef) -> Rows:
        return stored_rows(self.store, part.digest, stratified=True)

    def _certified_rows(self, part: SplitRef, prior_fraction: float | None) -> Sequence[Row]:
        rows = self.rows(part).rows
        return selected(rows, prior_split(len(rows), prior_fraction)[1])

    def _attacker(self, toolkit: UsedResources) -> Attacker:
        return Attacker(Resources(**self._paths(toolkit)), self._device)

    def _perturber(self, resources: UsedResources) -> Perturber:
        return Perturber(**self._paths(resources), device=self._device)

    def _bertscore(self, model: Resource, layer: int, rescaled: bool) -> BertScore:
        baseline = baseline_file(model.name) if rescaled else None
        return BertScore(self._path(model), layer, baseline, self._device)

    def _segmenter(self, model: Resource) -> ModelSegmenter:
        return ModelSegmenter(self._path(model), self._device)


@contextmanager
def watchdog(seconds: float, pulse: Callable[[], None] = lambda: None) -> Iterator[Any]:
    """Ends the process when the heartbeat stops. It needs neither signals nor the interpreter."""
    armed = 0.0

    def heartbeat() -> None:
        nonlocal armed
        if time.monotonic() - armed > 1:
            faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)
            armed = time.monotonic()
            pulse()

    try:
        yield heartbeat
    finally:
        faulthandler.cancel_dump_traceback_later()

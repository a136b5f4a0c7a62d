"""Evaluating shards, on an actor."""

import faulthandler
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from cachetools import LRUCache

from evaluators import Attacker, Document, Example, Record, Resources, classify, summarise
from orchestrator.data.rows import Row
from orchestrator.execution.capacity import Demand
from orchestrator.execution.loading import LoadedTargets
from orchestrator.execution.shards import Item, Shard
from orchestrator.execution.worker import Failure, claim_device, logged
from orchestrator.hub import Pretrained
from orchestrator.planning.units import SEGMENTATION, Evaluation, Target
from orchestrator.store.store import Store

SECONDS_BETWEEN_SAVES = 60
WATCHDOG_GRACE = 20
"""Seconds past an attack's timeout after which an actor that is stuck in native code ends."""


class Evaluator:
    def __init__(self, store: Store, demand: Demand) -> None:
        self._store = store
        self._device = claim_device(demand)
        self._targets = LoadedTargets(store, self._device)
        self._attackers: LRUCache[Any, Attacker] = LRUCache(4)
        self._rows = lru_cache(maxsize=4)(self._read_rows)

    def ready(self) -> None:
        """Returns once the actor has been placed and started."""

    def run(self, shard: Shard) -> dict[str, Failure]:
        """Stores the records, and returns the failed evaluations by key."""
        failures: dict[str, Failure] = {}
        runnable: dict[Attacker | None, list[Item]] = defaultdict(list)
        attackers: dict[Evaluation, Attacker | None] = {}

        def attempt(evaluations: Sequence[Evaluation], work: Any) -> None:
            keys = [evaluation.key(shard.target) for evaluation in evaluations]
            if failure := logged(self._store, keys[0], work):
                failures.update(dict.fromkeys(keys, failure))

        def prepare(evaluation: Evaluation) -> None:
            victim, attacker = self._targets[shard.target], None
            if evaluation.attack:
                attacker = self._attacker(evaluation)
                attacker.prepare(victim, evaluation.attack.instance)
            attackers[evaluation] = attacker

        for evaluation in dict.fromkeys(item.evaluation for item in shard.items):
            attempt([evaluation], partial(prepare, evaluation))
        for item in shard.items:
            if item.evaluation in attackers:
                runnable[attackers[item.evaluation]].append(item)
        for attacker, items in runnable.items():
            evaluations = list(dict.fromkeys(item.evaluation for item in items))
            attempt(evaluations, partial(self._evaluate, shard.target, items, attacker))
        return failures

    def _evaluate(self, target: Target, items: list[Item], attacker: Attacker | None) -> None:
        unsaved: dict[Evaluation, list[Record]] = defaultdict(list)

        def save() -> None:
            while unsaved:
                evaluation, records = unsaved.popitem()
                self._store.add_records(evaluation.key(target), records)

        try:
            saved = time.monotonic()
            for position, record in self._records(target, items, attacker):
                unsaved[items[position].evaluation].append(record)
                if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                    save()
                    saved = time.monotonic()
        finally:
            save()

    def _records(
        self, target: Target, items: list[Item], attacker: Attacker | None
    ) -> Iterator[tuple[int, Record]]:
        model, evaluation = self._targets[target], items[0].evaluation
        rows = [self._rows(evaluation.rows)[item.id] for item in items]
        if target.task == SEGMENTATION:
            cuts = zip(rows, model.cuts([row.label for row in rows]), strict=True)
            yield from enumerate({"id": row.id, "cuts": own} for row, own in cuts)
            return
        if evaluation.decoding:
            documents = [Document(row.id, str(row.text), row.label) for row in rows]
            yield from enumerate(summarise(model.with_decoding(evaluation.decoding), documents))
            return
        outputs = {label: index for index, label in enumerate(target.labels)}
        examples = [Example(row.id, row.text, outputs[row.label]) for row in rows]
        attacks = [item.evaluation.attack.instance for item in items if item.evaluation.attack]
        if attacker is None:
            yield from enumerate(classify(model, examples))
        else:
            with _watchdog(max(attack.timeout for attack in attacks) + WATCHDOG_GRACE) as heartbeat:
                yield from attacker.attack_all(
                    model, zip(attacks, examples, strict=True), heartbeat
                )
        model.model.clear()

    def _read_rows(self, digest: str) -> dict[str, Row]:
        return {row.id: row for row in self._store.rows(digest)}

    def _attacker(self, evaluation: Evaluation) -> Attacker:
        if evaluation.toolkit not in self._attackers:
            sources: dict[str, Any] = {
                kind: str(r.source.folder()) if isinstance(r.source, Pretrained) else r.source
                for kind, r in evaluation.toolkit
                if kind != "wordnet"
            }
            self._attackers[evaluation.toolkit] = Attacker(Resources(**sources), self._device)
        return self._attackers[evaluation.toolkit]


@contextmanager
def _watchdog(seconds: float) -> Iterator[Any]:
    """Ends the process when the heartbeat stops. It needs neither signals nor the interpreter."""
    armed = 0.0

    def heartbeat() -> None:
        nonlocal armed
        if time.monotonic() - armed > 1:
            faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__ or 2)
            armed = time.monotonic()

    try:
        yield heartbeat
    finally:
        faulthandler.cancel_dump_traceback_later()

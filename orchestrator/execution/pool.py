"""The driver's evaluation actors. They live in the room that training leaves."""

import time
import uuid
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import ray

from orchestrator.execution.actor import Evaluator
from orchestrator.execution.capacity import Capacity
from orchestrator.execution.scheduler import EvaluationScheduler
from orchestrator.execution.shards import ActorKind, Shard
from orchestrator.execution.worker import Heartbeat
from orchestrator.store.store import Store

MAX_FAILED_STARTS = 3
PULSES_PER_SILENCE, SECONDS_BETWEEN_PULSES = 4, 20


@dataclass(eq=False)
class Actor:
    handle: Any
    kind: ActorKind
    pulse: Heartbeat
    call: Any
    """The call in flight; None while idle."""
    shard: Shard | None = None
    last_group: Hashable = None
    heard: float = 0.0
    fed: float = 0.0
    last_pulse: list[str] = field(default_factory=list)

    def is_silent(self) -> bool:
        if not self.shard or time.monotonic() - self.heard < self.kind.silence_seconds:
            return False
        before, self.last_pulse, self.heard = self.last_pulse, self.pulse.read(), time.monotonic()
        return before == self.last_pulse

    def ended(self) -> int:
        """Of the examples in its shard, as of its last pulse."""
        is_long = self.shard and time.time() - self.fed > SECONDS_BETWEEN_PULSES
        pulse = self.pulse.read() if is_long else []
        return int(pulse[0]) if pulse and float(pulse[-1]) > self.fed else 0


class ActorPool:
    def __init__(
        self, store: Store, scratch: str, scheduler: EvaluationScheduler, actors: list[Actor]
    ) -> None:
        self._store, self._scratch, self._scheduler = store, scratch, scheduler
        self._queue = scheduler.queue
        self.actors = actors
        self._remote = ray.remote(Evaluator)
        self._failed_starts, self._counted = 0, time.monotonic()

    @property
    def has_work(self) -> bool:
        return bool(self._queue) or any(actor.shard for actor in self.actors)

    def pump(self, room: Capacity, keep_idle: bool, wait: float = 0) -> None:
        """Collect what has ended, then fit the actors to `room` and give them shards."""
        calls = {actor.call: actor for actor in self.actors if actor.call}
        if not calls:
            time.sleep(wait / 10)
        elif ray.wait(list(calls), timeout=wait)[0]:
            for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                self._collect(calls[call])
        for actor in [actor for actor in self.actors if actor.is_silent()]:
            assert actor.shard is not None
            self._retire(actor)
            silence = f"silent for {actor.kind.silence_seconds:g} s (resources.silence_seconds)"
            self._scheduler.shard_lost(actor.shard, TimeoutError(silence))
        if time.monotonic() - self._counted > SECONDS_BETWEEN_PULSES:
            self._counted = time.monotonic()
            if ended := sum(actor.ended() for actor in self.actors):
                self._scheduler.shards_advanced(ended)

        for actor in sorted(self.actors, key=lambda actor: actor.shard is None):
            has_room = room.take(actor.kind.request)
            if actor.shard:
                continue
            if has_room and not actor.call:
                self._feed(actor)
            waiting = self._queue.waiting()
            wanted = actor.shard or actor.kind in waiting or (keep_idle and not waiting)
            if not (has_room and wanted):
                self._retire(actor)

        starting = Counter(a.kind for a in self.actors if a.call and not a.shard)
        for kind, shards in self._queue.waiting().items():
            more = shards - starting[kind]
            if kind.server:
                more = int(all(actor.kind.server != kind.server for actor in self.actors))
            for _ in range(room.slots(kind.request, more)):
                self._start(kind)

    def close(self) -> None:
        for actor in list(self.actors):
            self._retire(actor)

    def _start(self, kind: ActorKind) -> None:
        name = f"{self._scratch}/pulse-{uuid.uuid4().hex}"
        interval = min(kind.silence_seconds / PULSES_PER_SILENCE, SECONDS_BETWEEN_PULSES)
        pulse = Heartbeat(self._store, name, interval)
        options = self._remote.options(num_cpus=kind.request.cpus, num_gpus=kind.request.gpus)
        handle = options.remote(self._store, kind.request, pulse)
        self.actors.append(Actor(handle, kind, pulse, handle.ready.remote()))

    def _feed(self, actor: Actor) -> None:
        busy = {other.shard.group for other in self.actors if other.shard}
        if shard := self._queue.take(actor.kind, actor.last_group, busy):
            actor.shard, actor.last_group, actor.heard = shard, shard.group, time.monotonic()
            actor.call, actor.fed = actor.handle.run.remote(shard), time.time()

    def _collect(self, actor: Actor) -> None:
        call, shard = actor.call, actor.shard
        actor.call = actor.shard = None
        try:
            result = ray.get(call)
        except ray.exceptions.RayError as error:
            self._retire(actor)
            self._failed_starts += shard is None
            # Actors that cannot even start must use up the shards, or this would never end.
            if shard is None and self._failed_starts >= MAX_FAILED_STARTS:
                shard = self._queue.take(actor.kind, None, ())
            if shard:
                self._scheduler.shard_lost(shard, error)
        else:
            self._failed_starts = 0
            if shard:
                self._scheduler.shard_done(shard, result)

    def _retire(self, actor: Actor) -> None:
        ray.kill(actor.handle)
        self.actors.remove(actor)

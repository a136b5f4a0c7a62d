"""The driver's evaluation actors. They live in the room that training leaves."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray

from orchestrator.execution.capacity import Capacity, Demand
from orchestrator.execution.evaluator import Evaluator
from orchestrator.execution.shards import Group, Shard, ShardQueue
from orchestrator.execution.worker import Failure
from orchestrator.store.store import Store

MAX_FAILED_STARTS = 3


@dataclass(eq=False)
class Actor:
    handle: Any
    demand: Demand
    call: Any
    """The call in flight; None while idle."""
    shard: Shard | None = None
    last_group: Group | None = None


class Pool:
    def __init__(
        self,
        store: Store,
        on_done: Callable[[Shard, dict[str, Failure]], None],
        on_lost: Callable[[Shard, Exception], None],
    ) -> None:
        self.queue = ShardQueue()
        self._store, self._on_done, self._on_lost = store, on_done, on_lost
        self._actors: list[Actor] = []
        self._remote = ray.remote(Evaluator)
        self._failed_starts = 0

    @property
    def has_work(self) -> bool:
        return bool(self.queue) or any(actor.shard for actor in self._actors)

    def pump(self, room: Capacity, keep_idle: bool, wait: float = 0) -> None:
        """Collect what has ended, then fit the actors to `room` and give them shards."""
        calls = {actor.call: actor for actor in self._actors if actor.call}
        if calls and ray.wait(list(calls), timeout=wait)[0]:
            for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                self._collect(calls[call])

        for actor in sorted(self._actors, key=lambda actor: actor.shard is None):
            has_room = room.take(actor.demand)
            if actor.shard:
                continue
            if has_room and not actor.call:
                self._feed(actor)
            waiting = self.queue.waiting()
            wanted = actor.shard or actor.demand in waiting or (keep_idle and not waiting)
            if not (has_room and wanted):
                self._retire(actor)

        starting = Counter(a.demand for a in self._actors if a.call and not a.shard)
        for demand, shards in self.queue.waiting().items():
            for _ in range(shards - starting[demand]):
                if not room.take(demand):
                    break
                options = self._remote.options(num_cpus=demand.cpus, num_gpus=demand.gpus)
                handle = options.remote(self._store, demand)
                self._actors.append(Actor(handle, demand, handle.ready.remote()))

    def close(self) -> None:
        for actor in list(self._actors):
            self._retire(actor)

    def _feed(self, actor: Actor) -> None:
        busy = {other.shard.group for other in self._actors if other.shard}
        if shard := self.queue.take(actor.demand, actor.last_group, busy):
            actor.shard, actor.last_group = shard, shard.group
            actor.call = actor.handle.run.remote(shard)

    def _collect(self, actor: Actor) -> None:
        call, shard = actor.call, actor.shard
        actor.call = actor.shard = None
        try:
            failures = ray.get(call)
        except ray.exceptions.RayError as error:
            self._retire(actor)
            self._failed_starts += shard is None
            # Actors that cannot even start must use up the shards, or this would never end.
            if shard is None and self._failed_starts >= MAX_FAILED_STARTS:
                shard = self.queue.take(actor.demand, None, ())
            if shard:
                self._on_lost(shard, error)
        else:
            self._failed_starts = 0
            if shard:
                self._on_done(shard, failures)

    def _retire(self, actor: Actor) -> None:
        ray.kill(actor.handle)
        self._actors.remove(actor)

"""Cutting evaluation into shards, and choosing which an actor gets next."""

from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.evaluations.computation import Job
from orchestrator.execution.capacity import ResourceRequest
from orchestrator.models.units import ModelRef


class ActorKind(NamedTuple):
    request: ResourceRequest
    silence_seconds: float
    server: str = ""
    """The address that its models are served at. Only one actor at a time works with each."""


@dataclass(frozen=True, eq=False)
class Shard:
    """Some examples of one split, for one set of weights."""

    jobs: Sequence[Job]
    kind: ActorKind
    group: Hashable
    """Shards that gain from running on one actor. For attacks on a CPU, the same examples with
    other victims, which share the encoder's and the masked LM's work; else, the same model."""
    losses: int = 0
    """How often an actor has died on these examples."""

    @property
    def target(self) -> ModelRef:
        return self.jobs[0].target

    @property
    def runs_attacks(self) -> bool:
        return self.jobs[0].evaluation.runs_attacks

    def retries(self, jobs: Sequence[Job]) -> list["Shard"]:
        """After a second loss, attacked examples run one by one, to find the one at fault."""
        parts = [jobs]
        if self.losses >= 1 and self.runs_attacks:
            parts = [[job._replace(ids=[each])] for job in jobs for each in job.ids]
        return [replace(self, jobs=part, losses=self.losses + 1) for part in parts if part]


def cut_shards(jobs: Sequence[Job], kind: ActorKind) -> Iterator[Shard]:
    """Cut by position in the sample, so that all victims get shards of the same examples."""
    parts: dict[tuple[ModelRef, Hashable, int], list[Job]] = {}
    for target, evaluation, ids, done in jobs:
        # A vote fills a GPU's batches by itself, and is slow enough to be worth spreading.
        votes = any(defence.instance.deterministic is False for defence in target.defences)
        size = evaluation.shard_size(bool(kind.request.gpus) and not votes)
        batch_key = evaluation.batch_key
        for start in range(0, len(ids), size):
            if own := [each for each in ids[start : start + size] if each not in done]:
                parts.setdefault((target, batch_key, start), []).append(
                    Job(target, evaluation, own)
                )
    for (target, batch_key, start), alike in parts.items():
        # On a GPU the shared work is quick, and fetching and loading a victim is not.
        shares_work = alike[0].evaluation.runs_attacks and not kind.request.gpus
        yield Shard(alike, kind, (batch_key, start) if shares_work else target.key)


class ShardQueue:
    def __init__(self) -> None:
        self._groups: dict[ActorKind, dict[Hashable, deque[Shard]]] = {}
        self._counts: Counter[ActorKind] = Counter()

    def __bool__(self) -> bool:
        return bool(self.waiting())

    def add(self, shard: Shard) -> None:
        self._groups.setdefault(shard.kind, {}).setdefault(shard.group, deque()).append(shard)
        self._counts[shard.kind] += 1

    def remove(self, target: ModelRef) -> list[Shard]:
        shards = [s for groups in self._groups.values() for group in groups.values() for s in group]
        self._groups.clear()
        self._counts.clear()
        for shard in shards:
            if shard.target != target:
                self.add(shard)
        return [shard for shard in shards if shard.target == target]

    def waiting(self) -> dict[ActorKind, int]:
        return +self._counts

    def take(self, kind: ActorKind, last: Hashable, busy: Collection[Hashable]) -> Shard | None:
        """From the actor's last group, else from one that no actor is on, else from any."""
        if not (groups := self._groups.get(kind)):
            return None
        group = last
        if group not in groups:
            group = next((other for other in groups if other not in busy), next(iter(groups)))
        shard = groups[group].popleft()
        self._counts[kind] -= 1
        if not groups[group]:
            del groups[group]
        return shard

"""Cutting evaluation into shards, and choosing which an actor gets next."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.execution.capacity import Demand
from orchestrator.planning.evaluations import Sampled
from orchestrator.planning.units import Evaluation, Target

CLASSIFIED_EXAMPLES = 4096
OTHER_EXAMPLES = {"cpu": 16, "gpu": 64}
Group = tuple[Demand, str, int]


class Item(NamedTuple):
    evaluation: Evaluation
    id: str


@dataclass(frozen=True, eq=False)
class Shard:
    """Some examples of one split, for one set of weights. All attacks on an example travel
    together, so that they share the victim's logits."""

    target: Target
    items: Sequence[Item]
    demand: Demand
    group: Group
    """Shards that gain from running on one actor. For attacks, the same examples with other
    victims, which share the encoder's and the masked LM's work; otherwise, the same model."""
    losses: int = 0
    """How often an actor has died with these items."""

    def retries(self, items: Sequence[Item]) -> list["Shard"]:
        """After a second loss one by one, to find the example that kills the actor."""
        alone = self.losses >= 1 and self.items[0].evaluation.attack is not None
        parts = [[item] for item in items] if alone else [items]
        return [replace(self, items=part, losses=self.losses + 1) for part in parts if part]


def cut_shards(
    target: Target, missing: Sequence[Sampled], order: Sequence[str], demand: Demand
) -> Iterator[Shard]:
    """`order` is the split's sampling order, which gives all victims the same groups."""
    position = {example_id: index for index, example_id in enumerate(order)}
    size = OTHER_EXAMPLES["gpu" if demand.gpus else "cpu"]
    parts: dict[int, list[Item]] = {}
    for evaluation, ids in missing:
        for example_id in ids:
            index = position[example_id]
            number = -1 - index // CLASSIFIED_EXAMPLES if evaluation.classifies else index // size
            parts.setdefault(number, []).append(Item(evaluation, example_id))
    for number, items in parts.items():
        first = items[0].evaluation
        group = (demand, first.rows, number) if first.attack else (demand, target.key, -1)
        yield Shard(target, sorted(items, key=lambda item: position[item.id]), demand, group)


class ShardQueue:
    def __init__(self) -> None:
        self._groups: dict[Group, deque[Shard]] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add(self, shard: Shard) -> None:
        self._groups.setdefault(shard.group, deque()).append(shard)

    def remove(self, target: Target) -> list[Shard]:
        shards = [shard for group in self._groups.values() for shard in group]
        self._groups.clear()
        for shard in shards:
            if shard.target != target:
                self.add(shard)
        return [shard for shard in shards if shard.target == target]

    def waiting(self) -> dict[Demand, int]:
        counts: dict[Demand, int] = {}
        for (demand, *_), shards in self._groups.items():
            counts[demand] = counts.get(demand, 0) + len(shards)
        return counts

    def take(self, demand: Demand, last: Group | None, busy: Collection[Group]) -> Shard | None:
        """From the actor's last group, else from one that no actor is on, else from any."""
        fitting = [group for group in self._groups if group[0] == demand]
        if not fitting:
            return None
        group = min(fitting, key=lambda group: (group != last, group in busy, group[2]))
        shard = self._groups[group].popleft()
        if not self._groups[group]:
            del self._groups[group]
        return shard

"""Cutting evaluation into shards, and choosing which an actor gets next."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.execution.capacity import Demand
from orchestrator.planning.evaluations import Sampled
from orchestrator.planning.units import Evaluation, Target

CLEAN_EXAMPLES = 4096
ATTACKED_EXAMPLES = {"cpu": 16, "gpu": 64}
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
    """Shards of a group have the same examples and other victims. Run on one actor, they share
    the sentence encoder's and the masked language model's work."""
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
    size = ATTACKED_EXAMPLES["gpu" if demand.gpus else "cpu"]
    groups: dict[Group, list[Item]] = {}
    for evaluation, ids in missing:
        for example_id in ids:
            index = position[example_id]
            number = index // size if evaluation.attack else -1 - index // CLEAN_EXAMPLES
            groups.setdefault((demand, evaluation.rows, number), []).append(
                Item(evaluation, example_id)
            )
    for group, items in groups.items():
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

"""What the cluster's nodes can hold."""

from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.errors import InputError
from orchestrator.grid.schema import ResourceSettings

ROUNDING = 1e-6


class Demand(NamedTuple):
    cpus: float
    gpus: float

    def fits(self, room: "Demand") -> bool:
        return self.cpus <= room.cpus + ROUNDING and self.gpus <= room.gpus + ROUNDING

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU(s) and {self.gpus:g} GPU(s)"


class Capacity:
    """Free room, node by node."""

    def __init__(self, nodes: Iterable[Demand]) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.gpus)  # keep GPU nodes for GPU work

    @classmethod
    def of_cluster(cls) -> "Capacity":
        import ray

        nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
        return cls(Demand(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes)

    def take(self, demand: Demand) -> bool:
        for index, room in enumerate(self.nodes):
            if demand.fits(room):
                self.nodes[index] = Demand(room.cpus - demand.cpus, room.gpus - demand.gpus)
                return True
        return False

    def left_by(self, demands: Iterable[Demand]) -> "Capacity":
        """The room that remains once as many as possible of these are placed, in order."""
        left, refused = Capacity(self.nodes), set()
        for demand in demands:
            if demand not in refused and not left.take(demand):
                refused.add(demand)
        return left

    def demands(self, resources: ResourceSettings) -> tuple[Demand, Demand]:
        """For training and for evaluation. Unless set, one GPU each if the cluster has any."""
        gpus = resources.gpus
        if gpus is None:
            gpus = 1 if any(node.gpus for node in self.nodes) else 0
        own = resources.evaluation
        evaluation = Demand(own.cpus, min(gpus, 1) if own.gpus is None else own.gpus)
        return Demand(resources.cpus, gpus), evaluation

    def check(self, demand: Demand, setting: str) -> None:
        if not any(demand.fits(node) for node in self.nodes):
            sizes = "; ".join(map(str, sorted(set(self.nodes), reverse=True)))
            raise InputError(
                f"`{setting}` asks for {demand}, which no node has (they have: {sizes}). Ask for "
                "less, or join a larger cluster with --address."
            )

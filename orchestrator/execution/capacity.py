"""What the cluster's nodes can hold."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from orchestrator.common.errors import InputError
from orchestrator.grid.schema import ResourceSettings

ROUNDING = 1e-6
MAX_NODES_OF_A_GROUP = 256


class ResourceRequest(NamedTuple):
    cpus: float
    gpus: float

    def fits(self, room: "ResourceRequest") -> bool:
        return self.cpus <= room.cpus + ROUNDING and self.gpus <= room.gpus + ROUNDING

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU(s) and {self.gpus:g} GPU(s)"


class Capacity:
    """Free room, node by node."""

    def __init__(self, nodes: Iterable[ResourceRequest]) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.gpus)  # keep GPU nodes for GPU work

    @classmethod
    def of_cluster(cls) -> "Capacity":
        """The nodes that are there, and those that an autoscaler has declared it may add."""
        import ray

        def room(resources: Mapping[str, float]) -> ResourceRequest:
            return ResourceRequest(resources.get("CPU", 0), resources.get("GPU", 0))

        alive = [room(node["Resources"]) for node in ray.nodes() if node["Alive"]]
        config = ray._private.state.state.get_cluster_config()
        nodes = []
        for group in config.node_group_configs if config else ():
            count = group.max_count if group.max_count >= 0 else MAX_NODES_OF_A_GROUP
            nodes += [room(group.resources)] * min(count, MAX_NODES_OF_A_GROUP)
        for node in alive:
            if node in nodes:
                nodes.remove(node)
        return cls([*alive, *nodes])

    def take(self, demand: ResourceRequest) -> bool:
        for index, room in enumerate(self.nodes):
            if demand.fits(room):
                self.nodes[index] = ResourceRequest(
                    room.cpus - demand.cpus, room.gpus - demand.gpus
                )
                return True
        return False

    def left_by(self, demands: Iterable[tuple[ResourceRequest, int]]) -> "Capacity":
        """The room that remains once as many as possible of these are placed, in order."""
        left = Capacity(self.nodes)
        for demand, count in demands:
            left.slots(demand, count)
        return left

    def slots(self, demand: ResourceRequest, limit: int) -> int:
        """Takes up to `limit` of them, and says how many fitted."""
        return next((taken for taken in range(limit) if not self.take(demand)), limit)

    def demands(self, resources: ResourceSettings) -> tuple[ResourceRequest, ResourceRequest]:
        """For a training worker and for an evaluation actor. Unless set, one GPU each if any."""
        gpus = resources.gpus
        if gpus is None:
            gpus = 1 if any(node.gpus for node in self.nodes) else 0
        own = resources.evaluation
        evaluation = ResourceRequest(own.cpus, min(gpus, 1) if own.gpus is None else own.gpus)
        return ResourceRequest(resources.cpus, gpus), evaluation

    def check(self, demand: ResourceRequest, setting: str, workers: int = 1) -> None:
        fitting = Capacity(self.nodes).slots(demand, workers)
        if fitting == workers:
            return
        sizes = "; ".join(map(str, sorted(set(self.nodes), reverse=True)))
        problem = f"{demand}, which no node has (they have: {sizes})"
        if fitting:
            problem = f"{workers} workers of {demand}, and the cluster holds {fitting}"
        raise InputError(
            f"`{setting}` asks for {problem}. Ask for less, join a larger cluster with --address, "
            "or set resources.autoscale to wait for nodes that will be added."
        )

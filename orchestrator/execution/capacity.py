"""What the cluster's nodes can hold."""

from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.common.errors import InputError
from orchestrator.grid.schema import ResourceSettings
from trainers.settings import gpu_has_bf16

ROUNDING = 1e-6
FIND_MORE_ROOM = (
    "Ask for less, join a larger cluster with --address, or set resources.autoscale to wait for "
    "nodes that will be added."
)


def local_gpu_precision() -> str:
    return "bf16" if gpu_has_bf16() else "fp32"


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

    def take(self, request: ResourceRequest) -> bool:
        for index, room in enumerate(self.nodes):
            if request.fits(room):
                self.nodes[index] = ResourceRequest(
                    room.cpus - request.cpus, room.gpus - request.gpus
                )
                return True
        return False

    def left_by(self, requests: Iterable[tuple[ResourceRequest, int]]) -> "Capacity":
        """The room that remains once as many as possible of these are placed, in order."""
        left = Capacity(self.nodes)
        for request, count in requests:
            left.slots(request, count)
        return left

    def slots(self, request: ResourceRequest, limit: int) -> int:
        """Take up to `limit` such requests, and return how many fitted."""
        return next((taken for taken in range(limit) if not self.take(request)), limit)

    def requests(self, resources: ResourceSettings) -> tuple[ResourceRequest, ResourceRequest]:
        """The requests of a training worker and of an actor: by default one GPU each, if any."""
        gpus = resources.gpus
        if gpus is None:
            gpus = 1 if any(node.gpus for node in self.nodes) else 0
        actor = resources.evaluation
        evaluation = ResourceRequest(actor.cpus, min(gpus, 1) if actor.gpus is None else actor.gpus)
        return ResourceRequest(resources.cpus, gpus), evaluation

    def check_all(
        self, resources: ResourceSettings, trains: bool, cure: str = FIND_MORE_ROOM
    ) -> None:
        training, evaluation = self.requests(resources)
        if trains:
            self.check(training, "resources", resources.workers, cure)
        self.check(evaluation, "resources.evaluation", 1, cure)

    def check(
        self, request: ResourceRequest, setting: str, workers: int = 1, cure: str = FIND_MORE_ROOM
    ) -> None:
        fitting = Capacity(self.nodes).slots(request, workers)
        if fitting == workers:
            return
        sizes = "; ".join(map(str, sorted(set(self.nodes), reverse=True)))
        problem = f"{request}, which no node has (they have: {sizes})"
        if fitting:
            problem = f"{workers} workers of {request}, and the cluster holds {fitting}"
        raise InputError(f"`{setting}` asks for {problem}. {cure}")

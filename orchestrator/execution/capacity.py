"""What the cluster's nodes can hold, and how many CPUs this process may take."""

import copy
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evaluators.models.hardware import cpu_has_bf16
from orchestrator.common.errors import InputError
from orchestrator.execution.devices import Devices
from orchestrator.grid.schema import ResourceSettings
from orchestrator.planning.automatic import BF16_IF_WIDE

ROUNDING = 1e-6
SHARERS_PER_GPU = (8, 4, 2)  # powers of two, so that shares of different sizes fill a card
FIND_MORE_ROOM = (
    "Ask for less, join a larger cluster with --address, or set resources.autoscale to wait for "
    "nodes that will be added."
)


def local_precision(resources: ResourceSettings) -> str:
    if resources.gpus != 0 and (here := Devices.here()).gpus:
        return "bf16" if here.has_bf16 else "fp32"
    # A grid that asks for GPUs is being planned away from where it will run.
    return BF16_IF_WIDE if cpu_has_bf16() and not resources.gpus else "fp32"


class ResourceRequest(NamedTuple):
    cpus: float
    gpus: float

    def fits(self, room: "ResourceRequest") -> bool:
        return self.cpus <= room.cpus + ROUNDING and self.gpus <= room.gpus + ROUNDING

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU(s) and {self.gpus:g} GPU(s)"


class Capacity:
    """Free room, node by node and card by card."""

    def __init__(self, nodes: Iterable[ResourceRequest], card_memory: int = 0) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.gpus)  # keep GPU nodes for GPU work
        self.card_memory = card_memory
        self._cards = [[1.0] * int(node.gpus) + [node.gpus % 1] for node in self.nodes]

    def take(self, request: ResourceRequest) -> bool:
        for index, room in enumerate(self.nodes):
            if request.fits(room) and _take_cards(self._cards[index], request.gpus):
                self.nodes[index] = ResourceRequest(
                    room.cpus - request.cpus, room.gpus - request.gpus
                )
                return True
        return False

    def left_by(self, requests: Iterable[tuple[ResourceRequest, int]]) -> "Capacity":
        """The room that remains once as many as possible of these are placed, in order."""
        left = copy.copy(self)
        left.nodes, left._cards = list(self.nodes), [list(cards) for cards in self._cards]
        for request, count in requests:
            left.slots(request, count)
        return left

    def slots(self, request: ResourceRequest, limit: int) -> int:
        """Take up to `limit` such requests, and return how many fitted."""
        return next((taken for taken in range(limit) if not self.take(request)), limit)

    def requests(
        self,
        resources: ResourceSettings,
        actor_memory: int | None = None,
        cell_memory: int | None = None,
    ) -> tuple[ResourceRequest, ResourceRequest]:
        """The requests of a training worker and of an actor. By default both use a GPU, if there
        is any, and share it with as many as its memory and the node's cores allow."""
        gpus = most = resources.gpus
        if gpus is None or most is None:
            most = 1 if any(node.gpus for node in self.nodes) else 0
            gpus = most * self._share(
                resources.cpus, cell_memory if resources.workers == 1 else None
            )
        cpus, share = resources.evaluation.cpus, resources.evaluation.gpus
        if share is None:
            share = min(most, self._share(cpus, actor_memory))
        return ResourceRequest(resources.cpus, gpus), ResourceRequest(cpus, share)

    def _share(self, cpus: float, memory: int | None) -> float:
        """A step or a search is mostly Python, so one process leaves a card idle."""
        cores = min((node.cpus / node.gpus for node in self.nodes if node.gpus), default=0)
        most = min(cores / cpus, self.card_memory / memory if memory else 1)
        return 1 / next((count for count in SHARERS_PER_GPU if count <= most), 1)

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


def _take_cards(cards: list[float], gpus: float) -> bool:
    """As Ray does: whole cards, or a part of the fullest one that has the room."""
    if not gpus:
        return True
    each, count = min(gpus, 1), max(1, int(gpus))
    roomy = sorted((free, n) for n, free in enumerate(cards) if free >= each - ROUNDING)
    if len(roomy) < count:
        return False
    for _, index in roomy[:count]:
        cards[index] -= each
    return True


def allocated_cpus(root: Path = Path("/")) -> int:
    """The least of Slurm's allocation, the affinity mask and every cgroup's quota.

    Ray itself reads only a container's topmost cgroup.
    """
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or 0
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (int(slurm), visible or 1, *_quotas(root))))


def _quotas(root: Path) -> Iterator[int]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        innermost = Path(path.lstrip("/"))
        for group in (innermost, *innermost.parents):
            folder = root / "sys/fs/cgroup" / controllers / group
            with suppress(OSError, ValueError):  # a quota of `max` is none
                quota, period = (int(x) for n in names for x in (folder / n).read_text().split())
                if quota > 0:
                    yield max(1, quota // period)

"""Running units on Ray: Tune trials train, and the driver's actors evaluate.

Ray is imported late, so that planning and a finished study do not wait for it.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from orchestrator.common.errors import InputError, first_line
from orchestrator.execution.capacity import Capacity, ResourceRequest, local_precision
from orchestrator.execution.cluster import embedded_ray, is_connected, joined_ray
from orchestrator.execution.devices import ON_CPUS, Devices, has_any_gpu
from orchestrator.execution.executor import EvaluationPool, TrainingJob, TrainingListener
from orchestrator.execution.nodes import (
    check_nodes,
    devices_of,
    room_of,
    wait_for_node,
    working_nodes,
)
from orchestrator.execution.scheduler import EvaluationScheduler
from orchestrator.grid.schema import ResourceSettings
from orchestrator.models.shipping import ship
from orchestrator.planning.study import Study
from orchestrator.store.store import Store


class RayExecutor(ExitStack):
    """Joins the cluster at `address`, uses a Ray that is running, or starts a private one."""

    def __init__(self, address: str | None = None, note: Callable[[str], None] = print) -> None:
        super().__init__()
        self._note, self._devices = note, dict[str, Devices]()
        self._pool: Any = None
        address = address or os.environ.get("RAY_ADDRESS")
        self._address = None if address == "local" else address
        if (address or "").startswith(("ray://", "http://", "https://")):
            raise InputError(
                f"{address} is for Ray's client or its jobs. Run this command on a node, "
                f"with the head's host:port or `auto`, or send it there with `ray job submit`."
            )
        self._is_private = not self._address and not is_connected()

    @cached_property
    def _here(self) -> Devices:
        return Devices.here()

    def auto_precision(self, resources: ResourceSettings) -> str:
        if self._is_private:
            return local_precision(resources)
        if resources.gpus == 0:  # a cluster's CPUs may differ from node to node
            return "fp32"
        self.connect()
        self._wake(resources)
        usable = [node.has_bf16 for node in self.devices() if node.gpus]
        return "bf16" if usable and all(usable) else "fp32"

    def start(self, study: Study) -> None:
        self.connect()
        if self._is_private:
            if has_any_gpu() and (problem := self._here.problem):
                self._note(ON_CPUS.format(problem))
            return
        for resources in dict.fromkeys(cell.resources for cell in study.grid.cells):
            self._wake(resources)
        check_nodes(study.store)
        if (nodes := self.devices()) and all(node.problem for node in nodes):
            self._note(ON_CPUS.format(nodes[0].problem))
        elif not nodes and any(
            cell.resources.autoscale and cell.resources.gpus is None for cell in study.grid.cells
        ):
            self._note("No node has a GPU now. To have such nodes added, set resources.gpus.")

    def devices(self) -> list[Devices]:
        if self._is_private:
            return [self._here] if self._here.gpus else []
        nodes = {node["NodeID"]: node for node in working_nodes() if room_of(node).gpus}
        self._devices |= devices_of([nodes[new] for new in nodes.keys() - self._devices.keys()])
        return [self._devices[known] for known in nodes if known in self._devices]

    def capacity(self) -> Capacity:
        """From what `devices` last found, since a probe would hold the driver up."""
        known = [self._here] if self._is_private else self._devices.values()
        rooms = [room_of(node) for node in working_nodes()]
        if known and all(node.problem for node in known):
            rooms = [room._replace(gpus=0) for room in rooms]
        return Capacity(rooms, min((node.memory for node in known), default=0))

    def check(self, resources: ResourceSettings, trains: bool) -> None:
        if not resources.autoscale:
            self.capacity().check_all(resources, trains)

    def share_inputs(self, study: Study) -> None:
        import ray

        # Nodes that have left count too: others may take their place.
        may_grow = any(cell.resources.autoscale for cell in study.grid.cells)
        if not self._is_private and (may_grow or len(ray.nodes()) > 1):
            ship(study.store, study.inputs.shipped)

    def train(
        self, jobs: Sequence[TrainingJob], store: Store, scratch: str, listener: TrainingListener
    ) -> None:
        from orchestrator.execution.tuning import train_all

        train_all(jobs, store, scratch, self.capacity(), listener)

    def pool(self, store: Store, scratch: str, scheduler: EvaluationScheduler) -> EvaluationPool:
        from orchestrator.execution.pool import ActorPool

        self._pool = ActorPool(store, scratch, scheduler, self._pool.actors if self._pool else [])
        return self._pool

    def finish(self) -> None:
        if self._is_private:  # leaving a joined cluster may crash, so that waits for the report
            self.close()

    def _wake(self, resources: ResourceSettings) -> None:
        """A cluster that is scaled to zero shows what its nodes have only once one is there."""
        gpus = max(resources.gpus or 0, resources.evaluation.gpus or 0)
        least = ResourceRequest(min(resources.cpus, 1), min(gpus, 1))
        if resources.autoscale and not any(least.fits(room_of(n)) for n in working_nodes()):
            self._note(f"Waiting for the autoscaler to add a node with {least}.")
            wait_for_node(least)

    def connect(self) -> None:
        if is_connected():
            return
        if self._address:
            self.enter_context(joined_ray(self._address))
            return
        try:
            # Ray also counts GPUs that torch cannot use, and would run one cell for each.
            self.enter_context(embedded_ray(num_gpus=self._here.gpus))
        except Exception as error:  # Ray's own time-out is a bare Exception
            raise InputError(
                f"Ray did not start: {first_line(error)} It has 30 s, which an overloaded machine "
                "or a slow network disk can exceed. Run the same command again, start Ray "
                "yourself and give --address, or run in one process with --no-ray."
            ) from error

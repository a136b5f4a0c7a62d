"""Running units on Ray: Tune trials train, and the driver's actors evaluate.

Ray is imported late, so that planning and a finished study do not wait for it.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from orchestrator.common.errors import InputError, first_line
from orchestrator.execution.capacity import Capacity, local_gpu_precision
from orchestrator.execution.cluster import cluster_capacity, embedded_ray, is_connected, joined_ray
from orchestrator.execution.executor import EvaluationPool, TrainingJob, TrainingListener
from orchestrator.execution.nodes import check_nodes
from orchestrator.execution.scheduler import EvaluationScheduler
from orchestrator.grid.schema import ResourceSettings
from orchestrator.models.shipping import ship
from orchestrator.planning.study import Study
from orchestrator.store.store import Store


class RayExecutor(ExitStack):
    """Joins the cluster at `address`, uses a Ray that is running, or starts a private one."""

    def __init__(self, address: str | None = None) -> None:
        super().__init__()
        address = address or os.environ.get("RAY_ADDRESS")
        self._address = None if address == "local" else address
        if (address or "").startswith(("ray://", "http://", "https://")):
            raise InputError(
                f"{address} is for Ray's client or its jobs. Run this command on a node, "
                f"with the head's host:port or `auto`, or send it there with `ray job submit`."
            )
        self._is_private = not self._address and not is_connected()

    def gpu_precision(self) -> str:
        if self._is_private:
            return local_gpu_precision()
        self._connect()
        import ray

        if not any(node.gpus for node in self.capacity().nodes):
            return "fp32"
        return ray.get(ray.remote(num_cpus=0, num_gpus=0.01)(local_gpu_precision).remote())

    def start(self, store: Store) -> None:
        self._connect()
        if not self._is_private:
            check_nodes(store)

    def capacity(self) -> Capacity:
        return cluster_capacity()

    def check(self, resources: ResourceSettings, trains: bool) -> None:
        if not resources.autoscale:
            self.capacity().check_all(resources, trains)

    def share_inputs(self, study: Study) -> None:
        import ray

        # Nodes that have left count too: others may take their place.
        if not self._is_private and max(len(ray.nodes()), len(self.capacity().nodes)) > 1:
            ship(study.store, study.inputs.shipped)

    def train(
        self, jobs: Sequence[TrainingJob], store: Store, scratch: str, listener: TrainingListener
    ) -> None:
        from orchestrator.execution.tuning import train_all

        train_all(jobs, store, scratch, self.capacity(), listener)

    def pool(self, store: Store, scratch: str, scheduler: EvaluationScheduler) -> EvaluationPool:
        from orchestrator.execution.pool import ActorPool

        return ActorPool(store, scratch, scheduler)

    def finish(self) -> None:
        if self._is_private:  # leaving a joined cluster may crash, so that waits for the report
            self.close()

    def _connect(self) -> None:
        if is_connected():
            return
        if self._address:
            self.enter_context(joined_ray(self._address))
            return
        try:
            self.enter_context(embedded_ray())
        except Exception as error:  # Ray's own time-out is a bare Exception
            raise InputError(
                f"Ray did not start: {first_line(error)} It has 30 s, which an overloaded machine "
                "or a slow network disk can exceed. Run the same command again, start Ray "
                "yourself and give --address, or run in one process with --no-ray."
            ) from error

"""Training one cell on several workers, with Ray Train."""

import json
import os
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ray import train
from ray.train.torch import TorchConfig, TorchTrainer
from torch import distributed

from orchestrator.execution.capacity import ResourceRequest
from orchestrator.execution.cluster import IS_PRIVATE
from orchestrator.execution.trial import train_cell
from orchestrator.execution.worker import Heartbeat
from orchestrator.models.units import Training
from orchestrator.store.store import Failure, Store
from trainers import Team

SECONDS_BETWEEN_PULSES = 2
LOST_PEER = ("gloo", "nccl", "distbackenderror", "distnetworkerror", "by peer")


@dataclass
class _MeetInFile(TorchConfig):
    """PyTorch's usual rendezvous listens on every interface, whatever address it is given. The
    workers of a private Ray share a machine, so a file will do."""

    url: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileBackend


class _FileBackend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, workers: Any, config: _MeetInFile) -> None:
        workers.execute(_join, config.backend, config.url)


def _join(backend: str, url: str) -> None:
    context = train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    distributed.init_process_group(backend, url, rank=rank, world_size=size)


def train_together(
    unit: Training,
    store: Store,
    scratch: str,
    request: ResourceRequest,
    on_step: Callable[[int, int], None],
) -> Failure | None:
    """Raises if a worker is lost, so that Tune starts the whole team again."""
    place = f"{scratch}/team-{uuid.uuid4().hex[:12]}"
    pulse = Heartbeat(store, f"{place}/pulse", SECONDS_BETWEEN_PULSES)

    def work() -> None:
        team = Team.of_process_group()
        if failure := train_cell(
            unit, store, request, pulse if team.leads else lambda *_: None, team
        ):
            if not any(sign in failure.cause.lower() for sign in LOST_PEER):
                store.files.write(f"{place}/failure.json", json.dumps(asdict(failure)).encode())
            raise RuntimeError(failure.cause)  # or the others would wait for this one

    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # a process that only logs
    whole_gpus = request.gpus >= 1  # NCCL refuses two workers on one device
    own = TemporaryDirectory(ignore_cleanup_errors=True)  # Ray Train saves nothing that is read
    config = TorchConfig(backend="nccl" if whole_gpus else "gloo")
    if os.environ.get(IS_PRIVATE):
        config = _MeetInFile(config.backend, url=Path(own.name, "rendezvous").as_uri())
    trainer = TorchTrainer(
        work,
        torch_config=config,
        scaling_config=train.ScalingConfig(
            num_workers=unit.workers,
            use_gpu=request.gpus > 0,
            resources_per_worker={"CPU": request.cpus}
            | ({"GPU": request.gpus} if request.gpus else {}),
        ),
        run_config=train.RunConfig(name="train", storage_path=own.name),
    )
    with own, ThreadPoolExecutor(1) as thread:
        fitted, last = thread.submit(trainer.fit), list[str]()
        while not wait([fitted], SECONDS_BETWEEN_PULSES).done:
            if (latest := pulse.read()) and latest != last:
                on_step(int(latest[0]), int(latest[1]))
                last = latest
    if fitted.exception() and store.files.exists(f"{place}/failure.json"):
        return Failure(**json.loads(store.files.read(f"{place}/failure.json")))
    fitted.result()
    return None

"""Trying a machine or a cluster before a study depends on it."""

import platform
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from orchestrator.common.errors import InputError, first_line
from orchestrator.common.escaping import without_secrets
from orchestrator.common.machine import hardware, versions
from orchestrator.execution.devices import Devices, has_any_gpu
from orchestrator.execution.nodes import name_of, node_problems, on_each, room_of, working_nodes
from orchestrator.execution.ray_executor import RayExecutor
from orchestrator.models import hub
from orchestrator.models.pretrained import Pretrained
from orchestrator.planning.pending import downloads_of
from orchestrator.planning.record import open_store
from orchestrator.planning.study import Study
from orchestrator.store.store import Store
from orchestrator.tracking import location
from orchestrator.tracking.publish import mlflow_environment

LIBRARIES = ("robustness-orchestrator", "torch", "transformers", "peft", "ray", "textattack")
SMALL_MODEL = "google/bert_uncased_L-2_H-128_A-2"
SECONDS_FOR_A_NODE = 600


class Finding(NamedTuple):
    subject: str
    ok: bool
    detail: str


def diagnose(
    executor: RayExecutor, plan: Callable[[], Study] | None, store: str | Path | None
) -> Iterator[Finding]:
    yield Finding("This machine", True, _software())
    studies: list[Study] = []

    def planned() -> str:
        assert plan is not None
        studies.append(study := plan())
        downloads_of(study.cells, fetch=True)
        return f"{len(study.cells)} cell(s), and all that they need is downloaded"

    yield _tried("The grid", planned) if plan else _tried("The Hub", _ask_hub)
    yield _tried("MLflow", _ask_mlflow)
    yield (ray := _tried("Ray", partial(_nodes, executor)))
    if not ray.ok:
        return
    if studies or store:
        opened = partial(open_store, Path.cwd(), store) if store else lambda: studies[0].store
        yield _tried("The store", lambda: _try_store(opened()))
    models = [m for study in studies for m in study.inputs.of_type(Pretrained) if m.revision]
    for gpus in (0, 1):
        nodes = [node for node in working_nodes() if bool(room_of(node).gpus) == gpus]
        work = partial(try_node, models, bool(gpus))
        for node, answer in on_each(nodes, work, SECONDS_FOR_A_NODE, gpus):
            if isinstance(answer, BaseException):
                yield Finding(name_of(node), False, first_line(answer))
            else:
                yield from (f._replace(subject=f"{name_of(node)}: {f.subject}") for f in answer)


def try_node(models: list[Pretrained], has_gpu: bool) -> list[Finding]:
    """Runs on the node. On a GPU, every method is compared with the CPU."""
    from transformers.utils import logging

    from trainers.testing import devices, toy_stepper

    def download() -> str:
        return f"{len([model.folder() for model in models])} model(s) are in its cache"

    def step() -> str:
        stepper = toy_stepper(devices.TRIED[0])
        return f"a toy model's loss is {stepper.step(stepper.rows[:8])['loss']:.3f}"

    logging.set_verbosity_error()
    torch.set_num_threads(1)
    here = Devices.here()
    is_usable = not here.problem or not (has_gpu or has_any_gpu())
    findings = [Finding("software", True, _software())]
    if here.gpus and has_gpu:
        memory = f"{here.memory / 2**30:.0f} GiB" if here.memory else "for one process at a time"
        bf16 = "with" if here.has_bf16 else "without"
        findings.append(Finding("GPU", True, f"{hardware('cuda')}, {memory}, {bf16} bf16"))
        findings += [_tried(m.name, partial(devices.describe_method, m)) for m in devices.TRIED]
        findings.append(_tried("dropout and resuming", devices.check_dropout_and_resuming))
        findings.append(_tried("generation", devices.check_generation))
        findings.append(_tried("one seed", devices.check_repeatable))
        findings.append(_tried("load", devices.describe_load))
    elif not is_usable:
        findings.append(Finding("GPU", False, f"torch cannot use it: {here.problem}"))
    findings.append(_tried("training on the CPU", step))
    return [*findings, _tried("downloads", download)] if models else findings


def _tried(subject: str, work: Callable[[], str | None]) -> Finding:
    try:
        return Finding(subject, True, without_secrets(work() or "as on the CPU"))
    except InputError as error:
        return Finding(subject, False, without_secrets(str(error)))
    except Exception as error:
        cause = f"{type(error).__name__}: {first_line(error)}"
        return Finding(subject, False, without_secrets(cause))


def _software() -> str:
    libraries = ", ".join(f"{name} {number}" for name, number in versions(LIBRARIES).items())
    cuda = f", CUDA {torch.version.cuda}" if torch.version.cuda else ""
    system = f"{platform.platform()}, {hardware('cpu')}, Python {platform.python_version()}"
    return f"{system}; {libraries}{cuda}"


def _ask_hub() -> str:
    from huggingface_hub import constants, hf_hub_download

    if constants.HF_HUB_OFFLINE:
        return "not asked, since HF_HUB_OFFLINE is set"
    with tempfile.TemporaryDirectory() as empty_cache:
        hf_hub_download(SMALL_MODEL, hub.CONFIG, cache_dir=empty_cache)
    return "it answers"


def _ask_mlflow() -> str:
    if not (server := location.server_uri()):
        return f"runs go to {location.DATABASE} in the output folder"
    with mlflow_environment(restore_all=True):
        from mlflow import MlflowClient

        MlflowClient(server).search_experiments(max_results=1)
    return f"{server} answers"


def _nodes(executor: RayExecutor) -> str:
    executor.connect()
    rooms = [room_of(node) for node in working_nodes()]
    cpus, gpus = sum(room.cpus for room in rooms), sum(room.gpus for room in rooms)
    return f"{len(rooms)} node(s) with {cpus:g} CPUs and {gpus:g} GPUs"


def _try_store(store: Store) -> str:
    name, data = f"scratch/doctor-{uuid.uuid4().hex}", uuid.uuid4().bytes
    try:
        store.files.write(name, data)
        if store.files.read(name) != data or name not in store.files.names("scratch", ""):
            raise InputError(f"{store.shown} does not give back what was written to it.")
    finally:
        with suppress(OSError):
            store.files.remove(name)
    for node, problem in node_problems(store):
        raise InputError(f"{name_of(node)} {problem}")
    return f"{store.shown} can be written, and every node sees it"

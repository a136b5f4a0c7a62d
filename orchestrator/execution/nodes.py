"""The nodes of a cluster: what they have, and whether each can do a study's work."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from orchestrator.common.errors import InputError, first_line
from orchestrator.execution.capacity import ResourceRequest
from orchestrator.execution.devices import Devices
from orchestrator.store.store import Store

PROBE_SECONDS = 120
Node = dict[str, Any]


def working_nodes() -> list[Node]:
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def room_of(node: Node) -> ResourceRequest:
    return ResourceRequest(node["Resources"]["CPU"], node["Resources"].get("GPU", 0))


def name_of(node: Node) -> str:
    return f"The node {node['NodeManagerHostname']} ({node['NodeID'][:8]})"


def wait_for_node(request: ResourceRequest) -> None:
    """A task that no node can hold is what makes an autoscaler add one."""
    import ray

    demand = ray.remote(num_cpus=request.cpus, num_gpus=request.gpus)(lambda: None).remote()
    while not any(request.fits(room_of(node)) for node in working_nodes()):
        ray.wait([demand], timeout=1)
    ray.cancel(demand)


def on_each(
    nodes: Sequence[Node], work: Callable[[], Any], seconds: float = PROBE_SECONDS, gpus: float = 0
) -> Iterator[tuple[Node, Any]]:
    """Each node with its answer, or with the exception in its place. One that leaves is left out.

    Without `gpus` it asks for no room, so a full cluster answers too.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # A process that has looked at the GPUs must not be reused: CUDA keeps its first view of them.
    remote = ray.remote(num_cpus=0, num_gpus=gpus, max_retries=0, max_calls=1)(lambda: work())
    calls = [
        remote.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in nodes
    ]
    ended = ray.wait(calls, num_returns=len(calls), timeout=seconds)[0] if calls else []
    for node, call in zip(nodes, calls, strict=True):
        if call not in ended:
            ray.cancel(call, force=True)
            yield node, TimeoutError(f"no answer in {seconds:g} s")
            continue
        try:
            yield node, ray.get(call)
        except ray.exceptions.RayTaskError as error:
            yield node, error.cause
        except ray.exceptions.RayError as error:
            if any(node["NodeID"] == other["NodeID"] for other in working_nodes()):
                yield node, error


def devices_of(nodes: Sequence[Node]) -> dict[str, Devices]:
    """By node id. One that is slow to answer is left out; its workers check for themselves."""
    found = {}
    for node, answer in on_each(nodes, Devices.here):
        if isinstance(answer, Devices):
            found[node["NodeID"]] = answer._replace(node=name_of(node))
        elif isinstance(answer, ImportError):
            raise InputError(f"{name_of(node)} cannot run this package: {first_line(answer)}")
    return found


def check_nodes(store: Store) -> None:
    for node, problem in node_problems(store):
        raise InputError(f"{name_of(node)} {problem}")


def node_problems(store: Store) -> list[tuple[Node, str]]:
    """Every node with CPUs must have this release, and see what the driver has just written."""
    from importlib.metadata import version

    from ray.exceptions import RayError

    def probe(root: str, name: str, wanted: str) -> str | None:
        # It runs where this package may be missing, so it takes nothing from this module.
        from importlib import metadata

        try:
            found = metadata.version("robustness-orchestrator")
        except metadata.PackageNotFoundError:
            return f"lacks robustness-orchestrator. Install {wanted} on every node."
        if found != wanted:
            return (
                f"has robustness-orchestrator {found}, not {wanted}. Install the same everywhere."
            )
        from pyarrow import fs

        try:
            files, base = (
                fs.FileSystem.from_uri(root) if "://" in root else (fs.LocalFileSystem(), root)
            )
            files.open_input_stream(f"{base}/{name}").close()
        except (OSError, ValueError) as error:
            return (
                f"cannot see the store ({str(error).splitlines()[0]}). Give --store a folder that "
                "all nodes share, or an s3:// address whose credentials they all have."
            )
        return None

    name = f"scratch/probe-{uuid.uuid4().hex}"
    store.files.write(name, b"")
    work = partial(probe, store.root, name, version("robustness-orchestrator"))
    try:
        answers = list(on_each(working_nodes(), work))
    finally:
        store.files.remove(name)
    return [
        (node, found if isinstance(found, str) else f"cannot run this package: {first_line(found)}")
        for node, found in answers
        if found and not isinstance(found, TimeoutError | RayError)  # it may just be leaving
    ]

"""Checking that every node of a cluster can do a study's work."""

import uuid

from orchestrator.common.errors import InputError, first_line
from orchestrator.store.store import Store

PROBE_SECONDS = 120


def check_nodes(store: Store) -> None:
    """Every node with CPUs must have this release, and see what the driver has just written."""
    from importlib.metadata import version

    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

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
    remote = ray.remote(num_cpus=0, max_retries=0)(probe)
    calls = {
        remote.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote(store.root, name, version("robustness-orchestrator")): node
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    }
    try:
        for call in ray.wait(list(calls), num_returns=len(calls), timeout=PROBE_SECONDS)[0]:
            try:
                problem = ray.get(call)
            except ray.exceptions.RayTaskError as error:
                problem = f"cannot run this package: {first_line(error.cause)}"
            except ray.exceptions.RayError:  # it has just left, and will get no work
                continue
            if problem:
                node = calls[call]
                raise InputError(
                    f"The node {node['NodeManagerHostname']} ({node['NodeID'][:8]}) {problem}"
                )
    finally:
        store.files.remove(name)

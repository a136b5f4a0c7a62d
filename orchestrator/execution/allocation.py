"""How many CPUs a private Ray may take. Its GPUs are those in CUDA_VISIBLE_DEVICES."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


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

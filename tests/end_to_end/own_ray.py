"""Starts the product's private Ray and a user's own in the order given, in one process."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

with tempfile.TemporaryDirectory(prefix="", dir="/tmp", ignore_cleanup_errors=True) as home:
    # The user's Ray stays on loopback and asks no cloud, but finds its token in the usual way.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    os.environ |= {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

    import ray

    from orchestrator.execution.cluster import embedded_ray

    @contextmanager
    def users_ray(**options):
        ray.init(address="local", include_dashboard=False, **options)
        try:
            yield
        finally:
            ray.shutdown()

    for name in sys.argv[1:]:
        with {"private": embedded_ray, "users": users_ray}[name](num_cpus=1):
            print(ray.get(ray.remote(lambda name: name).remote(name), timeout=120))

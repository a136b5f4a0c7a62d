import pytest

from orchestrator.execution.cluster import embedded_ray


@pytest.fixture(scope="session")
def shared_ray():
    with embedded_ray(num_cpus=2, num_gpus=0):
        import ray

        yield ray

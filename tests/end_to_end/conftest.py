import pytest

import orchestrator
from orchestrator.execution.cluster import embedded_ray
from tests.end_to_end.processes import mlflow_runs, numbers
from tests.helpers import ROOT, read_jsonl, toy_grid, write_grid


@pytest.fixture(scope="module")
def shared_ray():
    with embedded_ray(num_cpus=2, num_gpus=0):
        import ray

        yield ray


class UnluckyStudy:
    """Cells of 54 steps with a snapshot after each, which can be made to have accidents."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "runs/toy"
        self.store = self.out / "store"

    def grid(self, **changes):
        here = {"folder": str(self.folder)}
        grid = toy_grid(
            self.folder,
            plugins=[str(ROOT / "tests/end_to_end/accidents.py")],
            methods=[{"name": "unlucky", "epsilon": 0.01, **here}],
            seeds=[0, 1],
            evaluation={
                "examples": 6,
                "attacks": [{"name": "unlucky_attack", **here}],
                "audit_queries": 20,
            },
        )
        grid["training"] |= {"checkpoint_seconds": 0}
        return write_grid(self.folder / "grid.yaml", grid | changes)

    def order(self, moment, accident):
        (self.folder / moment).write_text(accident)

    def victim(self, moment):
        """The process that has met the accident, if one has."""
        path = self.folder / f"{moment}.pid"
        return path.exists() and int(path.read_text() or 0)

    def release(self, moment):
        """Let a process that waits go on."""
        (self.folder / f"{moment}.met").unlink()

    @property
    def steps(self):
        return (self.folder / "steps").read_text().split()

    @property
    def workers(self):
        return read_jsonl(self.folder / "workers")

    def check(self, undisturbed, out=None, seeds="01"):
        assert numbers(out or self.out) == {k: v for k, v in undisturbed.items() if k[0] in seeds}
        names = sorted(mlflow_runs(out or self.out)[1])
        assert names == ["toy", *(f"unlucky, seed {seed}" for seed in seeds)]
        assert not list(self.store.glob("snapshots/*"))


@pytest.fixture
def unlucky(tmp_path):
    return UnluckyStudy(tmp_path)


@pytest.fixture(scope="session")
def lucky(tmp_path_factory):
    study = UnluckyStudy(tmp_path_factory.mktemp("lucky"))
    study.results = orchestrator.run(study.grid(), study.out, ray=False)
    assert study.results.ok
    return study


@pytest.fixture(scope="session")
def undisturbed(lucky):
    return numbers(lucky.out)

"""The driver's arithmetic, without Ray."""

import pytest

from orchestrator import InputError
from orchestrator.api import prepare
from orchestrator.execution.capacity import Capacity, Demand
from orchestrator.execution.driver import Driver
from orchestrator.execution.pool import Pool
from orchestrator.execution.shards import ShardQueue, cut_shards
from orchestrator.grid.schema import ResourceSettings
from orchestrator.planning.backlog import Backlog
from orchestrator.planning.evaluations import Sampled
from orchestrator.planning.units import Evaluation
from orchestrator.progress import Progress
from orchestrator.store.store import TrainedCell
from tests.helpers import toy_grid, write_toy_data

CPU = Demand(1, 0)


def slots(capacity, demand):
    return sum(capacity.take(demand) for _ in range(100))


def test_evaluation_gets_what_training_cannot_use_or_has_left():
    cluster = Capacity([Demand(8, 2)])
    assert slots(cluster.left_by([Demand(2, 1)] * 9), CPU) == 4
    assert slots(cluster.left_by([Demand(2, 1)] * 9), Demand(1, 1)) == 0
    assert slots(cluster.left_by([Demand(2, 1)]), Demand(1, 0.5)) == 2


def test_the_default_is_one_gpu_if_the_cluster_has_any():
    assert Capacity([Demand(4, 0)]).demands(ResourceSettings()) == (CPU, CPU)
    mixed = Capacity([Demand(4, 0), Demand(4, 1)])
    assert mixed.demands(ResourceSettings()) == (Demand(1, 1), Demand(1, 1))
    assert mixed.demands(ResourceSettings(cpus=2, evaluation={"gpus": 0})) == (Demand(2, 1), CPU)


def test_a_model_that_kills_every_actor_is_given_up_early(tmp_path, monkeypatch):
    monkeypatch.setattr(Capacity, "of_cluster", lambda: Capacity([CPU]))
    grid = toy_grid(tmp_path, datasets=[str(write_toy_data(tmp_path / "many.jsonl", 900))])
    study = prepare(grid | {"evaluation": {"attacks": ["deepwordbug"]}}, tmp_path / "out")
    (cell,) = study.cells
    study.store.add_rows(cell.dataset.splits["test"])
    (tmp_path / "empty").mkdir()
    study.store.commit_cell(
        cell.key, tmp_path / "empty", TrainedCell({"e": "h"}, 1, 1, [], [], {}, [], {})
    )
    failures, lost = {}, []
    driver = Driver(study, Backlog.of(study), Progress(quiet=True), failures, lambda: None)

    def lose_a_shard(pool, *_, **__):
        lost.append(pool.queue.take(CPU, None, ()))
        pool._on_lost(lost[-1], RuntimeError("killed"))

    monkeypatch.setattr(Pool, "pump", lose_a_shard)
    driver.run()
    assert len(failures) == 2
    assert len(lost) < 15 < len(cell.evaluations[1].ids)


def test_a_request_must_fit_one_node():
    with pytest.raises(InputError, match="which no node has"):
        Capacity([Demand(4, 0), Demand(1, 1)]).check(Demand(2, 1), "resources")


def test_an_actor_takes_the_same_examples_for_every_victim_before_moving_on():
    ids = [str(n) for n in range(40)]
    missing = [Sampled(Evaluation(name, {}, "rows", attack=name), ids) for name in "ab"]
    queue = ShardQueue()
    for victim in "xy":
        for shard in cut_shards(victim, missing, ids, CPU):
            queue.add(shard)
    first = queue.take(CPU, None, ())
    assert [(item.id, item.evaluation.name) for item in first.items[:3]] == [
        ("0", "a"),
        ("0", "b"),
        ("1", "a"),
    ]
    other_actors = queue.take(CPU, None, [first.group])
    assert other_actors.items[0].id == "16"
    following = queue.take(CPU, first.group, [other_actors.group])
    assert (following.target, following.items) == ("y", first.items)
    assert queue.waiting() == {CPU: 3}

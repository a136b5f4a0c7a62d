"""The driver's arithmetic, without Ray."""

from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.common.progress import Progress
from orchestrator.evaluations.computation import Job
from orchestrator.execution import driver
from orchestrator.execution.actor import ShardResult
from orchestrator.execution.capacity import Capacity, ResourceRequest, allocated_cpus
from orchestrator.execution.in_process import InProcessExecutor, InProcessPool
from orchestrator.execution.scheduler import Attempts, EvaluationScheduler
from orchestrator.execution.shards import ActorKind, ShardQueue, cut_shards
from orchestrator.grid.schema import ResourceSettings
from orchestrator.planning.estimates import Costs
from orchestrator.planning.pending import OpenJobFinder, PendingWork
from orchestrator.running import prepare
from orchestrator.store.store import Failure, TrainedCell
from tests.helpers import toy_grid, write_toy_data

CPU = ResourceRequest(1, 0)
ACTOR = ActorKind(CPU, 1800)


def driver_of(study, attempts=None):
    parts = InProcessExecutor(), Progress(quiet=True), attempts or Attempts(), Costs(), lambda: None
    return driver.Driver(study, PendingWork.of(study), *parts, "scratch/test")


def slots(capacity, demand):
    return sum(capacity.take(demand) for _ in range(100))


def test_evaluation_gets_what_training_cannot_use_or_has_left():
    cluster = Capacity([ResourceRequest(8, 2)])
    assert slots(cluster.left_by([(ResourceRequest(2, 1), 9)]), CPU) == 4
    assert slots(cluster.left_by([(ResourceRequest(2, 1), 9)]), ResourceRequest(1, 1)) == 0
    assert slots(cluster.left_by([(ResourceRequest(2, 1), 1)]), ResourceRequest(1, 0.5)) == 2


def test_the_default_is_one_gpu_if_the_cluster_has_any():
    assert Capacity([ResourceRequest(4, 0)]).requests(ResourceSettings()) == (CPU, CPU)
    mixed = Capacity([ResourceRequest(4, 0), ResourceRequest(4, 1)])
    assert mixed.requests(ResourceSettings()) == (ResourceRequest(1, 1), ResourceRequest(1, 1))
    assert mixed.requests(ResourceSettings(cpus=2, evaluation={"gpus": 0})) == (
        ResourceRequest(2, 1),
        CPU,
    )


def test_a_model_that_kills_every_actor_is_given_up_early(tmp_path, monkeypatch):
    grid = toy_grid(tmp_path, datasets=[str(write_toy_data(tmp_path / "many.jsonl", 900))])
    study = prepare(grid | {"evaluation": {"attacks": ["deepwordbug"]}}, tmp_path / "out")
    (cell,) = study.cells
    study.store.add_rows(cell.dataset.splits["test"])
    (tmp_path / "empty").mkdir()
    study.store.commit_cell(
        cell.key, tmp_path / "empty", TrainedCell({"e": "h"}, 1, 1, [], [], {}, [], {})
    )
    attempts, lost = Attempts(), []

    def lose_a_shard(pool, *_, **__):
        lost.append(pool._scheduler.queue.take(ACTOR, None, ()))
        pool._scheduler.shard_lost(lost[-1], RuntimeError("killed"))

    monkeypatch.setattr(InProcessPool, "pump", lose_a_shard)
    driver_of(study, attempts).run()
    assert len(attempts.failed) == 3  # the test split, the attack, and validation for the audit
    assert len(lost) < 20 < len([*cell.evaluations.values()][1])


def test_a_request_must_fit_one_node():
    with pytest.raises(InputError, match="which no node has"):
        Capacity([ResourceRequest(4, 0), ResourceRequest(1, 1)]).check(
            ResourceRequest(2, 1), "resources"
        )


def work_of(shard):
    return {job.evaluation.name: job.ids for job in shard.jobs}


def attack_jobs(tmp_path, victims):
    grid = toy_grid(tmp_path, datasets=[str(write_toy_data(tmp_path / "many.jsonl", 400))])
    attacks = [
        {"name": "deepwordbug", "as": "a"},
        {"name": "deepwordbug", "as": "b", "query_budget": 9},
    ]
    (cell,) = prepare(grid | {"evaluation": {"attacks": attacks}}, tmp_path / "out").cells
    for victim in victims:
        target = replace(cell.untrained, weights=victim)
        yield [Job(target, e, ids[:40]) for e, ids in [*cell.evaluations.items()][1:3]]


def test_an_actor_takes_the_same_examples_for_every_victim_before_moving_on(tmp_path):
    queue = ShardQueue()
    for jobs in attack_jobs(tmp_path, "xy"):
        for shard in cut_shards(jobs, ACTOR):
            queue.add(shard)
    ids, first = jobs[0].ids, queue.take(ACTOR, None, ())
    assert work_of(first) == {"a": ids[:16], "b": ids[:16]}
    other_actors = queue.take(ACTOR, None, [first.group])
    assert other_actors.jobs[0].ids[0] == ids[16]
    following = queue.take(ACTOR, first.group, [other_actors.group])
    assert (following.target.weights, work_of(following)) == ("y", work_of(first))
    assert queue.waiting() == {ACTOR: 3}


@pytest.mark.parametrize(("method", "shards"), [("finetune", 1), ("cert_ed", 3)])
def test_on_a_gpu_only_a_vote_is_cut_into_small_shards(tmp_path, method, shards):
    data = str(write_toy_data(tmp_path / "many.jsonl", 400))
    evaluation = {"examples": 40, "attacks": ["any_typo"]}
    grid = toy_grid(tmp_path, datasets=[data], methods=[method], evaluation=evaluation)
    (cell,) = prepare(grid, tmp_path / "out").cells
    attack, ids = next(pair for pair in cell.evaluations.items() if pair[0].name == "any_typo")
    on_gpu = ActorKind(ResourceRequest(1, 0.5), 1800)
    assert len([*cut_shards([Job(cell.untrained, attack, ids)], on_gpu)]) == shards


@pytest.mark.parametrize(("attack", "counted"), [("any_typo", 1), ("deepwordbug", 3)])
def test_the_time_left_leaves_out_an_audit_that_has_nothing_to_search(tmp_path, attack, counted):
    grid = toy_grid(tmp_path, evaluation={"examples": 4, "attacks": [attack], "audit": True})
    study = prepare(grid, tmp_path / "out")
    (cell,), progress = study.cells, Progress(quiet=True)
    scheduler = EvaluationScheduler(study.store, progress, Attempts(), Costs())
    scheduler.add(cell.jobs(cell.untrained), ACTOR)
    assert progress.examples == [0, 4 * counted]


def audit_jobs(tmp_path, victims):
    grid = toy_grid(tmp_path, datasets=[str(write_toy_data(tmp_path / "many.jsonl", 400))])
    evaluation = {"attacks": ["deepwordbug"], "audit": True}
    study = prepare(grid | {"evaluation": evaluation}, tmp_path / "out")
    (cell,) = study.cells
    targets = [replace(cell.untrained, weights=victim) for victim in victims]
    audit, ids = next(pair for pair in cell.evaluations.items() if pair[0].name == "audited")
    return study, [Job(target, audit.again, ids[:40]) for target in targets]


def test_the_audit_too_takes_the_same_examples_for_every_victim(tmp_path):
    queue = ShardQueue()
    for shard in cut_shards(audit_jobs(tmp_path, "xy")[1], ACTOR):
        queue.add(shard)
    first = queue.take(ACTOR, None, ())
    following = queue.take(ACTOR, first.group, ())
    assert (following.target.weights, work_of(following)) == ("y", work_of(first))


def test_an_example_that_kills_the_audits_actor_is_left_undecided_and_spares_the_rest(tmp_path):
    study, (audit,) = audit_jobs(tmp_path, "x")
    attempts, deadly, finished = Attempts(), audit.ids[0], []
    scheduler = EvaluationScheduler(study.store, Progress(quiet=True), attempts, Costs())
    scheduler.add([audit], ACTOR)
    while shard := scheduler.queue.take(ACTOR, None, ()):
        ids = shard.jobs[0].ids
        if deadly in ids:
            scheduler.shard_lost(shard, RuntimeError("killed"))
        else:
            scheduler.shard_done(shard, ShardResult({}, 0))
            finished += ids
    assert not attempts.failed
    assert sorted(finished) == sorted(audit.ids[1:40])
    assert audit.stored(study.store)[deadly]["outcome"] == "errored"


def test_a_job_waits_for_its_inputs_and_is_dropped_if_one_fails(tmp_path):
    evaluation = {"perturbations": ["typo", {"name": "typo", "swap": 1, "as": "worse"}]}
    study = prepare(toy_grid(tmp_path, evaluation=evaluation), tmp_path / "out")
    (cell,), progress = study.cells, Progress(quiet=True)
    scheduler = EvaluationScheduler(study.store, progress, Attempts(), Costs())
    for weights in "xy":
        scheduler.add(
            OpenJobFinder(study.store).open_jobs(cell, [replace(cell.untrained, weights=weights)]),
            ACTOR,
        )
    ran = []
    while shard := scheduler.queue.take(ACTOR, None, ()):
        own = shard.jobs[0].evaluation
        ran.append((type(own).__name__, own.name))
        failures = {own.key(shard.target): Failure("no")} if own.name == "worse" else {}
        scheduler.shard_done(shard, ShardResult(failures, 0))
    assert Counter(ran) == {
        ("CleanEvaluation", "clean"): 2,
        ("PerturbedTexts", "typo"): 1,
        ("PerturbedTexts", "worse"): 1,
        ("PerturbedClasses", "typo"): 2,
    }
    assert ran.index(("PerturbedTexts", "typo")) < ran.index(("PerturbedClasses", "typo"))
    assert progress.examples == [18, 18]


def test_long_cells_start_first(tmp_path, monkeypatch):
    methods = ["finetune", {"name": "finetune", "as": "long"}, "freelb++", "pgd"]
    longer = [{"where": {"method": "long"}, "training": {"epochs": 60}}]
    study = prepare(toy_grid(tmp_path, methods=methods, overrides=longer), tmp_path / "out")
    started = []
    monkeypatch.setattr(
        InProcessExecutor, "train", lambda _self, orders, *_: started.extend(orders)
    )
    driver_of(study).run()
    names = {cell.key: cell.cell.method.display for cell in study.cells}
    assert [names[order.unit.key] for order in started] == ["freelb++", "long", "pgd", "finetune"]


def test_all_of_a_cells_workers_must_fit_at_once():
    cluster = Capacity([ResourceRequest(4, 1), ResourceRequest(4, 1)])
    cluster.check(ResourceRequest(1, 0.5), "resources", workers=4)
    with pytest.raises(InputError, match=r"3 workers of .* the cluster holds 2"):
        cluster.check(ResourceRequest(1, 1), "resources", workers=3)


def test_a_private_ray_takes_only_its_allocation(tmp_path, monkeypatch):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    assert allocated_cpus(tmp_path) == 64
    write("proc/self/cgroup", "3:cpu,cpuacct:/old\n2:memory:/old\n0::/jobs/mine\n")
    write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000")
    write("sys/fs/cgroup/jobs/cpu.max", "1250000 100000")
    assert allocated_cpus(tmp_path) == 12
    write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us", "800000")
    write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_period_us", "100000")
    assert allocated_cpus(tmp_path) == 8
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert allocated_cpus(tmp_path) == 3


def test_a_ray_that_does_not_start_is_named_with_the_cure(tmp_path, capsys):
    search = {"trials": 2, "objective": "clean/accuracy"}
    grid = toy_grid(tmp_path, methods=["finetune", "flooding_x"], seeds=[0], search=search)
    late = Exception("The current node timed out during startup.")
    with (
        mock.patch("orchestrator.execution.ray_executor.is_connected", return_value=False),
        mock.patch("orchestrator.execution.ray_executor.embedded_ray", side_effect=late),
        pytest.raises(InputError, match=r"Ray did not start: The current node .* again"),
    ):
        orchestrator.run(grid, tmp_path / "out")
    assert "2 cell(s) after 4 trials; now 5 to train" in capsys.readouterr().err

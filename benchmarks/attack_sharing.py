"""What victims gain by sharing an evaluation actor, and whether the actor's memory stays flat.

Both run the product's own `Evaluator` and shards, in this process, on a study's trained cells.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.common import set_up, show, timed
from orchestrator.api import prepare
from orchestrator.evaluations.attacks import AttackEvaluation
from orchestrator.evaluations.computation import Job
from orchestrator.execution.actor import Evaluator
from orchestrator.execution.capacity import ResourceRequest
from orchestrator.execution.shards import ActorKind, Shard, ShardQueue, cut_shards
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.study import Study
from orchestrator.store.store import Store

ONE_CPU = ActorKind(ResourceRequest(1, 0), 1800)


def shards_in_order(study: Study, cells: Sequence[PlannedCell]) -> Iterator[Shard]:
    """As one actor would be given them."""
    queue, last = ShardQueue(), None
    for cell in cells:
        attacks = [
            (e, ids) for e, ids in cell.evaluations.items() if isinstance(e, AttackEvaluation)
        ]
        for target in cell.targets(cell.trained(study.store)):
            jobs = [Job(target, e, ids) for e, ids in attacks]
            for shard in cut_shards(jobs, ONE_CPU):
                queue.add(shard)
    while following := queue.take(ONE_CPU, last, ()):
        last = following.group
        yield following


def started_evaluator(study: Study, shards: Sequence[Shard], scratch: str) -> Evaluator:
    """One that has loaded the attacks' models, and writes its records to a scratch store."""
    for folder in ("cells", "data"):
        Path(scratch, folder).symlink_to(Path(study.store.root, folder))
    evaluator = Evaluator(Store(scratch), ONE_CPU.request)
    evaluator.run(replace(shards[-1], jobs=[j._replace(ids=j.ids[:1]) for j in shards[-1].jobs]))
    return evaluator


def seconds_for(study: Study, cells: Sequence[PlannedCell]) -> float:
    shards = list(shards_in_order(study, cells))
    with tempfile.TemporaryDirectory() as scratch:
        evaluator = started_evaluator(study, shards, scratch)
        failures, seconds = timed(lambda: [evaluator.run(shard).failures for shard in shards])
    if any(failures):
        raise RuntimeError(failures)
    return seconds


def sharing(study: Study) -> None:
    together = seconds_for(study, study.cells)
    apart = sum(seconds_for(study, [cell]) for cell in study.cells)
    row = [str(len(study.cells)), f"{apart:.0f}", f"{together:.0f}", f"{apart / together:.2f}×"]
    show("Without start-up", ["victims", "apart s", "together s", "faster"], [row])


def memory(study: Study) -> None:
    shards, attacked = list(shards_in_order(study, study.cells)), 0
    rows: list[list[str]] = []
    step = sum(len(job.ids) for shard in shards for job in shard.jobs) / 10
    with tempfile.TemporaryDirectory() as scratch:
        evaluator = started_evaluator(study, shards, scratch)
        for shard in shards:
            if failures := evaluator.run(shard).failures:
                raise RuntimeError(failures)
            attacked += sum(len(job.ids) for job in shard.jobs)
            if attacked >= step * (len(rows) + 1) or shard is shards[-1]:
                rows.append([str(attacked), f"{psutil.Process().memory_info().rss / 2**20:.0f}"])
    show("An evaluator's resident memory", ["examples × attacks", "MiB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["sharing", "memory"])
    parser.add_argument("grid")
    parser.add_argument("--out", help="the folder in which the grid's cells were trained")
    parser.add_argument("--set", action="append", default=[], dest="changes")
    options = parser.parse_args()
    set_up()
    study = prepare(options.grid, options.out, changes=options.changes)
    if not all(cell.trained(study.store) for cell in study.cells):
        parser.error("train the grid's cells first, with `orchestrator run`")
    {"sharing": sharing, "memory": memory}[options.measure](study)


if __name__ == "__main__":
    main()

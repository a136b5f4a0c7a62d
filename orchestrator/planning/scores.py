"""One cell's metrics, flags and example records, read from the store."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from evaluators import Record
from orchestrator.evaluations.base import (
    Evaluation,
    Job,
    Reader,
    Score,
    Unfinished,
    Unscorable,
    with_inputs,
)
from orchestrator.evaluations.display import Flag
from orchestrator.grid.cells import settings_json
from orchestrator.planning.cells import PlannedCell
from orchestrator.store.store import Failure, Store, TrainedCell

Metrics = dict[str, float]
CODED = ("label", "prediction", "perturbed_prediction")


@dataclass(eq=False)
class Scores:
    """Metrics are means over the kept checkpoints. An unfinished evaluation has none."""

    planned: PlannedCell
    trained: TrainedCell | None
    metrics: dict[Evaluation, Metrics] = field(default_factory=dict)
    values: dict[Evaluation, dict[str, np.ndarray]] = field(default_factory=dict)
    """One row per checkpoint, one column per example."""
    flags: list[Flag] = field(default_factory=list)
    failures: dict[str, Failure] = field(default_factory=dict)
    """By what failed: `training`, or an evaluation's name."""

    @property
    def is_complete(self) -> bool:
        return len(self.metrics) == len(self.planned.evaluations)

    @property
    def clean_quality(self) -> float | None:
        clean = self.planned.clean.evaluation
        return self.metrics.get(clean, {}).get(clean.main_metric)

    @property
    def training(self) -> Metrics:
        if not self.trained:
            return {}
        return {"seconds": self.trained.seconds, "loss": self.trained.loss} | self.trained.metrics


def score_cell(
    planned: PlannedCell,
    store: Store,
    on_examples: Callable[[Evaluation, list[Record]], None] | None = None,
) -> Scores:
    """`on_examples` gets each evaluation's example records, with their labels named."""
    scores = Scores(planned, planned.trained(store))
    targets = planned.targets(scores.trained)
    if not targets:
        if not planned.cell.awaits_search and (failure := store.failure(planned.key)):
            scores.failures["training"] = failure
        return scores
    if scores.trained:
        for text in scores.trained.warnings:  # those that differ only in numbers are of one kind
            scores.flags.append(Flag("training", text, source=re.sub(r"\d+", "", text)))

    read = Reader(store, scores.trained)
    for evaluation, ids in planned.evaluations:
        jobs = [Job(target, evaluation, ids) for target in targets]
        try:
            by_target = [evaluation.score(job, read) for job in jobs]
        except Unscorable as error:
            scores.failures[evaluation.name] = Failure(str(error))
        except Unfinished:
            failures = (store.failure(needed.key) for job in jobs for needed in with_inputs(job))
            causes = [known.cause for known in scores.failures.values()]
            if failure := next((f for f in failures if f and f.cause not in causes), None):
                scores.failures[evaluation.name] = failure
        else:
            _add(scores, evaluation, by_target)
            if on_examples:
                for job, score in zip(jobs, by_target, strict=True):
                    on_examples(evaluation, _named(planned, job, score.examples))
    return scores


def _add(scores: Scores, evaluation: Evaluation, by_target: Sequence[Score]) -> None:
    first = by_target[0]
    names = dict.fromkeys(name for score in by_target for name in score.metrics)
    scores.metrics[evaluation] = first.metrics
    if len(by_target) > 1:
        scores.metrics[evaluation] = {
            name: fmean(s.metrics[name] for s in by_target if name in s.metrics) for name in names
        }
    scores.values[evaluation] = {
        n: np.stack([s.values[n] for s in by_target]) for n in first.values
    }

    flags = {flag.name: flag for score in reversed(by_target) for flag in score.flags}
    dataset, source = evaluation.part.dataset, evaluation.name
    scores.flags += [flag._replace(dataset=dataset, source=source) for flag in flags.values()]


def _named(planned: PlannedCell, job: Job, records: Sequence[Record]) -> list[Record]:
    labels, evaluation = planned.untrained.labels, job.evaluation
    context = planned.cell.columns | {
        "cell": planned.key,
        "checkpoint": job.target.checkpoint and job.target.checkpoint.rpartition("/")[2],
        "eval_dataset": evaluation.part.dataset,
        "evaluation": evaluation.name,
        "evaluation_settings": settings_json(evaluation.settings),
    }
    return [context | r | {name: labels[r[name]] for name in CODED if name in r} for r in records]

"""One cell's metrics, flags and example records, read from the store."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from evaluators import Record, Resources
from evaluators.attacks.resources import COUNTER_FITTED, WORDNET
from evaluators.metrics.bertscore import BERTSCORE_MODEL
from evaluators.perturbations import PARAPHRASER
from orchestrator.evaluations.computation import Job, Unfinished, with_inputs
from orchestrator.evaluations.evaluation import Evaluation, Flag, Score, Unscorable
from orchestrator.grid.cells import settings_json
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.upgrade import UpgradingReader, active_share
from orchestrator.store.store import Failure, Store, TrainedCell

Metrics = dict[str, float]
MIN_ACTIVE = 0.05
CODED = ("label", "prediction", "perturbed_prediction")
ENGLISH_ONLY = {
    "synonyms": (COUNTER_FITTED, WORDNET),
    "wordnet": ("3.0",),
    "tagger": ("nltk", "textblob"),
    "encoder": (Resources.encoder, "use"),
    "masked_lm": (Resources.masked_lm,),
    "paraphraser": (PARAPHRASER,),
    "bertscore_model": (BERTSCORE_MODEL,),
}
"""By kind of resource. One that the user has chosen is taken to suit the data."""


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

    search: Any = None
    """The `Search` that chose its settings, which itself holds the scores of its trials."""

    @property
    def seed(self) -> int:
        return self.planned.cell.seed

    @property
    def is_complete(self) -> bool:
        return len(self.metrics) == len(self.planned.evaluations)

    @property
    def clean_quality(self) -> float | None:
        clean = self.planned.clean
        return self.metrics.get(clean, {}).get(clean.main_metric)

    @cached_property
    def training(self) -> Metrics:
        if not self.trained:
            return {}
        metrics = {"seconds": self.trained.seconds, "loss": self.trained.loss}
        activity = self.planned.cell.method.value.instance.activity
        return metrics | self.trained.metrics | _at_kept_epochs(self.trained, activity)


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
        if (active := scores.training.get("active", 1)) < MIN_ACTIVE:
            message = (
                f"Its defence was only {active:.1%} active up to the kept epoch, so this "
                "is little more than fine-tuning. Train for longer, or give it a stronger setting."
            )
            scores.flags.append(Flag("inactive", message))

    scores.flags += language_flags(planned)
    read = UpgradingReader(store, scores.trained)
    for evaluation, ids in planned.evaluations.items():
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
    lacks_weights = scores.trained and not scores.trained.has_weights
    if lacks_weights and not scores.is_complete and (failure := store.failure(planned.key)):
        scores.failures["training"] = failure
    return scores


def _at_kept_epochs(trained: TrainedCell, activity: str | None) -> Metrics:
    """`activity` names the number that a step logs as 1 if the defence acted on it."""
    kept = [int(checkpoint.rpartition("-")[2]) for checkpoint in trained.checkpoints]
    metrics = {"kept_epoch": fmean(kept)}
    if not trained.epochs:
        return metrics
    metrics["seconds_per_epoch"] = trained.seconds / len(trained.epochs)
    records = [trained.epoch_of(checkpoint) for checkpoint in trained.checkpoints]
    if all("train_loss" in record for record in records):
        metrics["plain_loss"] = fmean(record["train_loss"] for record in records)
    if activity:
        metrics["active"] = fmean(active_share(trained, activity, epoch) for epoch in kept)
    return metrics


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
    dataset, source = evaluation.part.dataset, evaluation.flag_source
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


def language_flags(cell: PlannedCell) -> Iterator[Flag]:
    tools = cell.training.tools.values() if cell.training else ()
    own = cell.cell.dataset.display, cell.dataset.splits["train"]
    users = [(cell.cell.method.display, *own, tool.resources) for tool in tools]
    for evaluation, ids in cell.evaluations.items():
        # The others only put together, or audit, what these have found.
        if evaluation.shows_examples and not evaluation.is_late:
            jobs = with_inputs(Job(cell.untrained, evaluation, ids))
            used = tuple(named for job in jobs for named in job.evaluation.resources)
            users.append((evaluation.name, evaluation.part.dataset, evaluation.part.rows, used))
    attacks = {evaluation.name for evaluation in cell.evaluations if evaluation.runs_attacks}
    for name, dataset, rows, resources in users:
        kinds = sorted({kind for kind, r in resources if r.name in ENGLISH_ONLY.get(kind, ())})
        if kinds and rows.foreign_language:
            message = (
                f"{name} uses an English {' and '.join(kinds)} resource, but the texts seem to be "
                f"in another language ({rows.foreign_language}), so its result means little. Name "
                "one for that language under `evaluation`, or use edits of characters."
            )
            where: dict[str, Any] = {"is_about_data": True, "dataset": dataset, "source": name}
            yield Flag("not_english", message, voids=name in attacks, **where)

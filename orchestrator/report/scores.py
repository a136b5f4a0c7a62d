"""One cell's metrics, flags and example records, read from the store."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from evaluators import Record
from evaluators.attacks.outcome import Outcome
from evaluators.metrics import (
    all_attacks_metrics,
    attack_metrics,
    classification_metrics,
    summarisation_metrics,
)
from orchestrator.execution.worker import Failure
from orchestrator.grid.cells import settings_json
from orchestrator.planning.study import PlannedCell
from orchestrator.planning.units import Evaluation
from orchestrator.report.flags import flags_of
from orchestrator.store.store import Store, TrainedCell

Metrics = dict[str, float]


@dataclass(eq=False)
class CellScores:
    """Metrics are means over the kept checkpoints. An unfinished evaluation has none."""

    planned: PlannedCell
    trained: TrainedCell | None
    metrics: dict[Evaluation, Metrics] = field(default_factory=dict)
    all_attacks: Metrics | None = None
    flags: list[tuple[str, str]] = field(default_factory=list)
    failures: dict[str, Failure] = field(default_factory=dict)
    """By what failed: `training`, or an evaluation's name."""

    @property
    def is_complete(self) -> bool:
        return len(self.metrics) == len(self.planned.evaluations)

    @property
    def training(self) -> Metrics:
        if not self.trained:
            return {}
        return {"seconds": self.trained.seconds, "loss": self.trained.loss} | self.trained.metrics


def score_cell(
    planned: PlannedCell, store: Store, failures: Mapping[str, Failure]
) -> tuple[CellScores, list[Record]]:
    """Also returns the attacked or summarised examples, with their labels named."""
    scores = CellScores(planned, planned.trained(store))
    targets = planned.targets(scores.trained)
    if not targets:
        scores.failures = {"training": failures[planned.key]} if planned.key in failures else {}
        return scores, []
    scores.flags += (
        [("training", text) for text in scores.trained.warnings] if scores.trained else []
    )

    examples: list[Record] = []
    attacked: list[list[list[Record]]] = []
    for evaluation, ids in planned.evaluations:
        keys = [evaluation.key(target) for target in targets]
        stored = [store.records(key) for key in keys]
        if not all(i in records for records in stored for i in ids):
            if failure := next((failures[key] for key in keys if key in failures), None):
                scores.failures[evaluation.name] = failure
            continue
        by_target = [[records[i] for i in ids] for records in stored]
        if not evaluation.classifies:
            examples += _named(planned, evaluation, by_target, scores.trained)
        if evaluation.attack:
            if cause := _error_of_all(by_target):
                log = store.write_log(keys[0], cause)
                scores.failures[evaluation.name] = Failure(f"Every example errored: {cause}", log)
                continue
            attacked.append(by_target)
        clean = summarisation_metrics if evaluation.decoding else classification_metrics
        measure = attack_metrics if evaluation.attack else clean
        scores.metrics[evaluation] = _mean([measure(records) for records in by_target])
        scores.flags += flags_of(evaluation, by_target, planned.untrained.labels)
    if attacked and len(attacked) == len(planned.evaluations) - 1:
        scores.all_attacks = _mean([all_attacks_metrics(a) for a in zip(*attacked, strict=True)])
    return scores, examples


def _mean(by_target: Sequence[Metrics]) -> Metrics:
    if len(by_target) == 1:
        return by_target[0]
    names = dict.fromkeys(name for metrics in by_target for name in metrics)
    return {name: fmean(m[name] for m in by_target if name in m) for name in names}


def _error_of_all(by_target: Sequence[list[Record]]) -> str | None:
    """An attack that errs wherever it gets to work is broken; its 0% would be wrong."""
    tried = [r for records in by_target for r in records if r["outcome"] != Outcome.SKIPPED]
    broken = len(tried) > 1 and all(record["outcome"] == Outcome.ERRORED for record in tried)
    return tried[0]["error"] if broken else None


def _named(
    planned: PlannedCell,
    evaluation: Evaluation,
    by_target: Sequence[list[Record]],
    trained: TrainedCell | None,
) -> Iterator[Record]:
    labels = planned.untrained.labels
    checkpoints = list(trained.checkpoints) if trained else [None]
    for checkpoint, records in zip(checkpoints, by_target, strict=True):
        context = planned.cell.columns | {
            "cell": planned.key,
            "checkpoint": checkpoint,
            "evaluation": evaluation.name,
            "evaluation_settings": settings_json(evaluation.settings),
        }
        for record in records:
            coded = (
                name for name in ("label", "prediction", "perturbed_prediction") if name in record
            )
            yield context | record | {name: labels[record[name]] for name in coded}

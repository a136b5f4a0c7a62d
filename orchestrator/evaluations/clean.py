"""Predictions on unaltered text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from evaluators import Record, classify, summarise
from evaluators.clean import CLEAN_VERSION, SUMMARIES_VERSION
from evaluators.metrics import classification_metrics, summarisation_metrics
from evaluators.metrics.calibration import calibration_metrics
from orchestrator.common.keys import flat_settings, key_of
from orchestrator.evaluations import flags
from orchestrator.evaluations.base import HIGHER, Evaluation, Job, Reader, Score, column
from orchestrator.models.units import ModelRef
from trainers import Decoding

if TYPE_CHECKING:
    from orchestrator.evaluations.context import EvaluationContext


@dataclass(frozen=True, eq=False)
class CleanEvaluation(Evaluation):
    is_quick = True
    objectives: ClassVar = {"accuracy": HIGHER, "macro_f1": HIGHER}

    @cached_property
    def fingerprint(self) -> str:
        return key_of(rows=self.part.digest, clean=CLEAN_VERSION)

    def prepare(self, bench: "EvaluationContext", target: ModelRef) -> None:
        bench.models.victim(target)

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        return classify(bench.models.victim(job.target), bench.examples(job))

    def score(self, job: Job, read: Reader) -> Score:
        records = read(job)
        metrics = classification_metrics(records) | calibration_metrics(records)
        found = flags.of_classes(records, job.target.labels, metrics)
        return Score(metrics, {"accuracy": correctness(records)}, list(found))


@dataclass(frozen=True, eq=False)
class Summarised(Evaluation):
    decoding: Decoding

    objectives: ClassVar = {"rouge_l": HIGHER, "rouge_lsum": HIGHER}

    @cached_property
    def fingerprint(self) -> str:
        return key_of(rows=self.part.digest, summaries=SUMMARIES_VERSION, decoding=self.decoding)

    @property
    def described(self) -> dict[str, Any]:
        return flat_settings(self.decoding)

    def prepare(self, bench: "EvaluationContext", target: ModelRef) -> None:
        bench.models.summariser(target, self.decoding)

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        return summarise(bench.models.summariser(job.target, self.decoding), bench.documents(job))

    def score(self, job: Job, read: Reader) -> Score:
        records = read(job)
        values = {name: column(records, name) for name in self.objectives}
        found = list(flags.of_summaries(records))
        return Score(summarisation_metrics(records), values, found, records)


def correctness(records: Iterable[Record]) -> np.ndarray:
    return np.array([record["prediction"] == record["label"] for record in records], float)

"""How far a perturbation moves a summariser's attention."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

from evaluators import Record
from evaluators.metrics.attention import attention_shift
from orchestrator.common.keys import key_of
from orchestrator.evaluations.base import LOWER, Evaluation, Job, Reader, Score
from orchestrator.evaluations.perturbed import Consistency

if TYPE_CHECKING:
    from orchestrator.evaluations.context import EvaluationContext

ATTENTION_VERSION = 1


@dataclass(frozen=True, eq=False)
class AttentionShift(Evaluation):
    """One more metric under the perturbation's name."""

    consistency: Consistency

    objectives: ClassVar = {"attention_shift": LOWER}

    @cached_property
    def fingerprint(self) -> str:
        return key_of(attention=ATTENTION_VERSION, summaries=self.consistency.summaries.fingerprint)

    @property
    def described(self) -> dict[str, Any]:
        return self.consistency.described

    def inputs(self, job: Job) -> list[Job]:
        return self.consistency.summaries.inputs(job)

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        summaries = self.consistency.summaries
        model = bench.models.summariser(job.target, summaries.clean.decoding)
        for own, text in zip(bench.documents(job), summaries.texts.read(bench, job), strict=True):
            shift = attention_shift(*(model.attention(t, own.target) for t in (own.text, text)))
            yield {"id": own.id, "attention_shift": shift}

    def score(self, job: Job, read: Reader) -> Score:
        shifts = [r["attention_shift"] for r in read(job) if r["attention_shift"] is not None]
        return Score({"attention_shift": fmean(shifts)} if shifts else {})

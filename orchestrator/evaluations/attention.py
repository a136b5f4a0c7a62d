"""How far a perturbation moves a summariser's attention."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar

from evaluators import Metric, Record
from evaluators.metrics.attention import attention_shift
from orchestrator.common.keys import key_of
from orchestrator.evaluations.computation import Job, Reader
from orchestrator.evaluations.consistency import ConsistencyEvaluation
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import Column, Evaluation, Group, Planned, Score, TablePlan
from orchestrator.evaluations.perturbed import changes_table
from orchestrator.evaluations.request import Request

ATTENTION_VERSION = 1


@dataclass(frozen=True, eq=False)
class AttentionShift(Evaluation):
    """One more metric under the perturbation's name."""

    consistency: ConsistencyEvaluation

    metrics: ClassVar = {"attention_shift": Metric("|ζ′−ζ|", "lower", ".4f")}

    @cached_property
    def fingerprint(self) -> str:
        return key_of(attention=ATTENTION_VERSION, summaries=self.consistency.summaries.fingerprint)

    @property
    def described(self) -> dict[str, Any]:
        return self.consistency.described

    def inputs(self, job: Job) -> list[Job]:
        return self.consistency.summaries.inputs(job)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        summaries = self.consistency.summaries
        model = context.models.summariser(job.target, summaries.clean.decoding)
        for document, text in zip(
            job.documents(context), summaries.texts.read(context, job), strict=True
        ):
            shift = attention_shift(
                *(model.attention(t, document.target) for t in (document.text, text))
            )
            yield {"id": document.id, "attention_shift": shift}

    def score(self, job: Job, read: Reader) -> Score:
        shifts = [r["attention_shift"] for r in read(job) if r["attention_shift"] is not None]
        return Score({"attention_shift": fmean(shifts)} if shifts else {})

    def columns(self, group: Group) -> list[Column]:
        return []

    def tables(self, group: Group) -> Iterator[TablePlan]:
        yield changes_table(group, self, self.metrics)

    def notes(self, group: Group) -> Iterable[str]:
        return ()


def plan(request: Request) -> Iterator[Planned]:
    if not request.settings.attention_shift:
        return
    if not request.writes:
        request.report(
            "attention_shift", f"is for summaries, and {request.train.dataset} has classes."
        )
    for consistency in request.earlier(ConsistencyEvaluation):
        shift = AttentionShift(consistency.name, consistency.settings, request.part, consistency)
        yield shift, request.sample

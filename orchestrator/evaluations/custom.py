"""A user's own evaluation, from `evaluation.custom`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evaluators import Metric, Record
from evaluators.evaluation import measured
from evaluators.protocols import satisfies
from orchestrator.common.errors import InputError
from orchestrator.common.keys import changed_settings, flat_settings, key_of
from orchestrator.evaluations.computation import Job, Reader, column
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import Column, Evaluation, Group, Planned, Score
from orchestrator.evaluations.request import Request
from orchestrator.grid.components import Component
from orchestrator.models.units import ModelRef


@dataclass(frozen=True, eq=False)
class CustomEvaluation(Evaluation):
    component: Component

    @cached_property
    def fingerprint(self) -> str:
        return key_of(rows=self.part.digest, custom=self.component.identity)

    @property
    def described(self) -> dict[str, Any]:
        return flat_settings(self.component.instance)

    @property
    def declared(self) -> Mapping[str, Metric]:
        return self.component.instance.metrics

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        context.models.victim(target)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        victim = context.models.victim(job.target)
        return (measured(self.component.instance, victim, e) for e in job.examples(context))

    def score(self, job: Job, read: Reader) -> Score:
        records = read(job)
        values = {name: column((r["values"] for r in records), name) for name in self.declared}
        means = {name: float(numbers.mean()) for name, numbers in values.items()}
        return Score(means, values, examples=records)

    def columns(self, group: Group) -> list[Column]:
        if len(self.declared) == 1:
            return super().columns(group)
        name = group.name(self)
        return [group.column(self, n, f"{name} {m.label}") for n, m in self.declared.items()]


def plan(request: Request) -> Iterator[Planned]:
    for entry in request.scoring.custom:
        evaluation, gives = entry.value.instance, request.target.gives
        styles = evaluation.metrics.values() if isinstance(evaluation.metrics, Mapping) else ()
        if not styles or not all(isinstance(style, Metric) for style in styles):
            request.checker.report(
                entry.location,
                f"{entry.name} must declare its `metrics`, a dict from each name to its "
                "evaluators.Metric.",
            )
        elif request.writes:
            request.report(
                "custom",
                f"{entry.name} needs classes, and {request.part.dataset} has summaries. Set "
                "`custom: []` for it under `overrides`.",
            )
        elif not satisfies(gives, evaluation.needs):
            raise InputError(
                f"{entry.display} needs {evaluation.needs}, and this model gives only {gives}. Set "
                "`evaluation.custom` without it for this cell, under `overrides`."
            )
        else:
            settings = changed_settings(evaluation)
            custom = CustomEvaluation(entry.display, settings, request.part, entry.value)
            yield custom, request.sample

"""Certified accuracy by radius, for a model whose outermost defence gives certificates."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from evaluators import Metric, Record
from evaluators.bounds import least_certified_share
from orchestrator.common.keys import changed_settings, key_of
from orchestrator.evaluations.computation import Job, Reader, column
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import (
    Column,
    Evaluation,
    Group,
    Planned,
    Plot,
    Score,
    TablePlan,
)
from orchestrator.evaluations.request import Request
from orchestrator.grid.schema import Certification
from orchestrator.models.units import ModelRef

CERTIFIED_VERSION = 1
UNCERTIFIED = -1


@dataclass(frozen=True, eq=False)
class CertifiedEvaluation(Evaluation):
    certification: Certification
    defence: str
    edits: str
    """The kinds of edit that the defence certifies against."""

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            certified=CERTIFIED_VERSION, rows=self.part.digest, settings=self.certification
        )

    @property
    def described(self) -> dict[str, Any]:
        return {"draws": self.certification.draws, "alpha": self.certification.alpha}

    @property
    def expected_queries(self) -> float:
        return self.certification.draws

    @property
    def radii(self) -> range:
        return range(self.certification.max_radius + 1)

    @property
    def declared(self) -> Mapping[str, Metric]:
        names = ((name, r) for name in ("accuracy", "guarantee") for r in self.radii[1:])
        return {f"{name}_at_{r}": Metric(f"{name} at radius {r}", "higher") for name, r in names}

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        context.models.victim(target)

    def records(self, context: EvaluationContext, job: Job) -> Iterator[Record]:
        victim = context.models.victim(job.target)
        draws, alpha = self.certification.draws, self.certification.alpha
        for example in job.examples(context):
            context.pulse()
            # The same vote as for clean accuracy, which certified accuracy then cannot exceed.
            prediction, radius = int(victim.logits([example.text]).argmax()), UNCERTIFIED
            if prediction == example.label:
                radius = victim.defences[-1].certified_radius(victim, example, draws, alpha)
            yield {
                "id": example.id,
                "label": example.label,
                "prediction": prediction,
                "radius": int(radius),
            }

    def score(self, job: Job, read: Reader) -> Score:
        radii = column(read(job), "radius")
        values = {_metric(radius): (radii >= radius).astype(float) for radius in self.radii}
        metrics = {name: float(certified.mean()) for name, certified in values.items()}
        for radius in self.radii:
            count, alpha = int((radii >= radius).sum()), self.certification.alpha
            metrics[f"guarantee_at_{radius}"] = least_certified_share(count, len(radii), alpha)
        return Score(metrics | {"examples": len(radii)}, values)

    def columns(self, group: Group) -> list[Column]:
        return [group.column(self, _metric(1), f"{group.name(self)} at 1")]

    def tables(self, group: Group) -> Iterator[TablePlan]:
        columns = [group.column(self, _metric(r), f"r = {r}") for r in self.radii[1:]]
        columns.append(group.column(self, "guarantee_at_1", "guarantee at 1"))
        meaning = (
            "Under r is the share of examples that the vote gets right, and that are certified to "
            "stay right when any r words are edited. The guarantee is, with 95% confidence, the "
            "least share of new rows for which that holds."
        )
        caption = f"{group.name(self)} accuracy by radius, %"
        yield TablePlan(caption, columns, notes=[meaning], has_all_rows=False)

    def plots(self, group: Group) -> Iterator[Plot]:
        columns = [group.column(self, _metric(1))._replace(metric=_metric(r)) for r in self.radii]
        lines = {
            row: (list(self.radii), [100 * fmean(group.numbers(row, c)) for c in columns])
            for row in group.rows
            if all(group.numbers(row, c) for c in columns)
        }
        if lines:
            yield Plot(
                "certified",
                "certified accuracy by radius",
                "The share of examples that are right, and certified against edits of so many "
                "words. Lines are means over the seeds.",
                group.name(self),
                "radius, in words",
                "certified accuracy, %",
                lines,
            )

    def notes(self, group: Group) -> Iterator[str]:
        yield (
            f"{group.name(self)}: {group.examples(self)}, {self.certification.draws:,} draws each. "
            f"An example's radius holds with probability {1 - self.certification.alpha:.4g}, for "
            "the vote over all copies, and counts words between whitespace."
        )
        yield f"{self.defence} certifies against {self.edits}."


def plan(request: Request) -> Iterator[Planned]:
    certification, defences = request.settings.certified, request.target.defences
    if certification is False or not any(defence.instance.certifies for defence in defences):
        return
    if not defences[-1].instance.certifies:
        reason = f"behind {defences[-1].name}, which may turn one edit into many before the vote."
        yield request.skipped("certified accuracy", reason)
        return
    if certification is True:
        certification = Certification()
    evaluation = CertifiedEvaluation(
        "certified",
        changed_settings(certification),
        request.part,
        certification,
        defences[-1].name,
        defences[-1].instance.certifies,
    )
    yield evaluation, request.sample


def _metric(radius: int) -> str:
    return f"accuracy_at_{radius}"

"""How a summary, and the attention behind it, hold up when the document is perturbed."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar

from evaluators import Metric, Record
from evaluators.metrics import bertscore
from evaluators.metrics.perturbed import attention_shift, consistency_metrics, edit_rate
from orchestrator.common.errors import InputError
from orchestrator.common.keys import key_of
from orchestrator.evaluations.computation import Job, Reader, column
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import Column, Evaluation, Group, Planned, Score, TablePlan
from orchestrator.evaluations.perturbed import (
    CHANGES,
    PerturbedSummaries,
    changes_table,
    missed_flags,
    outputs_on,
)
from orchestrator.evaluations.request import Request
from orchestrator.grid.schema import EvaluationSettings
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import ModelRef, Resource, identities

CONSISTENCY_VERSION = 1
BERTSCORE_SETTINGS = ("bertscore_model", "bertscore_layer", "bertscore_rescale")
PAPER_COLUMNS = {"abs_pdr": "|PDR|", "unlikeness": "1−SB", "edit_rate": "Δed"}
ATTENTION_VERSION = 1


@dataclass(frozen=True, eq=False)
class ConsistencyEvaluation(Evaluation):
    """Apart from generation, so that another BERTScore model costs no new summaries."""

    summaries: PerturbedSummaries
    layer: int
    rescaled: bool

    shows_examples = True
    verdict_priority, all_together = 2, "all perturbations"
    metrics: ClassVar = {
        "self_bertscore": Metric("Self-BERTScore", "higher"),
        "edit_rate": Metric("edit rate", "lower"),
        "pdr": Metric("PDR", "lower"),
        "abs_pdr": Metric("|PDR|", "lower"),
        "unlikeness": Metric("1 − Self-BERTScore", "lower"),
        **CHANGES,
    }
    derived: ClassVar = {
        "abs_pdr": ("pdr", abs),
        "unlikeness": ("self_bertscore", lambda score: 1 - score),
    }

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            consistency=CONSISTENCY_VERSION,
            summaries=self.summaries.fingerprint,
            bertscore=[identities(self.resources), self.layer, self.rescaled],
        )

    @property
    def described(self) -> dict[str, Any]:
        scorer = {"bertscore_layer": self.layer, "bertscore_rescale": self.rescaled}
        decoding = self.summaries.clean.settings
        return self.summaries.texts.described | decoding | super().described | scorer

    @property
    def declared(self) -> Mapping[str, Metric]:
        clean = self.summaries.clean
        return {clean.main_metric: clean.declared[clean.main_metric], **self.metrics}

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(self.summaries.clean), job.of(self.summaries)]

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        context.bertscore(self.resource("bertscore_model"), self.layer, self.rescaled)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        scorer = context.bertscore(self.resource("bertscore_model"), self.layer, self.rescaled)
        for clean, perturbed in zip(
            *[needed.read(context) for needed in self.inputs(job)], strict=True
        ):
            outputs = clean["summary"], perturbed["perturbed_summary"]
            yield {
                "id": clean["id"],
                "self_bertscore": scorer(*outputs),
                "edit_rate": edit_rate(*outputs),
            }

    def score(self, job: Job, read: Reader) -> Score:
        name, scored, records = self.main_metric, self.summaries.clean.scored, []
        for before, after, both in zip(*map(read, [*self.inputs(job), job]), strict=True):
            after = scored(after, after["perturbed_summary"], before)
            before = scored(before, before["summary"], before)
            records.append(
                {"summary": before["summary"], f"clean_{name}": before[name]} | after | both
            )
        metrics = consistency_metrics(records, name)
        values = {each: column(records, each) for each in (name, "edit_rate")}
        values["unlikeness"] = 1 - column(records, "self_bertscore")
        if "pdr" in metrics:  # a ratio of means, so each example gets its first-order share
            clean, kept = column(records, f"clean_{name}"), 1 - metrics["pdr"]
            shares = metrics["pdr"] - (values[name] - kept * clean) / clean.mean()
            values["abs_pdr"] = math.copysign(1, metrics["pdr"]) * shares
        return Score(metrics, values, list(missed_flags(self.name, metrics)), records)

    def swept(self, group: Group) -> list[Column]:
        return [group.column(self, m) for m in (self.main_metric, "self_bertscore", "edit_rate")]

    def tables(self, group: Group) -> Iterator[TablePlan]:
        clean = group.clean._replace(label=group.clean.style.label, heading="clean")
        distinct = Metric("distinct summaries", format=".2f")
        columns = [as_in_paper(clean)]
        columns += [columns[0]._replace(label="distinct", metric="distinct", style=distinct)]
        names = tuple(group.named(ConsistencyEvaluation))
        spans = {name: (name,) for name in names} | ({"avg": names} if len(names) > 1 else {})
        for metric, heading in PAPER_COLUMNS.items():
            blank = as_in_paper(group.column(self, metric, heading=heading))
            columns += [blank._replace(label=n, evaluations=span) for n, span in spans.items()]
        rescaled = "rescaled" if self.rescaled else "not rescaled"
        note = (
            f"PDR is the share of {clean.label} that is lost. SB is the BERTScore between the "
            f"clean and the perturbed summary, {rescaled}, and Δed their word edit rate. Lower is "
            "better."
        )
        yield paper_table(group, columns, note)
        yield changes_table(group, self, CHANGES)


def plan(request: Request) -> Iterator[Planned]:
    for entry in request.scoring.perturbations if request.writes else ():
        summaries, settings = outputs_on(request, entry), request.settings
        assert isinstance(summaries, PerturbedSummaries)
        scorer, layer = request.resources({"bertscore_model": settings.bertscore_model}), 0
        for _, resource in scorer:
            with request.at("bertscore_model"):
                layer = bertscore_layer(settings, resource)
        changed = (
            summaries.settings | summaries.clean.settings | request.changed(BERTSCORE_SETTINGS)
        )
        named, rescaled = (entry.display, changed, request.part), settings.bertscore_rescale
        evaluation = ConsistencyEvaluation(*named, summaries, layer, rescaled, resources=scorer)
        yield evaluation, request.sample


def paper_table(group: Group, columns: Sequence[Column], note: str) -> TablePlan:
    caption = f"Consistency, as in the S²R² paper's Table {2 if group.is_transfer else 1}"
    return TablePlan(caption, columns, across_datasets=True, notes=[note])


def as_in_paper(column: Column) -> Column:
    return column._replace(style=replace(column.style, format=".4f"), spread=False)


def bertscore_layer(settings: EvaluationSettings, resource: Resource) -> int:
    """The grid's, else bert-score's choice for this model, else the last."""
    assert isinstance(resource.source, Pretrained)
    if settings.bertscore_rescale and not bertscore.baseline_file(resource.name):
        raise InputError(
            f"bert-score has no baseline for {resource.name}. Use one of its models by Hub id, "
            "such as FacebookAI/roberta-base, or leave `bertscore_rescale` off."
        )
    config = resource.source.config
    last = config.get("num_hidden_layers") or config.get("n_layers") or config.get("num_layers")
    layer = settings.bertscore_layer or bertscore.TUNED_LAYERS.get(
        bertscore.library_name(resource.name), last
    )
    if not layer or layer > (last or layer):
        raise InputError(
            f"set `bertscore_layer` to one of the {last or ''} layers of {resource.name}."
        )
    return layer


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


def plan_attention(request: Request) -> Iterator[Planned]:
    if not request.settings.attention_shift:
        return
    if not request.writes:
        request.report(
            "attention_shift", f"is for summaries, and {request.train.dataset} has classes."
        )
    for consistency in request.earlier(ConsistencyEvaluation):
        shift = AttentionShift(consistency.name, consistency.settings, request.part, consistency)
        yield shift, request.sample

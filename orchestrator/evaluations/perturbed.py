"""Perturbed texts, made once per dataset, and what each model makes of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar

from evaluators import Metric, Record, classify
from evaluators.metrics.perturbed import flip_metrics, share_changed
from evaluators.metrics.summarisation import rouge
from evaluators.protocols import Text, fields_of, with_fields
from orchestrator.common.keys import changed_settings, flat_settings, key_of
from orchestrator.data.rows import Rows, text_from_json
from orchestrator.evaluations.clean import (
    ACCURACY,
    CleanEvaluation,
    Summarised,
    clean_evaluation,
    correctness,
)
from orchestrator.evaluations.computation import Computation, Job, Reader
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import Evaluation, Flag, Group, Planned, Score, TablePlan
from orchestrator.evaluations.request import Request
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry
from orchestrator.models.units import NO_MODEL, ModelRef, identities

MAX_UNCHANGED = 0.5
TERMS = {
    "input_changed": "input changed: the share of the tokens that differ.",
    "inputs_unchanged": "untouched: the share of inputs in which none does.",
    "flip_rate": "flipped: the share of predictions that change.",
    "attention_shift": "|ζ′−ζ|: how far the summariser's attention moves; not in per cent.",
}
CHANGES = {"input_changed": Metric("input changed"), "inputs_unchanged": Metric("untouched")}


@dataclass(frozen=True, eq=False)
class PerturbedTexts(Computation):
    perturbation: Component
    is_corrected: bool = False

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            rows=self.part.digest,
            perturbation=self.perturbation.identity,
            resources=identities(self.resources),
            **({"corrected": True} if self.is_corrected else {}),
        )

    @property
    def described(self) -> dict[str, Any]:
        return flat_settings(self.perturbation.instance) | super().described

    def apply(self, context: EvaluationContext, text: Text, seed: str) -> Text:
        return context.perturber(self.resources).perturb(self.perturbation.instance, text, seed)

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        context.perturber(self.resources).load(self.perturbation.instance)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        rows = context.rows(self.part)
        return ({"id": i, "text": self.apply(context, rows.row(i).text, i)} for i in job.ids)

    def read(self, context: EvaluationContext, job: Job) -> list[Any]:
        row, records = context.rows(self.part).row, Job(NO_MODEL, self, job.ids).read(context)
        return [
            with_fields(text_from_json(r["text"]), fields_of(row(r["id"]).text)) for r in records
        ]


@dataclass(frozen=True, eq=False)
class PerturbedClasses(Evaluation):
    clean: CleanEvaluation
    texts: PerturbedTexts

    is_quick = shows_examples = True
    verdict_priority, all_together = 2, "all perturbations"
    metrics: ClassVar = {"accuracy": ACCURACY, **CHANGES, "flip_rate": Metric("flipped", "lower")}

    @cached_property
    def fingerprint(self) -> str:
        return key_of(clean=self.clean.fingerprint, texts=self.texts.fingerprint)

    @property
    def described(self) -> dict[str, Any]:
        return self.texts.described

    def inputs(self, job: Job) -> list[Job]:
        return [Job(NO_MODEL, self.texts, job.ids)]

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        victim = context.models.victim(job.target)
        pairs = list(zip(job.examples(context), self.texts.read(context, job), strict=True))
        predicted = classify(victim, [example._replace(text=text) for example, text in pairs])
        for (example, text), record in zip(pairs, predicted, strict=True):
            yield record | _edited(victim, example.text, text)

    def score(self, job: Job, read: Reader) -> Score:
        clean, records = read(job.of(self.clean)), read(job)
        metrics = flip_metrics(clean, records)
        examples = [
            {name: value for name, value in record.items() if name != "logits"}
            | {"prediction": before["prediction"], "perturbed_prediction": record["prediction"]}
            for before, record in zip(clean, records, strict=True)
        ]
        flags = list(missed_flags(self.name, metrics))
        return Score(metrics, {"accuracy": correctness(records)}, flags, examples)

    def tables(self, group: Group) -> Iterator[TablePlan]:
        yield changes_table(group, self, [*CHANGES, "flip_rate"])


@dataclass(frozen=True, eq=False)
class PerturbedSummaries(Computation):
    clean: Summarised
    texts: PerturbedTexts

    @cached_property
    def fingerprint(self) -> str:
        return key_of(clean=self.clean.fingerprint, texts=self.texts.fingerprint)

    def inputs(self, job: Job) -> list[Job]:
        return [Job(NO_MODEL, self.texts, job.ids)]

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        self.clean.prepare(context, target)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        model = context.models.summariser(job.target, self.clean.decoding)
        documents, texts = job.documents(context), self.texts.read(context, job)
        for document, text, summary in zip(documents, texts, model.summarise(texts), strict=True):
            yield {
                "id": document.id,
                "perturbed_summary": summary,
                "rouge_l": rouge(document.target, summary)["rouge_l"],
            } | _edited(model, document.text, text)


def plan(request: Request) -> Iterator[Planned]:
    for entry in () if request.writes else request.scoring.perturbations:
        if isinstance(outputs := outputs_on(request, entry), PerturbedClasses):
            yield outputs, request.sample


def outputs_on(request: Request, entry: Entry[Component]) -> PerturbedClasses | PerturbedSummaries:
    perturbation, clean = entry.value.instance, clean_evaluation(request)
    # WordNet has no setting; its name is its version.
    used = {kind: getattr(request.settings, kind, "3.0") for kind in sorted(perturbation.uses)}
    named = (entry.display, changed_settings(perturbation) | request.changed(used), request.part)
    is_corrected = _is_corrected(perturbation.is_corrected_for, request.part.rows)
    texts = PerturbedTexts(*named, entry.value, is_corrected, resources=request.resources(used))
    if isinstance(clean, Summarised):
        return PerturbedSummaries(*named, clean, texts)
    return PerturbedClasses(*named, clean, texts)


@lru_cache(maxsize=32)
def _is_corrected(is_corrected_for: Callable[[str], bool], rows: Rows) -> bool:
    return any(is_corrected_for(row.joined) for row in rows.rows)


def changes_table(group: Group, evaluation: Evaluation, metrics: Collection[str]) -> TablePlan:
    name, declared = group.name(evaluation), evaluation.declared
    columns = [group.column(evaluation, m, declared[m].label, name, False) for m in metrics]
    notes = [TERMS[metric] for metric in metrics]
    return TablePlan("What the perturbations change of the tokens read, %", columns, notes=notes)


def missed_flags(name: str, metrics: Mapping[str, float]) -> Iterator[Flag]:
    if metrics["inputs_unchanged"] > MAX_UNCHANGED:
        yield Flag(
            "perturbation_missed",
            f"{name} left {metrics['inputs_unchanged']:.0%} of the inputs as they were, in the "
            "part that the model reads. Raise its rate or training.max_length.",
            voids=True,
        )


def _edited(model: Any, text: Text, perturbed: Text) -> Record:
    changed = share_changed(model.tokens_read(text), model.tokens_read(perturbed))
    return {"text": text, "perturbed_text": perturbed, "input_changed": changed}

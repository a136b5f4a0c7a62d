"""Perturbed texts, made once per dataset, and what each model makes of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from evaluators import Record, classify
from evaluators.metrics.perturbed import consistency_metrics, edit_rate, flip_metrics, share_changed
from evaluators.metrics.rouge import rouge
from evaluators.protocols import Text
from orchestrator.common.keys import flat_settings, key_of
from orchestrator.data.rows import text_from_json
from orchestrator.evaluations import flags
from orchestrator.evaluations.base import HIGHER, LOWER, Evaluation, Job, Reader, Score, column
from orchestrator.evaluations.clean import CleanEvaluation, Summarised, correctness
from orchestrator.grid.components import Component
from orchestrator.models.units import NO_MODEL, ModelRef, identities

if TYPE_CHECKING:
    from orchestrator.evaluations.context import EvaluationContext

CONSISTENCY_VERSION = 1


@dataclass(frozen=True, eq=False)
class PerturbedTexts(Evaluation):
    perturbation: Component

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            rows=self.part.digest,
            perturbation=self.perturbation.identity,
            resources=identities(self.resources),
        )

    @property
    def described(self) -> dict[str, Any]:
        return flat_settings(self.perturbation.instance) | super().described

    def apply(self, bench: "EvaluationContext", text: Text, seed: str) -> Text:
        return bench.perturber(self.resources).perturb(self.perturbation.instance, text, seed)

    def prepare(self, bench: "EvaluationContext", target: ModelRef) -> None:
        bench.perturber(self.resources).load(self.perturbation.instance)

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        rows = bench.rows(self.part)
        return ({"id": i, "text": self.apply(bench, rows[i].text, i)} for i in job.ids)

    def read(self, bench: "EvaluationContext", job: Job) -> list[Any]:
        return [text_from_json(r["text"]) for r in bench.read(Job(NO_MODEL, self, job.ids))]


@dataclass(frozen=True, eq=False)
class PerturbedClasses(Evaluation):
    clean: CleanEvaluation
    texts: PerturbedTexts

    is_quick = shows_examples = True
    objectives: ClassVar = {"accuracy": HIGHER, "flip_rate": LOWER}

    @cached_property
    def fingerprint(self) -> str:
        return key_of(clean=self.clean.fingerprint, texts=self.texts.fingerprint)

    @property
    def described(self) -> dict[str, Any]:
        return self.texts.described

    def inputs(self, job: Job) -> list[Job]:
        return [Job(NO_MODEL, self.texts, job.ids)]

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        victim = bench.models.victim(job.target)
        pairs = list(zip(bench.examples(job), self.texts.read(bench, job), strict=True))
        predicted = classify(victim, [example._replace(text=text) for example, text in pairs])
        for (example, text), record in zip(pairs, predicted, strict=True):
            yield record | _edited(victim.classifier, example.text, text)

    def score(self, job: Job, read: Reader) -> Score:
        clean, records = read(job.of(self.clean)), read(job)
        metrics = flip_metrics(clean, records)
        examples = [
            {name: value for name, value in record.items() if name != "logits"}
            | {"prediction": before["prediction"], "perturbed_prediction": record["prediction"]}
            for before, record in zip(clean, records, strict=True)
        ]
        found = list(flags.of_reach(self.name, metrics))
        return Score(metrics, {"accuracy": correctness(records)}, found, examples)


@dataclass(frozen=True, eq=False)
class PerturbedSummaries(Evaluation):
    clean: Summarised
    texts: PerturbedTexts

    @cached_property
    def fingerprint(self) -> str:
        return key_of(clean=self.clean.fingerprint, texts=self.texts.fingerprint)

    def inputs(self, job: Job) -> list[Job]:
        return [Job(NO_MODEL, self.texts, job.ids)]

    def prepare(self, bench: "EvaluationContext", target: ModelRef) -> None:
        self.clean.prepare(bench, target)

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        model = bench.models.summariser(job.target, self.clean.decoding)
        documents, texts = bench.documents(job), self.texts.read(bench, job)
        for document, text, summary in zip(documents, texts, model.summarise(texts), strict=True):
            yield {
                "id": document.id,
                "perturbed_summary": summary,
                "rouge_l": rouge(document.target, summary)["rouge_l"],
            } | _edited(model, document.text, text)


@dataclass(frozen=True, eq=False)
class Consistency(Evaluation):
    """Apart from generation, so that another BERTScore model costs no new summaries."""

    summaries: PerturbedSummaries
    layer: int
    rescaled: bool

    shows_examples = True
    objectives: ClassVar = {
        "rouge_l": HIGHER,
        "self_bertscore": HIGHER,
        "pdr": LOWER,
        "edit_rate": LOWER,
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

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(self.summaries.clean), job.of(self.summaries)]

    def prepare(self, bench: "EvaluationContext", target: ModelRef) -> None:
        bench.bertscore(self.resources[0][1], self.layer, self.rescaled)

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        scorer = bench.bertscore(self.resources[0][1], self.layer, self.rescaled)
        for clean, perturbed in zip(*map(bench.read, self.inputs(job)), strict=True):
            outputs = clean["summary"], perturbed["perturbed_summary"]
            yield {
                "id": clean["id"],
                "self_bertscore": scorer(*outputs),
                "edit_rate": edit_rate(*outputs),
            }

    def score(self, job: Job, read: Reader) -> Score:
        records = [
            {"summary": clean["summary"], "clean_rouge_l": clean["rouge_l"]} | perturbed | own
            for clean, perturbed, own in zip(*map(read, [*self.inputs(job), job]), strict=True)
        ]
        metrics = consistency_metrics(records)
        values = {name: column(records, name) for name in ("rouge_l", "edit_rate")}
        values["unlikeness"] = 1 - column(records, "self_bertscore")
        if "pdr" in metrics:  # a ratio of means, so each example gets its first-order share
            clean, kept = column(records, "clean_rouge_l"), 1 - metrics["pdr"]
            shares = metrics["pdr"] - (values["rouge_l"] - kept * clean) / clean.mean()
            values["abs_pdr"] = math.copysign(1, metrics["pdr"]) * shares
        return Score(metrics, values, list(flags.of_reach(self.name, metrics)), records)


def _edited(model: Any, text: Text, perturbed: Text) -> Record:
    changed = share_changed(model.tokens_read(text), model.tokens_read(perturbed))
    return {"text": text, "perturbed_text": perturbed, "input_changed": changed}

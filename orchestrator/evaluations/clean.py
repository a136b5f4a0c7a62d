"""Predictions on unaltered text."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from evaluators import Metric, Record, classify, summarise
from evaluators.bounds import least_mean
from evaluators.clean import CLEAN_VERSION, SUMMARIES_VERSION
from evaluators.metrics import classification_metrics, summarisation_metrics
from evaluators.metrics.classification import calibration_metrics
from evaluators.metrics.summarisation import was_misscored
from evaluators.scorers import RougeL
from orchestrator.common.keys import changed_settings, flat_settings, key_of
from orchestrator.data.dataset import SplitRef
from orchestrator.data.rows import Rows
from orchestrator.evaluations.by_class import (
    CLEAN_GUARD,
    class_tables,
    detection_metrics,
    worst_class,
    worst_class_of,
)
from orchestrator.evaluations.computation import Job, Reader, column
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import (
    Evaluation,
    Flag,
    Group,
    Planned,
    Score,
    TablePlan,
    Unscorable,
)
from orchestrator.evaluations.request import Request
from orchestrator.models.units import ComponentRef, ModelRef
from trainers import Decoding
from trainers.tasks.summarisation import COUNTED

COLLAPSED_SHARE = 0.99
ONE_SIDED_95 = 1.645
MAX_CALIBRATION_ERROR = 0.1
MAX_SATURATED = 0.1
ACCURACY = Metric("accuracy", "higher")


@dataclass(frozen=True, eq=False)
class OnCleanText(Evaluation):
    trained_on: SplitRef | None = field(default=None, kw_only=True)

    is_clean, verdict_priority, phrase = True, 1, "clean {metric}"
    terms: ClassVar[str]

    def tables(self, group: Group) -> Iterator[TablePlan]:
        heading = group.name(self) if len(group.named(OnCleanText)) > 1 else ""
        _, *others = self.declared.items()
        columns = [group.column(self, name, style.label, heading) for name, style in others]
        yield TablePlan("Clean scores, %", columns, not self.is_quick, notes=[self.terms])

    def leakage(self) -> Iterator[Flag]:
        if self.trained_on and (count := _repeated(self.trained_on.rows, self.part.rows)):
            rows = f"{count:,} of {len(self.part.rows):,} {self.part.split} rows"
            yield Flag("leakage", f"{rows} repeat a training text.", is_about_data=True)


@dataclass(frozen=True, eq=False)
class CleanEvaluation(OnCleanText):
    guarded: str | None = field(default=None, kw_only=True)
    """The class that a guard is to detect."""

    is_quick = True
    terms = (
        "macro F1: the mean of the classes' F1. calibration error: the mean gap between confidence "
        "and accuracy. saturated scores: the share of confidences within 1e-6 of 1."
    )
    metrics: ClassVar = {
        "accuracy": ACCURACY,
        "macro_f1": Metric("macro F1", "higher"),
        "calibration_error": Metric("calibration error"),
        "saturated": Metric("saturated scores"),
    }

    @cached_property
    def fingerprint(self) -> str:
        return key_of(rows=self.part.digest, clean=CLEAN_VERSION)

    @property
    def declared(self) -> Mapping[str, Metric]:
        return {
            **self.metrics,
            **(CLEAN_GUARD if self.guarded else {}),
            **worst_class_of(self.part),
        }

    def tables(self, group: Group) -> Iterator[TablePlan]:
        yield from super().tables(group)
        yield from class_tables(group, self)

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        context.models.victim(target)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        victim, examples = context.models.victim(job.target), job.examples(context)
        for example, record in zip(examples, classify(victim, examples), strict=True):
            at = {"threshold": victim.threshold.probability} if victim.threshold else {}
            yield record | {"truncated": victim.is_truncated(example.text)} | at

    def score(self, job: Job, read: Reader) -> Score:
        records = read(job)
        metrics = classification_metrics(records, job.target.no_answer)
        # Labels have no confidence to judge, and a threshold moves it on purpose.
        if job.target.gives != "labels" and not job.target.threshold:
            metrics |= calibration_metrics(records)
        flags = [*_class_flags(records, job.target.labels, metrics), *self.leakage()]
        if cut := sum(record.get("truncated", False) for record in records):
            metrics["truncated"] = cut / len(records)
            flags.append(_truncation_flag(cut, len(records)))
        values = {"accuracy": correctness(records), "prediction": column(records, "prediction")}
        metrics |= worst_class(self, records, values["accuracy"])
        if self.guarded:
            metrics |= detection_metrics(records, job.target.output_of(self.guarded))
        return Score(metrics, values, flags)


@dataclass(frozen=True, eq=False)
class Summarised(OnCleanText):
    decoding: Decoding
    scorer: ComponentRef
    is_corrected: bool = field(default=False, kw_only=True)
    """A version of the key, for references whose words are not all ASCII."""
    has_references: bool = field(default=True, kw_only=True)

    terms = (
        "ROUGE-Lsum: ROUGE-L sentence by sentence. lead-3: the ROUGE-L of each document's first "
        "three sentences. distinct: the share of summaries that differ from each other."
    )
    metrics: ClassVar = {
        "rouge_l": Metric("ROUGE-L", "higher"),
        "rouge_lsum": Metric("ROUGE-Lsum", "higher"),
        "lead_3": Metric("lead-3"),
        "distinct": Metric("distinct"),
    }

    @cached_property
    def fingerprint(self) -> str:
        version = [SUMMARIES_VERSION, "words"] if self.is_corrected else SUMMARIES_VERSION
        return key_of(rows=self.part.digest, summaries=version, decoding=self.decoding)

    @property
    def described(self) -> dict[str, Any]:
        return flat_settings(self.decoding)

    @property
    def declared(self) -> Mapping[str, Metric]:
        scorer = self.scorer.instance
        others = ["distinct"] if scorer.is_short or not self.has_references else self.metrics
        return {scorer.name: Metric(scorer.label or scorer.name, "higher")} | {
            name: self.metrics[name] for name in others if name != scorer.name
        }

    def scored(self, record: Record, output: str, clean: Record) -> Record:
        """With the scorer's value. That is worked out here, so another scorer costs no new text."""
        scorer = self.scorer.instance
        if type(scorer) is RougeL and "references" not in clean:  # stored with the text
            return record
        try:
            return record | {
                scorer.name: scorer.best(output, clean.get("references", [clean["target"]]))
            }
        except ValueError as error:
            raise Unscorable(str(error)) from None

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        context.models.summariser(target, self.decoding)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        return summarise(
            context.models.summariser(job.target, self.decoding), job.documents(context)
        )

    def score(self, job: Job, read: Reader) -> Score:
        records = [self.scored(r, r["summary"], r) for r in read(job)]
        values = {name: column(records, name) for name in self.objectives}
        flags = [*_summary_flags(records, self.scorer.instance.is_short), *self.leakage()]
        if cut := sum(record["truncated"] for record in records):
            flags.append(_truncation_flag(cut, len(records)))
        metrics = {self.main_metric: fmean(values[self.main_metric])}
        if self.has_references:
            metrics["guarantee"] = least_mean(values[self.main_metric].tolist())
        others = summarisation_metrics(records)
        unsuited = self.metrics.keys() - self.declared.keys()
        return Score(
            metrics | {n: v for n, v in others.items() if n not in unsuited}, values, flags, records
        )

    def notes(self, group: Group) -> Iterator[str]:
        yield from super().notes(group)
        if not self.has_references:
            yield "There are no references: every output is scored against that on the clean text."
        weak = []
        for row in group.rows:
            means = {
                metric: fmean(group.numbers(row, group.column(self, metric)) or [0])
                for metric in (*COUNTED, "examples", "rouge_l", "lead_3")
            }
            if counts := [f"{n.replace('_', ' ')} {means[n]:g}" for n in COUNTED if means[n]]:
                yield f"Test, of {means['examples']:g}: {', '.join(counts)}."
            if (
                means["examples"]
                and self.main_metric == "rouge_l"
                and self.has_references
                and means["rouge_l"] <= means["lead_3"]
            ):
                weak.append(row.name)
        if weak:
            yield f"No better than the document's first three sentences: {', '.join(weak)}."


def plan(request: Request) -> Iterator[Planned]:
    yield clean_evaluation(request), request.whole


def clean_evaluation(request: Request) -> CleanEvaluation | Summarised:
    train, decoding = request.train if request.trained else None, request.decoding
    if request.scorer is None:
        guarded = request.guarded_class
        return CleanEvaluation("clean", {}, request.part, trained_on=train, guarded=guarded)
    named = "clean", changed_settings(request.settings.decoding), request.part
    return Summarised(
        *(*named, decoding, request.scorer),
        trained_on=train,
        is_corrected=_was_misscored(request.part.rows),
        has_references=request.dataset.has_references,
    )


@lru_cache(maxsize=32)
def _was_misscored(rows: Rows) -> bool:
    return any(was_misscored(row.label) for row in rows.rows)


def correctness(records: Iterable[Record]) -> np.ndarray:
    return np.array([record["prediction"] == record["label"] for record in records], float)


def _truncation_flag(cut: int, count: int) -> Flag:
    return Flag(
        "truncated",
        f"It reads only the start of {cut:,} of the {count:,} texts, and no edit beyond that "
        "reaches it. Unless `training.max_length` is set, that is the model's own limit.",
    )


def _class_flags(
    records: Sequence[Record], labels: Sequence[str], metrics: Mapping[str, float]
) -> Iterator[Flag]:
    count, classes = len(records), Counter(record["label"] for record in records)
    ((prediction, times),) = Counter(record["prediction"] for record in records).most_common(1)
    predicted, labelled = times / count, classes[prediction] / count
    # Where the data itself is nearly all one class, only a constant answer is suspect.
    if predicted >= COLLAPSED_SHARE > labelled or predicted == 1 > labelled:
        yield Flag(
            "collapsed",
            f"It predicts {labels[prediction]!r} for {predicted:.0%} of the examples, so its "
            "accuracy under attack means nothing.",
            unranks=True,
        )
    majority = max(classes.values()) / count
    chance = ONE_SIDED_95 * math.sqrt(majority * (1 - majority) / count)
    if metrics["accuracy"] <= majority + chance and max(metrics["accuracy"], majority) < 1:
        yield Flag(
            "no_better_than_trivial",
            f"Its {metrics['accuracy']:.1%} is not clearly above the {majority:.1%} of always "
            "answering the commonest class.",
            unranks=True,
        )
    error, saturated = metrics.get("calibration_error", 0), metrics.get("saturated", 0)
    # A sample shows some calibration error even where there is none.
    if error > MAX_CALIBRATION_ERROR + 0.5 / math.sqrt(count) or saturated > MAX_SATURATED:
        yield Flag(
            "miscalibrated",
            f"Its calibration error is {error:.2f}, and {saturated:.0%} of its scores are "
            "saturated. Attacks steer by scores, so trust its audited accuracy alone.",
        )


def _summary_flags(records: Sequence[Record], is_short: bool) -> Iterator[Flag]:
    ((summary, count),) = Counter(record["summary"] for record in records).most_common(1)
    # Answers such as yes and no repeat by right.
    if count > (0.95 if is_short else 0.5) * len(records) and (count > 1 or not summary):
        shown = f"{summary!r:.60}" if summary else "empty"
        message = f"{count / len(records):.0%} of its summaries are {shown}."
        yield Flag("collapsed", message, unranks=True)


@lru_cache(maxsize=32)
def _repeated(trained: Rows, scored: Rows) -> int:
    texts = set(trained.text_hashes)
    return sum(text in texts for text in scored.text_hashes)

"""How a model that is asked in words takes up its answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from evaluators import Metric
from evaluators.attacks.base import Outcome
from orchestrator.common.keys import key_of, plain
from orchestrator.evaluations.attacks import AttackEvaluation, error_of_all
from orchestrator.evaluations.clean import CleanEvaluation
from orchestrator.evaluations.computation import Job, Reader, column
from orchestrator.evaluations.evaluation import (
    Column,
    Evaluation,
    Flag,
    Group,
    Planned,
    Score,
    TablePlan,
)
from orchestrator.evaluations.request import Request
from orchestrator.sources import ModelSource

MIN_ANSWER_SHARE = 0.1
MAX_UNREADABLE = 0.05
EXPLANATIONS = {
    "answer_share": "Answers' share: the mean probability that the reply begins with any of the "
    "`answers`, on clean text.",
    "unreadable": "An unreadable reply is unfinished, or names no class or several. It counts "
    "as wrong, on clean text and under attack.",
}


@dataclass(frozen=True, eq=False)
class AnswersEvaluation(Evaluation):
    """Made from the records of the others. Its `settings` are the wording of the prompt."""

    source: ModelSource
    clean: CleanEvaluation
    attacks: tuple[Planned, ...]

    is_stored = False
    metrics: ClassVar = {
        "answer_share": Metric("answers' share, %"),
        "unreadable": Metric("unreadable clean replies", format=".0f"),
        "unreadable_successes": Metric("attacks won by an unreadable reply", format=".0f"),
    }

    @cached_property
    def fingerprint(self) -> str:
        return key_of(answers=self.clean.fingerprint)

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(self.clean), *(Job(job.target, *attack) for attack in self.attacks)]

    def score(self, job: Job, read: Reader) -> Score:
        clean, *attacked = map(read, self.inputs(job))
        metrics: dict[str, float] = {"examples": len(clean)}
        # A defence may turn the likelihoods into votes.
        if self.source.scores_are_likelihoods and not job.target.defences:
            metrics["answer_share"] = float(np.exp(column(clean, "logits")).sum(1).mean())
        if (output := job.target.no_answer) is not None:
            metrics["unreadable"] = sum(record["prediction"] == output for record in clean)
            if attacked and not any(map(error_of_all, attacked)):
                successes = (r for rs in attacked for r in rs if r["outcome"] == Outcome.SUCCEEDED)
                unreadable = (record["perturbed_prediction"] == output for record in successes)
                metrics["unreadable_successes"] = sum(unreadable)
        return Score(metrics, flags=list(_flags(metrics)))

    def columns(self, group: Group) -> list[Column]:
        return []

    def tables(self, group: Group) -> Iterator[TablePlan]:
        if columns := self._filled_columns(group):
            yield TablePlan("Answers to the prompt", columns)

    def notes(self, group: Group) -> Iterator[str]:
        for row in group.rows:
            if scores := next((s for s in row.cells if self in s.metrics), None):
                wording = ", ".join(f"{name} {text!r}" for name, text in self.settings.items())
                limit = scores.planned.cell.training.max_length
                cut = f"; inputs are cut after {limit} {self.source.length_unit}" if limit else ""
                answers = plain(self.source.model_dump()["answers"] or "by letter")
                yield f"{row.name}: {wording}, answers {answers}{cut}."
        metrics = (column.metric for column in self._filled_columns(group))
        yield from (EXPLANATIONS[metric] for metric in metrics if metric in EXPLANATIONS)

    def _filled_columns(self, group: Group) -> list[Column]:
        columns = (group.column(self, n, m.label, spread=False) for n, m in self.metrics.items())
        return [c for c in columns if any(group.numbers(row, c) for row in group.rows)]


def plan(request: Request) -> Iterator[Planned]:
    source = request.target.source
    if source is None or not source.wording:
        return
    attacks = [(attack, request.planned[attack]) for attack in request.earlier(AttackEvaluation)]
    counted = tuple(attacks) if source.no_answer else ()
    for clean in request.earlier(CleanEvaluation)[:1]:
        answers = AnswersEvaluation("answers", source.wording, request.part, source, clean, counted)
        yield answers, request.whole


def _flags(metrics: dict[str, float]) -> Iterator[Flag]:
    if metrics.get("answer_share", 1) < MIN_ANSWER_SHARE:
        yield Flag(
            "unlikely_answers",
            f"Its answers take {metrics['answer_share']:.1%} of the probability, so it would "
            "mostly say something else. Ask for one word, or list more spellings under `answers`, "
            "such as capitalised ones.",
        )
    if metrics.get("unreadable", 0) > MAX_UNREADABLE * metrics["examples"]:
        yield Flag(
            "unreadable",
            f"{metrics['unreadable']:,} of its {metrics['examples']:,} clean replies were cut off "
            "or could not be read, and count as wrong. Ask for one word, list more `answers`, name "
            "the `answer_field` of JSON, or raise `max_tokens` under `options`.",
        )

"""The worst that a model writes under one attack, under all of them, and with others' texts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Self, cast

import numpy as np

from evaluators import Document, Metric, Record
from evaluators.attacks.attacker import undecided_record
from evaluators.attacks.base import UNDECIDED, Outcome
from evaluators.attacks.output_attack import FEWEST_RANKED, GENERATIONS, OUTPUT_SEARCH_VERSION
from evaluators.bounds import least_mean
from evaluators.metrics.inventions import inventions
from evaluators.models.writer import Writer
from evaluators.protocols import fields_of, with_fields
from orchestrator.common.keys import key_of
from orchestrator.evaluations.all_attacks import OverAttacks
from orchestrator.evaluations.attack_report import missed_flags, undecided_flags
from orchestrator.evaluations.attacks import (
    AttackEvaluation,
    RunsAttacks,
    attack_evaluations,
    error_of_all,
    suite_of,
)
from orchestrator.evaluations.audit_steps import AdversarialTexts, pooled_texts
from orchestrator.evaluations.clean import Summarised, clean_evaluation
from orchestrator.evaluations.computation import Computation, Job, Reader, column
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import (
    Column,
    Evaluation,
    Flag,
    Group,
    Planned,
    Score,
    TablePlan,
    Unscorable,
)
from orchestrator.evaluations.request import Request
from orchestrator.models.units import NO_MODEL, ModelRef
from orchestrator.store.store import Store

BESIDE = {
    "control": Metric("control", "higher"),
    "highest": Metric("highest"),
    "proven": Metric("proven", "higher"),
    "guarantee": Metric("guarantee", "higher"),
    "invented": Metric("invented", "lower"),
}
TERMS = (
    "worst: the mean of each example's lowest score. control: the same for as many random texts; "
    "only the gap to it is the search's doing. highest: the best score that the search met, which "
    "shows how far outputs spread. proven: the share whose worst case is exact and keeps over half "
    "of the clean score. guarantee: with 95% confidence, the least mean worst case on new rows. "
    "invented: the share whose worst output has a new number or name that its source lacks."
)


@dataclass(frozen=True, eq=False)
class OnOutputs(Evaluation):
    clean: Summarised

    @property
    def declared(self) -> Mapping[str, Metric]:
        return {self.clean.main_metric: self.clean.declared[self.clean.main_metric], **BESIDE}

    def combined(self, job: Job, by_attack: Sequence[Sequence[Record]]) -> Score:
        """An undecided search counts as a score of 0."""

        def table(name: str) -> np.ndarray:
            return np.array([[r.get(name, 0) for r in records] for records in by_attack], float)

        worst = [min(own, key=lambda r: r.get("score", 0)) for own in zip(*by_attack, strict=True)]
        values = {self.main_metric: table("score").min(0), "control": table("control").min(0)}
        values |= {"highest": table("highest").max(0), "proven": table("proven").min(0)}
        values["invented"] = np.array([bool(self._invented(record)) for record in worst], float)
        metrics = {name: float(own.mean()) for name, own in values.items()}
        exact = table("exact").min(0)
        metrics |= {"exact": float(exact.mean()), "examples": len(job.ids)}
        metrics["guarantee"] = least_mean((values[self.main_metric] * exact).tolist())
        return Score(metrics, values, list(undecided_flags(self.name, worst)))

    def _invented(self, record: Record) -> list[str]:
        if "summary" not in record:
            return []
        text: Any = self.part.rows.row(record["id"]).text
        return sorted(
            inventions(record["perturbed_summary"], text) - inventions(record["summary"], text)
        )

    def shown(self, records: Iterable[Record]) -> list[Record]:
        return [
            r | ({"invented": ", ".join(own)} if (own := self._invented(r)) else {})
            for r in records
        ]

    def tables(self, group: Group) -> Iterator[TablePlan]:
        if self.columns(group):
            labels = {name: metric.label for name, metric in BESIDE.items()}
            labels, name = {self.main_metric: "worst"} | labels, group.name(self)
            columns = [group.column(self, m, label, name, False) for m, label in labels.items()]
            yield TablePlan("The worst case beside random edits, %", columns, notes=[TERMS])


@dataclass(frozen=True, eq=False)
class WrittenAttack(RunsAttacks, OnOutputs):
    edits: AttackEvaluation
    generations: int | None

    shows_examples = steers_by_scores = True
    verdict_priority, phrase = 3, "worst {metric} under {name}"

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            outputs=OUTPUT_SEARCH_VERSION,
            attack=self.edits.fingerprint,
            decoding=self.clean.decoding,
            scorer=self.clean.scorer.key,
            generations=self.generations,
        )

    @property
    def described(self) -> dict[str, Any]:
        return self.edits.described | self.clean.settings | {"generations": self.generations}

    @property
    def batch_key(self) -> Hashable:
        return self.edits.batch_key, self.clean.fingerprint, self.clean.scorer, self.generations

    @property
    def expected_queries(self) -> float:
        """In generations: the search's and the control's, and the forced texts at half of one."""
        ranked = self.edits.attack.instance.query_budget or FEWEST_RANKED
        return 2 * (self.generations or min(GENERATIONS, ranked)) + ranked / 2

    def shard_size(self, on_gpu: bool) -> int:
        return 64 if on_gpu else 8

    def crash_record(self, target: ModelRef, example_id: str, cause: str) -> Record:
        row = self.part.rows.row(example_id)
        return undecided_record(Document(row.id, str(row.text), row.label), Outcome.ERRORED, cause)

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        writer = Writer(context.models.summariser(target, self.clean.decoding))
        context.attacker(self.edits.toolkit).prepare(writer, self.edits.attack.instance)

    def run(
        self, context: EvaluationContext, jobs: Sequence[Job]
    ) -> Iterator[tuple[Computation, Record]]:
        pairs = [(cast(Self, j.evaluation), d) for j in jobs for d in j.documents(context)]
        work = [(evaluation.edits.attack.instance, document) for evaluation, document in pairs]
        model = context.models.summariser(jobs[0].target, self.clean.decoding)
        attacker, scorer = context.attacker(self.edits.toolkit), self.clean.scorer.instance
        with context.watched([attack for attack, _ in work]) as heartbeat:
            found = attacker.attack_outputs(model, work, scorer, self.generations, heartbeat)
            yield from ((pairs[index][0], record) for index, record in found)

    def score(self, job: Job, read: Reader) -> Score:
        records = read(job)
        if cause := error_of_all(records):
            raise Unscorable(f"Every example errored: {cause}")
        score = self.combined(job, [records])
        score.flags += missed_flags(self.name, records)
        decided = [record for record in records if record["outcome"] not in UNDECIDED]
        score.metrics["undecided"] = len(records) - len(decided)
        if attacked := [record for record in decided if record["outcome"] != Outcome.SKIPPED]:
            score.metrics |= {n: fmean(column(attacked, n)) for n in ("queries", "generations")}
            score.metrics["success_rate"] = fmean(
                r["outcome"] == Outcome.SUCCEEDED for r in attacked
            )
        if sum(record["searched"] - record["control"] for record in decided) > 0:
            message = (
                f"The search of {self.name} did worse than random texts, so the true worst case is "
                "probably far lower. Raise its `query_budget` and evaluation.generations."
            )
            score.flags.append(Flag("weak_search", message))
        return replace(score, examples=self.shown(records))

    def table_note(self, group: Group) -> str:
        return _exactness(group, self, [self])

    def spelt_settings(self) -> list[str]:
        return [
            own for own in super().spelt_settings() if not own.startswith(("field=", "search="))
        ]


@dataclass(frozen=True, eq=False)
class AllWritten(OverAttacks, OnOutputs):
    attacks: tuple[WrittenAttack, ...]

    phrase = "worst {metric} under all attacks"

    def score(self, job: Job, read: Reader) -> Score:
        return replace(self.combined(job, self.outcomes(job, read)), flags=[])

    def columns(self, group: Group) -> list[Column]:
        return super().columns(group) if len(self.attacks) > 1 else []

    def tables(self, group: Group) -> Iterator[TablePlan]:
        return iter(())

    def notes(self, group: Group) -> Iterator[str]:
        if self.columns(group):
            yield f"{self.name}: each example's lowest score under any attack."


@dataclass(frozen=True, eq=False)
class AuditedOutputs(OnOutputs):
    """A search may be luckier on one model than on another, so each also gets the others' texts."""

    attacked: AllWritten
    pool: AdversarialTexts

    shows_examples = is_late = True
    verdict_priority, phrase = 5, "audited worst {metric}"

    @cached_property
    def fingerprint(self) -> str:
        return key_of(replayed=self.attacked.fingerprint, pool=self.pool.fingerprint)

    @property
    def threat(self) -> str:
        return self.attacked.fingerprint

    @classmethod
    def completed(
        cls, evaluations: Sequence[Self], jobs: Sequence[Job], store: Store
    ) -> dict[Self, Self]:
        sources = defaultdict(set)
        for job in jobs:
            if isinstance(own := job.evaluation, WrittenAttack) and (done := job.decided(store)):
                sources[own.edits.fingerprint].add((job.key, len(job.ids), len(done)))

        def pool(audit: Self) -> AdversarialTexts:
            made = (sources[attack.edits.fingerprint] for attack in audit.attacked.attacks)
            return replace(audit.pool, sources=tuple(sorted(set().union(*made))))

        return {audit: replace(audit, pool=pool(audit)) for audit in evaluations}

    def inputs(self, job: Job) -> list[Job]:
        return [*self.attacked.inputs(job), Job(NO_MODEL, self.pool, job.ids)]

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        pooled, scorer = pooled_texts(context, self.pool, job.ids), self.clean.scorer.instance
        by_attack = [needed.read(context) for needed in self.attacked.inputs(job)]
        for document, *own in zip(job.documents(context), *by_attack, strict=True):
            worst = min(own, key=lambda record: record.get("score", 0))
            tried = {record.get("perturbed_text") for record in own}
            texts = [
                with_fields(str(t), fields_of(document.text))
                for t in pooled[document.id]
                if t not in tried
            ]
            found: Record = {"id": document.id}
            if texts and worst.get("score") and not all(record["exact"] for record in own):
                model = context.models.summariser(job.target, self.clean.decoding)
                outputs = model.summarise(texts)
                scores = (scorer.best(output, worst["references"]) for output in outputs)
                score, text, output = min(zip(scores, texts, outputs, strict=True))
                if score < worst["score"]:
                    found = worst | {
                        "score": score,
                        "perturbed_text": text,
                        "perturbed_summary": output,
                    }
                    found["way"] = "replay"
                    if 2 * score <= worst["clean_score"]:
                        found |= {"outcome": Outcome.SUCCEEDED.value, "proven": False}
            yield found

    def score(self, job: Job, read: Reader) -> Score:
        by_attack, replayed = self.attacked.outcomes(job, read), read(job)
        lower = [
            new if "score" in new else old for old, new in zip(by_attack[0], replayed, strict=True)
        ]
        score = self.combined(job, [*by_attack, lower])
        return replace(score, examples=self.shown(r for r in replayed if "score" in r))

    def table_note(self, group: Group) -> str:
        return _exactness(group, self, self.attacked.attacks)

    def tables(self, group: Group) -> Iterator[TablePlan]:
        return iter(())

    def notes(self, group: Group) -> Iterator[str]:
        yield "audited: the lowest score under any attack, or on a text that it found for any cell."


def _exactness(group: Group, shown: Evaluation, attacks: Sequence[WrittenAttack]) -> str:
    shares = [n for row in group.rows for n in group.numbers(row, group.column(shown, "exact"))]
    exact = "exact" if shares and min(shares) == 1 else "an upper bound"
    return exact + suite_of([attack.edits for attack in attacks])


def plan(request: Request) -> Iterator[Planned]:
    if not (request.scoring.attacks and isinstance(clean := clean_evaluation(request), Summarised)):
        return
    more, part = clean.settings | request.changed(["generations"]), request.part
    attacks = tuple(
        WrittenAttack(
            *(own.name, own.settings | more, part, clean, own, request.settings.generations),
            resources=own.resources,
        )
        for own in attack_evaluations(request, request.scoring.attacks)
    )
    together = AllWritten("all_attacks", {}, part, clean, attacks)
    yield from ((evaluation, request.sample) for evaluation in (*attacks, together))
    if request.settings.audit and part.split == "test":
        pool = AdversarialTexts("audited", {}, part, ())
        yield AuditedOutputs("audited", {}, part, clean, together, pool), request.sample

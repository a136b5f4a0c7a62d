"""The audit: what survived every attack is tried again in three ways."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from evaluators import Metric, Record
from evaluators.attacks.outcome import SURVIVED, UNDECIDED, Outcome
from evaluators.audit import AUDIT_VERSION, attack_again, replay
from evaluators.metrics import all_attacks_metrics
from evaluators.metrics.calibration import fit_temperature
from orchestrator.common.keys import key_of
from orchestrator.data.rows import text_from_json
from orchestrator.evaluations.attacks import (
    AllAttacks,
    AttackEvaluation,
    RunsAttacks,
    error_of_all,
    survival,
    undecided_flags,
)
from orchestrator.evaluations.base import Evaluation, Job, Reader, Sampled, Score, Unscorable
from orchestrator.evaluations.clean import ACCURACY, CleanEvaluation
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.display import Flag, Group, Layout
from orchestrator.evaluations.request import Request
from orchestrator.evaluations.splits import SplitRef
from orchestrator.models.units import NO_MODEL
from orchestrator.store.store import Store

WAYS = ("temperature", "labels_only", "replay")


@dataclass(frozen=True, eq=False)
class AttackedAgain(RunsAttacks):
    """With a temperature fitted on validation, and by a search that sees labels only."""

    attacked: AllAttacks
    validation: CleanEvaluation

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            audit=AUDIT_VERSION,
            attacks=self.attacked.fingerprint,
            validation=self.validation.fingerprint,
        )

    @property
    def batch_key(self) -> Hashable:
        """Equal for all victims, which then share the work on an example."""
        return self.fingerprint

    def inputs(self, job: Job) -> list[Job]:
        whole = Job(job.target, self.validation, self.validation.part.rows.sampling_order)
        return [*self.attacked.inputs(job), whole]

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        ids = sorted(context.rows(self.validation.part))
        temperature = fit_temperature(context.read(Job(job.target, self.validation, ids)))
        standing, records = _split_off_broken(context, job, self.attacked)
        # In an order of their own, since the grid's is not in the key.
        ordered = sorted(self.attacked.attacks, key=lambda attack: attack.fingerprint)
        attacks = [attack.attack.instance for attack in ordered]
        attacker, victim = context.attacker(ordered[0].toolkit), context.models.victim(job.target)
        with context.watched(attacks) as heartbeat:
            examples = context.examples(standing)
            records += attack_again(attacker, victim, attacks, examples, temperature, heartbeat)
        victim.model.clear()
        return [record | {"temperature": temperature} for record in records]


@dataclass(frozen=True, eq=False)
class AdversarialTexts(Evaluation):
    """For each example, all texts that fooled any of the study's cells."""

    sources: tuple[tuple[str, int, int], ...]
    """Each attack's key, the size of its sample, and how many of those are decided."""

    is_late = is_quick = True

    @cached_property
    def fingerprint(self) -> str:
        return key_of(rows=self.part.digest, pooled=self.sources)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        rank = {example_id: n for n, example_id in enumerate(context.sampling_order(self.part))}
        texts: dict[str, dict[str, object]] = {example_id: {} for example_id in job.ids}
        for key, size, _ in self.sources:
            for example_id, record in context.store.records(key, RunsAttacks.is_decided).items():
                wanted = example_id in texts and rank[example_id] < size
                if wanted and record["outcome"] == Outcome.SUCCEEDED:
                    texts[example_id][str(record["perturbed_text"])] = record["perturbed_text"]
            context.pulse()
        return [{"id": i, "texts": list(pooled.values())} for i, pooled in texts.items()]


@dataclass(frozen=True, eq=False)
class Replayed(Evaluation):
    attacked: AllAttacks
    pool: AdversarialTexts

    is_late = is_quick = True

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            replay=AUDIT_VERSION, attacks=self.attacked.fingerprint, pool=self.pool.fingerprint
        )

    def inputs(self, job: Job) -> list[Job]:
        return [*self.attacked.inputs(job), Job(NO_MODEL, self.pool, job.ids)]

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        standing, records = _split_off_broken(context, job, self.attacked)
        yield from records
        pooled = context.read(Job(NO_MODEL, self.pool, standing.ids))
        for example, pool in zip(context.examples(standing), pooled, strict=True):
            texts = list(map(text_from_json, pool["texts"]))
            yield replay(context.models.victim(job.target), example, texts)


@dataclass(frozen=True, eq=False)
class Audited(Evaluation):
    again: AttackedAgain
    replayed: Replayed

    is_stored = False
    shows_examples = is_late = True
    hardness, phrase = 5, "audited {metric}"
    metrics: ClassVar = {
        "accuracy": ACCURACY,
        **{f"lost_to_{way}": Metric(way.replace("_", " ")) for way in WAYS},
        "temperature": Metric("fitted T", format=".2f"),
    }

    @property
    def threat(self) -> str:
        return self.again.attacked.fingerprint

    @classmethod
    def completed(
        cls, evaluations: Sequence[Self], jobs: Sequence[Job], store: Store
    ) -> dict[Self, Self]:
        """Fills the pools: all cells on one dataset face the same texts, whatever their model."""
        sources: dict[str, set[tuple[str, int, int]]] = {e.part.digest: set() for e in evaluations}
        for job in jobs:
            is_source = isinstance(job.evaluation, AttackEvaluation) and job.part.digest in sources
            if is_source and (decided := len(job.decided(store))):
                sources[job.part.digest].add((job.key, len(job.ids), decided))

        def filled(audit: Self) -> Self:
            pool = replace(audit.replayed.pool, sources=tuple(sorted(sources[audit.part.digest])))
            return replace(audit, replayed=replace(audit.replayed, pool=pool))

        return {audit: filled(audit) for audit in evaluations}

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(self.again), job.of(self.replayed)]

    def score(self, job: Job, read: Reader) -> Score:
        before = self.again.attacked.outcomes(job, read)
        again, replayed = map(read, self.inputs(job))
        if cause := error_of_all(again):
            raise Unscorable(f"Every example errored: {cause}")
        everything = [*before, again, replayed]
        broken = [r for r in (*again, *replayed) if r["outcome"] == Outcome.SUCCEEDED]
        metrics = all_attacks_metrics(everything)
        # An example that killed its actor has no temperature in its record.
        metrics["temperature"] = next((r["temperature"] for r in again if "temperature" in r), 1)
        for way in WAYS:
            metrics[f"lost_to_{way}"] = sum(r["way"] == way for r in broken) / len(again)
        survived = survival(everything)
        values = {"accuracy": survived, "lost": survival(before) - survived}
        return Score(metrics, values, list(undecided_flags(self.name, again)), broken)

    def tables(self, group: Group) -> Iterator[Layout]:
        columns = [
            group.column(self, name, metric.label, spread=metric.scale == 100)
            for name, metric in self.metrics.items()
            if name != self.main_metric
        ]
        yield Layout("Points that the audit takes; replay overlaps the others", columns)

    def notes(self, group: Group) -> Iterator[str]:
        yield (
            "audited: survives every attack, each again at a temperature fitted on validation and "
            "as a search that sees labels only, and the texts that fooled any cell of the study."
        )

    def row_flags(self, group: Group) -> Iterator[tuple[Any, Flag]]:
        kept, lost = (group.column(self, metric) for metric in ("accuracy", "lost"))
        for row, other, share, others_share in group.losing_more(kept, lost):
            message = (
                f"The audit breaks {share:.0%} of what the attacks left standing, against "
                f"{others_share:.0%} for {other.name}: part of its accuracy under attack is an "
                "illusion."
            )
            yield row, Flag("masked", message)


def plan(request: Request) -> Iterator[Sampled]:
    if not (request.settings.audit and request.is_own_test):
        return
    split = SplitRef.of(request.part.dataset, request.dataset, "validation")
    named: tuple[str, dict[str, Any], SplitRef] = ("audited", {}, request.part)
    for attacks in request.earlier(AllAttacks):
        again = AttackedAgain(*named, attacks, CleanEvaluation("clean", {}, split))
        replayed = Replayed(*named, attacks, AdversarialTexts(*named, ()))
        yield Sampled(Audited(*named, again, replayed), request.sample)


def _split_off_broken(
    context: EvaluationContext, job: Job, attacked: AllAttacks
) -> tuple[Job, list[Record]]:
    """The examples that no attack broke, and records that pass over the others."""
    by_attack: Sequence[list[Record]] = [context.read(needed) for needed in attacked.inputs(job)]
    ended = SURVIVED | UNDECIDED
    broken = {r["id"] for records in by_attack for r in records if r["outcome"] not in ended}
    passed_over = [{"id": i, "outcome": Outcome.SKIPPED.value} for i in job.ids if i in broken]
    return job._replace(ids=[i for i in job.ids if i not in broken]), passed_over

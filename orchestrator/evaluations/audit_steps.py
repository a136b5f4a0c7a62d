"""The stored steps of the audit. Each passes over the examples that are already decided."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from evaluators import Record
from evaluators.attacks.outcome import SURVIVED, UNDECIDED, Outcome
from evaluators.audit import (
    AUDIT_VERSION,
    attack_again,
    replay,
    replay_within_limits,
    search_worst_case,
)
from evaluators.metrics.calibration import fit_temperature
from evaluators.protocols import Text
from orchestrator.common.keys import key_of
from orchestrator.data.rows import text_from_json
from orchestrator.evaluations.attacks import AllAttacks, AttackEvaluation, RunsAttacks
from orchestrator.evaluations.base import Evaluation, Job
from orchestrator.evaluations.clean import CleanEvaluation
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.models.units import NO_MODEL

WORST_CASE_VERSION = 1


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
        ids = context.rows(self.validation.part).ids
        temperature = fit_temperature(context.read(Job(job.target, self.validation, ids)))
        standing, records = _split_off_decided(context, job, self.attacked)
        ordered = _in_key_order(self.attacked)
        attacks = [attack.attack.instance for attack in ordered]
        attacker, victim = context.attacker(ordered[0].toolkit), context.models.victim(job.target)
        with context.watched(attacks) as heartbeat:
            examples = context.examples(standing)
            records += attack_again(attacker, victim, attacks, examples, temperature, heartbeat)
        victim.model.clear()
        return [record | {"temperature": temperature} for record in records]


@dataclass(frozen=True, eq=False)
class WorstCase(RunsAttacks):
    """The worst-case search over each attack's edits, on what still stands after `again`."""

    again: AttackedAgain
    queries: int

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            worst_case=WORST_CASE_VERSION, after=self.again.fingerprint, queries=self.queries
        )

    @property
    def batch_key(self) -> Hashable:
        return self.fingerprint

    def inputs(self, job: Job) -> list[Job]:
        return [*self.again.attacked.inputs(job), job.of(self.again)]

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        standing, records = _split_off_decided(context, job, self.again.attacked, self.again)
        ordered = _in_key_order(self.again.attacked)
        attacks = [attack.attack.instance for attack in ordered]
        proven = [
            {record["id"] for record in context.read(job.of(attack)) if record.get("proven")}
            for attack in ordered
        ]
        attacker, victim = context.attacker(ordered[0].toolkit), context.models.victim(job.target)
        with context.watched(attacks) as heartbeat:
            examples = context.examples(standing)
            records += search_worst_case(
                attacker, victim, attacks, examples, self.queries, proven, heartbeat
            )
        victim.model.clear()
        return records


@dataclass(frozen=True, eq=False)
class AdversarialTexts(Evaluation):
    """For each example, all texts that fooled the cells and attacks of `sources`."""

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
    """Made by these same attacks, and so within their limits."""
    others: AdversarialTexts
    """Made by other attacks. A text counts only if one of these could have made it too."""

    is_late = is_quick = True
    is_decided = staticmethod(RunsAttacks.is_decided)

    @cached_property
    def fingerprint(self) -> str:
        others = {"others": self.others.fingerprint} if self.others.sources else {}
        attacks, pool = self.attacked.fingerprint, self.pool.fingerprint
        return key_of(replay=AUDIT_VERSION, attacks=attacks, pool=pool, **others)

    def inputs(self, job: Job) -> list[Job]:
        pools = [self.pool, self.others] if self.others.sources else [self.pool]
        return [*self.attacked.inputs(job), *(Job(NO_MODEL, pool, job.ids) for pool in pools)]

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        standing, records = _split_off_decided(context, job, self.attacked)
        yield from records
        texts, unbroken = _pooled(context, self.pool, standing.ids), []
        others = _pooled(context, self.others, standing.ids) if self.others.sources else {}
        for example in context.examples(standing):
            record = replay(context.models.victim(job.target), example, texts[example.id])
            if record["outcome"] in SURVIVED and others.get(example.id):
                unbroken.append(example)
            else:
                yield record
        if unbroken:
            ordered = _in_key_order(self.attacked)
            attacks = [attack.attack.instance for attack in ordered]
            attacker = context.attacker(ordered[0].toolkit)
            victim = context.models.victim(job.target)
            with context.watched(attacks) as heartbeat:
                records = replay_within_limits(
                    attacker, victim, attacks, unbroken, others, heartbeat
                )
            yield from records


def _pooled(
    context: EvaluationContext, pool: AdversarialTexts, ids: Sequence[str]
) -> dict[str, list[Text]]:
    records = context.read(Job(NO_MODEL, pool, ids))
    return {record["id"]: list(map(text_from_json, record["texts"])) for record in records}


def _in_key_order(attacked: AllAttacks) -> list[AttackEvaluation]:
    """The grid's order is not in the key, so it must not matter."""
    return sorted(attacked.attacks, key=lambda attack: attack.fingerprint)


def _split_off_decided(
    context: EvaluationContext, job: Job, attacked: AllAttacks, *steps: Evaluation
) -> tuple[Job, list[Record]]:
    """The examples that are neither broken nor proven, and records that pass over the others."""
    by_attack = [context.read(needed) for needed in attacked.inputs(job)]
    by_step = [context.read(job.of(step)) for step in steps]
    standing, passed_over = [], list[Record]()
    for example_id, *records in zip(job.ids, *by_attack, *by_step, strict=True):
        if any(record["outcome"] not in SURVIVED | UNDECIDED for record in records):
            passed_over.append({"id": example_id, "outcome": Outcome.SKIPPED.value})
        elif all(record.get("proven") for record in records[: len(by_attack)]):
            passed_over.append({"id": example_id, "outcome": Outcome.FAILED.value, "proven": True})
        else:
            standing.append(example_id)
    return job._replace(ids=standing), passed_over

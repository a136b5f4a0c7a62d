"""The stored steps of the audit. Each passes over the examples that are already decided."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from evaluators import Record
from evaluators.attacks.base import SURVIVED, UNDECIDED, Outcome
from evaluators.audit import (
    AUDIT_VERSION,
    LABEL_ONLY_BUDGET,
    STILL_STANDING,
    attack_again,
    replay,
    replay_within_limits,
    search_worst_case,
)
from evaluators.metrics.classification import fit_temperature
from evaluators.protocols import Text
from orchestrator.common.keys import key_of
from orchestrator.data.rows import text_from_json
from orchestrator.evaluations.all_attacks import AllAttacks
from orchestrator.evaluations.attacks import AttackEvaluation, RunsAttacks
from orchestrator.evaluations.clean import CleanEvaluation
from orchestrator.evaluations.computation import Computation, Job
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.models.units import NO_MODEL

WORST_CASE_VERSION = 1
PROVEN = {"outcome": Outcome.FAILED.value, "proven": True}


@dataclass(frozen=True, eq=False)
class AuditStep(RunsAttacks):
    attacked: AllAttacks
    after: tuple["AuditStep", ...]
    """The steps before it."""

    @property
    def batch_key(self) -> Hashable:
        """Equal for all victims, which then share the work on an example."""
        return self.fingerprint

    @property
    def attacks(self) -> list[AttackEvaluation]:
        """The grid's order is not in the key, so it must not matter."""
        return sorted(self.attacked.attacks, key=lambda attack: attack.fingerprint)

    @property
    def expected_queries(self) -> float:
        return self._searches * LABEL_ONLY_BUDGET

    @property
    def _searches(self) -> float:
        """A standard attack seldom leaves an example that is neither broken nor proven."""
        return STILL_STANDING * sum(0.01 if attack.lists_texts else 1 for attack in self.attacks)

    @property
    def shows_progress(self) -> bool:
        return super().shows_progress and not all(attack.lists_texts for attack in self.attacks)

    @property
    def after_key(self) -> dict[str, str]:
        return {"after": self.after[-1].fingerprint} if self.after else {}

    def inputs(self, job: Job) -> list[Job]:
        return [*self.attacked.inputs(job), *map(job.of, self.after)]

    def split_off_decided(self, context: EvaluationContext, job: Job) -> tuple[Job, list[Record]]:
        """The examples that are neither broken nor proven, and records that pass over the rest."""
        count, standing, passed_over = len(self.attacks), [], list[Record]()
        earlier = [needed.read(context) for needed in AuditStep.inputs(self, job)]
        for example_id, *records in zip(job.ids, *earlier, strict=True):
            proofs = [record.get("proven") for record in records]
            if any(record["outcome"] not in SURVIVED | UNDECIDED for record in records):
                passed_over.append({"id": example_id, "outcome": Outcome.SKIPPED.value})
            elif all(proofs[:count]) or any(proofs[count:]):
                passed_over.append({"id": example_id, **PROVEN})
            else:
                standing.append(example_id)
        return job._replace(ids=standing), passed_over


@dataclass(frozen=True, eq=False)
class AttackedAgain(AuditStep):
    """With a temperature fitted on validation, and by a search that sees labels only."""

    validation: CleanEvaluation

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            audit=AUDIT_VERSION,
            attacks=self.attacked.fingerprint,
            validation=self.validation.fingerprint,
            **self.after_key,
        )

    def inputs(self, job: Job) -> list[Job]:
        whole = Job(job.target, self.validation, self.validation.part.rows.sampling_order)
        return [*super().inputs(job), whole]

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        ids = context.rows(self.validation.part).ids
        temperature = fit_temperature(Job(job.target, self.validation, ids).read(context))
        (standing, records), ordered = self.split_off_decided(context, job), self.attacks
        attacks = [attack.attack.instance for attack in ordered]
        attacker, victim = context.attacker(ordered[0].toolkit), context.models.victim(job.target)
        with context.watched(attacks) as heartbeat:
            examples = standing.examples(context)
            records += attack_again(attacker, victim, attacks, examples, temperature, heartbeat)
        victim.model.clear()
        return [record | {"temperature": temperature} for record in records]


@dataclass(frozen=True, eq=False)
class WorstCase(AuditStep):
    """The worst-case search over each attack's edits."""

    queries: int

    @property
    def expected_queries(self) -> float:
        return self._searches * self.queries

    @property
    def is_screened(self) -> bool:
        return all(attack.attack.instance.screening for attack in self.attacks)

    @cached_property
    def fingerprint(self) -> str:
        after = self.after_key or {"attacks": self.attacked.fingerprint}
        return key_of(worst_case=WORST_CASE_VERSION, queries=self.queries, **after)

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        (standing, records), ordered = self.split_off_decided(context, job), self.attacks
        attacks = [attack.attack.instance for attack in ordered]
        proven = [
            {record["id"] for record in job.of(attack).read(context) if record.get("proven")}
            for attack in ordered
        ]
        attacker, victim = context.attacker(ordered[0].toolkit), context.models.victim(job.target)
        with context.watched(attacks) as heartbeat:
            examples = standing.examples(context)
            records += search_worst_case(
                attacker, victim, attacks, examples, self.queries, proven, heartbeat
            )
        victim.model.clear()
        return records


@dataclass(frozen=True, eq=False)
class AdversarialTexts(Computation):
    """For each example, all texts that fooled the cells of `sources`."""

    sources: tuple[tuple[str, int, int], ...]
    """Each search's key, the size of its sample, and how many of those are decided."""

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
                # A written output may get worse without being broken.
                if wanted and (record["outcome"] == Outcome.SUCCEEDED or "score" in record):
                    texts[example_id][str(record["perturbed_text"])] = record["perturbed_text"]
            context.pulse()
        return [{"id": i, "texts": list(pooled.values())} for i, pooled in texts.items()]


@dataclass(frozen=True, eq=False)
class Replayed(AuditStep):
    pool: AdversarialTexts
    """Made by these same attacks, and so within their limits."""
    others: AdversarialTexts
    """Made by other attacks. A text counts only if one of these could have made it too."""

    is_late = is_quick = True
    runs_attacks = False

    @cached_property
    def fingerprint(self) -> str:
        others = {"others": self.others.fingerprint} if self.others.sources else {}
        attacks, pool = self.attacked.fingerprint, self.pool.fingerprint
        return key_of(replay=AUDIT_VERSION, attacks=attacks, pool=pool, **others, **self.after_key)

    def inputs(self, job: Job) -> list[Job]:
        pools = [self.pool, self.others] if self.others.sources else [self.pool]
        return [*super().inputs(job), *(Job(NO_MODEL, pool, job.ids) for pool in pools)]

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        standing, records = self.split_off_decided(context, job)
        yield from records
        texts, unbroken = pooled_texts(context, self.pool, standing.ids), []
        others = pooled_texts(context, self.others, standing.ids) if self.others.sources else {}
        for example in standing.examples(context):
            record = replay(context.models.victim(job.target), example, texts[example.id])
            if record["outcome"] in SURVIVED and others.get(example.id):
                unbroken.append(example)
            else:
                yield record
        if unbroken:
            attacks = [attack.attack.instance for attack in self.attacks]
            attacker = context.attacker(self.attacks[0].toolkit)
            victim = context.models.victim(job.target)
            with context.watched(attacks) as heartbeat:
                records = replay_within_limits(
                    attacker, victim, attacks, unbroken, others, heartbeat
                )
            yield from records


def reach_of(job: Job) -> int:
    """How far its examples reach into the sampling order. Those of one class leave gaps."""
    order, count = job.part.rows.sampling_order, len(job.ids)
    return count if order[count - 1] == job.ids[-1] else order.index(job.ids[-1]) + 1


def pooled_texts(
    context: EvaluationContext, pool: AdversarialTexts, ids: Sequence[str]
) -> dict[str, list[Text]]:
    records = Job(NO_MODEL, pool, ids).read(context)
    return {record["id"]: list(map(text_from_json, record["texts"])) for record in records}

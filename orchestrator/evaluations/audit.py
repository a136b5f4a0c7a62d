"""The audit: what survived every attack is tried again in three ways."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from evaluators import Record
from evaluators.attacks.outcome import SURVIVED, UNDECIDED, Outcome
from evaluators.audit import AUDIT_VERSION, attack_again, replay
from evaluators.metrics import all_attacks_metrics
from evaluators.metrics.calibration import fit_temperature
from orchestrator.common.keys import key_of
from orchestrator.data.rows import text_from_json
from orchestrator.evaluations import flags
from orchestrator.evaluations.attacks import AllAttacks, error_of_all, survival
from orchestrator.evaluations.base import Evaluation, Job, Reader, Score, Unscorable
from orchestrator.evaluations.clean import CleanEvaluation
from orchestrator.models.units import NO_MODEL

if TYPE_CHECKING:
    from orchestrator.evaluations.context import EvaluationContext

WAYS = ("temperature", "labels_only", "replay")


@dataclass(frozen=True, eq=False)
class AttackedAgain(Evaluation):
    """With a temperature fitted on validation, and by a search that sees labels only."""

    attacked: AllAttacks
    validation: CleanEvaluation

    runs_attacks = True

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            audit=AUDIT_VERSION,
            attacks=self.attacked.fingerprint,
            validation=self.validation.fingerprint,
        )

    def inputs(self, job: Job) -> list[Job]:
        whole = Job(job.target, self.validation, self.validation.part.rows.sampling_order)
        return [*self.attacked.inputs(job), whole]

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        ids = sorted(bench.rows(self.validation.part))
        temperature = fit_temperature(bench.read(Job(job.target, self.validation, ids)))
        standing, records = _split_off_broken(bench, job, self.attacked)
        # In an order of their own, since the grid's is not in the key.
        ordered = sorted(self.attacked.attacks, key=lambda attack: attack.fingerprint)
        attacks = [attack.attack.instance for attack in ordered]
        attacker, victim = bench.attacker(ordered[0].toolkit), bench.models.victim(job.target)
        with bench.watched(attacks) as heartbeat:
            examples = bench.examples(standing)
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

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        rank = {example_id: n for n, example_id in enumerate(bench.sampling_order(self.part))}
        texts: dict[str, dict[str, object]] = {example_id: {} for example_id in job.ids}
        for key, size, _ in self.sources:
            for example_id, record in bench.store.records(key).items():
                wanted = example_id in texts and rank[example_id] < size
                if wanted and record["outcome"] == Outcome.SUCCEEDED:
                    texts[example_id][str(record["perturbed_text"])] = record["perturbed_text"]
            bench.pulse()
        return [{"id": i, "texts": list(found.values())} for i, found in texts.items()]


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

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        standing, records = _split_off_broken(bench, job, self.attacked)
        yield from records
        pooled = bench.read(Job(NO_MODEL, self.pool, standing.ids))
        for example, pool in zip(bench.examples(standing), pooled, strict=True):
            texts = list(map(text_from_json, pool["texts"]))
            yield replay(bench.models.victim(job.target), example, texts)


@dataclass(frozen=True, eq=False)
class Audited(Evaluation):
    again: AttackedAgain
    replayed: Replayed

    is_stored = False
    shows_examples = True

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
        return Score(metrics, values, list(flags.of_outcomes(self.name, again)), broken)


def _split_off_broken(
    bench: "EvaluationContext", job: Job, attacked: AllAttacks
) -> tuple[Job, list[Record]]:
    """The examples that no attack broke, and records that pass over the others."""
    by_attack: Sequence[list[Record]] = [bench.read(needed) for needed in attacked.inputs(job)]
    ended = SURVIVED | UNDECIDED
    broken = {r["id"] for records in by_attack for r in records if r["outcome"] not in ended}
    passed_over = [{"id": i, "outcome": Outcome.SKIPPED.value} for i in job.ids if i in broken]
    return job._replace(ids=[i for i in job.ids if i not in broken]), passed_over

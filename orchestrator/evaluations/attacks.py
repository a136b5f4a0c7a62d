"""Accuracy under one attack, and under all of them."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from evaluators import Record
from evaluators.attacks.base import ATTACKER_VERSION
from evaluators.attacks.outcome import SURVIVED, Outcome
from evaluators.metrics import all_attacks_metrics, attack_metrics
from orchestrator.common.keys import flat_settings, key_of
from orchestrator.evaluations import flags
from orchestrator.evaluations.base import (
    HIGHER,
    LOWER,
    Evaluation,
    Item,
    Job,
    Reader,
    Score,
    Unfinished,
    Unscorable,
)
from orchestrator.grid.components import Component
from orchestrator.models.units import ModelRef, Named, identities

if TYPE_CHECKING:
    from orchestrator.evaluations.context import EvaluationContext


@dataclass(frozen=True, eq=False)
class AttackEvaluation(Evaluation):
    attack: Component
    toolkit: Named
    """The resources of all the cell's attacks, which an actor loads once for them all."""

    runs_attacks = shows_examples = True
    objectives: ClassVar = {"accuracy": HIGHER, "success_rate": LOWER, "queries": HIGHER}

    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            rows=self.part.digest,
            version=ATTACKER_VERSION,
            attack=self.attack.identity,
            resources=identities(self.resources),
        )

    @property
    def described(self) -> dict[str, Any]:
        return flat_settings(self.attack.instance) | super().described

    @property
    def batch_key(self) -> Hashable:
        """All attacks on an example travel together, so that they share the victim's logits."""
        return self.part.digest, self.toolkit

    def prepare(self, bench: "EvaluationContext", target: ModelRef) -> None:
        bench.attacker(self.toolkit).prepare(bench.models.victim(target), self.attack.instance)

    def run(
        self, bench: "EvaluationContext", target: ModelRef, items: Sequence[Item]
    ) -> Iterator[tuple[Evaluation, Record]]:
        attacks = [e.attack.instance for e, _ in items if isinstance(e, AttackEvaluation)]
        examples = bench.examples(Job(target, self, [item.id for item in items]))
        victim, work = bench.models.victim(target), zip(attacks, examples, strict=True)
        with bench.watched(attacks) as heartbeat:
            for index, record in bench.attacker(self.toolkit).attack_all(victim, work, heartbeat):
                yield items[index].evaluation, record
        victim.model.clear()

    def score(self, job: Job, read: Reader) -> Score:
        records = read(job)
        if cause := error_of_all(records):
            raise Unscorable(f"Every example errored: {cause}")
        values = {
            "accuracy": survival([records]),
            "broken_at": np.array([_broken_at(record) for record in records]),
        }
        found = list(flags.of_outcomes(self.name, records))
        return Score(attack_metrics(records), values, found, records)


@dataclass(frozen=True, eq=False)
class AllAttacks(Evaluation):
    attacks: tuple[AttackEvaluation, ...]

    is_stored = False
    objectives: ClassVar = {"accuracy": HIGHER}

    @cached_property
    def fingerprint(self) -> str:
        return key_of(attacks=sorted({attack.fingerprint for attack in self.attacks}))

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(attack) for attack in self.attacks]

    def outcomes(self, job: Job, read: Reader) -> list[list[Record]]:
        by_attack = [read(needed) for needed in self.inputs(job)]
        if any(map(error_of_all, by_attack)):
            raise Unfinished("An attack errored on every example.")
        return by_attack

    def score(self, job: Job, read: Reader) -> Score:
        by_attack = self.outcomes(job, read)
        return Score(all_attacks_metrics(by_attack), {"accuracy": survival(by_attack)})


def survival(by_attack: Iterable[Sequence[Record]]) -> np.ndarray:
    survived = [[record["outcome"] in SURVIVED for record in records] for records in by_attack]
    return np.all(survived, axis=0).astype(float)


def error_of_all(records: Sequence[Record]) -> str | None:
    """An attack that errs wherever it gets to work is broken; its 0% would be wrong."""
    tried = [record for record in records if record["outcome"] != Outcome.SKIPPED]
    broken = len(tried) > 1 and all(record["outcome"] == Outcome.ERRORED for record in tried)
    return tried[0]["error"] if broken else None


def _broken_at(record: Record) -> float:
    if record["outcome"] in SURVIVED:
        return math.inf
    return record["queries"] if record["outcome"] == Outcome.SUCCEEDED else 0

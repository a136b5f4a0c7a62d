"""What survives every attack of a cell."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from evaluators import Record
from evaluators.metrics import all_attacks_metrics
from evaluators.metrics.attack import proofs, proven_metrics, survival, undecided_among
from orchestrator.common.keys import key_of
from orchestrator.evaluations.attack_report import void_flags
from orchestrator.evaluations.attacks import (
    AttackEvaluation,
    attack_evaluations,
    error_of_all,
    suite_note,
)
from orchestrator.evaluations.clean import ACCURACY
from orchestrator.evaluations.computation import Job, Reader, Unfinished
from orchestrator.evaluations.evaluation import Column, Evaluation, Group, Planned, Score
from orchestrator.evaluations.request import Request


@dataclass(frozen=True, eq=False)
class OverAttacks(Evaluation):
    """Puts together the records of several attacks on the same examples."""

    is_stored = False
    steers_by_scores, verdict_priority = True, 4

    if TYPE_CHECKING:  # each subclass has the field, in its own place and with its own type

        @property
        def attacks(self) -> Sequence[Evaluation]: ...

    @cached_property
    def fingerprint(self) -> str:
        return key_of(attacks=sorted({attack.fingerprint for attack in self.attacks}))

    @property
    def threat(self) -> str:
        return self.fingerprint

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(attack) for attack in self.attacks]

    def outcomes(self, job: Job, read: Reader) -> list[list[Record]]:
        by_attack = [read(needed) for needed in self.inputs(job)]
        if any(map(error_of_all, by_attack)):
            raise Unfinished("An attack errored on every example.")
        return by_attack


@dataclass(frozen=True, eq=False)
class AllAttacks(OverAttacks):
    attacks: tuple[AttackEvaluation, ...]

    phrase = "{metric} under all attacks"
    metrics: ClassVar = {"accuracy": ACCURACY}

    @property
    def described(self) -> dict[str, Any]:
        return self.settings

    def table_note(self, group: Group) -> str:
        return suite_note(group, self, self.attacks)

    def score(self, job: Job, read: Reader) -> Score:
        by_attack = self.outcomes(job, read)
        metrics, values = all_attacks_metrics(by_attack), {"accuracy": survival(by_attack)}
        values["undecided"] = undecided_among(by_attack)
        if all(attack.can_prove for attack in self.attacks):
            values["proven"] = proofs(by_attack)
            metrics |= proven_metrics(values["proven"])
        flags = void_flags(self.name, by_attack) if len(by_attack) > 1 else ()
        return Score(metrics, values, list(flags))

    def columns(self, group: Group) -> list[Column]:
        """With one attack it would repeat that attack's."""
        named = group.named(AttackEvaluation).values()
        alike = sum(attack.only_label == self.attacks[0].only_label for attack in named)
        return super().columns(group) if alike > 1 else []

    def notes(self, group: Group) -> Iterator[str]:
        if self.columns(group):
            yield f"{self.name}: the share of examples that survive every one of the attacks."


def plan(request: Request) -> Iterator[Planned]:
    by_sample = defaultdict(list)
    for attack in () if request.writes else attack_evaluations(request, request.scoring.attacks):
        by_sample[attack.only_label].append(attack)
    for label, attacks in by_sample.items():
        settings = {} if label is None else {"only_label": label}
        for evaluation in (
            *attacks,
            AllAttacks("all_attacks", settings, request.part, tuple(attacks)),
        ):
            yield evaluation, request.sample_of(label)

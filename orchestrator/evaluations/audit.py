"""The audit: what survived every attack is tried again in four ways."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, ClassVar, Self

from evaluators import Metric, Record
from evaluators.attacks.base import Outcome
from evaluators.metrics import all_attacks_metrics
from evaluators.metrics.attack import (
    proof_metrics,
    proofs,
    proven_metrics,
    survival,
    undecided_among,
)
from orchestrator.data.dataset import SplitRef
from orchestrator.evaluations.all_attacks import AllAttacks
from orchestrator.evaluations.attack_report import (
    PROOFS,
    bracket_table,
    inexact_rows,
    undecided_flags,
    unprovable_notes,
    void_flags,
)
from orchestrator.evaluations.attacks import AttackEvaluation, RunsAttacks, error_of_all, suite_note
from orchestrator.evaluations.audit_steps import (
    AdversarialTexts,
    AttackedAgain,
    Replayed,
    WorstCase,
    reach_of,
)
from orchestrator.evaluations.by_class import class_flags, class_tables, worst_class
from orchestrator.evaluations.clean import ACCURACY, CleanEvaluation
from orchestrator.evaluations.computation import Computation, Job, Reader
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
from orchestrator.store.store import Store

WAYS = ("worst_case", "temperature", "labels_only", "replay")
TERMS = (
    "Each way is credited with the examples that it broke first. Worst case is a search of all the "
    "attack's edits; temperature, the attack again with the logits divided by the fitted T; labels "
    "only, a random search; replay, the texts that fooled other cells."
)
Source = tuple[str, int, int]


@dataclass(frozen=True, eq=False)
class Audited(Evaluation):
    again: AttackedAgain
    replayed: Replayed
    worst_case: WorstCase

    is_stored = False
    shows_examples = is_late = True
    verdict_priority, phrase = 5, "audited {metric}"
    metrics: ClassVar = {
        "accuracy": ACCURACY,
        **PROOFS,
        **{f"lost_to_{way}": Metric(way.replace("_", " ")) for way in WAYS},
        "temperature": Metric("fitted T", format=".2f"),
    }

    @property
    def declared(self) -> Mapping[str, Metric]:
        return {**self.metrics, **self.again.attacked.attacks[0].by_class}

    @property
    def described(self) -> dict[str, Any]:
        return self.again.attacked.settings

    @property
    def threat(self) -> str:
        return f"{self.again.attacked.fingerprint} {self.worst_case.queries}"

    @classmethod
    def completed(
        cls, evaluations: Sequence[Self], jobs: Sequence[Job], store: Store
    ) -> dict[Self, Self]:
        """Fills the pools: all cells on one dataset face the same texts, whatever their model."""
        sources = sources_of_texts(jobs, store)
        return {audit: audit.with_pools(sources[audit.part.digest]) for audit in evaluations}

    def with_pools(self, made_by: Mapping[Source, set[str]]) -> Self:
        attacks = {attack.fingerprint for attack in self.replayed.attacked.attacks}
        same = {source for source, makers in made_by.items() if makers <= attacks}
        pool, others = (
            replace(self.replayed.pool, sources=tuple(sorted(chosen)))
            for chosen in (same, set(made_by) - same)
        )
        return replace(self, replayed=replace(self.replayed, pool=pool, others=others))

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(step) for step in (self.worst_case, self.again, self.replayed)]

    def proofs(self, job: Job, read: Reader) -> list[Record]:
        return read(job.of(self.worst_case))

    def score(self, job: Job, read: Reader) -> Score:
        before = self.again.attacked.outcomes(job, read)
        steps = list(map(read, self.inputs(job)))
        if cause := next(filter(None, map(error_of_all, steps)), None):
            raise Unscorable(f"Every example errored: {cause}")
        everything, records = [*before, *steps], [record for step in steps for record in step]
        broken = [record for record in records if record["outcome"] == Outcome.SUCCEEDED]
        metrics, survived = all_attacks_metrics(everything), survival(everything)
        if job.target.gives != "labels":
            # An example that killed its actor has no temperature in its record.
            fitted = (record["temperature"] for record in records if "temperature" in record)
            metrics["temperature"] = next(fitted, 1)
        for way in WAYS:
            metrics[f"lost_to_{way}"] = sum(r["way"] == way for r in broken) / len(job.ids)
        values = {"accuracy": survived, "lost": survival(before) - survived}
        values["undecided"] = undecided_among(everything)
        still_open = {i for i, is_open in zip(job.ids, values["undecided"], strict=True) if is_open}
        undecided = {
            r["id"]: r
            for r in reversed(records)
            if r["id"] in still_open and not RunsAttacks.is_decided(r)
        }
        searched = self.proofs(job, read)
        values["proven"] = survived * proofs([searched])
        metrics |= proof_metrics(searched) | proven_metrics(values["proven"])
        flags = [*undecided_flags(self.name, [*undecided.values()])]
        flags += void_flags(self.name, [*before, *steps[:1]])
        flags += class_flags(self, before[0], survived + values["undecided"], job.target.labels)
        return Score(metrics | worst_class(self, before[0], survived), values, flags, broken)

    def tables(self, group: Group) -> Iterator[TablePlan]:
        yield from class_tables(group, self)
        yield bracket_table(group, self)
        columns = [
            group.column(self, name, metric.label, spread=metric.scale == 100)
            for name, metric in self.metrics.items()
            if name not in ("accuracy", *PROOFS)
        ]
        yield TablePlan(
            "Points that the audit takes",
            columns,
            not all(attack.lists_texts for attack in self.again.attacks),
            notes=[TERMS],
        )

    def table_note(self, group: Group) -> str:
        return suite_note(group, self, self.again.attacked.attacks)

    def notes(self, group: Group) -> Iterator[str]:
        are_listed = all(attack.lists_texts for attack in self.again.attacks)
        if are_listed and not inexact_rows(group, self):
            yield "audited: survives every text of every attack."
            return
        yield (
            "audited: survives every attack; each again as a worst-case search of "
            f"{self.worst_case.queries:,} queries, at a temperature fitted on "
            f"{self.again.validation.part.split}, and as a search that sees labels only; and "
            "the texts within their limits that fooled any cell of the study."
        )
        yield from unprovable_notes(group, self)

    def row_flags(self, group: Group) -> Iterator[tuple[Any, Flag]]:
        kept, lost = (group.column(self, metric) for metric in ("accuracy", "lost"))
        for row, other, share, others_share in group.losing_more(kept, lost):
            points, others_points = (
                100 * fmean(seed.mean() for seed in group.per_checkpoint(each, lost))
                for each in (row, other)
            )
            message = (
                f"The audit breaks {share:.0%} of what the attacks left standing ({points:.1f} "
                f"points), against {others_share:.0%} ({others_points:.1f}) for {other.name}: "
                "part of its accuracy under attack is an illusion."
            )
            yield row, Flag("masked", message)


def sources_of_texts(jobs: Sequence[Job], store: Store) -> dict[str, dict[Source, set[str]]]:
    """By the rows' digest: each search, with the attacks whose limits it kept."""
    sources: dict[str, dict[Source, set[str]]] = defaultdict(dict)
    for job in jobs:
        for maker, attacks in _makers_of_texts(job.evaluation):
            if decided := len(job.of(maker).decided(store)):
                source = job.of(maker).key, reach_of(job), decided
                sources[job.part.digest][source] = {attack.fingerprint for attack in attacks}
    return sources


def _makers_of_texts(
    evaluation: Computation,
) -> Iterator[tuple[Computation, Sequence[AttackEvaluation]]]:
    if isinstance(evaluation, AttackEvaluation):
        yield evaluation, [evaluation]
    elif isinstance(evaluation, Audited):
        yield from ((step, step.attacks) for step in evaluation.replayed.after)


def plan(request: Request) -> Iterator[Planned]:
    if request.writes or not (request.settings.audit and request.part.split == "test"):
        return
    split = request.part  # for the temperature, where the whole dataset is scored
    if len(request.dataset.splits["validation"]):
        split = SplitRef.of(request.part.dataset, request.dataset, "validation")
    named: tuple[str, dict[str, Any], SplitRef] = ("audited", {}, request.part)
    validation, queries = CleanEvaluation("clean", {}, split), request.settings.audit_queries
    empty = AdversarialTexts(*named, ())
    for attacks in request.earlier(AllAttacks):
        reported = "audited", request.changed(["audit_queries"]) | attacks.settings, request.part
        # The search goes first: it breaks an example in the fewest queries, and can prove one.
        worst_case = WorstCase(*reported, attacks, (), queries)
        again = AttackedAgain(*named, attacks, (worst_case,), validation)
        replayed = Replayed(*named, attacks, (worst_case, again), empty, empty)
        yield Audited(*reported, again, replayed, worst_case), request.planned[attacks]

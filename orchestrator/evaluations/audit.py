"""The audit: what survived every attack is tried again in four ways."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, ClassVar, Self

from evaluators import Metric
from evaluators.attacks.outcome import Outcome
from evaluators.attacks.stale_similarity import trusted
from evaluators.metrics import all_attacks_metrics
from evaluators.metrics.attack import proof_metrics
from orchestrator.evaluations.attack_flags import undecided_flags
from orchestrator.evaluations.attack_tables import PROVEN, bracket_table, unprovable_notes
from orchestrator.evaluations.attacks import (
    AllAttacks,
    AttackEvaluation,
    RunsAttacks,
    error_of_all,
    proofs,
    survival,
)
from orchestrator.evaluations.audit_steps import (
    AdversarialTexts,
    AttackedAgain,
    Replayed,
    WorstCase,
)
from orchestrator.evaluations.base import Evaluation, Job, Reader, Sampled, Score, Unscorable
from orchestrator.evaluations.clean import ACCURACY, CleanEvaluation
from orchestrator.evaluations.display import Flag, Group, Layout
from orchestrator.evaluations.request import Request
from orchestrator.evaluations.splits import SplitRef
from orchestrator.store.store import Store

WAYS = ("temperature", "labels_only", "worst_case", "replay")
TERMS = (
    "Each way is credited with the examples that it broke first. Temperature is the attack again "
    "with the logits divided by the fitted T; labels only, a random search; worst case, a search "
    "of all the attack's edits; replay, the texts that fooled other cells."
)
Source = tuple[str, int, int]


@dataclass(frozen=True, eq=False)
class Audited(Evaluation):
    again: AttackedAgain
    replayed: Replayed
    worst_case: WorstCase | None
    """None for an audit that was stored before there was this step, and is only being opened."""
    is_recorded: bool = False
    """The study is being opened from its folder, so nothing will be computed."""

    is_stored = False
    shows_examples = is_late = True
    hardness, phrase = 5, "audited {metric}"
    metrics: ClassVar = {
        "accuracy": ACCURACY,
        "proven": PROVEN,
        **{f"lost_to_{way}": Metric(way.replace("_", " ")) for way in WAYS},
        "temperature": Metric("fitted T", format=".2f"),
    }

    @property
    def threat(self) -> str:
        budget = f" {self.worst_case.queries}" if self.worst_case else ""
        return self.again.attacked.fingerprint + budget

    @classmethod
    def completed(
        cls, evaluations: Sequence[Self], jobs: Sequence[Job], store: Store
    ) -> dict[Self, Self]:
        """Fills the pools: all cells on one dataset face the same texts, whatever their model."""
        # By dataset; each source with the fingerprint of its attack.
        sources: dict[str, dict[Source, str]] = {e.part.digest: {} for e in evaluations}
        for job in jobs:
            is_source = isinstance(job.evaluation, AttackEvaluation) and job.part.digest in sources
            if is_source and (decided := len(job.decided(store))):
                source = job.key, len(job.ids), decided
                sources[job.part.digest][source] = job.evaluation.fingerprint

        def filled(audit: Self, as_released: bool) -> Self:
            made_by, replayed = sources[audit.part.digest], audit.replayed
            attacks = {attack.fingerprint for attack in replayed.attacked.attacks}
            same = {s for s, attack in made_by.items() if as_released or attack in attacks}
            pool, others = (
                replace(replayed.pool, sources=tuple(sorted(chosen)))
                for chosen in (same, set(made_by) - same)
            )
            replayed = replace(replayed, pool=pool, others=others)
            worst_case = None if as_released else audit.worst_case
            return replace(audit, replayed=replayed, worst_case=worst_case)

        if all(audit.is_recorded for audit in evaluations):
            released = {audit: filled(audit, True) for audit in evaluations}
            audits = [(job, e) for job in jobs if isinstance(e := job.evaluation, cls)]
            searches = (job.of(e.worst_case) for job, e in audits if e.worst_case)
            replays = (job.of(released[e].replayed) for job, e in audits)
            never_searched = not any(j.stored(store) or store.failure(j.key) for j in searches)
            if never_searched and any(job.stored(store) for job in replays):
                return released
        return {audit: filled(audit, False) for audit in evaluations}

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(step) for step in (self.again, self.worst_case, self.replayed) if step]

    def score(self, job: Job, read: Reader) -> Score:
        before = self.again.attacked.outcomes(job, read)
        steps = list(map(read, self.inputs(job)))
        if cause := next(filter(None, map(error_of_all, steps)), None):
            raise Unscorable(f"Every example errored: {cause}")
        everything, records = [*before, *steps], [record for step in steps for record in step]
        broken = [record for record in records if record["outcome"] == Outcome.SUCCEEDED]
        for evaluation in self.again.attacked.attacks:
            attack = evaluation.attack.instance
            broken = [trusted(attack, r) if r.get("attack") == attack.name else r for r in broken]
        metrics, survived = all_attacks_metrics(everything), survival(everything)
        if job.target.gives != "labels":
            # An example that killed its actor has no temperature in its record.
            fitted = (record["temperature"] for record in records if "temperature" in record)
            metrics["temperature"] = next(fitted, 1)
        for way in WAYS:
            metrics[f"lost_to_{way}"] = sum(r["way"] == way for r in broken) / len(job.ids)
        values = {"accuracy": survived, "lost": survival(before) - survived}
        undecided = {r["id"]: r for r in reversed(records) if not RunsAttacks.is_decided(r)}
        if self.worst_case:
            searched = read(job.of(self.worst_case))
            values["proven"] = survived * proofs([searched])
            metrics |= proof_metrics(searched) | {"proven": float(values["proven"].mean())}
        else:
            del metrics["lost_to_worst_case"]
        flags = list(undecided_flags(self.name, [*undecided.values()]))
        return Score(metrics, values, flags, broken)

    def tables(self, group: Group) -> Iterator[Layout]:
        if self.worst_case:
            yield bracket_table(group, self)
        left_out = {"accuracy", "proven", *([] if self.worst_case else ["lost_to_worst_case"])}
        columns = [
            group.column(self, name, metric.label, spread=metric.scale == 100)
            for name, metric in self.metrics.items()
            if name not in left_out
        ]
        yield Layout(
            "Points that the audit takes; replay overlaps the others", columns, notes=[TERMS]
        )

    def notes(self, group: Group) -> Iterator[str]:
        if self.worst_case:
            yield (
                "audited: survives every attack; each again at a temperature fitted on "
                f"{self.again.validation.part.split}, as a search that sees labels only, and as a "
                "worst-case search of "
                f"{self.worst_case.queries:,} queries; and the texts within their limits that "
                "fooled any cell of the study."
            )
            yield from unprovable_notes(group, self)
        else:
            yield (
                "audited: made by an earlier release, without the worst-case search, so it is "
                "probably too high. `orchestrator run` adds that search and keeps the rest."
            )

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


def plan(request: Request) -> Iterator[Sampled]:
    if not (request.settings.audit and request.is_own_test):
        return
    split = request.part  # for the temperature, where the whole dataset is scored
    if len(request.dataset.splits["validation"]):
        split = SplitRef.of(request.part.dataset, request.dataset, "validation")
    named: tuple[str, dict[str, Any], SplitRef] = ("audited", {}, request.part)
    reported = "audited", request.changed(["audit_queries"]), request.part
    for attacks in request.earlier(AllAttacks):
        again = AttackedAgain(*named, attacks, CleanEvaluation("clean", {}, split))
        worst_case = WorstCase(*reported, again, request.settings.audit_queries)
        empty = AdversarialTexts(*named, ())
        replayed = Replayed(*named, attacks, empty, empty)
        is_recorded = request.checker.document.is_recorded
        yield Sampled(Audited(*reported, again, replayed, worst_case, is_recorded), request.sample)

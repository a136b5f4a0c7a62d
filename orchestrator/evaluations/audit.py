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
from orchestrator.evaluations.attack_flags import class_flags, undecided_flags, void_flags
from orchestrator.evaluations.attack_tables import PROVEN, bracket_table, unprovable_notes
from orchestrator.evaluations.attacks import (
    AllAttacks,
    AttackEvaluation,
    RunsAttacks,
    error_of_all,
    proofs,
    survival,
    undecided_among,
)
from orchestrator.evaluations.audit_steps import (
    AdversarialTexts,
    AttackedAgain,
    AuditStep,
    Replayed,
    WorstCase,
)
from orchestrator.evaluations.base import Evaluation, Job, Reader, Sampled, Score, Unscorable
from orchestrator.evaluations.clean import ACCURACY, CleanEvaluation
from orchestrator.evaluations.display import Flag, Group, Layout
from orchestrator.evaluations.request import Request
from orchestrator.evaluations.splits import SplitRef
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
    worst_case: WorstCase | None
    """None for an audit that was stored before there was this step, and is only being opened."""
    is_old: bool = False
    """It is being opened from the folder of a study of revision 1."""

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
        # By dataset; each source with the fingerprints of the attacks whose limits it kept.
        sources: dict[str, dict[Source, set[str]]] = {e.part.digest: {} for e in evaluations}
        for job in (job for job in jobs if job.part.digest in sources):
            for maker, attacks in _makers_of_texts(job.evaluation):
                if decided := len(job.of(maker).decided(store)):
                    source = job.of(maker).key, len(job.ids), decided
                    sources[job.part.digest][source] = {attack.fingerprint for attack in attacks}

        def filled(audit: Self, as_released: bool) -> Self:
            made_by, replayed = sources[audit.part.digest], audit.replayed
            attacks = {attack.fingerprint for attack in replayed.attacked.attacks}
            same = {s for s, makers in made_by.items() if as_released or makers <= attacks}
            pool, others = (
                replace(replayed.pool, sources=tuple(sorted(chosen)))
                for chosen in (same, set(made_by) - same)
            )
            replayed = replace(replayed, pool=pool, others=others)
            worst_case = None if as_released else audit.worst_case
            return replace(audit, replayed=replayed, worst_case=worst_case)

        if all(audit.is_old for audit in evaluations):
            released = {audit: filled(audit, True) for audit in evaluations}
            audits = [(job, e) for job in jobs if isinstance(e := job.evaluation, cls)]
            searches = (job.of(e.worst_case) for job, e in audits if e.worst_case)
            replays = (job.of(released[e].replayed) for job, e in audits)
            never_searched = not any(j.stored(store) or store.failure(j.key) for j in searches)
            if never_searched and any(job.stored(store) for job in replays):
                return released
        return {audit: filled(audit, False) for audit in evaluations}

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(step) for step in (self.worst_case, self.again, self.replayed) if step]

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
        values["undecided"] = undecided_among(everything)
        still_open = {i for i, is_open in zip(job.ids, values["undecided"], strict=True) if is_open}
        undecided = {
            r["id"]: r
            for r in reversed(records)
            if r["id"] in still_open and not RunsAttacks.is_decided(r)
        }
        if self.worst_case:
            searched = read(job.of(self.worst_case))
            values["proven"] = survived * proofs([searched])
            metrics |= proof_metrics(searched) | {"proven": float(values["proven"].mean())}
        else:
            del metrics["lost_to_worst_case"]
        flags = [*undecided_flags(self.name, [*undecided.values()])]
        flags += void_flags(self.name, [*before, *steps[:1]])
        flags += class_flags(
            self.name, before[0], survived + values["undecided"], job.target.labels
        )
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
        yield Layout("Points that the audit takes", columns, notes=[TERMS])

    def notes(self, group: Group) -> Iterator[str]:
        if self.worst_case:
            yield (
                "audited: survives every attack; each again as a worst-case search of "
                f"{self.worst_case.queries:,} queries, at a temperature fitted on "
                f"{self.again.validation.part.split}, and as a search that sees labels only; and "
                "the texts within their limits that fooled any cell of the study."
            )
            yield from unprovable_notes(group, self)
        else:
            yield (
                "audited: made by an earlier release, without the worst-case search, so it is "
                "probably too high. `orchestrator run` audits it again."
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


def _makers_of_texts(
    evaluation: Evaluation,
) -> Iterator[tuple[Evaluation, Sequence[AttackEvaluation]]]:
    if isinstance(evaluation, AttackEvaluation):
        yield evaluation, [evaluation]
    elif isinstance(evaluation, Audited):
        yield from ((step, step.attacks) for step in evaluation.replayed.after)


def plan(request: Request) -> Iterator[Sampled]:
    is_old = request.checker.document.revision == 1
    is_audited = request.is_own_test if is_old else request.part.split == "test"
    if not (request.settings.audit and is_audited):
        return
    split = request.part  # for the temperature, where the whole dataset is scored
    if len(request.dataset.splits["validation"]):
        split = SplitRef.of(request.part.dataset, request.dataset, "validation")
    named: tuple[str, dict[str, Any], SplitRef] = ("audited", {}, request.part)
    reported = "audited", request.changed(["audit_queries"]), request.part
    validation, queries = CleanEvaluation("clean", {}, split), request.settings.audit_queries
    empty, steps = AdversarialTexts(*named, ()), tuple[AuditStep, ...]()
    for attacks in request.earlier(AllAttacks):
        if is_old:
            again = AttackedAgain(*named, attacks, (), validation)
            worst_case = WorstCase(*reported, attacks, (again,), queries)
        else:  # the search breaks an example in the fewest queries, and alone can prove one
            worst_case = WorstCase(*reported, attacks, (), queries)
            again = AttackedAgain(*named, attacks, (worst_case,), validation)
            steps = worst_case, again
        replayed = Replayed(*named, attacks, steps, empty, empty)
        yield Sampled(Audited(*reported, again, replayed, worst_case, is_old), request.sample)

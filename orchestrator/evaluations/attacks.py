"""Accuracy under one attack."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np

from evaluators import Attacker, Example, Metric, Record, Resources
from evaluators.attacks.attacker import undecided_record
from evaluators.attacks.base import ATTACKER_VERSION, SURVIVED, UNDECIDED, Outcome, query_budget
from evaluators.attacks.option_order import OptionOrder
from evaluators.attacks.resources import WORDNET
from evaluators.attacks.standard import STANDARD, SUITE_VERSION, ProductAttack, lists_hash
from evaluators.metrics import attack_metrics
from evaluators.metrics.attack import proofs, survival, undecided_among, validity_metrics
from evaluators.protocols import satisfies
from orchestrator.common.errors import suggest
from orchestrator.common.keys import changed_settings, flat_settings, key_of
from orchestrator.data.tables import fold
from orchestrator.evaluations.attack_report import (
    DSRM_COLUMNS,
    DSRM_TERMS,
    PROOFS,
    VALIDITY,
    bracket_table,
    budget_plot,
    inexact_rows,
    missed_flags,
    missing_similarity_notes,
    random_flags,
    undecided_flags,
    unprovable_notes,
    unread_flags,
    validity_table,
)
from orchestrator.evaluations.by_class import (
    EVASION,
    class_flags,
    class_tables,
    worst_class,
    worst_class_of,
)
from orchestrator.evaluations.clean import ACCURACY
from orchestrator.evaluations.computation import Computation, Job, Reader
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import (
    Evaluation,
    Group,
    Plot,
    Score,
    TablePlan,
    Unscorable,
)
from orchestrator.evaluations.request import Request
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry
from orchestrator.models.units import ModelRef, UsedResources, identities

WITHOUT = {
    "gradients": "Use an attack that does without, with `search: own` or `worst_case`.",
    "scores": "Use `hard_label`, or give the attack `search: worst_case`.",
}


TEXTS_FOR_ESTIMATES, SEARCHED_SHARE = 20, 0.6
"""A guess at the share of a set that is tried, since a search ends at its first success."""


@dataclass(frozen=True, eq=False)
class RunsAttacks(Computation):
    runs_attacks = True

    @staticmethod
    def is_decided(record: Record) -> bool:
        return record["outcome"] not in UNDECIDED

    def crash_record(self, target: ModelRef, example_id: str, cause: str) -> Record:
        row = self.part.rows.row(example_id)
        example = Example(row.id, row.text, [*map(fold, target.labels)].index(fold(row.label)))
        return undecided_record(example, Outcome.ERRORED, cause)


@dataclass(frozen=True, eq=False)
class AttackEvaluation(RunsAttacks, Evaluation):
    attack: Component
    toolkit: UsedResources
    """The resources of all the cell's attacks, which an actor loads once for them all."""

    shows_examples = steers_by_scores = True
    verdict_priority = 3
    metrics: ClassVar = {
        "accuracy": ACCURACY,
        "success_rate": Metric("success rate", "lower"),
        "queries": Metric("queries", "higher", ".1f"),
    }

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
    def declared(self) -> Mapping[str, Metric]:
        proven = PROOFS if self.can_prove else {}
        more = {**self._by_edits, **self._by_position, **self.by_class}
        return {**self.metrics, **proven, **VALIDITY, **more}

    @property
    def only_label(self) -> str | None:
        return None if (label := self.attack.instance.only_label) is None else fold(str(label))

    @property
    def by_class(self) -> Mapping[str, Metric]:
        return worst_class_of(self.part) if self.only_label is None else EVASION

    @property
    def _by_position(self) -> dict[str, Metric]:
        if not (isinstance(self.attack.instance, OptionOrder) and self.part.source):
            return {}
        places = {f"accuracy_at_{n}": Metric(f"right at {n}") for n in self.part.source.labels}
        return {"mean_accuracy": Metric("mean over orders", "higher")} | places

    @property
    def can_prove(self) -> bool:
        return self.attack.instance.search == "worst_case"

    @property
    def is_standard(self) -> bool:
        return type(self.attack.instance) in STANDARD

    @cached_property
    def expected_queries(self) -> float | None:
        if not isinstance(attack := self.attack.instance, ProductAttack):
            return None
        texts = [row.text for row in self.part.rows.rows[:TEXTS_FOR_ESTIMATES]]
        return SEARCHED_SHARE * attack.typical_queries(texts, Attacker())

    @property
    def usual_queries(self) -> float:
        attack, words = self.attack.instance, self.part.rows.mean_words
        budget = query_budget(attack, round(words)) or math.inf
        return self.expected_queries or min(attack.usual_queries * words, budget)

    @property
    def is_screened(self) -> bool:
        attack = self.attack.instance
        return attack.screening and (self.lists_texts or attack.search == "worst_case")

    @property
    def lists_texts(self) -> bool:
        return isinstance(self.attack.instance, ProductAttack)

    def count_texts(self, ids: Sequence[str], paths: Mapping[str, Any]) -> dict[str, int]:
        attack, attacker = self.attack.instance, Attacker(Resources(**paths))
        sets = (attack.texts_of(self.part.rows.row(i).text, attacker) for i in ids)
        counts = [*map(attack.size_and_budget, sets)]
        return {
            "examples": len(ids),
            "texts": sum(count for count, _ in counts),
            "most": max(counts)[0],
            "within_budget": sum(count < budget for count, budget in counts),
        }

    def table_note(self, group: Group) -> str:
        return suite_note(group, self, [self])

    @property
    def _has_encoder(self) -> bool:
        return "encoder" in self.attack.instance.resources_used()

    @property
    def _by_edits(self) -> dict[str, Metric]:
        return {
            f"accuracy_at_{count}": Metric(f"{count} edit" + "s" * (count > 1), "higher")
            for count in getattr(self.attack.instance, "reported_edits", ())
        }

    @property
    def timed_as(self) -> str:
        """A shard's attacks are timed together."""
        return "attacks"

    @property
    def batch_key(self) -> Hashable:
        """All attacks on an example travel together, so that they share the victim's logits."""
        return self.part.digest, self.toolkit

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        context.attacker(self.toolkit).prepare(context.models.victim(target), self.attack.instance)

    def run(
        self, context: EvaluationContext, jobs: Sequence[Job]
    ) -> Iterator[tuple[Computation, Record]]:
        by_example = defaultdict(list)
        for job in jobs:
            for example in job.examples(context):
                by_example[example.id].append((cast(AttackEvaluation, job.evaluation), example))
        pairs = [pair for own in by_example.values() for pair in own]
        work = [(evaluation.attack.instance, example) for evaluation, example in pairs]
        victim = context.models.victim(jobs[0].target)
        with context.watched([attack for attack, _ in work]) as heartbeat:
            for index, record in context.attacker(self.toolkit).attack_all(victim, work, heartbeat):
                yield pairs[index][0], record
        victim.model.clear()

    def score(self, job: Job, read: Reader) -> Score:
        attack, records = self.attack.instance, read(job)
        if cause := error_of_all(records):
            raise Unscorable(f"Every example errored: {cause}")
        values = {
            "accuracy": survival([records]),
            "undecided": undecided_among([records]),
            "broken_at": np.array([_broken_at(record) for record in records]),
        }
        if self.can_prove:
            values["proven"] = proofs([records])
        metrics = attack_metrics(records) | validity_metrics(records, attack.as_cosine)
        flags = [*undecided_flags(self.name, records), *missed_flags(self.name, records)]
        standing = values["accuracy"] + values["undecided"]
        metrics |= attack.extra_metrics(records) | worst_class(self, records, values["accuracy"])
        flags += [*random_flags(records), *class_flags(self, records, standing, job.target.labels)]
        flags += unread_flags(self.name, metrics.get("unread", 0))
        return Score(metrics, values, flags, records)

    def tables(self, group: Group) -> Iterator[TablePlan]:
        name, clean = group.name(self), group.clean._replace(label="Clean%", spread=False)
        columns = [group.column(self, m, label, name, False) for m, label in DSRM_COLUMNS.items()]
        caption = "Attacks, as in the DSRM paper's Table 1"
        yield from class_tables(group, self)
        if styles := self._by_position:
            places = [group.column(self, m, s.label, name, False) for m, s in styles.items()]
            yield TablePlan("Accuracy by the place of the right choice, %", places)
        if not self.lists_texts:  # whose queries only count its set
            yield TablePlan(caption, [clean, *columns], across_datasets=True, notes=[DSRM_TERMS])
        if self.can_prove:
            yield bracket_table(group, self)
        if styles := self._by_edits:
            columns = [group.column(self, m, s.label, name, False) for m, s in styles.items()]
            yield TablePlan("Accuracy within so many edits, %", columns)
        shown = {m: s for m, s in VALIDITY.items() if m != "similarity" or self._has_encoder}
        if not self.lists_texts:
            yield validity_table(group, self, shown)

    def plots(self, group: Group) -> Iterator[Plot]:
        yield budget_plot(group, self)

    def notes(self, group: Group) -> Iterator[str]:
        yield from super().notes(group)
        name, spent = group.name(self), group.column(self, "out_of_budget")
        if count := sum(sum(group.numbers(row, spent)) for row in group.rows):
            yield f"{name} ran out of queries {count:,.0f} time(s), which counts as survived."
        yield from unprovable_notes(group, self)
        if self._has_encoder:
            yield from missing_similarity_notes(group, self)

    def spelt_settings(self) -> list[str]:
        has_fields = self.part.source is None or self.part.source.is_pairs
        return [s for s in super().spelt_settings() if has_fields or not s.startswith("field=")]


def attack_evaluations(
    request: Request, entries: Sequence[Entry[Component]]
) -> list[AttackEvaluation]:
    settings, part = request.settings, request.part
    named = Resources(settings.synonyms, settings.tagger, settings.encoder, settings.masked_lm)
    uses = [named.used_by(entry.value.instance) for entry in entries]
    toolkit = request.resources({kind: name for used in uses for kind, name in used.items()})
    attacks = []
    for entry, used in zip(entries, uses, strict=True):
        if entry.value.instance.field == "text_pair" and not request.dataset.is_pairs:
            request.checker.report(
                (*entry.location, "field"),
                f"{part.dataset} has single texts, so nothing could change. Set this attack for "
                "the datasets of pairs alone, under `overrides`.",
            )
        if isinstance(entry.value.instance, OptionOrder) and not request.dataset.has_choices:
            message = f"{part.dataset} has no choices to reorder. Name their column with `choices`."
            request.checker.report(entry.location, message)
        label = entry.value.instance.only_label
        if label is not None and not request.sample_of(str(label)):
            hint = suggest(str(label), request.dataset.labels)
            message = f"{part.dataset} has no {part.split} row of the class {label!r}. {hint}"
            request.checker.report((*entry.location, "only_label"), message)
        needs, gives = entry.value.instance.needs(), request.target.gives
        if not (request.writes or satisfies(gives, needs)):
            request.checker.report(
                entry.location,
                f"{entry.display} needs the victim's {needs}, but {_victim(request.target)} gives "
                f"only {gives}. {WITHOUT[needs]} Under `overrides`, that can be for it alone.",
            )
        changed = changed_settings(entry.value.instance) | request.changed(used)
        needed = tuple((kind, resource) for kind, resource in toolkit if kind in used)
        attacks.append(
            AttackEvaluation(entry.display, changed, part, entry.value, toolkit, resources=needed)
        )
    return attacks


def suite_note(group: Group, shown: Evaluation, attacks: Sequence[AttackEvaluation]) -> str:
    if not (suite := suite_of(attacks)):
        return ""
    if not (rows := inexact_rows(group, shown)):
        return f"exact{suite}"
    if 2 * len(rows) > len(group.rows):
        return f"an upper bound{suite}"
    return f"exact, but an upper bound for {', '.join(rows)}{suite}"


def suite_of(attacks: Sequence[AttackEvaluation]) -> str:
    """What two papers must share for their figures to compare."""
    if not (standard := [attack for attack in attacks if attack.is_standard]):
        return ""
    # WordNet is the same in any packing, and nothing else is known by its name alone.
    used = {
        kind: resource.name if kind == WORDNET else resource.content or resource.identity
        for attack in standard
        for kind, resource in attack.resources
    }
    return f" (standard suite {SUITE_VERSION}, word lists {lists_hash(used)})"


def error_of_all(records: Sequence[Record]) -> str | None:
    """An attack that errs wherever it gets to work is broken; its 0% would be wrong."""
    tried = [record for record in records if record["outcome"] != Outcome.SKIPPED]
    broken = len(tried) > 1 and all(record["outcome"] == Outcome.ERRORED for record in tried)
    return tried[0]["error"] if broken else None


def _broken_at(record: Record) -> float:
    if record["outcome"] in SURVIVED:
        return math.inf
    return record["queries"] if record["outcome"] == Outcome.SUCCEEDED else 0


def _victim(target: ModelRef) -> str:
    defences = " and ".join(defence.name for defence in target.defences)
    return target.model.source + (f" behind {defences}" if defences else "")

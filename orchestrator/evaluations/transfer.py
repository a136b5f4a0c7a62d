"""How often the texts that fooled one cell also fool another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from evaluators import Record
from evaluators.attacks.base import Outcome
from evaluators.protocols import Text, fields_of, with_fields
from orchestrator.common.keys import key_of
from orchestrator.data.rows import text_from_json
from orchestrator.evaluations.attacks import AttackEvaluation, RunsAttacks
from orchestrator.evaluations.computation import Job, Reader
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.evaluation import Column, Evaluation, Group, Planned, Score
from orchestrator.evaluations.request import Request
from orchestrator.store.store import Store

TRANSFER_VERSION = 1


@dataclass(frozen=True, eq=False)
class Transfer(Evaluation):
    attack: AttackEvaluation
    sources: tuple[tuple[str, str, int], ...] = ()
    """Each model's key, that of its attack's records, and how many of those are decided."""

    is_late = is_quick = counts_by_source = True

    @cached_property
    def fingerprint(self) -> str:
        return key_of(transfer=TRANSFER_VERSION, of=self.attack.fingerprint, sources=self.sources)

    @property
    def described(self) -> dict[str, object]:
        return self.attack.described

    @classmethod
    def completed(
        cls, evaluations: Sequence[Self], jobs: Sequence[Job], store: Store
    ) -> dict[Self, Self]:
        sources = defaultdict(set)
        for job in (job for job in jobs if isinstance(job.evaluation, AttackEvaluation)):
            if decided := len(job.decided(store)):
                sources[job.evaluation.fingerprint].add((job.target.key, job.key, decided))
        return {
            own: replace(own, sources=tuple(sorted(sources[own.attack.fingerprint])))
            for own in evaluations
        }

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        found: dict[str, dict[str, Text]] = defaultdict(dict)
        for model, key, _ in self.sources:
            for example_id, record in context.store.records(key, RunsAttacks.is_decided).items():
                if record["outcome"] == Outcome.SUCCEEDED and model != job.target.key:
                    found[example_id][model] = text_from_json(record["perturbed_text"])
            context.pulse()
        for example in job.examples(context):
            texts = [with_fields(t, fields_of(example.text)) for t in found[example.id].values()]
            victim = context.models.victim(job.target).for_example(example)
            clean, *others = victim.logits([example.text, *texts]).argmax(1).tolist()
            fooled = dict(zip(found[example.id], (o != example.label for o in others), strict=True))
            yield {"id": example.id, "fooled": fooled if clean == example.label else {}}

    def score(self, job: Job, read: Reader) -> Score:
        counts = {model: np.zeros(2) for model, *_ in self.sources}
        for record in read(job):
            for model, is_fooled in record["fooled"].items():
                counts[model] += is_fooled, 1
        fooled, tried = sum(counts.values(), np.zeros(2))
        return Score({"texts": tried} | ({"fooled": fooled / tried} if tried else {}), counts)

    def columns(self, group: Group) -> list[Column]:
        return []

    def notes(self, group: Group) -> Iterable[str]:
        return ()


def plan(request: Request) -> Iterator[Planned]:
    if request.settings.transfer_matrix and request.part.split == "test":
        for attack in request.earlier(AttackEvaluation):
            if attack.attack.name != "option_order":  # it leaves the text as it is
                own = Transfer(f"{attack.name} transfer", attack.settings, attack.part, attack)
                yield own, request.planned[attack]

"""The targets' cuts by a model: computed once per dataset, before the cells that need them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from evaluators import Record
from orchestrator.common.keys import key_of
from orchestrator.evaluations.base import Evaluation, Job
from orchestrator.models.units import identities
from trainers.segments import SEGMENTER_VERSION

if TYPE_CHECKING:
    from orchestrator.evaluations.context import EvaluationContext


@dataclass(frozen=True, eq=False)
class Segmented(Evaluation):
    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            rows=self.part.digest, segmenter=SEGMENTER_VERSION, model=identities(self.resources)
        )

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        cuts = bench.segmenter(self.resources[0][1]).cuts([d.target for d in bench.documents(job)])
        return [{"id": i, "cuts": own} for i, own in zip(job.ids, cuts, strict=True)]

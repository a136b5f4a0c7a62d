"""The targets' cuts by a model: computed once per dataset, before the cells that need them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from evaluators import Record
from orchestrator.common.keys import key_of
from orchestrator.data.dataset import SplitRef
from orchestrator.evaluations.computation import Computation, Job
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.models.units import NO_MODEL, Resource, identities
from trainers import Example, TrainingSettings
from trainers.examples import mapped
from trainers.segments import SEGMENTER_VERSION
from trainers.stages import plan_stages


@dataclass(frozen=True, eq=False)
class Segmented(Computation):
    @cached_property
    def fingerprint(self) -> str:
        return key_of(
            rows=self.part.digest, segmenter=SEGMENTER_VERSION, model=identities(self.resources)
        )

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        cuts = context.segmenter(self.resource("segmenter")).cuts(
            [d.target for d in job.documents(context)]
        )
        return [{"id": i, "cuts": cut} for i, cut in zip(job.ids, cuts, strict=True)]


def segmentation(segmenter: Resource, train: SplitRef, sampling: TrainingSettings) -> Job:
    """For the rows that training with these settings will see."""
    rows = train.rows
    stages = plan_stages(mapped(lambda row: Example(row.text, row.label), rows.rows), sampling)
    ids = [rows.ids[index] for stage in stages for index in stage.indices]
    resources = (("segmenter", segmenter),)
    return Job(NO_MODEL, Segmented("segmentation", {}, train, resources=resources), ids)

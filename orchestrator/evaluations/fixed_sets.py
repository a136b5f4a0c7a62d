"""Fixed test sets, such as AdvGLUE: scored whole and never attacked, as one more column each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from evaluators import Metric
from orchestrator.data.dataset import SplitRef
from orchestrator.evaluations.clean import OnCleanText, clean_evaluation
from orchestrator.evaluations.computation import Job, Reader
from orchestrator.evaluations.evaluation import Evaluation, Group, Planned, Score
from orchestrator.evaluations.request import Request


@dataclass(frozen=True, eq=False)
class FixedTestSet(Evaluation):
    predictions: OnCleanText

    is_stored = False
    verdict_priority, phrase = 1.5, "{metric} on {name}"

    @property
    def declared(self) -> Mapping[str, Metric]:
        main = self.predictions.main_metric
        return {main: self.predictions.declared[main]}

    @property
    def objectives(self) -> dict[str, str]:
        return {}  # a search never sees test data

    @property
    def threat(self) -> str:
        return self.predictions.fingerprint

    def inputs(self, job: Job) -> list[Job]:
        return [job.of(self.predictions)]

    def score(self, job: Job, read: Reader) -> Score:
        score = self.predictions.score(job.of(self.predictions), read)
        # A set that was made to fool models is no evidence that a model has collapsed.
        flags = [
            flag._replace(message=f"{self.name}: {flag.message}")
            for flag in score.flags
            if flag.is_about_data
        ]
        return replace(score, metrics=score.metrics | {"examples": len(job.ids)}, flags=flags)

    def notes(self, group: Group) -> Iterator[str]:
        yield f"{group.name(self)}: a fixed set of {len(self.part.rows):,} examples, all scored."


def plan(request: Request) -> Iterator[Planned]:
    for name, dataset in request.test_sets.items() if request.is_own_test else ():
        part = replace(SplitRef.of(name, dataset, "test"), dataset=request.part.dataset)
        predictions = replace(clean_evaluation(request), name=name, part=part)
        evaluation = FixedTestSet(name, predictions.settings, part, predictions)
        yield evaluation, part.rows.sampling_order

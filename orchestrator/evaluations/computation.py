"""Work on each example of a split, whose records the store keeps under a key."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from evaluators import Document, Example, Record
from evaluators.protocols import parts_of
from orchestrator.common.keys import key_of
from orchestrator.data.dataset import SplitRef
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.models.units import ModelRef, Resource, UsedResources
from orchestrator.store.store import Store, TrainedCell


class Job(NamedTuple):
    target: ModelRef
    evaluation: "Computation"
    ids: Sequence[str]
    done: Collection[str] = frozenset()
    """Those of its ids that need no more work."""

    @property
    def open_ids(self) -> list[str]:
        return [example_id for example_id in self.ids if example_id not in self.done]

    @property
    def name(self) -> str:
        """For telling whether a run has tried it already."""
        return f"{self.key}/{len(self.ids)}"

    @property
    def key(self) -> str:
        return self.evaluation.key(self.target)

    @property
    def part(self) -> SplitRef:
        return self.evaluation.part

    def of(self, evaluation: "Computation") -> "Job":
        """Another evaluation of the same weights and examples."""
        return Job(self.target, evaluation, self.ids)

    def stored(self, store: Store) -> dict[str, Record]:
        """The records under its key by example id, with those of larger samples."""
        return store.records(self.key, self.evaluation.is_decided)

    def decided(self, store: Store) -> set[str]:
        records, is_decided = self.stored(store), self.evaluation.is_decided
        return {i for i in self.ids if i in records and is_decided(records[i])}

    def read(self, context: EvaluationContext) -> list[Record]:
        """Its records, for work that has it as an input."""
        held = context.records.get(self.key, {})
        if not all(example_id in held for example_id in self.ids):
            held = context.records[self.key] = self.stored(context.store)
        return [held[example_id] for example_id in self.ids]

    def examples(self, context: EvaluationContext) -> list[Example]:
        rows = map(context.rows(self.part).row, self.ids)
        return [Example(row.id, row.text, self.target.output_of(row.label)) for row in rows]

    def documents(self, context: EvaluationContext) -> list[Document]:
        rows = map(context.rows(self.part).row, self.ids)
        return [Document(row.id, parts_of(row.text)[0], row.label) for row in rows]

    def lacks_records(self, store: Store) -> bool:
        """Whether some example has none at all, not even an undecided one."""
        return not self.stored(store).keys() >= set(self.ids)

    @property
    def needs_weights(self) -> bool:
        return bool(self.target.checkpoint) and self.evaluation.runs_target


class Unfinished(Exception):
    """The store lacks a record."""


class Reader:
    """Gives a job's records in the order of its ids."""

    def __init__(self, store: Store, trained: TrainedCell | None = None) -> None:
        self.trained = trained
        self._store = store
        self._held: dict[str, dict[str, Record]] = {}

    def __call__(self, job: Job) -> list[Record]:
        key = job.key
        if key not in self._held:
            self._held[key] = self._stored(job)
        try:
            return [self._held[key][example_id] for example_id in job.ids]
        except KeyError:
            raise Unfinished(f"The store lacks records of {job.evaluation.name}.") from None

    def _stored(self, job: Job) -> dict[str, Record]:
        return job.stored(self._store)


@dataclass(frozen=True, eq=False)
class Computation:
    """What to do to each example of a split."""

    name: str
    settings: dict[str, Any]
    """What differs from the defaults."""
    part: SplitRef
    resources: UsedResources = field(default=(), kw_only=True)

    is_stored: ClassVar[bool] = True
    """False for one that only puts together the records of its inputs."""
    is_late: ClassVar[bool] = False
    """Its key depends on other cells' results, so it waits until nothing else is left."""
    is_quick: ClassVar[bool] = False
    """Too quick to be worth spreading over actors."""
    runs_attacks: ClassVar[bool] = False
    """Its shards are grouped by example, and an example that crashes an actor is set aside."""
    runs_target: ClassVar[bool] = True
    """False for one that reads only records, and so can do without a cell's weights."""

    def key(self, target: ModelRef) -> str:
        return key_of(unit="evaluation", target=target.key, procedure=self.fingerprint)

    @property
    def fingerprint(self) -> str:
        """A key of all that determines a record, apart from the weights."""
        raise NotImplementedError

    @property
    def described(self) -> dict[str, Any]:
        """All its settings and resources, for people to read."""
        return {kind: resource.name for kind, resource in self.resources}

    @property
    def batch_key(self) -> Hashable:
        """Evaluations with equal batch keys share their shards, and one call of `run`."""
        return self

    @property
    def timed_as(self) -> str:
        """Evaluations with the same one are expected to take as long for each example."""
        return f"{type(self).__name__} {self.name}"

    @property
    def expected_queries(self) -> float | None:
        """For each example, where that is neither one nor told by an attack's `query_budget`."""
        return None

    @property
    def usual_queries(self) -> float | None:
        """The same for an estimate of time, where a search seldom spends its whole budget."""
        return self.expected_queries

    @property
    def is_screened(self) -> bool:
        """Whether most of its queries may be answered in bfloat16."""
        return False

    @property
    def shows_progress(self) -> bool:
        """Work that is over at once would make the time left look longer than it is."""
        return not self.is_quick

    def resource(self, kind: str) -> Resource:
        return dict(self.resources)[kind]

    def shard_size(self, on_gpu: bool) -> int:
        if self.is_quick:
            return 4096
        # While a shard's last searches end, the batches are small. A CPU does not mind.
        return (512 if self.runs_attacks else 64) if on_gpu else 16

    def inputs(self, job: Job) -> list[Job]:
        return []

    def prepare(self, context: EvaluationContext, target: ModelRef) -> None:
        """Load models and resources.

        Separate from `run`, so that loading is not timed and a failure here does not fail the
        other evaluations in the shard.
        """

    def run(
        self, context: EvaluationContext, jobs: Sequence[Job]
    ) -> Iterator[tuple["Computation", Record]]:
        """For the jobs of one shard."""
        for job in jobs:
            yield from ((job.evaluation, r) for r in job.evaluation.records(context, job))

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        raise NotImplementedError

    @staticmethod
    def is_decided(record: Record) -> bool:
        """False for a record that stands in for a result until a later run tries again."""
        return True

    def crash_record(self, target: ModelRef, example_id: str, cause: str) -> Record:
        """With `runs_attacks`, the undecided record of an example that keeps killing its actor."""
        raise NotImplementedError


def column(records: Iterable[Record], name: str) -> np.ndarray:
    return np.array([record[name] for record in records], float)


def with_inputs(job: Job) -> Iterator[Job]:
    """The stored jobs that it rests on, each after its own inputs, and itself if it is stored."""
    for needed in job.evaluation.inputs(job):
        yield from with_inputs(needed)
    if job.evaluation.is_stored:
        yield job

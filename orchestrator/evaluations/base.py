"""What all evaluations have in common."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from evaluators import Record
from orchestrator.common.keys import key_of
from orchestrator.data.dataset import Dataset
from orchestrator.data.rows import Rows
from orchestrator.grid.schema import Split
from orchestrator.models.units import ModelRef, Named
from orchestrator.store.store import Store, TrainedCell

if TYPE_CHECKING:
    from orchestrator.evaluations.context import EvaluationContext

HIGHER, LOWER = "maximize", "minimize"


@dataclass(frozen=True)
class SplitRef:
    """One split of a dataset. It travels without its rows, which workers read from the store."""

    dataset: str
    split: Split
    digest: str
    source: Dataset | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, name: str, dataset: Dataset, split: Split) -> "SplitRef":
        return cls(name, split, dataset.splits[split].digest, dataset)

    @property
    def rows(self) -> Rows:
        assert self.source is not None, "only the driver has the rows"
        return self.source.splits[self.split]

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitRef, (self.dataset, self.split, self.digest)


class Sampled(NamedTuple):
    """An evaluation, and the examples of it that a study reports."""

    evaluation: "Evaluation"
    ids: Sequence[str]


class Job(NamedTuple):
    target: ModelRef
    evaluation: "Evaluation"
    ids: Sequence[str]

    @property
    def key(self) -> str:
        return self.evaluation.key(self.target)

    def of(self, evaluation: "Evaluation") -> "Job":
        """Another evaluation of the same weights and examples."""
        return self._replace(evaluation=evaluation)


class Item(NamedTuple):
    evaluation: "Evaluation"
    id: str


@dataclass
class Score:
    metrics: dict[str, float]
    values: dict[str, np.ndarray] = field(default_factory=dict)
    """One number per example, in the sample's order, for statistics and figures."""
    flags: list[tuple[str, str]] = field(default_factory=list)
    examples: list[Record] = field(default_factory=list)


class Unfinished(Exception):
    """The store lacks a record."""


class Unscorable(Exception):
    """The records are there, but any number made from them would be wrong."""


class Reader:
    """Gives a job's records in the order of its ids."""

    def __init__(self, store: Store, trained: TrainedCell | None = None) -> None:
        self.trained = trained
        self._store = store
        self._held: dict[str, dict[str, Record]] = {}

    def __call__(self, job: Job) -> list[Record]:
        key = job.key
        if key not in self._held:
            self._held[key] = self._store.records(key)
        return self.ordered(self._held[key], job)

    @staticmethod
    def ordered(records: dict[str, Record], job: Job) -> list[Record]:
        try:
            return [records[example_id] for example_id in job.ids]
        except KeyError:
            raise Unfinished(f"The store lacks records of {job.evaluation.name}.") from None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What to do to each example of a split."""

    name: str
    settings: dict[str, Any]
    """What differs from the defaults."""
    part: SplitRef
    resources: Named = field(default=(), kw_only=True)

    is_stored: ClassVar[bool] = True
    """False for one that only puts together the records of its inputs."""
    is_late: ClassVar[bool] = False
    """Its key depends on other cells' results, so it waits until nothing else is left."""
    is_quick: ClassVar[bool] = False
    """Too quick to be worth spreading over actors."""
    runs_attacks: ClassVar[bool] = False
    """Then victims share much of the work on an example, and one example may kill an actor."""
    shows_examples: ClassVar[bool] = False
    """Whether its examples have an altered text, for the report's page."""
    objectives: ClassVar[dict[str, str]] = {}
    """The metrics that a search may aim at, each with its direction."""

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
        """Evaluations with the same company share their shards, and one call of `run`."""
        return self

    def shard_size(self, on_gpu: bool) -> int:
        return 4096 if self.is_quick else 64 if on_gpu else 16

    def inputs(self, job: Job) -> list[Job]:
        return []

    def prepare(self, bench: "EvaluationContext", target: ModelRef) -> None:
        """Load what is needed: apart, so that it is not timed and a fault spares the company."""

    def run(
        self, bench: "EvaluationContext", target: ModelRef, items: Sequence[Item]
    ) -> Iterator[tuple["Evaluation", Record]]:
        for record in self.records(bench, Job(target, self, [item.id for item in items])):
            yield self, record

    def records(self, bench: "EvaluationContext", job: Job) -> Iterable[Record]:
        raise NotImplementedError

    def score(self, job: Job, read: Reader) -> Score:
        raise NotImplementedError


def column(records: Iterable[Record], name: str) -> np.ndarray:
    return np.array([record[name] for record in records], float)


def with_inputs(job: Job) -> Iterator[Job]:
    """The stored jobs that it rests on, each after its own inputs, and itself if it is stored."""
    for needed in job.evaluation.inputs(job):
        yield from with_inputs(needed)
    if job.evaluation.is_stored:
        yield job

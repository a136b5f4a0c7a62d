"""What all evaluations have in common."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from evaluators import Metric, Record
from orchestrator.common.keys import key_of
from orchestrator.evaluations.context import EvaluationContext
from orchestrator.evaluations.display import Column, Flag, Group, Layout, Plot, spelt
from orchestrator.evaluations.splits import SplitRef
from orchestrator.models.units import ModelRef, Resource, UsedResources
from orchestrator.store.store import Store, TrainedCell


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

    @property
    def part(self) -> SplitRef:
        return self.evaluation.part

    def of(self, evaluation: "Evaluation") -> "Job":
        """Another evaluation of the same weights and examples."""
        return self._replace(evaluation=evaluation)

    def stored(self, store: Store) -> dict[str, Record]:
        """The records under its key by example id, with those of larger samples."""
        return store.records(self.key, self.evaluation.is_decided)

    def decided(self, store: Store) -> set[str]:
        """Those of its ids that need no more work."""
        records, is_decided = self.stored(store), self.evaluation.is_decided
        return {i for i in self.ids if i in records and is_decided(records[i])}

    def lacks_records(self, store: Store) -> bool:
        """Whether some example has none at all, not even an undecided one."""
        return not self.stored(store).keys() >= set(self.ids)

    @property
    def needs_weights(self) -> bool:
        return bool(self.target.checkpoint) and self.evaluation.runs_target


class Item(NamedTuple):
    evaluation: "Evaluation"
    id: str


@dataclass
class Score:
    metrics: dict[str, float]
    values: dict[str, np.ndarray] = field(default_factory=dict)
    """One number per example, in the sample's order, for statistics and figures."""
    flags: list[Flag] = field(default_factory=list)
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
            self._held[key] = self._stored(job)
        try:
            return [self._held[key][example_id] for example_id in job.ids]
        except KeyError:
            raise Unfinished(f"The store lacks records of {job.evaluation.name}.") from None

    def _stored(self, job: Job) -> dict[str, Record]:
        return job.stored(self._store)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What to do to each example of a split, and how to report it."""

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
    """Then victims share much of the work on an example, and one example may kill an actor."""
    runs_target: ClassVar[bool] = True
    """False for one that reads only records, and so can do without a cell's weights."""
    shows_examples: ClassVar[bool] = False
    """Whether its examples have an altered text, for the report's page."""

    metrics: ClassVar[Mapping[str, Metric]] = {}
    """The first is the main one. `score` may give others, which only `results.csv` then shows."""
    derived: ClassVar[Mapping[str, tuple[str, Callable[[float], float]]]] = {}
    """Metrics that only tables show, each as a function of one that `score` gives."""
    is_clean: ClassVar[bool] = False
    """It scores unaltered text, so a defence's cost is measured on it."""
    hardness: ClassVar[float] = 0
    """The verdict rests on the hardest evaluations that have a column, averaged; never on 0."""
    all_together: ClassVar[str] = ""
    """The label of that average. Without one, the first of them is taken."""
    phrase: ClassVar[str] = "{metric} under {name}"
    """How the verdict speaks of the main metric."""
    steers_by_scores: ClassVar[bool] = False
    """Then a model with misleading scores may look more robust than it is."""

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
    def flag_source(self) -> str:
        """Tells its flags from those of its namesakes in a sweep."""
        return " ".join([self.name, *spelt(self.settings)])

    @property
    def declared(self) -> Mapping[str, Metric]:
        """Its metrics. Override this where they depend on its settings."""
        return self.metrics

    @property
    def main_metric(self) -> str:
        return next(iter(self.declared))

    @property
    def objectives(self) -> dict[str, str]:
        """The metrics that a search may aim at, each with Optuna's word for its direction."""
        return {
            name: "maximize" if metric.better == "higher" else "minimize"
            for name, metric in self.declared.items()
            if metric.better and name not in self.derived
        }

    @property
    def threat(self) -> str | None:
        """Rows share a ranking only if this is equal. Needed where `described` does not tell."""
        return None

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
        """For each example, where it runs attacks and has no `query_budget` to estimate from."""
        return None

    def resource(self, kind: str) -> Resource:
        return dict(self.resources)[kind]

    @classmethod
    def completed(
        cls, evaluations: Sequence[Self], jobs: Sequence[Job], store: Store
    ) -> Mapping[Self, Self]:
        """For a late kind: what replaces each as planned, given all the study's reported jobs."""
        return {}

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
        self, context: EvaluationContext, target: ModelRef, items: Sequence[Item]
    ) -> Iterator[tuple["Evaluation", Record]]:
        for record in self.records(context, Job(target, self, [item.id for item in items])):
            yield self, record

    def records(self, context: EvaluationContext, job: Job) -> Iterable[Record]:
        raise NotImplementedError

    @staticmethod
    def is_decided(record: Record) -> bool:
        """False for a record that stands in for a result until a later run tries again."""
        return True

    def crash_record(self, target: ModelRef, example_id: str, cause: str) -> Record:
        """With `runs_attacks`, the undecided record of an example that keeps killing its actor."""
        raise NotImplementedError

    def score(self, job: Job, read: Reader) -> Score:
        raise NotImplementedError

    # The report calls the rest for each evaluation of a group, and drops what is repeated.

    def columns(self, group: Group) -> list[Column]:
        """Its columns in the main table, which also get intervals and tests."""
        return [group.column(self, self.main_metric)]

    def swept(self, group: Group) -> list[Column]:
        """What is plotted against a swept setting."""
        return self.columns(group)

    def tables(self, group: Group) -> Iterable[Layout]:
        return ()

    def plots(self, group: Group) -> Iterable[Plot]:
        return ()

    def notes(self, group: Group) -> Iterable[str]:
        facts = [group.examples(self), *self.spelt_settings()]
        yield f"{group.name(self)}: {', '.join(facts)}."

    def row_flags(self, group: Group) -> Iterable[tuple[Any, Flag]]:
        """Flags that come from comparing the rows, each with its row."""
        return ()

    def spelt_settings(self) -> list[str]:
        return spelt({name: value for name, value in self.described.items() if value is not None})


def column(records: Iterable[Record], name: str) -> np.ndarray:
    return np.array([record[name] for record in records], float)


def with_inputs(job: Job) -> Iterator[Job]:
    """The stored jobs that it rests on, each after its own inputs, and itself if it is stored."""
    for needed in job.evaluation.inputs(job):
        yield from with_inputs(needed)
    if job.evaluation.is_stored:
        yield job

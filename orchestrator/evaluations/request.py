"""What a kind of evaluation is told when it plans its part of a cell."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from orchestrator.data.dataset import Dataset, SplitRef
from orchestrator.data.tables import fold
from orchestrator.evaluations.computation import Job, Reader
from orchestrator.evaluations.evaluation import Column, Evaluation, Group, Kind, Planned, Score
from orchestrator.grid.cells import Scoring
from orchestrator.grid.checker import Checker, locate
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry
from orchestrator.grid.schema import EvaluationSettings
from orchestrator.models.units import ComponentRef, ModelRef, Resource, UsedResources
from trainers import Decoding


class Trained(NamedTuple):
    """What evaluations need to know of a cell's training."""

    has_lora: bool
    prior_fraction: float | None
    candidates: int
    """How many settings a search could have given it; 1 without a search."""


@dataclass(frozen=True, eq=False)
class Skipped(Evaluation):
    """Has no numbers, only a note."""

    reason: str

    is_stored = False

    def score(self, job: Job, read: Reader) -> Score:
        return Score({})

    def columns(self, group: Group) -> list[Column]:
        return []

    def notes(self, group: Group) -> Iterable[str]:
        yield f"There is {self.name} {self.reason}"


@dataclass(eq=False)
class Request:
    """One cell's `evaluation` section, on one split of one dataset.

    Faults of the grid go to `report`, or are raised as InputError to be shown at the method.
    """

    scoring: Scoring
    part: SplitRef
    """The split to score: `validation` for a search's trial, else `test`."""
    train: SplitRef
    """The training split of the cell's own dataset."""
    target: ModelRef
    """The cell's model, before training."""
    trained: Trained | None
    """None where the model is scored as it is."""
    checker: Checker
    find: Callable[[str, str, bool], Resource]
    """Finds a resource by its kind and name. The flag allows pickled weights."""
    test_sets: Mapping[str, Dataset] = field(default_factory=dict)
    decoding: Decoding = field(default_factory=Decoding)
    """The grid's, with its length settled."""
    scorer: ComponentRef | None = None
    """For a task that writes."""
    planned: dict[Evaluation, Sequence[str]] = field(default_factory=dict)
    claimed_bounds: set[str] = field(default_factory=set)

    @property
    def settings(self) -> EvaluationSettings:
        return self.scoring.settings

    @property
    def dataset(self) -> Dataset:
        assert self.part.source is not None
        return self.part.source

    @property
    def writes(self) -> bool:
        return self.target.task.instance.writes

    @property
    def is_own_test(self) -> bool:
        """False for a search's trial, and for a dataset that the model is transferred to."""
        return self.part.split == "test" and self.part.dataset == self.train.dataset

    @cached_property
    def sample(self) -> list[str]:
        """The ids of the `evaluation.examples` examples."""
        return self.part.rows.sampling_order[: self.settings.examples]

    def sample_of(self, label: str | None) -> list[str]:
        """The same from one class, if one is named."""
        if label is None:
            return self.sample
        classes = dict(zip(self.part.rows.ids, map(fold, self.part.rows.classes), strict=True))
        own = [i for i in self.part.rows.sampling_order if classes[i] == fold(label)]
        return own[: self.settings.examples]

    @property
    def guarded_class(self) -> str | None:
        """That of the model's threshold, or else the first that is attacked alone."""
        named = [entry.value.instance.only_label for entry in self.scoring.attacks]
        named.insert(0, self.target.threshold and self.target.threshold.label)
        known = {fold(label): label for label in self.dataset.labels}
        return next(
            (known[n] for n in (fold(str(n)) for n in named if n is not None) if n in known), None
        )

    @property
    def whole(self) -> list[str]:
        """All ids for classes, which are quick to predict, and the sample for summaries."""
        return self.sample if self.writes else self.part.rows.sampling_order

    def earlier(self, kind: type[Kind]) -> list[Kind]:
        """The evaluations of this class that the kinds before it have planned."""
        return [evaluation for evaluation in self.planned if isinstance(evaluation, kind)]

    def bounds(self, name: str) -> list[Entry[Component]]:
        """The grid's entries for this bound. One that no kind asks for is an error."""
        self.claimed_bounds.add(name)
        return [entry for entry in self.scoring.bounds if entry.name == name]

    def skipped(self, name: str, reason: str) -> Planned:
        """Yield this in place of an evaluation that does not apply, so that the report says why."""
        return Skipped(f"no {name}", {}, self.part, reason), []

    def report(self, setting: str, message: str) -> None:
        self.checker.report(locate(self.scoring.layers, (setting,)), message)

    def at(self, setting: str) -> AbstractContextManager[None]:
        """Reports an InputError as a fault of this setting."""
        return self.checker.at(locate(self.scoring.layers, (setting,)))

    def resources(self, names: Mapping[str, str]) -> UsedResources:
        """By the setting that names each. One that cannot be found is reported and left out."""
        resources = []
        for kind, name in names.items():
            with self.at(kind):
                resources.append((kind, self.find(kind, name, self.settings.allow_pickle)))
        return tuple(resources)

    def changed(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of these settings that differ from their defaults."""
        fields = type(self.settings).model_fields
        values = {name: getattr(self.settings, name) for name in names if name in fields}
        return {name: value for name, value in values.items() if value != fields[name].default}

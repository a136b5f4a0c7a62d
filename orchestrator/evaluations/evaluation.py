"""How an evaluation scores its records and describes them to the report, in no format."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from evaluators import Metric, Record
from orchestrator.common.keys import spelt
from orchestrator.evaluations.computation import Computation, Job, Reader
from orchestrator.store.store import Store

Kind = TypeVar("Kind")


class Flag(NamedTuple):
    """A reason not to take a number at face value."""

    name: str
    message: str
    unranks: bool = False
    """The row can win neither a column nor a search."""
    voids: bool = False
    """The numbers of the evaluation that raised it cannot be compared, or pass a check."""
    is_about_data: bool = False
    """It holds for every row alike, so it is printed once and marks none."""
    dataset: str | None = None
    """The dataset that was scored, or None for a flag of the model itself. Scoring fills it in."""
    source: str = ""
    """What raised it. A row's seeds share one note for each name and source."""


class Column(NamedTuple):
    """One metric, averaged over the evaluations of these names."""

    label: str
    evaluations: tuple[str, ...]
    metric: str
    style: Metric
    heading: str = ""
    """Stands above the labels of neighbouring columns that share it."""
    spread: bool = True
    """Whether the standard deviation over the seeds is printed."""


class TablePlan(NamedTuple):
    """A table with a row for each method. Plans with equal captions become one table."""

    caption: str
    columns: Sequence[Column]
    in_terminal: bool = True
    across_datasets: bool = False
    """It is also printed once with all datasets and models, as papers do."""
    notes: Sequence[str] = ()
    """What its terms mean, printed right under it."""
    has_all_rows: bool = True
    """False leaves out the rows that have none of its numbers."""


class Plot(NamedTuple):
    """A panel with a line for each row. Plots with equal names become one figure."""

    name: str
    title: str
    caption: str
    panel: str
    x_label: str
    y_label: str
    lines: Mapping[Any, tuple[Sequence[float], Sequence[float]]]
    """The x and y values, by row."""
    log_x: bool = False


class Group(Protocol):
    """The rows that are compared with each other, as an evaluation sees them."""

    is_transfer: bool

    @property
    def rows(self) -> Sequence[Any]:
        """Each is a method with its seeds, or a checkpoint, and has a `name`."""

    @property
    def clean(self) -> Column: ...

    def name(self, evaluation: Any) -> str:
        """Its name in the tables, with the settings that tell it from its namesakes."""

    def named(self, kind: type[Kind]) -> dict[str, Kind]: ...

    def examples(self, evaluation: Any) -> str:
        """The size of its sample, in words."""

    def column(
        self, evaluation: Any, metric: str, label: str = "", heading: str = "", spread: bool = True
    ) -> Column:
        """Its label is the evaluation's name, unless one is given."""

    def numbers(self, row: Any, column: Column) -> list[float]:
        """The metric, for each seed that has it."""

    def has_flag(self, row: Any, name: str) -> bool: ...

    def per_checkpoint(self, row: Any, column: Column) -> list[np.ndarray]:
        """For each seed that has them, `Score.values` with one row per checkpoint."""

    def losing_more(self, kept: Column, lost: Column) -> Iterator[tuple[Any, Any, float, float]]:
        """The rows that lose a significantly larger share of their examples than another does.

        Gives each such row, that other row, and the two shares.
        """


@dataclass
class Score:
    metrics: dict[str, float]
    values: dict[str, np.ndarray] = field(default_factory=dict)
    """One number per example, in the sample's order, for statistics and figures."""
    flags: list[Flag] = field(default_factory=list)
    examples: list[Record] = field(default_factory=list)


class Unscorable(Exception):
    """The records are there, but any number made from them would be wrong."""


@dataclass(frozen=True, eq=False)
class Evaluation(Computation):
    """A computation that a study reports: its metrics, tables, figures and notes."""

    shows_examples: ClassVar[bool] = False
    """Whether its examples have an altered text, for the report's page."""
    metrics: ClassVar[Mapping[str, Metric]] = {}
    """The first is the main one. `score` may give others, which only `results.csv` then shows."""
    derived: ClassVar[Mapping[str, tuple[str, Callable[[float], float]]]] = {}
    """Metrics that only tables show, each as a function of one that `score` gives."""
    is_clean: ClassVar[bool] = False
    """It scores unaltered text, so a defence's cost is measured on it."""
    verdict_priority: ClassVar[float] = 0
    """The verdict rests on the evaluations with the highest that have a column; never on 0."""
    all_together: ClassVar[str] = ""
    """The label of that average. Without one, the first of them is taken."""
    phrase: ClassVar[str] = "{metric} under {name}"
    """How the verdict speaks of the main metric."""
    steers_by_scores: ClassVar[bool] = False
    """Then a model with misleading scores may look more robust than it is."""

    counts_by_source: ClassVar[bool] = False
    """Its `values` hold, under each model's key, how many of that model's texts fooled this one
    and how many it met. The report makes a matrix of them."""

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

    @classmethod
    def completed(
        cls, evaluations: Sequence[Self], jobs: Sequence[Job], store: Store
    ) -> Mapping[Self, Self]:
        """For a late kind: what replaces each as planned, given all the study's reported jobs."""
        return {}

    @property
    def lists_texts(self) -> bool:
        """Whether `plan` should ask it to `count_texts`."""
        return False

    def count_texts(self, ids: Sequence[str], paths: Mapping[str, Any]) -> dict[str, int]:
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

    def tables(self, group: Group) -> Iterable[TablePlan]:
        return ()

    def plots(self, group: Group) -> Iterable[Plot]:
        return ()

    def notes(self, group: Group) -> Iterable[str]:
        facts = [group.examples(self), *self.spelt_settings()]
        yield f"{group.name(self)}: {', '.join(facts)}."

    def table_note(self, group: Group) -> str:
        """Stands after its name under every table that has one of its columns."""
        return ""

    def row_flags(self, group: Group) -> Iterable[tuple[Any, Flag]]:
        """Flags that come from comparing the rows, each with its row."""
        return ()

    def spelt_settings(self) -> list[str]:
        return spelt({name: value for name, value in self.described.items() if value is not None})


Planned = tuple[Evaluation, Sequence[str]]
"""An evaluation, and the ids of the examples that a study reports."""

"""How an evaluation describes its results to the report, in no particular format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from evaluators import Metric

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


class Layout(NamedTuple):
    """A table with a row for each method. Layouts with equal captions become one table."""

    caption: str
    columns: Sequence[Column]
    in_terminal: bool = True
    across_datasets: bool = False
    """It is also printed once with all datasets and models, as papers do."""
    notes: Sequence[str] = ()
    """What its terms mean, printed right under it."""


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

    def per_checkpoint(self, row: Any, column: Column) -> list[np.ndarray]:
        """For each seed that has them, `Score.values` with one row per checkpoint."""

    def losing_more(self, kept: Column, lost: Column) -> Iterator[tuple[Any, Any, float, float]]:
        """The rows that lose a significantly larger share of their examples than another does.

        Gives each such row, that other row, and the two shares.
        """


def spelt(settings: Mapping[str, Any]) -> list[str]:
    return [f"{name}={plain(value)}" for name, value in settings.items()]


def plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)

"""Finding a group's swept settings, and what each value gave."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from evaluators import Metric
from orchestrator.common.keys import plain
from orchestrator.evaluations.evaluation import Column
from orchestrator.planning.names import varying
from orchestrator.report.tables.metrics import mean_and_spread
from orchestrator.report.tables.table import Table
from orchestrator.results.groups import ComparisonGroup, GroupRow


class Point(NamedTuple):
    line: str
    """Points with the same one are joined."""
    row: GroupRow
    values: tuple[Any, ...]
    numbers: dict[str, list[float]]
    """By measure, one for each seed."""


@dataclass(frozen=True)
class Sweep:
    subject: str
    settings: list[str]
    measures: dict[str, Metric]
    points: list[Point]
    baseline: Point | None = None

    @property
    def title(self) -> str:
        return f"Sweep of {self.subject}: {' and '.join(self.settings)}"

    def table(self) -> Table:
        lines = len({point.line for point in self.points}) > 1
        rows = [
            [*([point.line] if lines else []), *map(plain, point.values)]
            + [
                mean_and_spread(point.numbers[measure], style.scale, style.digits)
                for measure, style in self.measures.items()
            ]
            for point in self.points
        ]
        names = [*(["method"] if lines else []), *self.settings]
        return Table(self.title, [*names, *self.measures], rows, len(names), in_terminal=False)


def find_sweeps(group: ComparisonGroup) -> list[Sweep]:
    return [*_of_methods(group), *_of_evaluations(group)]


def _of_methods(group: ComparisonGroup) -> Iterator[Sweep]:
    """Of a method's own settings, or of training."""
    columns = {_measure(c.label, c): c for e in group.names for c in e.swept(group)}
    styles = {measure: column.style for measure, column in columns.items()}

    def point(row: GroupRow, settings: list[str]) -> Point:
        numbers = {measure: group.numbers(row, column) for measure, column in columns.items()}
        return Point(row.family, row, tuple(map(row.cell.described.get, settings)), numbers)

    families = defaultdict(list)
    for row in group.rows:
        families[row.family].append(row)
    for family, rows in families.items():
        if settings := varying(row.cell.described for row in rows):
            baselines = [row for row in group.rows if row.is_baseline and row.family != family]
            baseline = point(baselines[0], []) if len(baselines) == 1 else None
            yield Sweep(family, settings, styles, [point(row, settings) for row in rows], baseline)


def _of_evaluations(group: ComparisonGroup) -> Iterator[Sweep]:
    families: dict[str, dict[str, Any]] = defaultdict(dict)
    for evaluation, name in group.names.items():
        if evaluation.swept(group) and not evaluation.is_clean:
            families[evaluation.name][name] = evaluation
    for family, members in families.items():
        if not (settings := varying(e.described for e in members.values())):
            continue
        points, styles = [], dict[str, Metric]()
        for row, evaluation in product(group.rows, members.values()):
            columns = {_measure("clean", group.clean): group.clean}
            columns |= {_measure(family, column): column for column in evaluation.swept(group)}
            styles |= {measure: column.style for measure, column in columns.items()}
            numbers = {measure: group.numbers(row, column) for measure, column in columns.items()}
            values = tuple(map(evaluation.described.get, settings))
            points.append(Point(row.name, row, values, numbers))
        yield Sweep(family, settings, styles, points)


def _measure(name: str, column: Column) -> str:
    label = column.style.label
    named = name if name.endswith(label) else f"{name} {label}"
    return f"{named}, %" if column.style.scale == 100 else named

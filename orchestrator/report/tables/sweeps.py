"""Finding a block's swept settings, and what each value gave."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestrator.evaluations.attacks import AttackEvaluation
from orchestrator.evaluations.bounds import BoundEvaluation, PaperScore
from orchestrator.evaluations.perturbed import Consistency, PerturbedClasses
from orchestrator.planning.names import plain, varying
from orchestrator.report.tables.table import Table, mean_and_spread
from orchestrator.results.groups import Column, ComparisonGroup, Row

BOUND_METRICS = {"KL": "kl", "risk": "empirical_risk", "bound": "bound"}


class Point(NamedTuple):
    line: str
    """Points with the same one are joined."""
    row: Row
    values: tuple[Any, ...]
    numbers: dict[str, list[float]]
    """By measure, one for each seed."""


@dataclass(frozen=True)
class Sweep:
    subject: str
    settings: list[str]
    scales: dict[str, float]
    """By measure: 100 for what is shown in per cent."""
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
                mean_and_spread(point.numbers[m], s, 1 if s > 1 else 3)
                for m, s in self.scales.items()
            ]
            for point in self.points
        ]
        names = [*(["method"] if lines else []), *self.settings]
        return Table(self.title, [*names, *self.scales], rows, len(names), in_terminal=False)


def find_sweeps(block: ComparisonGroup) -> list[Sweep]:
    return [*_of_methods(block), *_of_evaluations(block)]


def _of_methods(block: ComparisonGroup) -> Iterator[Sweep]:
    """Of a method's own settings, or of training."""
    scores = (*block.clean_columns, *block.robust_columns)
    columns = {f"{column.label} {block.quality}, %": column for column in scores}
    scales: dict[str, float] = dict.fromkeys(columns, 100)
    for name in block.named(PaperScore, BoundEvaluation):
        for label, metric in BOUND_METRICS.items():
            columns[f"{name} {label}"], scales[f"{name} {label}"] = Column.of(name, metric), 1

    def point(row: Row, settings: list[str]) -> Point:
        numbers = {measure: block.numbers(row, column) for measure, column in columns.items()}
        return Point(row.family, row, tuple(map(row.cell.described.get, settings)), numbers)

    families = defaultdict(list)
    for row in block.rows:
        families[row.family].append(row)
    for family, rows in families.items():
        if settings := varying(row.cell.described for row in rows):
            baselines = [row for row in block.rows if row.is_baseline and row.family != family]
            baseline = point(baselines[0], []) if len(baselines) == 1 else None
            yield Sweep(family, settings, scales, [point(row, settings) for row in rows], baseline)


def _of_evaluations(block: ComparisonGroup) -> Iterator[Sweep]:
    families: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for name, evaluation in block.named(AttackEvaluation, PerturbedClasses, Consistency).items():
        families[evaluation.name][name] = evaluation.described
    unit = f"{block.quality}, %"
    for family, members in families.items():
        if not (settings := varying(members.values())):
            continue
        metrics = {f"{family} {unit}": block.metric}
        if block.summarises:
            metrics |= {"Self-BERTScore, %": "self_bertscore", "edit rate, %": "edit_rate"}
        points = []
        for row in block.rows:
            clean = {f"clean {unit}": block.numbers(row, block.clean_columns[0])}
            for name, described in members.items():
                own = {
                    label: block.numbers(row, Column.of(name, m)) for label, m in metrics.items()
                }
                points.append(
                    Point(row.name, row, tuple(map(described.get, settings)), clean | own)
                )
        yield Sweep(family, settings, dict.fromkeys(points[0].numbers, 100), points)

"""The cells that are compared with each other, as rows and columns of numbers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from evaluators import Metric
from orchestrator.evaluations.base import Evaluation
from orchestrator.evaluations.display import Column, Flag, Kind, Layout
from orchestrator.grid.cells import Cell
from orchestrator.grid.expansion import Grid
from orchestrator.planning.names import evaluation_names, method_names
from orchestrator.results.scores import CellScores
from orchestrator.results.statistics import ALPHA, Sample, difference, holm
from trainers.settings import SUMMARISATION

TRAINING = "training"
"""Stands for an evaluation's name in the columns of training."""


@dataclass(eq=False)
class GroupRow:
    """A method with its seeds, or a checkpoint."""

    name: str
    family: str
    """What gives it its colour."""
    cells: list[CellScores]
    is_baseline: bool

    @property
    def cell(self) -> Cell:
        return self.cells[0].planned.cell


class ComparisonGroup:
    """The rows of one table. Evaluations see it as a `display.Group`."""

    def __init__(self, title: str, scored_on: str, rows: list[GroupRow]) -> None:
        self.title, self.scored_on, self.rows = title, scored_on, rows
        self.cells = [scores for row in rows for scores in row.cells]
        named = evaluation_names(scores.planned for scores in self.cells)
        self.names = {e: name for e, name in named.items() if e.part.dataset == scored_on}
        self.is_transfer = scored_on != rows[0].cell.dataset.display
        self.summarises = self.cells[0].planned.dataset.task == SUMMARISATION
        self.compares_checkpoints = not any(row.cell.trains for row in rows)
        self._baselines: dict[object, GroupRow] = {}
        for row in (row for row in rows if row.is_baseline):
            self._baselines.setdefault(row.cell.training, row)
        self._samples: dict[tuple[GroupRow, tuple[str, ...], str], Sample | None] = {}

    def name(self, evaluation: Evaluation) -> str:
        return self.names[evaluation]

    def named(self, kind: type[Kind]) -> dict[str, Kind]:
        return {name: e for e, name in self.names.items() if isinstance(e, kind)}

    def examples(self, evaluation: Evaluation) -> str:
        sizes = sorted(self._sizes[self.names[evaluation]])
        return f"{' or '.join(f'{size:,}' for size in sizes)} test examples"

    def column(
        self,
        evaluation: Evaluation,
        metric: str,
        label: str = "",
        heading: str = "",
        spread: bool = True,
    ) -> Column:
        name, style = self.names[evaluation], evaluation.declared.get(metric) or Metric(metric)
        return Column(label or name, (name,), metric, style, heading, spread)

    @cached_property
    def owners(self) -> dict[Column, Evaluation]:
        """The main table's columns, each with an evaluation that gives it."""
        return {column: e for e in self.names for column in e.columns(self)}

    @property
    def columns(self) -> list[Column]:
        return sorted(self.owners, key=lambda column: not self.owners[column].is_clean)

    @cached_property
    def clean(self) -> Column:
        """The first, where overrides decode some methods differently."""
        return next(column for column, evaluation in self.owners.items() if evaluation.is_clean)

    @cached_property
    def hardest(self) -> Evaluation:
        return max(self.owners.values(), key=lambda evaluation: evaluation.hardness)

    @cached_property
    def headline(self) -> Column:
        """The hardest test that the study has, on which the verdict rests."""
        first, *others = (
            column
            for column, e in self.owners.items()
            if e.hardness == self.hardest.hardness and column.metric == e.main_metric
        )
        if not (others and self.hardest.all_together):
            return first
        names = tuple(name for column in (first, *others) for name in column.evaluations)
        return first._replace(label=self.hardest.all_together, evaluations=names)

    @cached_property
    def layouts(self) -> list[Layout]:
        """The evaluations' own tables, merged, with the columns of one heading side by side."""
        parts = defaultdict(list)
        for layout in (layout for e in self.names for layout in e.tables(self)):
            parts[layout.caption].append(layout)
        merged = []
        for layouts in parts.values():
            by_heading = defaultdict(list)
            for column in dict.fromkeys(c for layout in layouts for c in layout.columns):
                by_heading[column.heading].append(column)
            columns = [column for columns in by_heading.values() for column in columns]
            merged.append(layouts[0]._replace(columns=columns))
        return merged

    def evaluations_in(self, column: Column) -> list[Evaluation]:
        return [e for e, name in self.names.items() if name in column.evaluations]

    @cached_property
    def _sizes(self) -> dict[str, set[int]]:
        sizes = defaultdict(set)
        for evaluation, ids in (s for scores in self.cells for s in scores.planned.evaluations):
            if evaluation in self.names:
                sizes[self.names[evaluation]].add(len(ids))
        return sizes

    def flags(self, row: GroupRow) -> list[tuple[int, Flag]]:
        """Each with its seed."""
        return [
            (scores.planned.cell.seed, flag)
            for scores in row.cells
            for flag in scores.flags
            if flag.dataset in (None, self.scored_on)
        ]

    def baseline_of(self, row: GroupRow) -> GroupRow | None:
        """Where training is swept, the baseline that was trained in the same way."""
        first = next(iter(self._baselines.values()), None)
        return self._baselines.get(row.cell.training, first)

    def numbers(self, row: GroupRow, column: Column) -> list[float]:
        """One for each seed that has it."""
        numbers = []
        for scores in row.cells:
            held = {TRAINING: scores.training.get(column.metric)}
            for evaluation, metrics in scores.metrics.items():
                metric, convert = evaluation.derived.get(column.metric, (column.metric, float))
                if metric in metrics and evaluation in self.names:
                    held[self.names[evaluation]] = convert(metrics[metric])
            values = [v for name in column.evaluations if (v := held.get(name)) is not None]
            if len(values) == len(column.evaluations):
                numbers.append(fmean(values))
        return numbers

    def per_checkpoint(self, row: GroupRow, column: Column) -> list[np.ndarray]:
        """For each seed that has them, the values of each checkpoint and example."""
        seeds, metric = [], column.metric
        for scores in row.cells:
            held = {self.names.get(e): v[metric] for e, v in scores.values.items() if metric in v}
            if all(name in held for name in column.evaluations):
                seeds.append(np.mean([held[name] for name in column.evaluations], axis=0))
        return seeds

    def sample(self, row: GroupRow, column: Column) -> Sample | None:
        key = row, column.evaluations, column.metric
        if key not in self._samples:
            seeds = [values.mean(0) for values in self.per_checkpoint(row, column)]
            count = min(map(len, seeds), default=0)
            values = np.array([seed[:count] for seed in seeds])
            self._samples[key] = Sample(values, not row.cell.trains) if seeds else None
        return self._samples[key]

    def samples(self, column: Column) -> dict[GroupRow, Sample]:
        return {row: sample for row in self.rows if (sample := self.sample(row, column))}

    def losing_more(
        self, kept: Column, lost: Column
    ) -> Iterator[tuple[GroupRow, GroupRow, float, float]]:
        """Than the baseline, or else than the row that loses least."""
        losses, survivors = self.samples(lost), self.samples(kept)
        shares = {r: s.mean / (s.mean + survivors[r].mean or 1) for r, s in losses.items()}
        sound = [row for row in losses if not any(f.unranks for _, f in self.flags(row))]
        least = min(sound, key=lambda row: losses[row].mean, default=None)
        against = {r: b if (b := self.baseline_of(r)) in losses else least for r in losses}
        pairs = [(row, other) for row, other in against.items() if other and other is not row]
        excess = [difference(losses[row], losses[other]) for row, other in pairs]
        for (row, other), estimate, p in zip(
            pairs, excess, holm([e.p for e in excess]), strict=True
        ):
            if estimate.value > 0 and p < ALPHA:
                yield row, other, shares[row], shares[other]


def build_groups(cells: Sequence[CellScores], grid: Grid) -> list[ComparisonGroup]:
    """One for each dataset and model, and each dataset that it is transferred to. Models that are
    scored as they are also get one together."""
    methods = method_names([scores.planned for scores in cells])
    # By key: a model scored as it is has one result, however many seeds the grid has.
    by_model: dict[tuple[str, str], dict[str, dict[str, CellScores]]] = defaultdict(dict)
    for scores in cells:
        cell = scores.planned.cell
        seeds = by_model[cell.dataset.display, cell.model.display].setdefault(
            methods[scores.planned], {}
        )
        seeds.setdefault(scores.planned.key + (str(cell.seed) if cell.trains else ""), scores)

    tables: list[tuple[str, str, list[GroupRow]]] = []
    fixed: dict[str, list[GroupRow]] = defaultdict(list)
    for (dataset, model), rows in by_model.items():
        members = []
        for name, seeds in rows.items():
            cell = next(iter(seeds.values())).planned.cell
            members.append(
                GroupRow(name, cell.method.display, [*seeds.values()], grid.is_baseline(cell))
            )
            if not cell.trains:
                shown = model + name.removeprefix(cell.method.display)
                fixed[dataset].append(GroupRow(shown, model, [*seeds.values()], False))
        tables.append((dataset, model, members))
    together = {d: rows for d, rows in fixed.items() if len({row.family for row in rows}) > 1}
    tables = [g for g in tables if g[0] not in together or any(row.cell.trains for row in g[2])]
    tables += [(dataset, "checkpoints", rows) for dataset, rows in together.items()]

    groups = []
    for dataset, model, members in tables:
        scored = {
            row: [e.part.dataset for e, _ in row.cells[0].planned.evaluations] for row in members
        }
        for other in dict.fromkeys(name for names in scored.values() for name in names):
            where = dataset if other == dataset else f"{dataset} → {other}"
            groups.append(
                ComparisonGroup(
                    f"{where} / {model}", other, [r for r in members if other in scored[r]]
                )
            )
    for group in groups:
        for row, flag in dict.fromkeys(f for e in group.names for f in e.row_flags(group)):
            add_flag(row, flag._replace(dataset=group.scored_on))
    return groups


def add_flag(row: GroupRow, flag: Flag) -> None:
    """Once, although a checkpoint is in two groups."""
    for scores in row.cells:
        if not any((f.name, f.dataset) == (flag.name, flag.dataset) for f in scores.flags):
            scores.flags.append(flag)

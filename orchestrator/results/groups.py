"""The cells that are compared with each other, as rows and columns of numbers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from statistics import fmean

import numpy as np

from evaluators import Metric
from orchestrator.evaluations.evaluation import Column, Evaluation, Flag, Kind, TablePlan
from orchestrator.grid.cells import Cell
from orchestrator.grid.expansion import Grid
from orchestrator.grid.schema import SearchSettings, VerdictSettings
from orchestrator.planning.checks import names_of
from orchestrator.planning.names import evaluation_names
from orchestrator.planning.scores import Scores
from orchestrator.results.statistics import ALPHA, Sample, difference, excess_loss, holm

TRAINING = "training"
"""Stands for an evaluation's name in the columns of training."""
COMPARED = "comparison"
"""The source of the flags that a row has in one group only."""
MUCH_LESS = 0.8
LITTLE = 0.25
"""Keeping under this share is suspect even if the other row keeps nothing."""


@dataclass(eq=False)
class GroupRow:
    """A method with its seeds, or a checkpoint."""

    name: str
    family: str
    """What gives it its colour."""
    cells: list[Scores]
    is_baseline: bool
    flags: list[Flag] = field(default_factory=list)
    """From comparing it with the other rows."""

    @property
    def cell(self) -> Cell:
        return self.cells[0].planned.cell

    def add_flag(self, flag: Flag) -> None:
        """Its cells get it too, for `summary.json` and MLflow, unless another group gave it."""
        self.flags.append(flag)
        for scores in self.cells:
            if not any((f.name, f.dataset) == (flag.name, flag.dataset) for f in scores.flags):
                scores.flags.append(flag._replace(source=COMPARED))


class ComparisonGroup:
    """The rows of one table. Evaluations see it as a `display.Group`."""

    def __init__(self, model: str, scored_on: str, rows: list[GroupRow], grid: Grid) -> None:
        self.model, self.scored_on, self.rows, self._search = model, scored_on, rows, grid.search
        datasets = dict.fromkeys((rows[0].cell.dataset.display, scored_on))
        self.title = f"{' → '.join(datasets)} / {model}"
        self._verdict = grid.file.verdict or VerdictSettings()
        self.task = rows[0].cells[0].planned.task
        self.margin = self._verdict.margin or self.task.margin
        """Differences within it count as equivalent."""
        self.cells = [scores for row in rows for scores in row.cells]
        named = evaluation_names(scores.planned for scores in self.cells)
        self.names = {e: name for e, name in named.items() if e.part.dataset == scored_on}
        self.is_transfer = scored_on != rows[0].cell.dataset.display
        self.compares_checkpoints = not any(row.cell.trains for row in rows)
        self.seeds = list(dict.fromkeys(s.seed for s in self.cells if s.planned.cell.trains))
        self._grid = grid
        self._baselines: dict[object, GroupRow] = {}
        for row in (row for row in rows if row.is_baseline):
            self._baselines.setdefault(row.cell.training, row)
        self._samples: dict[tuple[GroupRow, tuple[str, ...], str], Sample | None] = {}

    @cached_property
    def without_each_seed(self) -> dict[int, "ComparisonGroup"]:
        def without(row: GroupRow, seed: int) -> GroupRow:
            return replace(row, cells=[s for s in row.cells if s.seed != seed] or row.cells)

        rows = {seed: [without(row, seed) for row in self.rows] for seed in self.seeds}
        where = self.model, self.scored_on
        return {seed: ComparisonGroup(*where, own, self._grid) for seed, own in rows.items()}

    @cached_property
    def contrasts(self) -> list[tuple[GroupRow, GroupRow]]:
        """A swept method's name stands for each of its rows."""

        def named(name: str) -> list[GroupRow]:
            exact = [row for row in self.rows if row.name == name]
            return exact or [row for row in self.rows if name in names_of(row.cell)]

        pairs = (pair for a, b in self._verdict.contrasts for pair in product(named(a), named(b)))
        return [(row, other) for row, other in dict.fromkeys(pairs) if row is not other]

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
        return max(self.owners.values(), key=lambda evaluation: evaluation.verdict_priority)

    @cached_property
    def headline(self) -> Column:
        """The hardest test that the study has, on which the verdict rests."""
        hardest = [
            column
            for column, e in self.owners.items()
            if e.verdict_priority == self.hardest.verdict_priority
            and column.metric == e.main_metric
        ]
        # A sweep's rate of 0 says nothing of any row, and must not void the others.
        telling = [
            column
            for column in hardest
            if not all(any(f.voids for f in self.flags_in(row, column)) for row in self.rows)
        ]
        first, *others = telling or hardest
        if not (others and self.hardest.all_together):
            return first
        names = tuple(name for column in (first, *others) for name in column.evaluations)
        return first._replace(label=self.hardest.all_together, evaluations=names)

    @cached_property
    def layouts(self) -> list[TablePlan]:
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
            notes = list(dict.fromkeys(note for layout in layouts for note in layout.notes))
            merged.append(layouts[0]._replace(columns=columns, notes=notes))
        return merged

    def evaluations_in(self, column: Column) -> list[Evaluation]:
        return [e for e, name in self.names.items() if name in column.evaluations]

    @cached_property
    def _sizes(self) -> dict[str, set[int]]:
        sizes = defaultdict(set)
        for scores in self.cells:
            for evaluation, ids in scores.planned.evaluations.items():
                if evaluation in self.names:
                    sizes[self.names[evaluation]].add(len(ids))
        return sizes

    def flags(self, row: GroupRow) -> list[tuple[int, Flag]]:
        """Each with its seed."""
        return [
            (scores.planned.cell.seed, flag)
            for scores in row.cells
            for flag in (*scores.flags, *row.flags)
            if flag.dataset in (None, self.scored_on) and flag.source != COMPARED
        ]

    def has_flag(self, row: GroupRow, name: str) -> bool:
        return any(flag.name == name for _, flag in self.flags(row))

    def flags_in(self, row: GroupRow, column: Column) -> list[Flag]:
        """Those that the column's own evaluations raised."""
        sources = {evaluation.flag_source for evaluation in self.evaluations_in(column)}
        return [flag for _, flag in self.flags(row) if flag.source in sources]

    @property
    def is_unaudited(self) -> bool:
        """Then a row may lead only because its scores mislead the attacks."""
        return self.hardest.steers_by_scores

    def threats(self, row: GroupRow, column: Column) -> frozenset[tuple[str, str | None]]:
        """What the row faces in this column, finished or not. Only equals can be compared."""
        planned = (e for e in row.cells[0].planned.evaluations if e in self.names)
        return frozenset(
            (self.names[e], e.threat) for e in planned if self.names[e] in column.evaluations
        )

    def clean_floor(self, baseline: float) -> float:
        """The grid's own for the verdict, else that of its search."""
        if (drop := self._verdict.max_clean_drop) is not None:
            return baseline - drop
        search = self._search or SearchSettings(objective="none")
        return baseline - search.max_clean_drop if search.min_clean is None else search.min_clean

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
            self._samples[key] = None
            if (values := self._by_seed(row, column)) is not None:
                undecided = None
                if column.metric == "accuracy":
                    undecided = self._by_seed(row, column._replace(metric="undecided"))
                is_share = column.style.scale == 100 and 0 <= values.min() <= values.max() <= 1
                self._samples[key] = Sample(values, not row.cell.trains, undecided, is_share)
        return self._samples[key]

    def _by_seed(self, row: GroupRow, column: Column) -> np.ndarray | None:
        seeds = [values.mean(0) for values in self.per_checkpoint(row, column)]
        count = min(map(len, seeds), default=0)
        return np.array([seed[:count] for seed in seeds]) if seeds else None

    def samples(self, column: Column) -> dict[GroupRow, Sample]:
        return {row: sample for row in self.rows if (sample := self.sample(row, column))}

    def losing_more(
        self, kept: Column, lost: Column
    ) -> Iterator[tuple[GroupRow, GroupRow, float, float]]:
        """Than the baseline, or else than the row that loses least.

        A sound defence loses more points, since it has more to lose. So a row counts only if

        1. it loses significantly more of the examples at which both were standing, or
        2. it keeps a much smaller share of its own, or little at all, loses significantly more
           points, and is left without a lead. That is a copy of the baseline with misleading
           scores, whose fate on their common examples is the baseline's.
        """
        losses, survivors = self.samples(lost), self.samples(kept)
        shares = {r: s.mean / (s.mean + survivors[r].mean or 1) for r, s in losses.items()}
        sound = [row for row in shares if not any(flag.unranks for _, flag in self.flags(row))]
        least = min(sound, key=lambda row: losses[row].mean, default=None)
        tests = []
        for row in shares:
            other = baseline if (baseline := self.baseline_of(row)) in shares else least
            if not other or other is row or self.threats(row, kept) != self.threats(other, kept):
                continue
            sides = [(survivors[each], losses[each]) for each in (row, other)]
            tests.append((row, other, excess_loss(*sides)))
            lead = difference(survivors[row], survivors[other])
            keeps_less = 1 - shares[row] < max(MUCH_LESS * (1 - shares[other]), LITTLE)
            if keeps_less and (lead.value <= 0 or lead.p >= ALPHA):
                tests.append((row, other, difference(losses[row], losses[other])))
        significant = zip(tests, holm([estimate.p for *_, estimate in tests]), strict=True)
        losing = {row: other for (row, other, e), p in significant if e.value > 0 and p < ALPHA}
        for row, other in losing.items():
            yield row, other, shares[row], shares[other]

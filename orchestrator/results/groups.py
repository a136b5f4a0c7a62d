"""The cells that are compared with each other, as rows and columns of numbers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from orchestrator.evaluations.attacks import AllAttacks, AttackEvaluation
from orchestrator.evaluations.audit import Audited
from orchestrator.evaluations.base import Evaluation
from orchestrator.evaluations.bounds import PaperScore
from orchestrator.evaluations.clean import CleanEvaluation, Summarised
from orchestrator.evaluations.perturbed import Consistency, PerturbedClasses
from orchestrator.grid.cells import Cell
from orchestrator.grid.expansion import Grid
from orchestrator.planning.names import evaluation_names, method_names
from orchestrator.results.scores import CellScores, Flag
from orchestrator.results.statistics import Sample
from trainers.settings import SUMMARISATION

DERIVED: dict[str, tuple[str, Callable[[float], float]]] = {
    "abs_pdr": ("pdr", abs),
    "unlikeness": ("self_bertscore", lambda score: 1 - score),
}
CONSISTENCY = {"abs_pdr": "|PDR|", "unlikeness": "1−SB", "edit_rate": "Δed"}
BOUND = {"kl": "KL", "empirical_risk": "E-risk", "bound": "PAC-B"}


class Column(NamedTuple):
    """One metric, averaged over the evaluations of these names."""

    label: str
    evaluations: tuple[str, ...]
    metric: str
    lower_is_better: bool = False

    @classmethod
    def of(cls, name: str, metric: str, label: str = "", lower_is_better: bool = False) -> "Column":
        return cls(label or name, (name,), metric, lower_is_better)


@dataclass(eq=False)
class Row:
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
    def __init__(self, title: str, scored_on: str, rows: list[Row]) -> None:
        self.title, self.scored_on, self.rows = title, scored_on, rows
        self.cells = [scores for row in rows for scores in row.cells]
        named = evaluation_names(scores.planned for scores in self.cells)
        self.names = {e: name for e, name in named.items() if e.part.dataset == scored_on}
        self.is_transfer = scored_on != rows[0].cell.dataset.display
        self.summarises = self.cells[0].planned.dataset.task == SUMMARISATION
        self.compares_checkpoints = not any(row.cell.trains for row in rows)
        self._baselines: dict[object, Row] = {}
        for row in (row for row in rows if row.is_baseline):
            self._baselines.setdefault(row.cell.training, row)
        self._samples: dict[tuple[Row, Column], Sample | None] = {}

    def named(self, *kinds: type) -> dict[str, Evaluation]:
        found: dict[str, Evaluation] = {}
        for evaluation, name in self.names.items():
            if isinstance(evaluation, kinds):
                found.setdefault(name, evaluation)
        return found

    @cached_property
    def metric(self) -> str:
        return "rouge_l" if self.summarises else "accuracy"

    @cached_property
    def quality(self) -> str:
        """That metric, as people write it."""
        return "ROUGE-L" if self.summarises else "accuracy"

    @cached_property
    def attack_names(self) -> list[str]:
        return list(self.named(AttackEvaluation, AllAttacks))

    @cached_property
    def clean_columns(self) -> list[Column]:
        """Several where overrides decode some methods differently."""
        return [Column.of(name, self.metric) for name in self.named(CleanEvaluation, Summarised)]

    @cached_property
    def robust_columns(self) -> list[Column]:
        attacks = self.named(AttackEvaluation)
        overall = self.named(AllAttacks, Audited) if len(attacks) > 1 else self.named(Audited)
        names = [*attacks, *overall, *self.named(PerturbedClasses, Consistency)]
        return [Column.of(name, self.metric) for name in names]

    @cached_property
    def consistency_columns(self) -> list[Column]:
        """Those of the S²R² paper's tables."""
        names = tuple(self.named(Consistency))
        spans = {name: (name,) for name in names} | ({"avg": names} if len(names) > 1 else {})
        columns = [Column(label, own, m, True) for m in CONSISTENCY for label, own in spans.items()]
        scores = self.named(PaperScore)
        return columns + [Column.of(s, m, lower_is_better=True) for s in scores for m in BOUND]

    @cached_property
    def headline(self) -> Column:
        """The hardest test that the study has."""
        attacks, perturbed = self.named(AttackEvaluation), self.named(PerturbedClasses, Consistency)
        for names in (
            self.named(Audited),
            attacks if len(attacks) == 1 else self.named(AllAttacks),
        ):
            if names:
                return Column.of(next(iter(names)), self.metric)
        if perturbed:
            label = "all perturbations" if len(perturbed) > 1 else next(iter(perturbed))
            return Column(label, tuple(perturbed), self.metric)
        return self.clean_columns[0]

    def flags(self, row: Row) -> list[tuple[int, Flag]]:
        """Each with its seed."""
        return [
            (scores.planned.cell.seed, flag)
            for scores in row.cells
            for flag in scores.flags
            if flag.dataset in (None, self.scored_on)
        ]

    def baseline_of(self, row: Row) -> Row | None:
        """Where training is swept, the baseline that was trained in the same way."""
        first = next(iter(self._baselines.values()), None)
        return self._baselines.get(row.cell.training, first)

    def numbers(self, row: Row, column: Column) -> list[float]:
        """One for each seed that has it."""
        metric, convert = DERIVED.get(column.metric, (column.metric, float))
        found = []
        for scores in row.cells:
            held = {self.names.get(e): m[metric] for e, m in scores.metrics.items() if metric in m}
            if metric in scores.training:
                held["training"] = scores.training[metric]
            if all(name in held for name in column.evaluations):
                found.append(fmean(convert(held[name]) for name in column.evaluations))
        return found

    def per_checkpoint(self, row: Row, column: Column) -> list[np.ndarray]:
        """For each seed that has them, the values of each checkpoint and example."""
        found, metric = [], column.metric
        for scores in row.cells:
            held = {self.names.get(e): v[metric] for e, v in scores.values.items() if metric in v}
            if all(name in held for name in column.evaluations):
                found.append(np.mean([held[name] for name in column.evaluations], axis=0))
        return found

    def sample(self, row: Row, column: Column) -> Sample | None:
        if (row, column) not in self._samples:
            seeds = [values.mean(0) for values in self.per_checkpoint(row, column)]
            count = min(map(len, seeds), default=0)
            values = np.array([seed[:count] for seed in seeds])
            self._samples[row, column] = Sample(values, not row.cell.trains) if seeds else None
        return self._samples[row, column]


def build_blocks(cells: Sequence[CellScores], grid: Grid) -> list[ComparisonGroup]:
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

    groups: list[tuple[str, str, list[Row]]] = []
    fixed: dict[str, list[Row]] = defaultdict(list)
    for (dataset, model), rows in by_model.items():
        own = []
        for name, seeds in rows.items():
            cell = next(iter(seeds.values())).planned.cell
            own.append(Row(name, cell.method.display, [*seeds.values()], grid.is_baseline(cell)))
            if not cell.trains:
                shown = model + name.removeprefix(cell.method.display)
                fixed[dataset].append(Row(shown, model, [*seeds.values()], False))
        groups.append((dataset, model, own))
    together = {d: rows for d, rows in fixed.items() if len({row.family for row in rows}) > 1}
    groups = [g for g in groups if g[0] not in together or any(row.cell.trains for row in g[2])]
    groups += [(dataset, "checkpoints", rows) for dataset, rows in together.items()]

    blocks = []
    for dataset, model, own in groups:
        scored = {row: [e.part.dataset for e, _ in row.cells[0].planned.evaluations] for row in own}
        for other in dict.fromkeys(name for names in scored.values() for name in names):
            where = dataset if other == dataset else f"{dataset} → {other}"
            blocks.append(
                ComparisonGroup(f"{where} / {model}", other, [r for r in own if other in scored[r]])
            )
    return blocks

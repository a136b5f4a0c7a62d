"""Each method's search, replayed against the store as far as its trials have ended."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from orchestrator.common.errors import InputError, suggest_metric
from orchestrator.evaluations.evaluation import Evaluation, Flag
from orchestrator.grid.cells import Cell
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry
from orchestrator.grid.schema import SearchSettings
from orchestrator.planning.cells import CellPlanner, PlannedCell
from orchestrator.planning.scores import Scores, score_cell
from orchestrator.store.store import Failure, Store
from search_spaces import NoResult, Result, Tuning, tune


@dataclass(eq=False)
class Search:
    """For one method, model and dataset, at one seed, on the validation split."""

    template: Cell
    settings: SearchSettings
    direction: str
    reference: Scores | None = None
    """The untuned baseline, from which the floor is measured."""
    floor: float | None = None
    trials: dict[int, Scores] = field(default_factory=dict)
    causes: dict[int, str] = field(default_factory=dict)
    """Why each failed trial failed."""
    tuning: Tuning | None = None

    @property
    def is_finished(self) -> bool:
        return self.floor is not None and self.tuning is not None and self.tuning.is_finished

    @property
    def winner(self) -> dict[str, Any] | None:
        best = self.tuning.best if self.tuning and self.is_finished else None
        return best.values if best else None

    @property
    def open_cells(self) -> list[PlannedCell]:
        scored = [self.reference, *(s for n, s in self.trials.items() if n not in self.causes)]
        return [scores.planned for scores in scored if scores and not scores.is_complete]

    @property
    def edges(self) -> dict[str, str]:
        space = self.template.space
        edges = {name: space[name].edge(value) for name, value in (self.winner or {}).items()}
        return {name: edge for name, edge in edges.items() if edge}

    @property
    def failure(self) -> Failure | None:
        """Why it has ended without a winner, or cannot go on."""
        if not self.is_finished:
            ended = [self.reference, *(s for n, s in self.trials.items() if n not in self.causes)]
            return next((f for s in ended if s for f in s.failures.values()), None)
        if self.winner is not None:
            return None
        trials, causes = self.settings.trials, Counter(self.causes.values())
        failed = "".join(f", {n} of them with: {cause}" for cause, n in causes.most_common(1))
        if causes.total() == trials:
            return Failure(f"All of its {trials} trials failed{failed} Change its ranges.")
        setting = "raise search.max_clean_drop" if self.reference else "lower search.min_clean"
        return Failure(
            f"None of its {trials} trials kept a clean score of {self.floor:.3f} on validation "
            f"without collapsing. Give it gentler ranges or more trials, or {setting}. "
            f"{causes.total()} failed{failed or '.'}"
        )

    def annotate(self, scores: Scores) -> None:
        """Add to a cell's scores what the search that chose its settings has to say of them."""
        scores.search = self
        edges = {} if scores.planned.cell.leader else self.edges
        for name, edge in edges.items():
            message = (
                f"Its {name} lies at the {edge} edge of {self.template.space[name]}, so a better "
                "value may lie beyond. Widen the range."
            )
            scores.flags.append(Flag("at_edge", message, source=name))
        scores.failures |= {"search": self.failure} if self.failure else {}

    def objective_of(self, scores: Scores) -> float | None:
        aims = _aims(scores.planned, self.settings)
        return next((scores.metrics.get(e, {}).get(self.settings.metric) for e in aims), None)


def _aims(cell: PlannedCell, settings: SearchSettings) -> list[Evaluation]:
    """The evaluations that the objective names."""
    return [
        evaluation
        for evaluation in cell.evaluations
        if evaluation.name == settings.evaluation and settings.metric in evaluation.objectives
    ]


class SearchPlanner:
    def __init__(self, settings: SearchSettings, planner: CellPlanner, store: Store) -> None:
        self._settings, self._planner, self._store = settings, planner, store

    def check_space(self, template: Cell) -> None:
        """Both corners must suit the model and the data."""
        for end in (0, -1):
            corner = {name: span.extremes[end] for name, span in template.space.items()}
            try:
                self._planner.plan(template.with_values(corner), "validation")
            except ValidationError:
                continue  # two ranges that clash at this corner only cost some trials

    def objective(self, template: Cell) -> Evaluation:
        settings, where = self._settings, f"{template.method.display} on {template.dataset.display}"
        cell = self._planner.plan(template, "validation")
        valid = dict.fromkeys(
            f"{e.name}/{metric}" for e in cell.evaluations for metric in e.objectives
        )
        aims = _aims(cell, settings)
        if not aims:
            hint = suggest_metric(settings.objective, valid)
            raise InputError(f"{settings.objective!r} is no objective for {where}. {hint}")
        if len(aims) > 1:
            raise InputError(
                f"{settings.evaluation} is swept or listed twice, so it names {len(aims)} "
                "evaluations. List the one to aim at on its own, and name it with `as`."
            )
        return aims[0]

    def replay(self, template: Cell, baselines: Sequence[Cell]) -> Search:
        settings = self._settings
        if settings.training_seed is not None:
            template = replace(template, seed=settings.training_seed)
        direction = self.objective(template).objectives[settings.metric]
        search = Search(template, settings, direction, floor=settings.min_clean)
        if search.floor is None:
            planned = self._planner.plan(_reference(template, baselines, settings), "validation")
            search.reference = score_cell(planned.only(planned.clean), self._store)
            if (clean := search.reference.clean_quality) is not None:
                search.floor = clean - settings.max_clean_drop
        search.tuning = tune(
            template.space,
            lambda number, values: self._result(search, number, values),
            trials=settings.trials,
            direction=direction,
            sampler=settings.sampler,
            seed=settings.seed,
        )
        return search

    def _result(self, search: Search, number: int, values: dict[str, Any]) -> Result | NoResult:
        try:
            cell = search.template.with_values(values)
            planned = self._planner.plan(cell, "validation")
        except ValidationError as error:
            search.causes[number] = error.errors()[0]["msg"]
            return NoResult.FAILED
        except InputError as error:
            search.causes[number] = str(error)
            return NoResult.FAILED
        aimed = planned.only(planned.clean, self.objective(cell))
        scores = search.trials[number] = score_cell(aimed, self._store)

        if final := [failure for failure in scores.failures.values() if failure.is_final]:
            search.causes[number] = final[0].cause
            return NoResult.FAILED
        if not scores.is_complete or search.floor is None:
            return NoResult.PENDING
        value, quality = search.objective_of(scores), scores.clean_quality
        if value is None or quality is None:
            search.causes[number] = f"It has no {self._settings.objective}."
            return NoResult.FAILED
        shortfall = search.floor - quality - 1e-9
        # A floor of 0 lets anything win, as a smoke run needs.
        is_unranked = self._settings.min_clean != 0 and any(f.unranks for f in scores.flags)
        return Result(value, max(shortfall, 1e-6) if is_unranked else shortfall)


def _reference(template: Cell, baselines: Sequence[Cell], settings: SearchSettings) -> Cell:
    """That row as the grid sets it, without its ranges; fine-tuning if the grid has none."""
    for cell in baselines:
        if (cell.dataset, cell.model) == (template.dataset, template.model):
            return replace(cell, space={}, trials=0, awaits_search=False)
    method = Entry("finetune", "finetune", (), Component("method", "finetune", {}))
    if settings.reference and not template.trains:
        method = template.method
    return replace(template, method=method, defence=None, space={}, trials=0, awaits_search=False)

"""Each method's search, replayed against the store as far as its trials have ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from orchestrator.common.errors import InputError, suggest
from orchestrator.evaluations.base import Sampled
from orchestrator.evaluations.flags import UNRANKED
from orchestrator.grid.cells import Cell
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry
from orchestrator.grid.schema import SearchSettings
from orchestrator.planning.cells import CellPlanner, PlannedCell
from orchestrator.results.scores import CellScores, score_cell
from orchestrator.store.store import Store
from search_spaces import NoResult, Result, Tuning, tune


@dataclass(eq=False)
class Search:
    """For one method, model and dataset, at the first of its seeds, on the validation split."""

    template: Cell
    settings: SearchSettings
    direction: str
    reference: CellScores | None = None
    """The untuned baseline, from which the floor is measured."""
    floor: float | None = None
    trials: dict[int, CellScores] = field(default_factory=dict)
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
        found = {name: space[name].edge(value) for name, value in (self.winner or {}).items()}
        return {name: edge for name, edge in found.items() if edge}

    def objective_of(self, scores: CellScores) -> float | None:
        objective = scores.planned.evaluations[-1].evaluation
        return scores.metrics.get(objective, {}).get(self.settings.metric)


def clean_quality(scores: CellScores) -> float | None:
    metrics = scores.metrics.get(scores.planned.evaluations[0].evaluation, {})
    return metrics.get("accuracy", metrics.get("rouge_l"))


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

    def objective(self, template: Cell) -> Sampled:
        settings, where = self._settings, f"{template.method.display} on {template.dataset.display}"
        evaluations = self._planner.plan(template, "validation").evaluations
        valid = dict.fromkeys(
            f"{e.name}/{metric}" for e, _ in evaluations for metric in e.objectives
        )
        found = [
            sampled
            for sampled in evaluations
            if sampled.evaluation.name == settings.evaluation
            and settings.metric in sampled.evaluation.objectives
        ]
        if not found:
            hint = suggest(settings.objective, valid)
            raise InputError(f"{settings.objective!r} is no objective for {where}. {hint}")
        if len(found) > 1:
            raise InputError(
                f"{settings.evaluation} is swept or listed twice, so it names {len(found)} "
                "evaluations. List the one to aim at on its own, and name it with `as`."
            )
        return found[0]

    def replay(self, template: Cell, baselines: Sequence[Cell]) -> Search:
        settings = self._settings
        direction = self.objective(template).evaluation.objectives[settings.metric]
        search = Search(template, settings, direction, floor=settings.min_clean)
        if search.floor is None:
            planned = self._planner.plan(_reference(template, baselines), "validation")
            search.reference = score_cell(
                replace(planned, evaluations=planned.evaluations[:1]), self._store
            )
            if (clean := clean_quality(search.reference)) is not None:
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
        clean, objective = planned.evaluations[0], self.objective(cell)
        aimed = [clean] if objective is clean else [clean, objective]
        scores = search.trials[number] = score_cell(
            replace(planned, evaluations=aimed), self._store
        )

        if final := [failure for failure in scores.failures.values() if failure.is_final]:
            search.causes[number] = final[0].cause
            return NoResult.FAILED
        if not scores.is_complete or search.floor is None:
            return NoResult.PENDING
        value, quality = search.objective_of(scores), clean_quality(scores)
        if value is None or quality is None:
            search.causes[number] = f"It has no {self._settings.objective}."
            return NoResult.FAILED
        shortfall = search.floor - quality - 1e-9
        # A floor of 0 lets anything win, as a smoke run needs.
        is_unranked = self._settings.min_clean != 0 and any(
            f.name in UNRANKED for f in scores.flags
        )
        return Result(value, max(shortfall, 1e-6) if is_unranked else shortfall)


def _reference(template: Cell, baselines: Sequence[Cell]) -> Cell:
    """The baseline as the grid sets it, without its ranges; fine-tuning if the grid has none."""
    for cell in baselines:
        if (cell.dataset, cell.model) == (template.dataset, template.model):
            return replace(cell, space={}, trials=0, awaits_search=False)
    method = Entry("finetune", "finetune", (), Component("method", "finetune", {}))
    return replace(template, method=method, space={}, trials=0, awaits_search=False)

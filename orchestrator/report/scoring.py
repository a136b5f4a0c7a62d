"""A study's results, scored from its store: one number a row, and the tables made of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from evaluators import Record
from orchestrator.evaluations.evaluation import Evaluation
from orchestrator.grid.cells import settings_json
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import cell_names, search_names
from orchestrator.planning.scores import Scores, score_cell
from orchestrator.planning.searches import Search
from orchestrator.planning.study import Study
from orchestrator.report.results import COLUMNS, Results
from orchestrator.report.tables.comparisons import comparison_rows, identity_of
from orchestrator.report.tables.searches import trial_states
from orchestrator.report.tables.sections import checks_section, combined_section, section_of
from orchestrator.report.tables.table import Section
from orchestrator.results.checks import evaluate_checks
from orchestrator.results.grouping import build_groups
from orchestrator.results.ranking import rank

Group = tuple[str, str, str, dict[str, Any], dict[str, float]]
"""The dataset, split, evaluation and its settings, and the metrics."""
OnExamples = Callable[[PlannedCell, Evaluation, list[Record]], None]


class StudyResults(Results):
    def __init__(
        self,
        study: Study,
        newly_trained: Collection[str] = (),
        on_examples: OnExamples | None = None,
    ) -> None:
        """`newly_trained` are the keys of the cells that had no weights when this run began."""
        self.study, self.name, self.out = study, study.grid.name, study.out
        self.is_smoke = study.grid.is_smoke
        self._newly_trained = frozenset(newly_trained)
        scored = {
            cell: score_cell(cell, study.store, on_examples and partial(on_examples, cell))
            for cell in study.cells
        }
        for search in study.searches:
            for cell in study.cells_of(search):
                search.annotate(scored[cell])
        self.cells = list(scored.values())
        self.groups = build_groups(self.cells, study.grid)
        self.figure_failures: dict[str, list[str]] = defaultdict(list)
        """By section, what could not be drawn and why."""
        self.is_published = False

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return [row for scores in self.cells for row in _rows(scores, metric_groups(scores))]

    @cached_property
    def trial_rows(self) -> list[dict[str, Any]]:
        """Trials that happen to have equal settings share their metrics."""
        rows = (row for search in self.study.searches for row in _trial_rows(search))
        return list({tuple(row.values())[:-1]: row for row in rows}.values())

    @cached_property
    def sections(self) -> list[Section]:
        sections = [section_of(group, self.figure_failures[group.title]) for group in self.groups]
        return [*sections, *combined_section(self.groups, sections), *checks_section(self.checks)]

    @cached_property
    def summary(self) -> dict[str, Any]:
        counts = Counter(dict.fromkeys(("trained", "reused", "failed", "unfinished"), 0))
        names = cell_names(self.study.cells)
        flags, failures = [], []
        for scores in self.cells:
            if scores.failures or not scores.is_complete:
                counts["failed" if scores.failures else "unfinished"] += 1
            else:
                counts["trained" if scores.planned.key in self._newly_trained else "reused"] += 1
            where = scores.planned.cell.columns
            for flag in scores.flags:
                scored_on = {"eval_dataset": flag.dataset or where["dataset"]}
                flags.append({"flag": flag.name, **where, **scored_on, "message": flag.message})
            failures += [
                {
                    "name": names[scores.planned],
                    **where,
                    "unit": unit,
                    "cause": f.cause,
                    "log": f.log,
                }
                for unit, f in scores.failures.items()
            ]
        searches = [
            {"name": name, "trials": len(list(trial_states(search)))}
            | {"floor": search.floor, "winner": search.winner, "at_edge": search.edges}
            | {"failed": [{"trial": n, "cause": cause} for n, cause in search.causes.items()]}
            for search, name in search_names(self.study).items()
        ]
        verdicts = {section.title: section.verdict for section in self.sections if section.verdict}
        details = {"flags": flags, "failures": failures, "searches": searches, "verdicts": verdicts}
        winners = (rank(g, g.headline).winner for g in self.groups if not g.is_transfer)
        details["winners"] = list({row.cell: identity_of(row) for row in winners if row}.values())
        details["comparisons"] = [row for group in self.groups for row in comparison_rows(group)]
        details["contrasts"] = [r for g in self.groups for r in comparison_rows(g, chosen=True)]
        return {"name": self.name, **counts, **details, "checks": self.checks}

    @cached_property
    def checks(self) -> list[dict[str, Any]]:
        return evaluate_checks(self.study.grid, self.groups)

    @property
    def ok(self) -> bool:
        return all(scores.is_complete for scores in self.cells)


def metric_groups(scores: Scores) -> Iterator[Group]:
    dataset = scores.planned.cell.dataset.display
    yield dataset, "train", "training", {}, scores.training
    for evaluation, metrics in scores.metrics.items():
        part = evaluation.part
        yield part.dataset, part.split, evaluation.name, evaluation.settings, metrics
    if (search := scores.search) and search.winner:
        yield dataset, "validation", "search", {}, {"trials": search.settings.trials}


def _rows(scores: Scores, groups: Iterable[Group]) -> Iterator[dict[str, Any]]:
    start = (*scores.planned.cell.columns.values(), scores.planned.key)
    for *where, settings, metrics in groups:
        named = (*start, *where, settings_json(settings))
        for metric, value in metrics.items():
            yield dict(zip(COLUMNS, (*named, metric, value), strict=True))


def _trial_rows(search: Search) -> Iterator[dict[str, Any]]:
    template = search.template
    for number, values, state in trial_states(search):
        outcome: Group = (
            template.dataset.display,
            "validation",
            "search",
            {"trial": number},
            state,
        )
        if scores := search.trials.get(number):
            yield from _rows(scores, [*metric_groups(scores), outcome])
        else:  # its values did not go together, so there is no cell
            named = template.columns | {"settings": settings_json(template.settings | values)}
            row = (*named.values(), "", *outcome[:3], settings_json(outcome[3]), "failed", 1)
            yield dict(zip(COLUMNS, row, strict=True))

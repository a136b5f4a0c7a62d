"""What a search chose: its table, its notes, and the rows of `trials.csv`."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

from orchestrator.common.keys import spelt
from orchestrator.planning.searches import Search
from orchestrator.report.tables.table import GAP, Table
from orchestrator.results.groups import ComparisonGroup, GroupRow
from search_spaces import NoResult, Result

TERMS = (
    "too low: trials below the floor on the clean score, or collapsed. objective and clean: the "
    "winner's scores on validation."
)


def searches_in(group: ComparisonGroup) -> dict[GroupRow, Search]:
    searches = {row: row.cells[0].search for row in group.rows if not row.cell.leader}
    return {} if group.is_transfer else {row: search for row, search in searches.items() if search}


def search_table(searches: Mapping[GroupRow, Search]) -> Table:
    rows = []
    for row, search in searches.items():
        trials = search.tuning.trials if search.tuning else []
        done = sum(trial.result is not NoResult.PENDING for trial in trials)
        barred = sum(isinstance(t.result, Result) and t.result.shortfall > 0 for t in trials)
        chosen, numbers = GAP, [GAP, GAP]
        if search.winner and search.tuning and (best := search.tuning.best):
            scores, chosen = search.trials[best.number], " ".join(spelt(best.values))
            numbers = [f"{x:.3f}" for x in (search.objective_of(scores), scores.clean_quality)]
        count = str(done) if search.is_finished else f"{done}/{search.settings.trials}"
        rows.append([row.name, chosen, count, str(len(search.causes)), str(barred), *numbers])
    header = ["method", "chosen", "trials", "failed", "too low", "objective", "clean"]
    return Table("Search, on the validation split", header, rows, name_columns=2, notes=[TERMS])


def search_notes(group: ComparisonGroup, searches: Mapping[GroupRow, Search]) -> Iterator[str]:
    for search in list(searches.values())[:1]:
        floor = "not yet known" if search.floor is None else f"{search.floor:.3f}"
        if search.reference and (untuned := search.reference.clean_quality) is not None:
            floor += f", from the untuned baseline's {untuned:.3f}"
        yield (
            f"search: {search.direction} {search.settings.objective} by {search.settings.sampler} "
            f"at seed {search.template.seed}; the floor on the clean score is {floor}."
        )
    for row, search in searches.items():
        spans = (f"{name} {span}" for name, span in search.template.space.items())
        yield f"{row.name} searched {'; '.join(spans)}."
    for row in group.rows if searches else ():
        if leader := row.cell.leader:
            yield f"{row.name} takes {', '.join(row.cell.space)} from {leader.method.display}."
    fresh = []
    for row, search in searches.items():
        others = [
            scores for scores in row.cells if scores.planned.cell.seed != search.template.seed
        ]
        if others != row.cells and (
            seeds := group.numbers(replace(row, cells=others), group.headline)
        ):
            fresh.append(f"{row.name} {100 * fmean(seeds):.1f}")
    if fresh:
        yield (
            "The run that won a search is one of its row's seeds, which may flatter it. Without "
            f"that run, {group.headline.label} is: {', '.join(fresh)}. `search.training_seed` "
            "avoids this."
        )


def trial_states(search: Search) -> Iterator[tuple[int, dict[str, Any], dict[str, float]]]:
    """Each ended trial's number, its values, and what the search made of it."""
    best = search.tuning.best if search.tuning and search.is_finished else None
    for trial in search.tuning.trials if search.tuning else ():
        if isinstance(trial.result, Result):
            state = {"objective": trial.result.value, "failed": 0}
            state |= {"allowed": int(trial.result.shortfall <= 0), "winner": int(trial is best)}
            yield trial.number, trial.values, state
        elif trial.result is NoResult.FAILED:
            yield trial.number, trial.values, {"failed": 1}


def write_optuna(path: Path, names: Mapping[Search, str]) -> None:
    """For Optuna's own tools. A search resumes from the store, never from this file."""
    import optuna

    partial = path.with_name(f".{uuid.uuid4().hex}.db")
    try:
        storage = optuna.storages.RDBStorage(f"sqlite:///{quote(str(partial))}")
        for search, name in names.items():
            assert search.tuning is not None
            study = optuna.create_study(
                storage=storage, study_name=name, direction=search.direction
            )
            study.set_user_attr("objective", search.settings.objective)
            study.add_trials(t for t in search.tuning.study.trials if t.state.is_finished())
        storage.engine.dispose()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

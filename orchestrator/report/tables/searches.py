"""What a search chose: its table, its notes, and the rows of `trials.csv`."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.planning.names import spelt
from orchestrator.planning.searches import Search, clean_quality
from orchestrator.report.tables.table import GAP, Table
from orchestrator.results.groups import ComparisonGroup, Row
from orchestrator.results.scores import CellScores, Flag
from orchestrator.store.store import Failure
from search_spaces import NoResult, Result


def annotate(search: Search, cells: Sequence[CellScores]) -> None:
    """Tell the cells that take their settings from a search what they need to know of it."""
    ended = [s for n, s in search.trials.items() if n not in search.causes]
    blocking = [f for s in (search.reference, *ended) if s for f in s.failures.values()]
    for scores in cells:
        scores.search = search
        for name, edge in search.edges.items():
            message = (
                f"Its {name} lies at the {edge} edge of {search.template.space[name]}, so a better "
                "value may lie beyond. Widen the range."
            )
            scores.flags.append(Flag("at_edge", message))
        if search.is_finished and search.winner is None:
            cause = (
                f"None of its {search.settings.trials} trials kept a clean score of "
                f"{search.floor:.3f} on validation; {len(search.causes)} failed. Give it gentler "
                "ranges or more trials, or raise search.max_clean_drop."
            )
            scores.failures["search"] = Failure(cause)
        elif blocking and not search.is_finished:
            scores.failures["search"] = blocking[0]


def searches_in(block: ComparisonGroup) -> dict[Row, Search]:
    found = {row: row.cells[0].search for row in block.rows}
    return {} if block.is_transfer else {row: search for row, search in found.items() if search}


def search_table(searches: Mapping[Row, Search]) -> Table:
    rows = []
    for row, search in searches.items():
        trials = search.tuning.trials if search.tuning else []
        done = sum(trial.result is not NoResult.PENDING for trial in trials)
        barred = sum(isinstance(t.result, Result) and t.result.shortfall > 0 for t in trials)
        chosen, numbers = GAP, [GAP, GAP]
        if search.winner and search.tuning and (best := search.tuning.best):
            scores, chosen = search.trials[best.number], " ".join(spelt(best.values))
            numbers = [f"{x:.3f}" for x in (search.objective_of(scores), clean_quality(scores))]
        count = str(done) if search.is_finished else f"{done}/{search.settings.trials}"
        rows.append([row.name, chosen, count, str(len(search.causes)), str(barred), *numbers])
    header = ["method", "chosen", "trials", "failed", "too low", "objective", "clean"]
    return Table("Search, on the validation split", header, rows, name_columns=2)


def search_notes(searches: Mapping[Row, Search]) -> Iterator[str]:
    for search in list(searches.values())[:1]:
        floor = "not yet known" if search.floor is None else f"{search.floor:.3f}"
        if search.reference and (untuned := clean_quality(search.reference)) is not None:
            floor += f", from the untuned baseline's {untuned:.3f}"
        yield (
            f"search: {search.direction} {search.settings.objective} by {search.settings.sampler} "
            f"at seed {search.template.seed}; the floor on the clean score is {floor}."
        )
    for row, search in searches.items():
        spans = (f"{name} {span}" for name, span in search.template.space.items())
        yield f"{row.name} searched {'; '.join(spans)}."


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
        storage = optuna.storages.RDBStorage(f"sqlite:///{partial}")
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

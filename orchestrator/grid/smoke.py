"""A grid's cells cut down to what shows a mistake in minutes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from orchestrator.grid.cells import Cell, Scoring
from orchestrator.grid.components import Component
from orchestrator.grid.entries import Entry

EXAMPLES = 2
EPOCHS = 2  # some methods act between epochs
ATTACK_SECONDS, AUDIT_QUERIES = 60, 20
DRAWS = {"draws": 2, "deviations": 2}


def smoke_cells(cells: Sequence[Cell]) -> list[Cell]:
    """For each method's entry, model and dataset: its first seed and the ends of its sweeps."""
    entries: dict[tuple[Any, ...], list[Cell]] = {}
    for cell in cells:
        same = entries.setdefault((cell.dataset, cell.model, cell.method.location), [])
        if not same or cell.seed == same[0].seed:
            same.append(cell)
    shrunk_scoring = cache(_shrunk_scoring)
    kept = dict.fromkeys(same[end] for same in entries.values() for end in (0, -1))
    shrunk = (
        replace(cell, training=_shrunk_training(cell), scoring=shrunk_scoring(cell.scoring))
        for cell in kept
    )
    return list({tuple(cell.columns.values()): cell for cell in shrunk}.values())


def _shrunk_training(cell: Cell) -> Any:
    training = cell.training
    fewer = {
        "epochs": min(training.epochs, EPOCHS),
        "keep_best": 1,
        "posterior_epochs": min(training.posterior_epochs, 1),
    }
    return training.model_copy(update=fewer) if cell.trains else training


def _shrunk_scoring(scoring: Scoring) -> Scoring:
    def changed(entry: Entry[Component], **settings: Any) -> Entry[Component]:
        return replace(entry, value=replace(entry.value, settings=entry.value.settings | settings))

    queries = min(scoring.settings.audit_queries, AUDIT_QUERIES)
    return replace(
        scoring,
        settings=scoring.settings.model_copy(
            update={"examples": EXAMPLES, "audit_queries": queries}
        ),
        attacks=[changed(entry, timeout=ATTACK_SECONDS) for entry in scoring.attacks],
        bounds=[changed(e, **DRAWS) if e.name == "certificate" else e for e in scoring.bounds],
    )

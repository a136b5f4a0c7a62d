"""Asking a bundle's own weights about the texts that its records hold."""

from collections.abc import Iterator
from typing import Any

from evaluators.attacks.base import Outcome
from evaluators.protocols import Text, fields_of, with_fields
from orchestrator.data.rows import text_from_json
from orchestrator.evaluations.clean import CleanEvaluation
from orchestrator.models.loading import LoadedTargets
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import ModelRef, parts_of
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import cell_names
from orchestrator.planning.study import Study
from orchestrator.store.store import Store

TIE = 1e-3
"""In logits. Within it, another processor may decide the other way."""


def replay_texts(study: Study, trusts_code: bool) -> dict[str, Any]:
    """For classifiers with fixed answers. No function is imported, and no server is asked."""
    store, models = study.store, LoadedTargets(study.store, "cpu")
    differences, replayed, texts = [], 0, 0
    has_weights = any(store.has_weights(cell.key) for cell in study.cells)
    has_weights |= bool(store.files.sizes("inputs", recursive=True))
    for cell, name in cell_names(study.cells).items() if has_weights else ():
        if not _can_load(cell, store, trusts_code):
            continue
        for number, target in enumerate(cell.targets(cell.trained(store))):
            if not (victim := models.victim(target)).deterministic:
                break
            stored = list(_answers(cell, target, store))
            logits = victim.logits([text for text, _ in stored])
            gaps = [row.max() - row[said] for row, (_, said) in zip(logits, stored, strict=True)]
            if wrong := sum(bool(gap > TIE) for gap in gaps):
                differences.append(f"{name}: its weights answer {wrong:,} stored texts otherwise.")
            replayed, texts = replayed + (number == 0), texts + len(stored)
    counts = {"cells": len(study.cells), "replayed_cells": replayed, "replayed_texts": texts}
    return counts | {"differences": differences}


def _can_load(cell: PlannedCell, store: Store, trusts_code: bool) -> bool:
    model = cell.untrained.model
    if cell.task.writes or not isinstance(model, Pretrained):
        return False
    trusted = (part.trust for part in parts_of(model) if isinstance(part, Pretrained))
    runs_code = any(flag for flags in trusted for flag in flags.values())
    return (trusts_code or not runs_code) and (not cell.training or store.has_weights(cell.key))


def _answers(cell: PlannedCell, target: ModelRef, store: Store) -> Iterator[tuple[Text, int]]:
    """Each clean text and each that broke the model, with the answer that is on record."""
    for job in (job for job in cell.jobs(target) if job.target == target):
        records = job.stored(store)
        for record in (records[i] for i in job.ids if i in records):
            text = job.part.rows.row(record["id"]).text
            if isinstance(job.evaluation, CleanEvaluation):
                yield text, record["prediction"]
            elif record.get("outcome") == Outcome.SUCCEEDED and "order" not in record:
                edited = with_fields(text_from_json(record["perturbed_text"]), fields_of(text))
                yield edited, record["perturbed_prediction"]

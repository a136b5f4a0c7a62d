"""What a study still has to compute, judged from the store alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from orchestrator.hub import Pretrained
from orchestrator.planning.evaluations import missing_downloads
from orchestrator.planning.study import PlannedCell, Study


@dataclass(frozen=True)
class Backlog:
    untrained: list[PlannedCell]
    unevaluated: list[PlannedCell]
    """Trained, with examples left to score."""

    @classmethod
    def of(cls, study: Study) -> "Backlog":
        backlog = cls([], [])
        for cell in study.cells:
            if not (targets := cell.targets(cell.trained(study.store))):
                backlog.untrained.append(cell)
            elif cell.unevaluated(study.store, targets):
                backlog.unevaluated.append(cell)
        return backlog

    @property
    def cells(self) -> list[PlannedCell]:
        return self.untrained + self.unevaluated


def check_downloads(cells: Iterable[PlannedCell], fetch: bool) -> list[str]:
    """The word lists and taggers yet to be downloaded. With `fetch`, gets them and all models."""
    cells = list(cells)
    evaluations = dict.fromkeys(
        sampled.evaluation for cell in cells for sampled in cell.evaluations
    )
    missing = [name for evaluation in evaluations for name in missing_downloads(evaluation, fetch)]
    if fetch:
        sources = [resource.source for e in evaluations for _, resource in e.resources]
        sources += [cell.segmentation.target.model for cell in cells if cell.segmentation]
        for model in {*sources, *(cell.untrained.model for cell in cells)}:
            if isinstance(model, Pretrained):
                model.folder()
    return list(dict.fromkeys(missing))


def describe_plan(study: Study) -> dict[str, Any]:
    """What `orchestrator plan --json` prints."""
    backlog = Backlog.of(study)
    states = dict.fromkeys(backlog.untrained, "missing") | dict.fromkeys(
        backlog.unevaluated, "trained"
    )
    return {
        "name": study.grid.name,
        "out": str(study.out),
        "cells": [
            planned.cell.columns
            | {"settings": planned.cell.settings, "cell": planned.key}
            | {"status": states.get(planned, "done")}
            for planned in study.cells
        ],
        "datasets": {
            name: {
                "task": dataset.task,
                "rows": {split: len(rows) for split, rows in dataset.splits.items()},
                "labels": dataset.label_counts(),
                "digests": {split: rows.digest for split, rows in dataset.splits.items()},
            }
            for name, dataset in study.datasets.items()
        },
        "downloads": check_downloads(backlog.cells, fetch=False),
        "notes": study.notes,
    }

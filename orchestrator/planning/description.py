"""What `orchestrator plan --json` prints."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from typing import Any

from orchestrator.data.dataset import Dataset
from orchestrator.planning.estimates import estimate
from orchestrator.planning.pending import PendingWork, downloads_of
from orchestrator.planning.power import detectable_gains
from orchestrator.planning.requests import estimate_requests, request_notes
from orchestrator.planning.study import Study
from orchestrator.planning.truncation import truncated_shares
from orchestrator.tasks import default_task


def describe_plan(study: Study) -> dict[str, Any]:
    pending = PendingWork.of(study)
    states = dict.fromkeys(pending.untrained, "missing") | dict.fromkeys(
        pending.unevaluated, "trained"
    )
    states |= {cell: "missing" for cell in study.cells if cell.cell.awaits_search}
    tasks = {planned.cell.dataset.display: planned.task.name for planned in study.cells}
    truncated, requests = truncated_shares(study), estimate_requests(study, pending)
    return {
        "name": study.grid.name,
        "out": str(study.out),
        "cells": [
            planned.cell.columns
            | {"settings": planned.cell.settings, "status": states.get(planned, "done")}
            | {"trains": planned.cell.trains}
            | {"cell": None if planned.cell.awaits_search else planned.key}
            for planned in study.cells
        ],
        "datasets": {
            name: {"task": tasks.get(name, default_task(dataset.output))}
            | dict(_described(dataset))
            | {"truncated": truncated.get(name, [])}
            for name, dataset in study.datasets.items()
        },
        "detectable": list(detectable_gains(study.cells)),
        "trials": study.trial_count,
        "estimate": estimate(study, pending),
        "downloads": downloads_of([c for c in study.cells if c in states], fetch=False),
        "requests": requests,
        "notes": [*study.notes, *request_notes(requests)],
    }


def _described(dataset: Dataset) -> Iterator[tuple[str, Any]]:
    splits = dataset.splits
    texts = {split: set(rows.text_hashes) for split, rows in splits.items()}
    yield "rows", {split: len(rows) for split, rows in splits.items()}
    yield "labels", dataset.label_counts()
    counts = {s: Counter(rows.classes) for s, rows in splits.items() if dataset.labels}
    yield (
        "labels_by_split",
        {s: {n: counted[n] for n in dataset.labels} for s, counted in counts.items()},
    )
    yield "empty", {split: rows.empty_count for split, rows in splits.items()}
    yield "duplicates", {split: len(rows) - len(texts[split]) for split, rows in splits.items()}
    yield "overlap", {f"{a}/{b}": len(texts[a] & texts[b]) for a, b in combinations(splits, 2)}
    yield "digests", {split: rows.digest for split, rows in dataset.splits.items()}

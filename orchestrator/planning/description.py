"""What `orchestrator plan --json` prints."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import Any

from evaluators.models.architectures import WHOLE
from orchestrator.data.dataset import Dataset
from orchestrator.evaluations.computation import Job
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.replies import StoredReplies
from orchestrator.models.shipping import Locator
from orchestrator.planning.components import check_downloads
from orchestrator.planning.estimates import estimate
from orchestrator.planning.lengths import token_counts, tokenizer_of
from orchestrator.planning.pending import PendingWork, downloads_of
from orchestrator.planning.power import detectable_gains
from orchestrator.planning.study import Study
from orchestrator.sources.base import Server
from orchestrator.tasks import default_task

SAMPLE = 2000
QUERIES_PER_WORD = 5
"""A guess, for an attack without a budget."""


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
        "sets": list(counted_sets(study)),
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


def counted_sets(study: Study) -> Iterator[dict[str, Any]]:
    """The texts of each standard attack, before those that a model reads alike are merged."""
    planned = (pair for cell in study.cells for pair in cell.evaluations.items())
    listing = {(e.name, e.fingerprint, len(ids)): (e, ids) for e, ids in planned if e.lists_texts}
    for evaluation, ids in listing.values():
        found: dict[str, Any] = {"dataset": evaluation.part.dataset, "attack": evaluation.name}
        if not check_downloads([evaluation], fetch=False):
            found |= evaluation.count_texts(ids, Locator(study.store).paths(evaluation.resources))
        yield found


def truncated_shares(study: Study) -> dict[str, list[dict[str, Any]]]:
    """By dataset, from a sample of its training rows; None for a tokenizer of an unusual kind."""
    shares, tokenizers = defaultdict(list), cache(tokenizer_of)
    setups = (
        (c.cell.dataset.display, c.cell.model.display, c.untrained.max_length) for c in study.cells
    )
    for dataset, model, max_length in dict.fromkeys(setups):
        if not isinstance(pretrained := study.models[model], Pretrained) or max_length == WHOLE:
            continue
        splits = study.datasets[dataset].splits
        rows = splits["train"] or splits["test"]
        texts = [row.text for row in rows.rows[:SAMPLE]]  # they are sorted by a hash
        own = tokenizers(pretrained)
        share = own and float((token_counts(own, texts, max_length) > max_length).mean())
        shares[dataset].append({"model": model, "max_length": max_length, "share": share})
    return shares


def estimate_requests(study: Study, pending: PendingWork) -> list[dict[str, Any]]:
    """Each attack is taken to spend its whole budget, and each text to be new."""
    names: dict[Server, str] = {}
    counts: dict[Server, dict[str, float]] = defaultdict(dict)
    for cell, jobs in pending.unevaluated.items():
        for job in jobs:
            if server := job.target.server:
                names.setdefault(server, cell.cell.model.display)
                counts[server][job.key] = len(job.open_ids) * _per_example(job)
    return [
        {
            "model": names[server],
            "endpoint": server.address,
            "estimate": math.ceil(sum(by_job.values())),
            "stored": len(StoredReplies(study.store, server.replies)) if study.store.exists else 0,
            "max_requests": server.max_requests,
        }
        for server, by_job in counts.items()
    ]


def request_notes(estimates: list[dict[str, Any]]) -> Iterator[str]:
    for counts in estimates:
        note = (
            "{model}: roughly {estimate:,} more requests to {endpoint}, and fewer where attacks "
            "end early. {stored:,} replies are stored, and max_requests is {max_requests:,}."
        )
        if counts["estimate"] + counts["stored"] > counts["max_requests"]:
            note += " The run may stop there: raise it, or lower `examples` or `query_budget`."
        yield note.format(**counts)


def _per_example(job: Job) -> float:
    evaluation = job.evaluation
    if not evaluation.runs_attacks:
        # What reads this model's own earlier outputs, and is slow, scores them without asking.
        reads_outputs = any(needed.target == job.target for needed in evaluation.inputs(job))
        return 0 if reads_outputs and not evaluation.is_quick else evaluation.expected_queries or 1
    if evaluation.expected_queries:
        return evaluation.expected_queries
    settings, words = evaluation.described, evaluation.part.rows.mean_words
    budgets = [settings.get("query_budget"), (settings.get("queries_per_word") or 0) * words]
    return min(filter(None, budgets), default=QUERIES_PER_WORD * words)

"""About how many requests the missing work will send to each server."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from orchestrator.evaluations.computation import Job
from orchestrator.models.replies import StoredReplies
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.study import Study
from orchestrator.sources.base import Server

QUERIES_PER_WORD = 5
"""A guess, for an attack without a budget."""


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
        return 0 if reads_outputs and not evaluation.is_quick else 1
    if evaluation.expected_queries:
        return evaluation.expected_queries
    settings, words = evaluation.described, evaluation.part.rows.mean_words
    budgets = [settings.get("query_budget"), (settings.get("queries_per_word") or 0) * words]
    return min(filter(None, budgets), default=QUERIES_PER_WORD * words)

"""A first guess at a study's time on this CPU, before any of its work has been timed.

It times one transformer layer of each model's size, so it needs no download and under a second.
"""

import time
from collections.abc import Callable
from functools import cache

import torch

from evaluators.models.architectures import SHORTEST_LIMIT
from evaluators.models.hardware import cpu_has_bf16
from orchestrator.evaluations.computation import Job
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.estimates import example_passes
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.shape import Shape
from orchestrator.planning.study import Study

TOKENS_PER_WORD = 1.3
PADDING = 1.8
"""A batch's longest text, against its mean."""
BF16_GAIN = 2
QUERIES_PER_WORD = 6
SECONDS_PER_QUERY = 4e-4
"""What a search spends on a candidate besides the model."""
WEIGHTS_AS_TOKENS = 12
"""Decoding one token reads all the weights, which takes as long as so many tokens in a batch."""
TIMED_TOKENS, WIDEST_TIMED, TIMED_WEIGHTS = (4, 32), 768, 1_000_000


def _seconds_per_token(shape: Shape) -> float:
    """Of a forward pass, on one core."""
    timed = min(shape.width, WIDEST_TIMED)
    return shape.layers * _layer_seconds(timed) * (shape.width / timed) ** 2


def rough_seconds(study: Study, pending: PendingWork) -> float | None:
    """On one core. None where a GPU will do the work, or a model's size is unknown."""
    awaited = study.awaited_runs
    cells = [*pending.cells, *awaited]
    has_gpu = torch.cuda.is_available()
    if any(c.cell.resources.gpus or (has_gpu and c.cell.resources.gpus is None) for c in cells):
        return None
    if not all(Shape.of(cell.untrained.model.config).width for cell in cells):
        return None
    total, trained = 0.0, set()
    for cell in [*pending.untrained, *awaited]:
        seconds = sum(_job_seconds(cell, job, len(job.ids)) for job in cell.jobs(cell.untrained))
        if cell.training and (cell in awaited or cell.key not in trained):
            seconds += training_seconds(cell)
            trained.add(cell.key)
        total += seconds * awaited.get(cell, 1)
    for cell, jobs in pending.unevaluated.items():
        total += sum(_job_seconds(cell, job, len(job.open_ids)) for job in jobs)
    return total


def rough_sentence(seconds: float) -> str:
    return f"All that is missing takes roughly {duration(seconds)} of one core of this CPU."


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def training_seconds(cell: PlannedCell) -> float:
    config, training = cell.untrained.model.config, cell.cell.training
    shape, words = Shape.of(config), cell.dataset.splits["train"].mean_words
    is_tight = training.group_by_length or training.packs(cell.task.trainer.name, config)
    padding = 1 if is_tight else PADDING
    tokens = shape.reading_share * min(cell.untrained.max_length, padding * TOKENS_PER_WORD * words)
    if cell.task.writes:
        tokens += (training.max_target_length or SHORTEST_LIMIT) / 2
    rate = BF16_GAIN if cpu_has_bf16() and training.uses_bf16("cpu", config) else 1
    passes = example_passes(cell) * cell.cell.resources.workers
    steps = passes / cell.cell.method.value.instance.cost() / training.batch_size
    updates = 0 if training.lora else steps * shape.weights * _update_seconds()
    # A backward pass costs two forward ones, or one where the weights are frozen.
    forwards = passes * (2 if training.lora else 3)
    validation = training.epochs * len(cell.dataset.splits["validation"])
    return (forwards + validation) * tokens * _seconds_per_token(shape) / rate + updates


def _job_seconds(cell: PlannedCell, job: Job, examples: int) -> float:
    evaluation, shape = job.evaluation, Shape.of(cell.untrained.model.config)
    if not job.target.model.source or evaluation.is_late:
        return 0
    words = job.part.rows.mean_words
    tokens = shape.reading_share * min(job.target.max_length, TOKENS_PER_WORD * words + 2)
    if cell.task.writes:
        tokens += WEIGHTS_AS_TOKENS * cell.cell.scoring.settings.decoding.longest / 2
    if not evaluation.runs_attacks:
        return examples * tokens * _seconds_per_token(shape)
    queries = min(QUERIES_PER_WORD * words, evaluation.described.get("query_budget") or 1e9)
    queries = evaluation.expected_queries or queries
    return examples * queries * (tokens * _seconds_per_token(shape) + SECONDS_PER_QUERY)


@cache
def _layer_seconds(width: int) -> float:
    """For one token."""
    with torch.random.fork_rng(devices=()):
        layer = torch.nn.TransformerEncoderLayer(width, 1, 4 * width, 0, "gelu", batch_first=True)
        inputs = torch.randn(*TIMED_TOKENS, width)
    return _fastest(lambda: layer(inputs)) / (TIMED_TOKENS[0] * TIMED_TOKENS[1])


@cache
def _update_seconds() -> float:
    """For one weight: clearing and clipping its gradient, and AdamW's passes over memory."""
    weights, moments = torch.ones(TIMED_WEIGHTS), torch.ones(TIMED_WEIGHTS)
    return 6 * _fastest(lambda: weights.addcdiv_(moments, moments.sqrt())) / TIMED_WEIGHTS


def _fastest(work: Callable[[], object]) -> float:
    threads, seconds = torch.get_num_threads(), []
    torch.set_num_threads(1)
    try:
        for _ in range(3):
            started = time.thread_time()
            with torch.no_grad():
                work()
            seconds.append(time.thread_time() - started)
    finally:
        torch.set_num_threads(threads)
    return min(seconds)

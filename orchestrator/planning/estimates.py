"""How long the missing work will take: from what has been timed, or else from one layer."""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from evaluators.models.architectures import SHORTEST_LIMIT
from evaluators.models.hardware import cpu_has_bf16
from orchestrator.common.files import write_local
from orchestrator.evaluations.computation import Job
from orchestrator.models.units import NO_MODEL
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.study import Study
from trainers.stages import stage_sizes

COSTS_FILE = "costs.json"
SMOKE_FOLDER = "smoke"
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


class Shape(NamedTuple):
    width: int
    layers: int
    vocabulary: int
    reading_share: float
    """Of the layers, that a prompt's tokens pass through: an encoder-decoder has two stacks."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Shape":
        def first(*names: str) -> int:
            return next((config[name] for name in names if isinstance(config.get(name), int)), 0)

        layers = first("num_hidden_layers", "num_layers", "n_layers", "n_layer", "encoder_layers")
        width = first("hidden_size", "d_model", "dim", "n_embd")
        stacks = 2 if config.get("is_encoder_decoder") else 1
        return cls(width, layers * stacks, first("vocab_size"), 1 / stacks)

    @property
    def weights(self) -> int:
        return self.width * (12 * self.width * self.layers + self.vocabulary)


def example_passes(cell: PlannedCell) -> float:
    training = cell.cell.training
    sizes = stage_sizes(len(cell.dataset.splits["train"]), training)
    seen = sum(
        n * e for n, e in zip(sizes, (training.epochs, training.posterior_epochs), strict=False)
    )
    return seen * cell.cell.method.value.instance.cost() / cell.cell.resources.workers


def training_work(cell: PlannedCell) -> float:
    """In no unit: it only orders the cells, before any has been timed."""
    shape = Shape.of(cell.untrained.model.config)
    tokens = min(cell.untrained.max_length, cell.dataset.splits["train"].mean_words)
    return example_passes(cell) * tokens * max(shape.layers, 1) * max(shape.width, 1) ** 2


@dataclass
class Costs:
    """Totals by the kind of work, each a pair of an amount and its count."""

    training: dict[str, list[float]] = field(default_factory=dict)
    bytes: dict[str, list[float]] = field(default_factory=dict)
    evaluation: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def read(cls, out: Path) -> Self:
        try:
            return cls(**json.loads((out / COSTS_FILE).read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls()

    def save(self, study: Study) -> None:
        with suppress(OSError):
            self.add_cells(study)
            write_local(study.out / COSTS_FILE, json.dumps(asdict(self)) + "\n")

    def add_cells(self, study: Study) -> None:
        self.training, self.bytes = {}, {}
        for cell in study.cells:
            if trained := cell.trained(study.store):
                for kind in _training_kinds(cell):
                    _add(self.training, kind, trained.seconds, example_passes(cell))
                size = sum(trained.files.values())
                _add(self.bytes, _size_kind(cell), size, len(trained.checkpoints))

    def add_evaluation(self, jobs: Sequence[Job], seconds: float) -> None:
        _add(self.evaluation, _evaluation_kind(jobs[0]), seconds, sum(len(j.ids) for j in jobs))


def estimate(study: Study, pending: PendingWork) -> dict[str, Any]:
    """Seconds of one worker, for the cells that something like has been timed for."""
    measured, smoke = Costs.read(study.out), Costs.read(study.out / SMOKE_FOLDER)
    measured.add_cells(study)

    def rate(table: str, kinds: Iterable[str]) -> float | None:
        timed = (getattr(costs, table).get(kind) for kind in kinds for costs in (measured, smoke))
        return next((amount / count for amount, count in filter(None, timed)), None)

    counts = dict.fromkeys(pending.untrained, 1) | study.awaited_runs
    totals = {"training_seconds": 0.0, "evaluation_seconds": 0.0, "bytes": 0.0}
    unknown, shared = set(), set()
    jobs = dict(pending.unevaluated)
    for cell, count in counts.items():
        seconds, size = rate("training", _training_kinds(cell)), rate("bytes", [_size_kind(cell)])
        checkpoints = cell.cell.training.keep_best
        if seconds is None or size is None:
            unknown.add(cell)
        else:
            totals["training_seconds"] += count * seconds * example_passes(cell)
            totals["bytes"] += count * size * checkpoints
        if measured.evaluation or smoke.evaluation:
            jobs[cell] = cell.jobs(cell.untrained)
    for cell, open_jobs in jobs.items():
        repeats = counts[cell] * cell.cell.training.keep_best if cell in counts else 1
        for job in open_jobs:
            seconds = rate("evaluation", [_evaluation_kind(job)])
            if seconds is None:
                unknown.add(cell)
            elif job.target is not NO_MODEL:
                totals["evaluation_seconds"] += repeats * seconds * len(job.open_ids)
            elif job.key not in shared:
                shared.add(job.key)
                totals["evaluation_seconds"] += seconds * len(job.open_ids)
    return {name: round(total) for name, total in totals.items()} | {"untimed_cells": len(unknown)}


def _add(table: dict[str, list[float]], kind: str, amount: float, count: float) -> None:
    before = table.get(kind, [0, 0])
    table[kind] = [before[0] + amount, before[1] + count]


def _size_kind(cell: PlannedCell) -> str:
    lora = cell.cell.training.lora
    return f"{cell.untrained.model.identity} {lora and lora.rank}"


def _training_kinds(cell: PlannedCell) -> list[str]:
    """The closest first: another method's time per pass is the next best guide."""
    setting = f"{_size_kind(cell)} {cell.cell.dataset.display}"
    return [f"{setting} {cell.cell.method.name}", setting]


def _evaluation_kind(job: Job) -> str:
    return f"{job.target.model.identity} {job.part.dataset} {job.evaluation.timed_as}"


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

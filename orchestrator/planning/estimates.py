"""How long the missing work will take: from what has been timed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from orchestrator.common.files import write_local
from orchestrator.evaluations.computation import Job
from orchestrator.models.units import NO_MODEL
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.study import Study
from trainers.stages import stage_sizes

COSTS_FILE = "costs.json"
SMOKE_FOLDER = "smoke"


class Shape(NamedTuple):
    width: int
    layers: int
    vocabulary: int
    reading_share: float
    """Of the layers, that a prompt's tokens pass through: an encoder-decoder has two stacks."""
    inner: int
    """The feed-forward width; half as much again where that has a gate."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Shape":
        def first(*names: str) -> int:
            return next((config[name] for name in names if isinstance(config.get(name), int)), 0)

        layers = first("num_hidden_layers", "num_layers", "n_layers", "n_layer", "encoder_layers")
        width = first("hidden_size", "d_model", "dim", "n_embd")
        stacks = 2 if config.get("is_encoder_decoder") else 1
        inner = first("intermediate_size", "d_ff", "hidden_dim", "encoder_ffn_dim", "n_inner")
        is_gated = (
            "gated" in str(config.get("feed_forward_proj")) or config.get("hidden_act") == "silu"
        )
        inner = (inner or 4 * width) * (3 if is_gated else 2) // 2
        return cls(width, layers * stacks, first("vocab_size"), 1 / stacks, inner)

    @property
    def layer_weights(self) -> int:
        return self.width * (4 * self.width + 2 * self.inner)

    @property
    def weights(self) -> int:
        return self.layer_weights * self.layers + self.width * self.vocabulary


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

"""How long the missing work will take before any of it has been timed.

The tokens that pass through each model are counted, and priced by timing one layer of its size on
this CPU. A GPU is priced by its specification, since timing it would take some of its memory.
"""

import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from evaluators.audit import STILL_STANDING
from evaluators.models.architectures import SHORTEST_LIMIT, is_wide
from evaluators.models.draws import SEARCH_DRAWS
from evaluators.models.hardware import cpu_has_bf16
from evaluators.models.layouts import LayerParts, layout_of
from evaluators.models.packed import Layer, Run
from evaluators.protocols import fields_of
from orchestrator.data.rows import Row, Rows
from orchestrator.evaluations.computation import Job
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.units import NO_MODEL, parts_of
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.estimates import Shape, example_passes
from orchestrator.planning.lengths import token_counts, tokenizer_of
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.study import Study

SAMPLE, TOKENS_PER_WORD = 200, 1.3
UNFUSED = 1.4
"""A model that transformers runs, against the timed layer of its size."""
DECODING = 3
"""A generated token against one in a batch, since each step reads all the weights."""
SECONDS_PER_QUERY = 5e-4
"""What a published search spends on a candidate besides the model."""
PASSES_PER_QUERY = {"encoder": 0.7, "masked_lm": 0.15}
TIMED_TEXTS, TIMED_LENGTH, WIDEST_TIMED, TIMED_WEIGHTS = 8, 32, 768, 4_000_000
FLOPS_PER_MULTIPROCESSOR = {7: 2e11, 8: 2.5e12, 9: 7e12}
"""By a GPU's generation: in bfloat16, and before the eighth in float32."""
GPU_EFFICIENCY, HOST_SECONDS_PER_LAYER = 0.35, 4e-4
"""The share of that rate which a model reaches, and what one call of a layer takes to launch."""


class RoughTime(NamedTuple):
    seconds: float
    device: str


def rough_time(study: Study, pending: PendingWork) -> RoughTime | None:
    """None if a model's size is unknown."""
    awaited = study.awaited_runs
    cells = [*pending.cells, *awaited]
    if not all(Shape.of(_config(cell)).width for cell in cells):
        return None
    has_gpu = torch.cuda.is_available()
    on_gpu = any(has_gpu if (n := cell.cell.resources.gpus) is None else n for cell in cells)
    device, gpu_flops = _card() if on_gpu else ("one core of this CPU", 0)
    clock = Clock(gpu_flops, len(study.cells) / len({cell.dataset for cell in study.cells}))
    total, trained, shared = 0.0, set(), dict[str, tuple[PlannedCell, Job]]()
    for cell in [*pending.untrained, *awaited]:
        own = cell.jobs(cell.untrained)
        shared |= {job.key: (cell, job) for job in own if job.target is NO_MODEL}
        seconds = sum(clock.job(cell, job) for job in own if job.target is not NO_MODEL)
        if cell.training and (cell in awaited or cell.key not in trained):
            seconds += clock.training(cell)
            trained.add(cell.key)
        total += seconds * awaited.get(cell, 1)
    jobs = shared | {
        job.key: (cell, job) for cell, own in pending.unevaluated.items() for job in own
    }
    return RoughTime(total + sum(clock.job(*pair) for pair in jobs.values()), device)


def _card() -> tuple[str, float]:
    if not torch.cuda.is_available():  # it is planned away from where it will run
        return "one A100", 108 * FLOPS_PER_MULTIPROCESSOR[8]
    card = torch.cuda.get_device_properties(0)
    rate = FLOPS_PER_MULTIPROCESSOR[min(max(card.major, 7), 9)]
    return f"one {card.name}", card.multi_processor_count * rate


class Clock:
    def __init__(self, gpu_flops: float, cells_per_dataset: float) -> None:
        self._gpu_rate, self._others = GPU_EFFICIENCY * gpu_flops, cells_per_dataset - 1
        self._tokenizers, self._lengths = cache(tokenizer_of), cache(_lengths)

    def training(self, cell: PlannedCell) -> float:
        config, training = _config(cell), cell.cell.training
        shape, splits = Shape.of(config), cell.dataset.splits
        lengths, written = self._tokens(cell, splits["train"], training.max_target_length)
        is_tight = training.group_by_length or training.packs(cell.task.trainer.name, config)
        read = np.quantile(lengths, 1 - 1 / (training.batch_size + 1))  # a batch's longest
        bf16 = cpu_has_bf16() and training.uses_bf16("cpu", config)
        layers = _layer_passes(shape, lengths.mean() if is_tight else read, written)
        passes = example_passes(cell) * cell.cell.resources.workers
        # A backward pass costs two forward ones, or one where the weights are frozen.
        forwards = passes * (2.2 if training.lora else 3)
        forwards += training.epochs * len(splits["validation"])
        seconds = self._seconds(shape, forwards * layers, forwards / training.batch_size, bf16)
        seconds *= UNFUSED if cell.task.writes else 1
        if training.lora or self._gpu_rate:
            return seconds
        steps = passes / cell.cell.method.value.instance.cost() / training.batch_size
        return seconds + steps * shape.weights * _update_seconds()

    def job(self, cell: PlannedCell, job: Job) -> float:
        evaluation, config = job.evaluation, _config(cell)
        if job.target is NO_MODEL or not evaluation.runs_target:
            return self._paraphrasing(job)
        decoding, shape = cell.cell.scoring.settings.decoding, Shape.of(config)
        lengths, written = self._tokens(cell, job.part.rows, decoding.longest)
        queries = evaluation.usual_queries
        if evaluation.is_late:  # the texts that were found for the other cells
            queries = self._others * (1 if cell.task.writes else STILL_STANDING)
        texts = len(job.open_ids) * (1 if queries is None else queries)
        for defence in job.target.defences if queries is None or evaluation.runs_attacks else ():
            votes = getattr(defence.instance, "votes", 1)
            texts *= min(votes, SEARCH_DRAWS) if evaluation.runs_attacks else votes
        layers = _layer_passes(shape, lengths.mean(), DECODING * decoding.beams * written)
        is_packed = not cell.task.writes and layout_of(config) is not None
        if is_packed:  # of the last layer, only the keys and values are computed for all tokens
            layers *= 1 - 0.8 / shape.layers
        is_screened = is_packed and evaluation.is_screened and is_wide(config)
        bf16 = (job.target.bf16 or is_screened) and cpu_has_bf16()
        calls = texts * (written / decoding.batch_size if written else 1 / 256)
        seconds = self._seconds(shape, texts * layers, calls, bf16, is_packed)
        seconds *= 1 if is_packed else UNFUSED
        if not evaluation.runs_attacks or getattr(evaluation, "lists_texts", False):
            return seconds
        for kind, resource in evaluation.resources:
            if isinstance(resource.source, Pretrained) and kind in PASSES_PER_QUERY:
                own, passes = Shape.of(resource.source.config), texts * PASSES_PER_QUERY[kind]
                layers = passes * _layer_passes(own, lengths.mean(), 0) if own.width else 0
                seconds += layers and self._seconds(own, layers, passes / 256, False, True)
        return seconds + texts * SECONDS_PER_QUERY

    def _paraphrasing(self, job: Job) -> float:
        resource, settings = (
            dict(job.evaluation.resources).get("paraphraser"),
            job.evaluation.described,
        )
        if not (resource and isinstance(resource.source, Pretrained)):
            return 0
        shape, words = Shape.of(resource.source.config), job.part.rows.mean_words
        tokens = TOKENS_PER_WORD * min(words, settings.get("max_words") or words)
        layers = _layer_passes(shape, 0, DECODING * settings.get("beams", 1) * tokens) * UNFUSED
        return self._seconds(shape, len(job.open_ids) * layers, len(job.open_ids), False)

    def _tokens(self, cell: PlannedCell, rows: Rows, most: int | None) -> tuple[np.ndarray, float]:
        """The lengths of some inputs, and the mean length of the outputs."""
        target, model = cell.untrained, _pretrained(cell)
        tokenizer = model and self._tokenizers(model)
        prompt = getattr(getattr(target.model, "entry", None), "prompt", None) or ""
        read = self._lengths(tokenizer, rows, prompt or target.instruction or "", target.max_length)
        if not cell.task.writes:
            return read, 0
        return read, self._lengths(tokenizer, rows, None, most or SHORTEST_LIMIT).mean()

    def _seconds(
        self, shape: Shape, layer_passes: float, calls: float, bf16: bool, is_packed: bool = False
    ) -> float:
        if self._gpu_rate:
            arithmetic = 2 * layer_passes * shape.layer_weights / self._gpu_rate
            return max(arithmetic, calls * shape.layers * HOST_SECONDS_PER_LAYER)
        width = min(shape.width, WIDEST_TIMED)
        timed = shape._replace(width=width, inner=shape.inner * width // shape.width)
        each = _layer_seconds(width, timed.inner, bf16, is_packed)
        return layer_passes * each * shape.layer_weights / timed.layer_weights


def _pretrained(cell: PlannedCell) -> Pretrained | None:
    return next((p for p in parts_of(cell.untrained.model) if isinstance(p, Pretrained)), None)


def _config(cell: PlannedCell) -> Mapping[str, Any]:
    model = _pretrained(cell)
    return (
        model.config if model and not cell.untrained.model.config else cell.untrained.model.config
    )


def _lengths(tokenizer: Any, rows: Rows, prompt: str | None, most: int) -> np.ndarray:
    """Of the texts with the columns that the prompt shows; without one, of the targets."""

    def shown(row: Row, prompt: str) -> str:
        fields = (str(v) for name, v in fields_of(row.text).items() if f"{{{name}}}" in prompt)
        return " ".join([row.joined, *fields, prompt.replace("{text}", "")])

    texts = [row.label if prompt is None else shown(row, prompt) for row in rows.rows[:SAMPLE]]
    if tokenizer:
        counts = token_counts(tokenizer, texts, most)
    else:
        counts = TOKENS_PER_WORD * np.array([len(str(text).split()) + 2 for text in texts])
    return counts.clip(max=most)


def _layer_passes(shape: Shape, read: float, written: float) -> float:
    """Of one token through one layer, for an example. The head counts by its size."""
    head, stack = (
        shape.width * shape.vocabulary / shape.layer_weights,
        shape.reading_share * shape.layers,
    )
    attention = 1 + read * shape.width / shape.layer_weights
    return (read + written) * stack * attention + written * head


@cache
def _layer_seconds(width: int, inner: int, bf16: bool, is_packed: bool) -> float:
    """For one token, on the kernels that the work itself will use."""
    heads, tokens = width // 64 if width % 64 == 0 else 1, TIMED_TEXTS * TIMED_LENGTH
    with torch.random.fork_rng(devices=()):
        layer: Any = nn.TransformerEncoderLayer(width, heads, inner, 0, "gelu", batch_first=True)
        square, states = nn.Linear(width, width), torch.randn(tokens, width)
    work = partial(layer, states.unflatten(0, (TIMED_TEXTS, TIMED_LENGTH)))
    if is_packed:
        own = {"intermediate": layer.linear1, "output": layer.linear2}
        own |= {"attention_norm": layer.norm1, "output_norm": layer.norm2}
        parts = LayerParts(*(own.get(name, square) for name in LayerParts._fields))
        packed = Layer(parts, heads, torch.bfloat16 if bf16 else torch.float32)
        work = partial(packed, states, [Run(TIMED_TEXTS, TIMED_LENGTH, slice(None))], False)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16 and not is_packed):
        return _fastest(work) / tokens


@cache
def _update_seconds() -> float:
    """For one weight: clearing and clipping its gradient, and AdamW's passes over memory."""
    weights, moments = torch.ones(TIMED_WEIGHTS), torch.ones(TIMED_WEIGHTS)
    return 6 * _fastest(lambda: weights.addcmul_(moments, moments)) / TIMED_WEIGHTS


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

"""The one training loop. Methods differ only in the step that it calls."""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import save_file

from trainers.curves import StepCurves
from trainers.errors import TrainingError
from trainers.examples import Example, split_off, training_indices
from trainers.lora import norm_statistics
from trainers.methods.base import Method, Setup, reason_against
from trainers.methods.context import StepContext
from trainers.segments import ModelSegmenter
from trainers.settings import TrainingSettings
from trainers.stepper import Stepper
from trainers.tasks.base import Encoded, Task

LOOP_VERSION = 1
"""Raise it when the same settings start to give other weights."""
TRAIN_LOSS_SAMPLE = 1000


@dataclass(frozen=True)
class TrainingResult:
    checkpoints: list[Path]
    """The kept epochs' folders, best first."""
    seconds: float
    """Time in the method and the optimiser, without loading, validation and saving."""
    loss: float
    """Cross-entropy on clean training examples, without dropout, averaged over the kept epochs."""
    epochs: list[dict[str, float]]
    steps: list[dict[str, float]]
    step_means: dict[str, float]
    warnings: list[str]
    metrics: dict[str, float]
    """The adapters' norms over the kept epochs, and the task's counts of unusual examples."""


def train(
    task: Task,
    method: Method,
    settings: TrainingSettings,
    examples: Sequence[Example],
    validation: Sequence[Example],
    folder: str | Path,
    *,
    seed: int = 0,
    on_step: Callable[[int, int], None] = lambda done, total: None,
) -> TrainingResult:
    """Train, leaving the best epochs in `folder`/epoch-N and `initial.safetensors` beside them."""
    examples = [examples[index] for index in training_indices(examples, settings.max_examples)]
    settings = settings.for_task(task.name)
    setup = Setup(settings, task.model.config.to_dict(), len(examples), task.name)
    if reason := reason_against(method, setup):
        raise TrainingError(f"{method.name} cannot run here: {reason}")
    if (segmenter := method.segmenting_model()) and any(e.cuts is None for e in examples):
        cuts = ModelSegmenter(segmenter, str(task.device)).cuts([str(e.label) for e in examples])
        examples = [e._replace(cuts=own) for e, own in zip(examples, cuts, strict=True)]
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    save_file(task.initial_values, folder / "initial.safetensors")

    stepper = Stepper(task, method, settings, examples, seed)
    sample_size = min(len(validation), TRAIN_LOSS_SAMPLE)
    train_sample = task.encode(split_off(stepper.examples, sample_size, "train loss")[0])
    validation_rows = task.encode(validation)
    curves = StepCurves(stepper.total_steps)
    epochs: list[dict[str, float]] = []
    kept: list[dict[str, float]] = []
    seconds = 0.0

    def checkpoint(record: dict[str, float]) -> Path:
        return folder / f"epoch-{record['epoch']}"

    for epoch in range(1, settings.epochs + 1):
        for rows in stepper.epoch(epoch):
            started = time.perf_counter()
            numbers = stepper.step(rows)
            seconds += time.perf_counter() - started
            curves.add(stepper.steps_done, numbers)
            on_step(stepper.steps_done, stepper.total_steps)
        started = time.perf_counter()
        record = {name: float(x) for name, x in method.after_epoch(stepper.context).items()}
        seconds += time.perf_counter() - started

        record |= _measure(stepper.context, train_sample, "train")
        record |= _measure(stepper.context, validation_rows, "validation")
        record |= norm_statistics(stepper.context.adapters)
        record["epoch"] = epoch
        epochs.append(record)
        kept = sorted([*kept, record], key=lambda r: _rank(r, settings.select))
        dropped = kept.pop() if len(kept) > settings.keep_best else None
        if dropped is not record:
            task.save(checkpoint(record))
            if dropped:
                shutil.rmtree(checkpoint(dropped))

    return TrainingResult(
        checkpoints=[checkpoint(record) for record in kept],
        seconds=seconds,
        loss=fmean(record["train_loss"] for record in kept),
        epochs=epochs,
        steps=curves.points,
        step_means=curves.means(),
        warnings=stepper.context.warnings,
        metrics=task.counts(stepper.rows)
        | {name: fmean(r[name] for r in kept) for name in kept[0] if name.startswith("lora_")},
    )


def _rank(record: dict[str, float], select: str) -> tuple[float, ...]:
    """Smaller is better."""
    accuracy, loss, epoch = (record[k] for k in ("validation_accuracy", "validation_loss", "epoch"))
    return {"accuracy": (-accuracy, loss), "loss": (loss, -epoch), "last": (-epoch,)}[select]


@torch.no_grad()
def _measure(context: StepContext, rows: Sequence[Encoded], split: str) -> dict[str, float]:
    """The mean and spread of the per-example loss, and the accuracy per prediction."""
    losses, correct = [], []
    with context.task.without_dropout():
        for batch in context.micro_batches(sorted(rows, key=lambda row: row["length"])):
            output = context.task.forward(batch)
            losses.append(output.losses)
            hits = output.logits.argmax(-1) == batch.labels[batch.predicted]
            correct.append(batch.per_example(hits.float()))
    spread, mean = (x.item() for x in torch.std_mean(torch.cat(losses), correction=0))
    if not math.isfinite(mean):
        raise TrainingError(
            f"Training diverged: the {split} loss is {mean} after epoch {context.epoch}. "
            "Lower training.learning_rate or the method's strength."
        )
    return {
        f"{split}_loss": mean,
        f"{split}_loss_std": spread,
        f"{split}_accuracy": torch.cat(correct).double().mean().item(),
    }

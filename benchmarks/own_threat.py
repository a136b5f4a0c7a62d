"""Whether a study's defences did what they train for: resist a push on the word embeddings.

A defence that gains nothing on text, but does here, works and does not carry over. Every cell gets
the same push on the validation split: ±ε on each entry, by the sign of the loss's gradient.
"""

import argparse
from collections import defaultdict
from statistics import fmean

import torch

from benchmarks.common import set_up, show
from orchestrator.models.loading import LoadedTargets
from orchestrator.planning.cells import PlannedCell
from orchestrator.planning.names import method_names
from orchestrator.planning.record import recorded_study
from orchestrator.report.tables.metrics import mean_and_spread
from orchestrator.store.store import Store
from trainers import ClassificationTask, Decoding, Example, SummarisationTask, Task
from trainers.methods.s2r2 import segment_loss, segment_vectors
from trainers.settings import CLASSIFICATION
from trainers.tasks.base import Batch

BATCH_SIZE = 8


def trained_task(cell: PlannedCell, store: Store) -> Task:
    target, models = cell.targets(cell.trained(store))[0], LoadedTargets(store, "cpu")
    if target.task == CLASSIFICATION:
        loaded = models.victim(target).classifier
        model, tokenizer = (getattr(loaded, part) for part in ("model", "tokenizer"))
        return ClassificationTask(model, tokenizer, target.max_length, set(), False)
    own = models.summariser(target, Decoding())
    settings = cell.cell.training
    return SummarisationTask(own.model, own.prompter.tokenizer, settings, set(), target.bf16)


def pushed(task: Task, batch: Batch, radius: float) -> dict[str, torch.Tensor]:
    """Each measure, per example."""
    width = task.word_embeddings.weight.shape[1]
    delta = torch.zeros(*batch.mask.shape, width, requires_grad=True)
    clean = task.forward(batch, delta)
    (gradient,) = torch.autograd.grad(clean.losses.sum(), delta)
    with torch.no_grad():
        other = task.forward(batch, radius * gradient.sign() * batch.mask[..., None])
        found = {"loss": clean.losses, "its rise": other.losses - clean.losses}
        if task.name == CLASSIFICATION:
            found["predictions flipped"] = clean.logits.argmax(1) != other.logits.argmax(1)
        else:
            vectors = (segment_vectors(batch, output) for output in (clean, other))
            found["segment loss"] = segment_loss(next(vectors), next(vectors))[0]
    return found


def measured(cell: PlannedCell, store: Store, epsilon: float, count: int) -> dict[str, float]:
    task, labels = trained_task(cell, store), cell.untrained.labels
    rows = cell.dataset.splits["validation"].rows[:count]
    examples = [Example(r.text, labels.index(r.label) if labels else r.label) for r in rows]
    encoded = sorted(task.encode(examples), key=lambda row: row["length"])
    radius = epsilon * task.word_embeddings.weight.float().square().mean().sqrt().item()
    values: dict[str, list[float]] = defaultdict(list)
    for start in range(0, len(encoded), BATCH_SIZE):
        batch = task.collate(encoded[start : start + BATCH_SIZE])
        for name, own in pushed(task, batch, radius).items():
            values[name] += own.tolist()
    return {name: fmean(own) for name, own in values.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="the output folder of a finished study")
    parser.add_argument("--epsilon", type=float, default=0.05, help="of the embeddings' RMS")
    parser.add_argument("--examples", type=int, default=1000)
    options = parser.parse_args()
    set_up()
    study = recorded_study(options.out, None)
    by_method = defaultdict(list)
    for cell, name in method_names(study.cells).items():
        if cell.cell.trains:
            by_method[name].append(measured(cell, study.store, options.epsilon, options.examples))
    measures = list(next(iter(by_method.values()))[0])
    table = [
        [name, *(mean_and_spread([seed[m] for seed in seeds], digits=3) for m in measures)]
        for name, seeds in by_method.items()
    ]
    show("Mean ± standard deviation over the seeds", ["method", *measures], table)


if __name__ == "__main__":
    main()

"""A study of equal cells on two cores, on one, and as the same work in two plain processes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import show
from benchmarks.studies import COMMAND, cost_of, write_grid

MODEL = "google/bert_uncased_L-2_H-128_A-2"
TRAINING = {
    "epochs": 2,
    "learning_rate": 5e-4,
    "batch_size": 32,
    "max_length": 64,
    "max_examples": 5500,
}


def plain_process(dataset_name: str, seeds: list[int]) -> None:
    """What a careful script would do: train, save, reload and classify the test split."""
    import torch

    from evaluators import Example as TestExample
    from evaluators import classify
    from orchestrator.common.pins import Pins
    from orchestrator.data.dataset import load_dataset
    from orchestrator.grid.schema import DatasetEntry, ModelEntry
    from orchestrator.models.pretrained import find_pretrained
    from trainers import ClassificationTask, Classifier, Example, TrainingSettings, train
    from trainers.methods import FineTune

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        pins, settings = Pins(Path(folder)), TrainingSettings.model_validate(TRAINING)
        data = load_dataset(DatasetEntry(name=dataset_name), Path, pins)
        found = find_pretrained(
            ModelEntry(path=MODEL), Path, pins, naming=lambda model: model.source
        )
        model, code = found.folder(), data.labels.index
        examples, validation = (
            [Example(row.text, code(row.label)) for row in rows.rows]
            for rows in (data.splits["train"], data.splits["validation"])
        )
        test = [TestExample(row.id, row.text, code(row.label)) for row in data.splits["test"].rows]
        for seed in seeds:
            task = ClassificationTask.load(model, data.labels, settings, seed=seed)
            own = Path(folder, str(seed))
            result = train(task, FineTune(), settings, examples, validation, own, seed=seed)
            classify(Classifier.load(result.checkpoints[0], max_length=settings.max_length), test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="movie_reviews")
    parser.add_argument("--cells", type=int, default=8)
    parser.add_argument("--skip-one-core", action="store_true")
    parser.add_argument("--plain", type=int, nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain:
        return plain_process(options.dataset, options.plain)

    cores, seeds = sorted(os.sched_getaffinity(0))[:2], list(range(options.cells))
    grid = {"models": [MODEL], "datasets": [options.dataset], "methods": ["finetune"]}
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        path = write_grid(Path(folder), grid | {"seeds": seeds, "training": TRAINING})
        for count in (2,) if options.skip_one_core else (1, 2):
            os.sched_setaffinity(0, cores[:count])
            seconds[f"the command, {count} core(s)"] = cost_of(
                COMMAND, "run", path, "--out", f"{folder}/{count}"
            ).seconds
    started = time.perf_counter()
    own = [
        sys.executable,
        "-m",
        "benchmarks.study_overhead",
        "--dataset",
        options.dataset,
        "--plain",
    ]
    halves = [
        subprocess.Popen([*own, *map(str, seeds[n::2])], stderr=subprocess.DEVNULL) for n in (0, 1)
    ]
    if any([half.wait() for half in halves]):  # noqa: C419, so that both are waited for
        raise SystemExit("A plain process failed.")
    seconds["two plain processes"] = time.perf_counter() - started
    ours = seconds["the command, 2 core(s)"]
    rows = [[name, f"{own:.0f}", f"{own / ours:.2f}"] for name, own in seconds.items()]
    return show(f"{options.cells} equal cells", ["run", "seconds", "÷ the command on two"], rows)


if __name__ == "__main__":
    main()

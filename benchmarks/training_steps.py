"""Each method's step against a plain step, and the plain step against transformers' Trainer."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Any

import torch
from torch.profiler import profile

from benchmarks.common import TINY_BERT, preset_sample, set_up, show, timed
from trainers import ClassificationTask, Example, Method, TrainingSettings, methods
from trainers.stepper import Stepper

# With the method's count of passes, in plain steps. A second backward pass counts two thirds.
METHODS: list[tuple[str, Method, float]] = [
    ("finetune", methods.FineTune(), 1),
    ("label_smoothing", methods.LabelSmoothing(), 1),
    ("flooding_x, flooded", methods.FloodingX(level=10), 1),
    ("tavat", methods.TAVAT(), 2),
    ("infobert", methods.InfoBERT(), 5),
    ("freelb", methods.FreeLB(), 5),
    ("pgd", methods.PGD(), 6),
    ("freelb++", methods.FreeLBPlusPlus(), 30),
    ("dsrm, plain", methods.DSRM(epsilon=0), 1),
    ("dsrm, reweighted", methods.DSRM(epsilon=10), 4.5),
]


class Bench:
    def __init__(self, model: str, batch_size: int, steps: int, packing: bool = False) -> None:
        self.model = model
        self.settings = TrainingSettings(batch_size=batch_size, precision="fp32", packing=packing)
        self.examples = [Example(e.text, e.label) for e in preset_sample("sst2", "train", 2000)]
        self.plain = self.stepper(methods.FineTune())
        self.batches = list(self.plain.epoch(1))[: steps + 1]

    def stepper(self, method: Method) -> Stepper:
        task = ClassificationTask.load(self.model, ("negative", "positive"), self.settings)
        return Stepper(task, method, self.settings, self.examples)

    def against_plain(self, method: Method) -> float:
        """The two take turns on each batch, so that other load on the machine hits both alike."""
        stepper = self.stepper(method)
        return median(
            [
                timed(partial(stepper.step, rows))[1] / timed(partial(self.plain.step, rows))[1]
                for rows in self.batches
            ][1:]
        )

    def trainer_against_plain(self) -> float:
        from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

        task, bench, ratios = self.stepper(methods.FineTune()).task, self, []

        def collate(rows: Sequence[Any]) -> dict[str, torch.Tensor]:
            batch = task.collate(rows)
            return {**batch.inputs, "labels": batch.labels}

        class OnTheSameBatches(Trainer):
            def get_train_dataloader(self) -> Any:
                batches: Any = bench.batches
                return torch.utils.data.DataLoader(batches, batch_size=None, collate_fn=collate)

        class TakeTurns(TrainerCallback):
            resumed = 0.0

            def on_step_end(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
                theirs = time.perf_counter() - self.resumed
                _, ours = timed(partial(bench.plain.step, bench.batches[state.global_step - 1]))
                ratios.append(theirs / ours)
                self.resumed = time.perf_counter()

        with tempfile.TemporaryDirectory() as folder:
            quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "use_cpu": True}
            arguments = TrainingArguments(folder, num_train_epochs=1, weight_decay=0.01, **quiet)
            trainer = OnTheSameBatches(
                task.model, arguments, train_dataset=[], callbacks=[TakeTurns()]
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train()
        return median(ratios[1:])

    def peak_megabytes(self, method: Method) -> float:
        """The most that torch's allocator holds during one step, above what it held before."""
        stepper = self.stepper(method)
        stepper.step(self.batches[0])
        stepper.optimiser.zero_grad()
        with profile(profile_memory=True) as profiler:
            stepper.step(self.batches[0])
        recorded: Any = profiler.profiler
        changes = [e for e in recorded.kineto_results.events() if e.name() == "[memory]"]
        held = torch.tensor([e.nbytes() for e in sorted(changes, key=lambda e: e.start_ns())])
        return held.cumsum(0).max().item() / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=TINY_BERT)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--only", nargs="+", help="time only these methods")
    options = parser.parse_args()
    set_up()
    bench = Bench(options.model, options.batch_size, options.steps)

    rows = [["Trainer", f"{bench.trainer_against_plain():.2f}", "1"]]
    for name, method, passes in METHODS:
        if not options.only or method.name in options.only:
            rows.append([name, f"{bench.against_plain(method):.2f}", f"{passes:g}"])
    show(f"{options.model}: median step", ["method", "÷ plain step", "passes"], rows)

    if not options.only:
        ascending = (methods.PGD, methods.FreeLB, methods.TAVAT, methods.InfoBERT)
        rows = [
            [method.name, *(f"{bench.peak_megabytes(method(steps=k)):.0f}" for k in (2, 4, 8))]
            for method in ascending
        ]
        show("Peak memory of a step, MiB", ["method", "2 steps", "4 steps", "8 steps"], rows)


if __name__ == "__main__":
    main()

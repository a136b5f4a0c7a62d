"""The first thing to run on a GPU: every method against the CPU, then speed at BERT-base's size.

It needs torch, transformers, peft and pydantic, and neither this package's installation nor a
network. The models have random weights.
"""

import argparse
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from trainers import ClassificationTask, Example, Method, TrainingSettings, methods
from trainers.stepper import Stepper
from trainers.testing import devices, toy_model
from trainers.testing.toys import FILLERS, LABELS

TIMED = (methods.FineTune(), methods.FreeLB(), methods.DSRM(epsilon=10), methods.SMART())
MAX_WORDS = 62


class Check:
    def __init__(self, folder: str, device: str, steps: int, **size: int) -> None:
        self.folder, self.device, self.steps = folder, device, steps
        transformers.BertModel(transformers.BertConfig(**size)).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(toy_model("bert")).save_pretrained(folder)
        self.settings = TrainingSettings(batch_size=32)
        draw, count = random.Random(0), self.settings.batch_size * (steps + 2)
        texts = (draw.choices(FILLERS, k=draw.randint(4, MAX_WORDS)) for _ in range(count))
        self.examples = [Example(" ".join(words), len(words) % 3) for words in texts]
        self.plain = self.stepper(methods.FineTune())
        self.batches = list(self.plain.epoch(1))

    def stepper(self, method: Method, capture: bool = False, packing: bool = True) -> Stepper:
        settings = self.settings.model_copy(update={"capture": capture, "packing": packing})
        task = ClassificationTask.load(self.folder, LABELS, settings, device=self.device)
        return Stepper(task, method, settings, self.examples)

    def clock(self) -> float:
        torch.cuda.synchronize()
        return time.perf_counter()

    def seconds(self, work: Callable[[], object]) -> float:
        started = self.clock()
        work()
        return self.clock() - started

    def epoch(self, stepper: Stepper) -> None:
        for number, rows in enumerate(self.batches, 1):
            stepper.advance(rows)
            if number % stepper.context.steps_per_read == 0 or number == len(self.batches):
                stepper.read()

    def step_seconds(self, stepper: Stepper) -> float:
        for _ in range(2):  # each shape is captured in the first, and checked in the second
            self.epoch(stepper)
        return self.seconds(partial(self.epoch, stepper)) / len(self.batches)

    def steps_of(self, method: Method, capture: bool) -> str:
        torch.cuda.reset_peak_memory_stats()
        stepper = self.stepper(method, capture)
        own, peak = self.step_seconds(stepper), torch.cuda.max_memory_reserved() / 2**30
        busy = devices.busy_share(partial(self.epoch, stepper))
        if stepper.context.warnings:
            raise devices.DeviceFault(stepper.context.warnings[0])
        return f"{1000 * own:.1f} ms, {peak:.1f} GiB, the GPU busy {busy:.0%} of the time"

    def against_trainer(self) -> str:
        task, check, ends = (
            self.stepper(methods.FineTune(), packing=False).task,
            self,
            list[float](),
        )

        def collate(rows: Any) -> dict[str, torch.Tensor]:
            batch = task.collate(rows)
            return {**batch.inputs, "labels": batch.labels}

        class OnTheSameBatches(transformers.Trainer):
            def get_train_dataloader(self) -> Any:
                batches: Any = check.batches
                return torch.utils.data.DataLoader(batches, batch_size=None, collate_fn=collate)

        class Timer(transformers.TrainerCallback):
            def on_step_end(self, *_: Any, **__: Any) -> None:
                is_timed = len(ends) in (1, len(check.batches) - 1)  # it need not wait otherwise
                ends.append(check.clock() if is_timed else 0)

        quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True}
        arguments = transformers.TrainingArguments(
            self.folder, num_train_epochs=1, weight_decay=0.01, bf16=task.bf16, **quiet
        )
        trainer = OnTheSameBatches(task.model, arguments, train_dataset=[], callbacks=[Timer()])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        theirs = (ends[-1] - ends[1]) / (len(ends) - 2)
        ours = self.step_seconds(self.plain)
        return f"{1000 * ours:.1f} ms, {ours / theirs:.2f} of Trainer's step"

    @torch.no_grad()
    def packed_pass(self) -> str:
        """Against transformers at its best: batches of like length, in float32 as well."""
        from evaluators.models.layouts import frozen_layout_of
        from evaluators.models.packed import PackedEncoder, Tokens

        task = self.stepper(methods.FineTune(), packing=False).task
        rows = sorted(self.plain.rows, key=lambda row: row["length"])
        texts, layout = [Tokens.of(row["tokens"]) for row in rows], frozen_layout_of(task.model)
        assert layout is not None
        encoder = PackedEncoder(task.model, layout)

        def plain() -> torch.Tensor:
            batches = (task.collate(rows[i : i + 128]) for i in range(0, len(rows), 128))
            return torch.cat([task.model.bert(**batch.inputs)[0][:, 0] for batch in batches])

        with task.without_dropout():
            torch.testing.assert_close(
                encoder.first_states(texts).cpu(), plain().cpu(), rtol=1e-3, atol=1e-3
            )
            ours, theirs = (
                min(self.seconds(work) for _ in range(3))
                for work in (partial(encoder.first_states, texts), plain)
            )
        return f"{len(rows) / ours:.0f} texts a second, {theirs / ours:.2f} times transformers'"


def attempt(name: str, work: Callable[[], object]) -> bool:
    try:
        print(f"ok      {name}: {work() or 'as on the CPU'}", flush=True)
    except ModuleNotFoundError as error:
        print(f"not run {name}: it needs {error.name}", flush=True)
    except Exception:
        print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
        return False
    return True


def run(steps: int, **size: int) -> bool:
    """Whether all passed. `size` changes BERT-base's configuration."""
    passed = [
        attempt(method.name, partial(devices.describe_method, method)) for method in devices.TRIED
    ]
    passed.append(attempt("dropout and resuming", devices.check_dropout_and_resuming))
    passed.append(attempt("generation", devices.check_generation))
    passed.append(attempt("one seed", devices.check_repeatable))
    with tempfile.TemporaryDirectory() as folder:
        check = Check(folder, "cuda", steps, **size)
        passed.append(attempt("a plain step", check.against_trainer))
        for method in TIMED:
            for name, capture in (("a step", False), ("a captured step", True)):
                work = partial(check.steps_of, method, capture)
                passed.append(attempt(f"{name} of {method.name}", work))
        passed.append(attempt("the attacks' forward pass", check.packed_pass))
    return all(passed)


def main(**size: int) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30, help="timed steps of each kind")
    steps = parser.parse_args().steps
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU, so nothing was checked.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", end=", ")
    print(f"transformers {transformers.__version__}")
    sys.exit(not run(steps, **size))


if __name__ == "__main__":
    main()

"""A training step without padding, against the padded step and transformers' Trainer.

All get the same batches of SST-2 and take turns on each. Times are CPU seconds of one thread.
"""

import argparse
from functools import partial
from typing import Any

import torch

from benchmarks.common import cpu_seconds, preset_sample, set_up, show
from benchmarks.training_steps import Bench
from evaluators.models.hardware import cpu_has_bf16
from trainers import ClassificationTask, Example, Method, TrainingSettings, methods
from trainers.stepper import Stepper

TIMED: dict[str, Method] = {"finetune": methods.FineTune(), "freelb": methods.FreeLB(steps=2)}
TIMED |= {"dsrm": methods.DSRM(epsilon=10)}


def peak_rate(width: int, dtype: torch.dtype) -> float:
    """Operations a second in a product of a feed-forward layer's size."""
    rows, weight = torch.randn(800, width).to(dtype), torch.randn(4 * width, width).to(dtype)
    return 2 * 800 * weight.numel() / min(cpu_seconds(lambda: rows @ weight.T) for _ in range(5))


def needed_operations(config: Any, rows: list[Any]) -> float:
    """In the linear layers, forward and backward, with only keys and values in the last layer."""
    tokens, width = sum(row["length"] for row in rows), config.hidden_size
    layer = 4 * width**2 + 2 * width * config.intermediate_size
    last = 2 * width**2 * tokens + (layer - 2 * width**2) * len(rows)
    return 6 * ((config.num_hidden_layers - 1) * layer * tokens + last)


def compare(model: str, method: Method, steps: int) -> list[str]:
    examples = [Example(e.text, e.label) for e in preset_sample("sst2", "train", 2000)]

    def stepper(**choices: Any) -> Stepper:
        settings = TrainingSettings(batch_size=32, **choices)
        task = ClassificationTask.load(model, ("negative", "positive"), settings)
        return Stepper(task, method, settings, examples)

    padded, default = stepper(packing=False, precision="fp32"), stepper()
    batches = list(padded.epoch(1))[: steps + 1]
    times = [[cpu_seconds(partial(s.step, rows)) for s in (padded, default)] for rows in batches]
    before, after = map(sum, zip(*times[1:], strict=True))
    config, dtype = (
        default.task.model.config,
        torch.bfloat16 if default.task.bf16 else torch.float32,
    )
    rate = sum(needed_operations(config, rows) for rows in batches[1:]) / after
    share = (
        f"{rate / peak_rate(config.hidden_size, dtype):.0%}" if method.name == "finetune" else ""
    )
    seconds = [f"{total / steps:.2f}" for total in (before, after)]
    return [method.name, *seconds, f"{before / after:.2f}", share]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--methods", nargs="+", default=list(TIMED), choices=list(TIMED))
    parser.add_argument("--steps", type=int, default=8)
    options = parser.parse_args()
    set_up()
    rows = [compare(options.model, TIMED[name], options.steps) for name in options.methods]
    header = ["method", "padded fp32, s", "default, s", "faster", "of the peak rate"]
    show(f"{options.model}, on a CPU {'with' if cpu_has_bf16() else 'without'} bf16", header, rows)
    ratio = Bench(options.model, 32, options.steps, packing=True).trainer_against_plain()
    print(f"In float32, Trainer's step takes {ratio:.2f} times as long as the packed one.")


if __name__ == "__main__":
    main()

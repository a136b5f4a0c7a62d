"""Methods and attacks that go wrong, for grids to name under `plugins`."""

import sys
from pathlib import Path

import torch

from evaluators.attacks import DeepWordBug
from trainers.methods import FineTune


class Faulty(FineTune):
    name = "faulty"

    def step(self, batches, context):
        print("last words")
        raise ValueError("no good")


class Unbuildable(DeepWordBug):
    name = "unbuildable"

    def recipe(self, toolkit):
        raise KeyError("no such part")


class Fragile(DeepWordBug):
    """Crashes on one text while a marker file exists."""

    name = "fragile"

    text: str
    marker: str

    def recipe(self, toolkit):
        from textattack.search_methods import GreedyWordSwapWIR

        attack = self

        class Search(GreedyWordSwapWIR):
            def perform_search(self, initial):
                if initial.attacked_text.text == attack.text and Path(attack.marker).exists():
                    raise KeyboardInterrupt  # nothing between here and the pool catches it
                return super().perform_search(initial)

        return super().recipe(toolkit)._replace(search=Search())


class Exits(FineTune):
    name = "exits"

    def step(self, batches, context):
        sys.exit("no licence found")


def meddle():
    torch.set_default_dtype(torch.float64)
    torch.set_grad_enabled(False)
    torch.use_deterministic_algorithms(True)
    torch.set_float32_matmul_precision("medium")
    torch.set_num_threads(3)
    torch.set_autocast_enabled("cpu", True)


class Meddles(FineTune):
    """Changes torch's global settings, and fails before it can change them back."""

    name = "meddles"

    def step(self, batches, context):
        meddle()
        raise ValueError("meddled")


class MeddlingAttack(DeepWordBug):
    name = "meddling_attack"

    def recipe(self, toolkit):
        meddle()
        sys.exit(3)


class Counts(FineTune):
    """Keeps state on itself, and stops in the debugger at its first step."""

    name = "counts"
    _steps: int = 0

    def step(self, batches, context):
        self._steps += 1
        if self._steps == 1:
            breakpoint()
        return super().step(batches, context)


class Pauses(DeepWordBug):
    name = "pauses"

    def recipe(self, toolkit):
        breakpoint()
        return super().recipe(toolkit)

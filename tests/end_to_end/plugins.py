"""Methods and attacks that go wrong, for grids to name under `plugins`."""

import os
from pathlib import Path

from evaluators.attacks import DeepWordBug
from trainers.methods import FineTune


class Faulty(FineTune):
    name = "faulty"

    def step(self, batches, context):
        print("last words")
        raise ValueError("no good")


class KilledOnce(FineTune):
    name = "killed_once"

    marker: str

    def step(self, batches, context):
        if not Path(self.marker).exists():
            Path(self.marker).touch()
            os._exit(9)
        return super().step(batches, context)


class Unbuildable(DeepWordBug):
    name = "unbuildable"

    def recipe(self, toolkit):
        raise KeyError("no such part")


class Fragile(DeepWordBug):
    """Ends its process on one text while a marker file exists."""

    name = "fragile"

    text: str
    marker: str

    def recipe(self, toolkit):
        from textattack.search_methods import GreedyWordSwapWIR

        attack = self

        class Search(GreedyWordSwapWIR):
            def perform_search(self, initial):
                if initial.attacked_text.text == attack.text and Path(attack.marker).exists():
                    os._exit(9)
                return super().perform_search(initial)

        return super().recipe(toolkit)._replace(search=Search())

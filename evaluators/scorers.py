"""How generated text is scored against its reference."""

from abc import abstractmethod
from typing import ClassVar

from evaluators.metrics.summarisation import rouge
from evaluators.settings import NamedSettings


class Scorer(NamedSettings):
    """A scorer has a `name`, which is that of its metric, and `score`."""

    label: ClassVar[str] = ""
    """What the tables call it, if not its name."""

    @abstractmethod
    def score(self, output: str, reference: str) -> float:
        """From 0 to 1, where higher is better."""


class RougeL(Scorer):
    """The F1 of the longest common subsequence of words."""

    name = "rouge_l"
    label = "ROUGE-L"

    def score(self, output: str, reference: str) -> float:
        return rouge(reference, output)["rouge_l"]


SCORERS: dict[str, type[Scorer]] = {scorer.name: scorer for scorer in (RougeL,)}
"""Each built-in scorer's class, by the name that a dataset's `score` gives it."""

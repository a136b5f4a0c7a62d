"""The interface of a user's own evaluation: some numbers for each example."""

import math
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from evaluators.models.victim import Victim
from evaluators.protocols import Example, Gives, Record
from evaluators.settings import NamedSettings


@dataclass(frozen=True)
class Metric:
    """How a number is named, ranked and printed."""

    label: str
    better: Literal["higher", "lower"] | None = None
    """With a direction, methods are compared on it and a search may aim at it."""
    format: str = ".1%"
    """`.1%` prints per cent with one decimal, and `.3f` a plain number with three."""

    def __post_init__(self) -> None:
        if self.better not in ("higher", "lower", None):
            raise ValueError(f"`better` is 'higher', 'lower' or None, not {self.better!r}")
        if not re.fullmatch(r"\.\d[%f]", self.format):
            raise ValueError(f"`format` is like '.1%' or '.3f', not {self.format!r}")

    @property
    def scale(self) -> int:
        return 100 if self.format.endswith("%") else 1

    @property
    def digits(self) -> int:
        return int(self.format[1])


class Evaluation(NamedSettings):
    """An evaluation is its settings, declared as pydantic fields, its `metrics`, and `measure`.

    A study reports each metric's mean over the sampled examples of a classification dataset.
    """

    metrics: ClassVar[dict[str, Metric]] = {}
    needs: ClassVar[Gives] = "scores"
    """What the victim must give: `gradients`, `scores` or only `labels`."""

    @abstractmethod
    def measure(self, victim: Victim, example: Example) -> Mapping[str, float]:
        """A finite number for each metric. All randomness must be seeded by `example.id`."""


def measured(evaluation: Evaluation, victim: Victim, example: Example) -> Record:
    """The example's record, once its values have been checked against the declared metrics."""
    values = evaluation.measure(victim.for_example(example), example)
    if not isinstance(values, Mapping) or values.keys() != evaluation.metrics.keys():
        raise ValueError(
            f"{evaluation.name}.measure must return a dict with the keys of its `metrics`, "
            f"{list(evaluation.metrics)}, and it returned {values!r:.200}."
        )
    numbers = {name: float(value) for name, value in values.items()}
    if not all(map(math.isfinite, numbers.values())):
        raise ValueError(f"{evaluation.name}.measure must return finite numbers, not {numbers}.")
    return {"id": example.id, "values": numbers}

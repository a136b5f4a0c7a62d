"""How small a gain a study can detect, and what a smaller one would take."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from orchestrator.planning.cells import PlannedCell

ALPHA, POWER = 0.05, 0.8
SEEDS_TO_REMOVE_INTERPLAY = 3
"""With two seeds the test is already at its nominal size while the interplay is counted twice."""


class Noise(NamedTuple):
    """The variances behind a difference of two methods, each summed over both.

    With S seeds and n examples, the difference has the variance
    seeds / S + examples / n + interplay / (S n).
    """

    seeds: float
    examples: float
    interplay: float

    def detectable(self, seeds: int, examples: int, comparisons: int = 1) -> float:
        """The gain that the test finds with probability `POWER`, beside so many comparisons."""
        from scipy.special import stdtrit

        both = self.interplay / (seeds * examples)
        by_examples, by_seeds = self.examples / examples + both, self.seeds / seeds + both
        total = by_examples + by_seeds
        variance = total - (both if seeds >= SEEDS_TO_REMOVE_INTERPLAY else 0)
        squares = by_examples**2 / max(1, examples - 1) + by_seeds**2 / max(1, 2 * seeds - 2)
        freedom = variance * total / squares
        quantiles = stdtrit(freedom, [1 - ALPHA / 2 / comparisons, POWER])
        return float(sum(quantiles)) * math.sqrt(variance)


def detectable_gains(cells: Sequence[PlannedCell]) -> Iterator[dict[str, Any]]:
    """For each table that will compare something. With one seed, `gain` is None."""
    tables: dict[tuple[str, str], dict[object, list[PlannedCell]]] = defaultdict(dict)
    for planned in cells:
        cell = planned.cell
        for model in [cell.model.display, *([] if cell.trains else ["checkpoints"])]:
            rows = tables[cell.dataset.display, model]
            rows.setdefault(cell.apart_from_seed, []).append(planned)
    for (dataset, model), rows in tables.items():
        firsts = [seeds[0] for seeds in rows.values()]
        is_repeat = model == "checkpoints" and len({first.cell.model for first in firsts}) == 1
        if len(rows) < 2 or is_repeat:
            continue
        examples = min(
            len(first.evaluations[max(first.evaluations, key=lambda e: e.verdict_priority)])
            for first in firsts
        )
        seeds = min((len(row) for row in rows.values() if row[0].cell.trains), default=None)
        noise = Noise(*firsts[0].task.noise)
        if seeds is None:  # nothing averages out between two fixed models
            noise = Noise(0, noise.examples + noise.interplay, 0)
        gain = None if seeds == 1 else noise.detectable(seeds or 1, examples, len(rows) - 1)
        sizes = {"seeds": seeds, "examples": examples, "comparisons": len(rows) - 1}
        yield {"dataset": dataset, "model": model, **sizes, "gain": gain and min(1, gain)}

"""Training curves, thinned to a fixed number of points."""

import math
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

POINTS = 200


class StepCurves:
    """Each point is the mean of a number over the steps that logged it since the last point."""

    def __init__(self, total_steps: int) -> None:
        self.points: list[dict[str, float]] = []
        self.total_steps = total_steps
        self._window = math.ceil(total_steps / POINTS)
        self._recent: dict[str, list[float]] = defaultdict(list)
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._epoch: dict[str, list[float]] = {}
        """Each number's sum and count since the epoch began."""

    def add(self, step: int, numbers: Mapping[str, float]) -> None:
        for name, value in numbers.items():
            self._recent[name].append(value)
            self._sums[name] += value
            self._counts[name] += 1
            total, count = self._epoch.get(name, (0.0, 0))
            self._epoch[name] = [total + value, count + 1]
        if step % self._window == 0 or step == self.total_steps:
            means = {name: fmean(values) for name, values in self._recent.items()}
            self.points.append({**means, "step": step})
            self._recent.clear()

    def end_epoch(self) -> dict[str, float]:
        """Each number's mean over the epoch's steps that logged it."""
        means = {name: total / count for name, (total, count) in self._epoch.items()}
        self._epoch = {}
        return means

    def state(self) -> dict[str, Any]:
        tallies = [dict(tally) for tally in (self._recent, self._sums, self._counts)]
        return {"points": self.points, "tallies": tallies, "epoch": self._epoch}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.points = state["points"]
        self._epoch = state.get("epoch", {})
        recent, sums, counts = state["tallies"]
        self._recent.update(recent)
        self._sums.update(sums)
        self._counts.update(counts)

    def means(self) -> dict[str, float]:
        return {name: total / self._counts[name] for name, total in self._sums.items()}

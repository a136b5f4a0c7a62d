"""The size and power of the verdict's test, by seeded simulation.

python -m benchmarks.verdict
"""

import argparse
from collections.abc import Iterator

import numpy as np
from rich.console import Console

from orchestrator.report.formats.text import print_table
from orchestrator.report.tables.table import Table
from orchestrator.results.statistics import ALPHA, Sample, _combined, against_first, difference

# Seeds, examples, and the deviations of a seed's and of a method's effect on the log-odds.
REGIMES = (
    (3, 150, 0.1, 0.3),
    (3, 1000, 0.05, 0.3),
    (3, 500, 0.15, 0.0),
    (3, 300, 1.0, 0.0),
    (3, 200, 0.0, 1.0),
    (2, 300, 0.2, 0.0),
    (5, 200, 0.2, 0.3),
)
FIVE_POINTS = 0.285
"""On the log-odds, from an accuracy of 50%."""


def simulated(
    random: np.random.Generator,
    methods: int,
    seeds: int,
    examples: int,
    seed_noise: float,
    method_noise: float,
    gain: float = 0.0,
) -> Iterator[Sample]:
    """Examples differ in difficulty, and in which methods they suit. The first method gains."""
    difficulty = random.normal(0, 1.5, examples)
    for method in range(methods):
        ease = difficulty + method_noise * random.normal(size=examples) + gain * (method == 0)
        ease = ease + random.normal(0, seed_noise, (seeds, 1))
        yield Sample((random.logistic(size=(seeds, examples)) < ease).astype(float))


def rejections(regime: tuple[int, int, float, float], gain: float, runs: int) -> list[float]:
    """Of the test, and of the same test with the interplay counted twice."""
    random, p_values = np.random.default_rng(0), []
    for _ in range(runs):
        first, second = simulated(random, 2, *regime, gain)
        terms = [first.seed_term, second.seed_term]
        twice = _combined(first.per_example - second.per_example, [first, second], terms)
        p_values.append([difference(first, second).p, twice.p])
    return list((np.array(p_values) < ALPHA).mean(0))


def false_winners(regime: tuple[int, int, float, float], runs: int) -> float:
    """How often the highest of eight equal methods is separated from any other."""
    random = np.random.default_rng(0)
    studies = (sorted(simulated(random, 8, *regime), key=lambda s: -s.mean) for _ in range(runs))
    return sum(min(against_first(samples)) < ALPHA for samples in studies) / runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    runs = parser.parse_args().runs
    rows = []
    for regime in REGIMES:
        shares = [*rejections(regime, 0, runs), *rejections(regime, FIVE_POINTS, runs)]
        shares.append(false_winners(regime, runs // 4))
        rows.append([*map(str, regime), *(f"{100 * share:.1f}" for share in shares)])
    header = ["seeds", "examples", "seed noise", "method noise"]
    header += ["size", "counted twice", "power", "counted twice", "eight equal"]
    print_table(Table(f"Per cent of {runs:,} studies", header, rows), Console())


if __name__ == "__main__":
    main()

"""Whether more seeds or more examples would settle an undecided comparison, and how many."""

import math

from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import Ranking
from orchestrator.results.statistics import noise_of

MAX_SEEDS, MAX_EXAMPLES = 30, 10**7


def what_would_decide(group: ComparisonGroup, ranking: Ranking, row: GroupRow) -> str:
    """For a difference as large as the one seen, or as the margin if that is larger."""
    comparison = ranking.differences[row]
    pair = ranking.samples[row], ranking.samples[comparison.against]
    noise, target = noise_of(*pair), max(abs(comparison.estimate.value), group.margin)
    seeds = min((len(sample.values) for sample in pair if not sample.is_fixed), default=0)
    examples = min(sample.values.shape[1] for sample in pair)
    available = len(group.hardest.part.rows)
    count = len(ranking.differences)
    comparisons = count if ranking.has_baseline else math.comb(count + 1, 2)

    def suffices(seeds: int, examples: int) -> bool:
        return noise.detectable(seeds or 1, examples, comparisons) <= target

    def fewest_seeds(examples: int) -> int | None:
        more = range(seeds + 1, MAX_SEEDS + 1) if seeds else ()
        return next((number for number in more if suffices(number, examples)), None)

    needed = examples + 1
    while needed < MAX_EXAMPLES and not suffices(seeds, needed):
        needed += 10 ** max(0, len(str(needed)) - 2)
        needed -= needed % 10 ** max(0, len(str(needed)) - 2)  # two significant digits

    ways = [f"about {needed:,} examples"] if needed <= available else []
    if number := fewest_seeds(examples):
        ways.append(f"about {number} seeds")
    start, now = f"To decide a difference of {100 * target:.1f} points", f"{examples:,} examples"
    if ways:
        alone = "; more seeds alone would not do" if seeds and not number else ""
        alone = "; more examples alone would not do" if needed > available else alone
        before = f"{seeds} seeds and {now}" if seeds else now
        return f"{start} would take {' or '.join(ways)}, where there are now {before}{alone}."
    if number := fewest_seeds(available):
        return f"{start} would take all {available:,} test examples and about {number} seeds."
    if needed < MAX_EXAMPLES:
        return (
            f"{start} would take about {needed:,} examples, and the test split has {available:,}."
        )
    return f"{start} would take more than {MAX_SEEDS} seeds or a larger test split."

"""What a block's numbers allow one to say, in a few sentences."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from orchestrator.evaluations.audit import Audited
from orchestrator.report.tables.comparisons import p_value, points, rate_interval
from orchestrator.report.tables.layouts import SECONDS
from orchestrator.results.groups import ComparisonGroup, Row
from orchestrator.results.ranking import Ranking, rank
from orchestrator.results.statistics import ALPHA, Sample, difference

MAX_NAMED = 6


def verdict(block: ComparisonGroup) -> str:
    return " ".join(_sentences(block, rank(block, block.headline)))


def leader(block: ComparisonGroup) -> Row | None:
    """The best by the headline. A masked model leads only if no honest one is tied with it."""
    top = rank(block, block.headline).top
    return next((row for row in top if not _has(block, row, "masked")), next(iter(top), None))


def _sentences(block: ComparisonGroup, ranking: Ranking) -> Iterator[str]:
    measure, best = _measure(block), leader(block)
    if not all(scores.is_complete for scores in block.cells):
        yield "Some results are missing, so this is provisional."
    if best:
        yield from _about_the_best(block, ranking, best, measure)
    elif len(ranking.ranked) == 1:
        (row,) = ranking.ranked
        sample = ranking.samples[row]
        yield f"{row.name} has {measure} of {_per_cent(sample)}."
    elif ranking.ranked:
        means = [100 * ranking.samples[row].mean for row in ranking.ranked]
        yield (
            f"With one seed no method can be named the winner: they have {measure} of "
            f"{min(means):.1f} to {max(means):.1f}%. Run at least three seeds."
        )
    if ranking.excluded:
        barred = [f"{row.name} ({flag})" for row, flag in ranking.excluded.items()]
        yield f"Not ranked: {_listed(barred)}."
    if masked := [row.name for row in block.rows if _has(block, row, "masked")]:
        yield f"The audit found that {_listed(masked)} looked more robust than is so."


def _about_the_best(
    block: ComparisonGroup, ranking: Ranking, best: Row, measure: str
) -> Iterator[str]:
    sample, tied = ranking.samples[best], [row.name for row in ranking.top if row is not best]
    value = f"{measure} of {_per_cent(sample)}"
    if not tied:
        yield f"{best.name} is best, with {value}."
    else:
        yield f"No single winner: {best.name} has {value}, and is tied with {_listed(tied)}."

    found = ranking.differences.get(best)
    others = sorted(set(ranking.ranked) - {best}, key=lambda row: -ranking.samples[row].mean)
    other = found.against if found else next(iter(others), None)
    if best.is_baseline:
        yield "No method is shown to beat that baseline."
    elif other:
        gain = difference(sample, ranking.samples[other])
        test = ""
        if found and found.p is not None:
            judged = "more than chance" if found.p < ALPHA else "which may be chance"
            test = f", {judged} (p {'' if found.p < 0.001 else '= '}{p_value(found.p)})"
        margin = points(gain.value, gain.interval, signed=True)
        yield f"That is {margin} points against {other.name}{test}."
        if costs := list(_costs(block, best, other)):
            yield f"It comes with {' and '.join(costs)}."
    if block.attack_names and not block.named(Audited) and _has(block, best, "miscalibrated"):
        yield f"{best.name} is miscalibrated and was not audited, so this may be an illusion."


def _costs(block: ComparisonGroup, best: Row, other: Row) -> Iterator[str]:
    clean = block.clean_columns[0]
    own, theirs = block.sample(best, clean), block.sample(other, clean)
    if own and theirs and clean != block.headline:
        change = difference(own, theirs)
        yield f"{points(change.value, change.interval, True)} points of clean {block.quality}"
    seconds = [block.numbers(row, SECONDS) for row in (best, other)]
    if all(seconds) and fmean(seconds[1]):
        yield f"{fmean(seconds[0]) / fmean(seconds[1]):.1f} times the training time"


def _measure(block: ComparisonGroup) -> str:
    label, quality = block.headline.label, block.quality
    if block.headline in block.clean_columns:
        return f"a clean {quality}"
    if label == "audited":
        return "an audited accuracy"
    article = "a" if block.summarises else "an"
    return f"{article} {quality} under {label.replace('all_attacks', 'all attacks')}"


def _per_cent(sample: Sample) -> str:
    return points(sample.mean, rate_interval(sample)).replace(" [", "% [")


def _has(block: ComparisonGroup, row: Row, name: str) -> bool:
    return any(flag.name == name for _, flag in block.flags(row))


def _listed(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMED:
        names = [*names[: MAX_NAMED - 1], f"{len(names) - MAX_NAMED + 1} others"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]

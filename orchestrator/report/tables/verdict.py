"""What a group's numbers allow one to say, in a few sentences."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from orchestrator.report.tables.comparisons import interval_of, p_value, points
from orchestrator.report.tables.layouts import SECONDS
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import Ranking, rank
from orchestrator.results.statistics import ALPHA, Sample, difference

MAX_NAMED = 6


def verdict(group: ComparisonGroup) -> str:
    return " ".join(_sentences(group, rank(group, group.headline)))


def leader(group: ComparisonGroup) -> GroupRow | None:
    """The best by the headline. A masked model leads only if no honest one is tied with it."""
    top = rank(group, group.headline).top
    return next((row for row in top if not _has(group, row, "masked")), next(iter(top), None))


def _sentences(group: ComparisonGroup, ranking: Ranking) -> Iterator[str]:
    measure, best = _measure(group), leader(group)
    if not all(scores.is_complete for scores in group.cells):
        yield "Some results are missing, so this is provisional."
    if best:
        yield from _about_the_best(group, ranking, best, measure)
    elif len(ranking.ranked) == 1:
        (row,) = ranking.ranked
        sample = ranking.samples[row]
        yield f"{row.name} has {measure} of {_per_cent(group, sample)}."
    elif ranking.ranked:
        means = [100 * ranking.samples[row].mean for row in ranking.ranked]
        yield (
            f"With one seed no method can be named the winner: they have {measure} of "
            f"{min(means):.1f} to {max(means):.1f}%. Run at least three seeds."
        )
    if ranking.excluded:
        barred = [f"{row.name} ({flag})" for row, flag in ranking.excluded.items()]
        yield f"Not ranked: {_listed(barred)}."
    if masked := [row.name for row in group.rows if _has(group, row, "masked")]:
        yield f"The audit found that {_listed(masked)} looked more robust than is so."


def _about_the_best(
    group: ComparisonGroup, ranking: Ranking, best: GroupRow, measure: str
) -> Iterator[str]:
    sample, tied = ranking.samples[best], [row.name for row in ranking.top if row is not best]
    value = f"{measure} of {_per_cent(group, sample)}"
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
        margin = points(group.headline.style, gain.value, gain.interval, signed=True)
        yield f"That is {margin} points against {other.name}{test}."
        if costs := list(_costs(group, best, other)):
            yield f"It comes with {' and '.join(costs)}."
    if group.hardest.steers_by_scores and _has(group, best, "miscalibrated"):
        yield f"{best.name} is miscalibrated and was not audited, so this may be an illusion."


def _costs(group: ComparisonGroup, best: GroupRow, other: GroupRow) -> Iterator[str]:
    clean = group.clean
    own, theirs = group.sample(best, clean), group.sample(other, clean)
    if own and theirs and clean != group.headline:
        change = difference(own, theirs)
        shown = points(clean.style, change.value, change.interval, True)
        yield f"{shown} points of clean {clean.style.label}"
    seconds = [group.numbers(row, SECONDS) for row in (best, other)]
    if all(seconds) and fmean(seconds[1]):
        yield f"{fmean(seconds[0]) / fmean(seconds[1]):.1f} times the training time"


def _measure(group: ComparisonGroup) -> str:
    phrase = group.hardest.phrase.format(
        metric=group.headline.style.label, name=group.headline.label
    )
    return f"{'an' if phrase[0] in 'aeiou' else 'a'} {phrase}"


def _per_cent(group: ComparisonGroup, sample: Sample) -> str:
    return points(
        group.headline.style, sample.mean, interval_of(group, group.headline, sample)
    ).replace(" [", "% [")


def _has(group: ComparisonGroup, row: GroupRow, name: str) -> bool:
    return any(flag.name == name for _, flag in group.flags(row))


def _listed(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMED:
        names = [*names[: MAX_NAMED - 1], f"{len(names) - MAX_NAMED + 1} others"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]

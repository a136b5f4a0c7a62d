"""What a group's numbers allow one to say, in a few sentences."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from orchestrator.report.tables.comparisons import p_value, points
from orchestrator.report.tables.training import PASSES
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import Ranking, leader, rank, what_would_decide
from orchestrator.results.statistics import difference, mean_of

MAX_NAMED = 6


def verdict(group: ComparisonGroup) -> str:
    return " ".join(_sentences(group, rank(group, group.headline)))


def measure_of(group: ComparisonGroup) -> str:
    """Such as `accuracy under textfooler`."""
    return group.hardest.phrase.format(metric=group.headline.style.label, name=group.headline.label)


def listed(names: Sequence[str]) -> str:
    if len(names) > MAX_NAMED:
        names = [*names[: MAX_NAMED - 1], f"{len(names) - MAX_NAMED + 1} others"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def _sentences(group: ComparisonGroup, ranking: Ranking) -> Iterator[str]:
    if not all(scores.is_complete for scores in group.cells):
        yield "Some results are missing, so this is provisional."
    if any(group.has_flag(row, "not_comparable") for row in group.rows):
        yield "No winner: the rows did not face the same tests, so they are not comparable."
    elif len(ranking.ranked) == 1:
        yield f"{ranking.ranked[0].name} has {_score(group, ranking.ranked[0])}."
    elif ranking.ranked and ranking.is_unaudited:
        yield (
            f"No winner is named without the audit: their {measure_of(group)} is {_span(ranking)}, "
            "and misleading scores can raise that. Take `audit: false` out."
        )
    elif ranking.ranked and not any(ranking.samples[row].at_best.mean for row in ranking.ranked):
        yield f"No winner: every row's {measure_of(group)} is 0%. Allow the attacks fewer edits."
    elif best := leader(group):
        if ranking.winner:
            yield f"{best.name} is best, with {_score(group, best)}."
        else:
            yield f"No single winner: {best.name} has {_score(group, best)}{_close(ranking, best)}."
        yield from _gains(group, ranking, best)
        yield from _open_questions(group, ranking)
    elif ranking.ranked:
        yield (
            f"With one seed no method can be named the winner: their {measure_of(group)} is "
            f"{_span(ranking)}. Run at least three seeds."
        )
    worst = group.headline._replace(metric="worst_class")
    if lows := [(r.name, fmean(own)) for r in ranking.ranked if (own := group.numbers(r, worst))]:
        shares = listed([f"{share:.1%}" + f" for {name}" * (len(lows) > 1) for name, share in lows])
        yield f"The classes are unequal, and the worst keeps {shares}."
    if missed := [row.name for row in ranking.ranked if group.has_flag(row, "attack_missed")]:
        yield f"An attack never edited many examples of {listed(missed)}, so that may be too high."
    if ranking.excluded:
        barred = [f"{row.name} ({flag})" for row, flag in ranking.excluded.items()]
        yield f"Not ranked: {listed(barred)}."
    if masked := [row.name for row in group.rows if group.has_flag(row, "masked")]:
        yield f"The audit found that {listed(masked)} looked more robust than is so."


def _span(ranking: Ranking) -> str:
    means = [100 * ranking.samples[row].mean for row in ranking.ranked]
    return f"{min(means):.1f} to {max(means):.1f}%"


def _close(ranking: Ranking, best: GroupRow) -> str:
    """The test against the baseline is milder than that over all pairs. A pair that it separates
    is not also called unseparated."""
    separated = [
        {row, versus.against}
        for row, versus in ranking.differences.items()
        if versus.outcome in ("better", "worse")
    ]
    rivals = [row for row in ranking.top if row is not best]
    if names := [row.name for row in rivals if {row, best} not in separated]:
        return f", and is not separated from {listed(names)}"
    return ", but its lead does not survive the correction over all pairs" if rivals else ""


def _gains(group: ComparisonGroup, ranking: Ranking, best: GroupRow) -> Iterator[str]:
    better = _with_outcome(ranking, "better")
    if better:
        first, *others = sorted(better, key=lambda row: row is not best)
        other, gain, p, *_ = ranking.differences[first]
        test = f"p {'' if p is not None and p < 0.001 else '= '}{p_value(p)}"
        shown = points(group.headline.style, gain.value, gain.interval, signed=True)
        yield (
            f"{first.name} is better than {other.name} by {shown} points ({test})"
            f"{_costs(group, first, other)}."
        )
        if others:
            yield f"{_are(others)} also better than the baseline."
    elif ranking.has_baseline:
        if not ranking.winner:
            yield f"No method is shown to beat {_reference(ranking)}."
    elif ranking.winner:
        second = ranking.ranked[1]
        gain = difference(ranking.samples[best], ranking.samples[second])
        shown = points(group.headline.style, gain.value, gain.interval, signed=True)
        yield f"That is {shown} points against {second.name}{_costs(group, best, second)}."
    if not (ranking.winner and not better) and (worse := _with_outcome(ranking, "worse")):
        yield f"{_are(worse)} worse than {_reference(ranking)}."


def _open_questions(group: ComparisonGroup, ranking: Ranking) -> Iterator[str]:
    reference = _reference(ranking)
    if equivalent := _with_outcome(ranking, "equivalent"):
        margin = f"{100 * group.margin:g}"
        yield f"{_are(equivalent)} equivalent to {reference}, within ±{margin} points."
    if undecided := _with_outcome(ranking, "undecided"):
        row = max(undecided, key=lambda row: ranking.differences[row].estimate.interval[1])
        low, high = (100 * end for end in ranking.differences[row].estimate.interval)
        name = row.name if len(undecided) > 1 else "it"
        possible = f"{high:.1f} points better" if high > 0 else f"{-low:.1f} points worse"
        advice = what_would_decide(group, ranking, row)
        if ranking.differences[row].estimate.extremes:
            advice = "Some searches did not finish: run again, with a longer `timeout` if need be."
        yield (
            f"{_are(undecided)} undecided against {reference}: {name} may still be up to "
            f"{possible}. {advice}"
        )


def _with_outcome(ranking: Ranking, outcome: str) -> list[GroupRow]:
    compared = ((row, ranking.differences.get(row)) for row in ranking.ranked)
    return [row for row, c in compared if c and c.outcome == outcome and not c.voided_by]


def _reference(ranking: Ranking) -> str:
    names = {comparison.against.name for comparison in ranking.differences.values()}
    return names.pop() if len(names) == 1 else "the baseline"


def _are(rows: Sequence[GroupRow]) -> str:
    return f"{listed([row.name for row in rows])} {'are' if len(rows) > 1 else 'is'}"


def _costs(group: ComparisonGroup, row: GroupRow, other: GroupRow) -> str:
    costs, clean = [], group.clean
    first, second = group.sample(row, clean), group.sample(other, clean)
    if first and second and clean != group.headline:
        change = difference(first, second)
        shown = points(clean.style, change.value, change.interval, signed=True)
        costs.append(f"{shown} points of clean {clean.style.label}")
    own, others = (fmean(group.numbers(each, PASSES) or [0]) for each in (row, other))
    if own and others:
        costs.append(f"{own / others:.1f} times the passes in training")
    return f", with {' and '.join(costs)}" if costs else ""


def _score(group: ComparisonGroup, row: GroupRow) -> str:
    column, measure = group.headline, measure_of(group)
    sample = rank(group, column).samples[row]
    value = points(column.style, sample.mean, mean_of(sample).interval)
    return f"{'an' if measure[0] in 'aeiou' else 'a'} {measure} of {value.replace(' [', '% [')}"

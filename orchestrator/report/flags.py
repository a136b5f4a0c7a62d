"""Reasons not to take a number at face value."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evaluators import Record
from evaluators.attacks.outcome import UNDECIDED
from orchestrator.planning.units import Evaluation

COLLAPSED_SHARE = 0.99


def flags_of(
    evaluation: Evaluation, by_target: Sequence[list[Record]], labels: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Pairs of flag and message."""
    if evaluation.attack:
        if message := _undecided(evaluation.name, [r for records in by_target for r in records]):
            yield "undecided", message
        return
    messages = (
        _same_summaries(r) if evaluation.decoding else _one_class(r, labels) for r in by_target
    )
    if message := next(filter(None, messages), None):
        yield "collapsed", message


def _undecided(attack: str, records: Sequence[Record]) -> str | None:
    if not (undecided := [record for record in records if record["outcome"] in UNDECIDED]):
        return None
    return (
        f"{attack} left {len(undecided)} example(s) undecided, which count against accuracy until "
        f"a later run decides them. The first: {undecided[0]['error']}"
    )


def _one_class(records: Sequence[Record], labels: Sequence[str]) -> str | None:
    ((prediction, count),) = Counter(record["prediction"] for record in records).most_common(1)
    predicted = count / len(records)
    labelled = sum(record["label"] == prediction for record in records) / len(records)
    # Where the data itself is nearly all one class, only a constant answer is suspect.
    if not (predicted >= COLLAPSED_SHARE > labelled or predicted == 1 > labelled):
        return None
    return (
        f"It predicts {labels[prediction]!r} for {predicted:.0%} of the test examples, so its "
        "accuracy under attack means nothing."
    )


def _same_summaries(records: Sequence[Record]) -> str | None:
    ((summary, count),) = Counter(record["summary"] for record in records).most_common(1)
    if 2 * count <= len(records) or (count == 1 and summary):
        return None
    shown = f"{summary!r:.60}" if summary else "empty"
    return f"{count / len(records):.0%} of its summaries are {shown}."

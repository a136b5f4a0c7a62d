"""Reasons not to take one cell's number at face value, as pairs of flag and message."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from evaluators import Record
from evaluators.attacks.outcome import UNDECIDED
from orchestrator.data.rows import Rows

Flags = Iterator[tuple[str, str]]
UNRANKED = frozenset({"collapsed", "no_better_than_trivial"})
COLLAPSED_SHARE = 0.99
ONE_SIDED_95 = 1.645
MAX_CALIBRATION_ERROR = 0.1
MAX_SATURATED = 0.1
MAX_UNCHANGED = 0.5


def of_classes(
    records: Sequence[Record], labels: Sequence[str], metrics: Mapping[str, float]
) -> Flags:
    count, classes = len(records), Counter(record["label"] for record in records)
    ((prediction, times),) = Counter(record["prediction"] for record in records).most_common(1)
    predicted, labelled = times / count, classes[prediction] / count
    # Where the data itself is nearly all one class, only a constant answer is suspect.
    if predicted >= COLLAPSED_SHARE > labelled or predicted == 1 > labelled:
        yield (
            "collapsed",
            f"It predicts {labels[prediction]!r} for {predicted:.0%} of the examples, so its "
            "accuracy under attack means nothing.",
        )
    majority = max(classes.values()) / count
    chance = ONE_SIDED_95 * math.sqrt(majority * (1 - majority) / count)
    if metrics["accuracy"] <= majority + chance and metrics["accuracy"] < 1:
        yield (
            "no_better_than_trivial",
            f"Its {metrics['accuracy']:.1%} is not clearly above the {majority:.1%} of always "
            "answering the commonest class.",
        )
    error, saturated = metrics["calibration_error"], metrics["saturated"]
    # A sample shows some calibration error even where there is none.
    if error > MAX_CALIBRATION_ERROR + 0.5 / math.sqrt(count) or saturated > MAX_SATURATED:
        yield (
            "miscalibrated",
            f"Its calibration error is {error:.2f}, and {saturated:.0%} of its scores are "
            "saturated. Attacks steer by scores, so its robustness may be an illusion, which "
            "`evaluation.audit` tests.",
        )


def of_summaries(records: Sequence[Record]) -> Flags:
    ((summary, count),) = Counter(record["summary"] for record in records).most_common(1)
    if 2 * count > len(records) and (count > 1 or not summary):
        shown = f"{summary!r:.60}" if summary else "empty"
        yield "collapsed", f"{count / len(records):.0%} of its summaries are {shown}."


def of_outcomes(name: str, records: Sequence[Record]) -> Flags:
    if undecided := [record for record in records if record["outcome"] in UNDECIDED]:
        yield (
            "undecided",
            f"{name} left {len(undecided)} example(s) undecided, which count against accuracy "
            f"until a later run decides them. The first: {undecided[0]['error']}",
        )


def of_reach(name: str, metrics: Mapping[str, float]) -> Flags:
    if metrics["inputs_unchanged"] > MAX_UNCHANGED:
        yield (
            "perturbation_missed",
            f"{name} left {metrics['inputs_unchanged']:.0%} of the inputs as they were, in the "
            "part that the model reads. Raise its rate or training.max_length.",
        )


@lru_cache(maxsize=32)
def leakage(trained: Rows, scored: Rows, split: str) -> str | None:
    texts = {row.text for row in trained.rows}
    if not (count := sum(row.text in texts for row in scored.rows)):
        return None
    return f"{count:,} of {len(scored):,} {split} rows repeat a training text."

"""Reasons not to take an accuracy under attack at face value."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from evaluators import Record
from evaluators.attacks.outcome import SURVIVED, UNDECIDED, Missed, Outcome
from orchestrator.evaluations.evaluation import Flag

MAX_MISSED = 0.1
"""Of the examples that were attacked. A few short texts have nothing to edit in any dataset."""
CLASS_ALPHA = 0.05
CAUSES = {
    Missed.RANKING: "its budget went on ranking the words. Raise `query_budget`, set "
    "`queries_per_word` in its place, or use `search: worst_case` or `gradient`",
    Missed.NO_EDITS: "it had no edit to try. Check that its synonyms and limits suit the texts and "
    "their language, or use an attack on characters",
}


def undecided_flags(name: str, records: Sequence[Record]) -> Iterator[Flag]:
    if undecided := [record for record in records if record["outcome"] in UNDECIDED]:
        yield Flag(
            "undecided",
            f"{name} left {len(undecided)} example(s) undecided, which count against accuracy, "
            "and either way in a comparison, until a later run decides them. "
            f"The first: {undecided[0]['error']}",
        )


def random_flags(records: Sequence[Record]) -> Iterator[Flag]:
    if any("forward_passes" in record for record in records):
        yield Flag(
            "random",
            "It answers at random. Each search saw fixed draws, every success was confirmed on "
            "fresh ones, and nothing is proven.",
        )


def missed_flags(name: str, records: Sequence[Record]) -> Iterator[Flag]:
    attacked = [r for r in records if r["outcome"] in SURVIVED | {Outcome.SUCCEEDED}]
    causes = Counter(Missed(record["missed"]) for record in attacked if "missed" in record)
    if causes.total() > max(1, MAX_MISSED * len(attacked)):
        ((cause, _),) = causes.most_common(1)
        yield Flag(
            "attack_missed",
            f"{name} never edited {causes.total():,} of the {len(attacked):,} examples that it "
            f"attacked, and they count as survived: {CAUSES[cause]}.",
            voids=2 * causes.total() > len(attacked),
        )


def void_flags(name: str, searches: Sequence[Sequence[Record]]) -> Iterator[Flag]:
    """For several searches together, the first of which is an attack."""
    attacked = [own for own in zip(*searches, strict=True) if own[0]["outcome"] != Outcome.SKIPPED]
    missed = sum(
        "missed" in own[0] and all("missed" in record for record in own if "queries" in record)
        for own in attacked
    )
    if 2 * missed > max(2, len(attacked)):
        message = f"{name} never edited {missed:,} of the {len(attacked):,} examples under attack."
        yield Flag("attack_missed", message, voids=True)


def class_flags(
    name: str, records: Sequence[Record], standing: np.ndarray, labels: Sequence[str]
) -> Iterator[Flag]:
    """A mean can hide that a rare class, such as the one a guard is for, has nothing left."""
    classes = np.array([record["label"] for record in records])
    counts = Counter(classes.tolist())
    for label, count in counts.items():
        chance = math.comb(int((standing == 0).sum()), count) / math.comb(len(classes), count)
        if not standing[classes == label].any() and chance < CLASS_ALPHA / len(counts):
            yield Flag(
                "class_broken",
                f"None of the {count:,} examples of {labels[label]!r} survives {name}, so its "
                "accuracy comes from the other classes alone.",
            )

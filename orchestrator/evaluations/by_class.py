"""What a mean over the classes hides: the worst class, and a guard's evasion and false alarms."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np

from evaluators import Metric, Record
from evaluators.attacks.base import Outcome
from orchestrator.data.dataset import SplitRef
from orchestrator.data.rows import Rows
from orchestrator.evaluations.evaluation import Evaluation, Flag, Group, TablePlan

UNEQUAL = 2
"""Classes are unequal where the largest has so many times the rows of the smallest."""
CLASS_ALPHA, FEWEST_DETECTED = 0.05, 3
WORST_CLASS = {"worst_class": Metric("worst class", "higher")}
EVASION = {"evasion": Metric("evasion", "lower")}
CLEAN_GUARD = {
    "false_alarms": Metric("false alarms", "lower"),
    "evasion": Metric("evasion", "lower"),
}
GUARD_TERMS = (
    "false alarms: the share of the other classes' clean rows that get the guarded class. evasion: "
    "the share of its own rows that do not get it, whether or not they did before the attack."
)


def worst_class_of(part: SplitRef) -> dict[str, Metric]:
    """The metric, where the classes are unequal."""
    has_classes = part.source is not None and not part.source.has_choices
    return WORST_CLASS if has_classes and _are_unequal(part.rows) else {}


@lru_cache(maxsize=32)
def _are_unequal(rows: Rows) -> bool:
    counts = Counter(rows.classes).values()
    return max(counts) >= UNEQUAL * min(counts)


def worst_class(
    evaluation: Evaluation, records: Sequence[Record], right: np.ndarray
) -> dict[str, float]:
    """Those of `worst_class` and `evasion` under attack that the evaluation declares."""
    classes, declared = np.array([record["label"] for record in records]), evaluation.declared
    found = {
        "worst_class": min(float(right[classes == own].mean()) for own in set(classes)),
        "evasion": 1 - float(right.mean()),
    }
    return {name: value for name, value in found.items() if name in declared}


def detection_metrics(records: Sequence[Record], label: int) -> dict[str, float]:
    alarms = {
        name: [
            (r["prediction"] == label) != is_own for r in records if (r["label"] == label) == is_own
        ]
        for name, is_own in (("false_alarms", False), ("evasion", True))
    }
    at = {"threshold": records[0]["threshold"]} if "threshold" in records[0] else {}
    return {name: fmean(errors) for name, errors in alarms.items() if errors} | at


def class_tables(group: Group, evaluation: Evaluation) -> Iterator[TablePlan]:
    name, declared = group.name(evaluation), evaluation.declared
    if guarding := [metric for metric in CLEAN_GUARD if metric in declared]:
        columns = [group.column(evaluation, m, declared[m].label, name) for m in guarding]
        yield TablePlan("Evasion and false alarms, %", columns, notes=[GUARD_TERMS])
    if "worst_class" in declared:
        yield TablePlan("Accuracy of the worst class, %", [group.column(evaluation, "worst_class")])


def class_flags(
    evaluation: Evaluation, records: Sequence[Record], standing: np.ndarray, labels: Sequence[str]
) -> Iterator[Flag]:
    """A mean can hide that a rare class, such as the one a guard is for, has nothing left."""
    if evaluation.part.source and evaluation.part.source.has_choices:
        return
    classes = np.array([record["label"] for record in records])
    counts = Counter(classes.tolist())
    detected = Counter(r["label"] for r in records if r["outcome"] != Outcome.SKIPPED)
    # Among many classes, some small one will lose its one or two rows by chance.
    fewest = FEWEST_DETECTED if len(counts) > 2 else 1
    for label, count in counts.items():
        chance = math.comb(int((standing == 0).sum()), count) / math.comb(len(classes), count)
        has_fallen = "worst_class" in evaluation.declared and detected[label] >= fewest
        if not standing[classes == label].any() and (
            has_fallen or chance < CLASS_ALPHA / len(counts)
        ):
            yield Flag(
                "class_broken",
                f"None of the {count:,} examples of {labels[label]!r} survives {evaluation.name}, "
                "so its accuracy comes from the other classes alone.",
            )

"""How a model's output holds up on perturbed input."""

from collections.abc import Hashable, Sequence
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from evaluators.models.words import spaced_words
from evaluators.protocols import Record


def share_changed(before: Sequence[Hashable], after: Sequence[Hashable]) -> float:
    """The edit distance, over the length of the longer."""
    return Levenshtein.normalized_distance(before, after)


def edit_rate(clean: str, perturbed: str) -> float:
    """In words, from 0 to 1. Two empty outputs are no sign of consistency, and get 1."""
    words = spaced_words(clean), spaced_words(perturbed)
    return share_changed(*words) if any(words) else 1.0


def performance_drop(clean: float, perturbed: float) -> float:
    """PDR: negative where the perturbed input did better."""
    return 1 - perturbed / clean


def flip_metrics(clean: Sequence[Record], perturbed: Sequence[Record]) -> dict[str, float]:
    """Of the same examples, in the same order."""
    pairs = list(zip(clean, perturbed, strict=True))
    return {
        "accuracy": fmean(r["prediction"] == r["label"] for r in perturbed),
        "flip_rate": fmean(before["prediction"] != after["prediction"] for before, after in pairs),
    } | _reach(perturbed)


def consistency_metrics(records: Sequence[Record], score: str = "rouge_l") -> dict[str, float]:
    """PDR is from the corpus's means of the score, and is absent where the clean one is 0."""
    metrics = {
        name: fmean(record[name] for record in records)
        for name in (score, "self_bertscore", "edit_rate")
    }
    if clean := fmean(record[f"clean_{score}"] for record in records):
        metrics["pdr"] = performance_drop(clean, metrics[score])
    return metrics | _reach(records)


def _reach(records: Sequence[Record]) -> dict[str, float]:
    """Edits beyond the point of truncation do nothing, so these count only the tokens read."""
    return {
        "input_changed": fmean(record["input_changed"] for record in records),
        "inputs_unchanged": fmean(record["input_changed"] == 0 for record in records),
        "examples": len(records),
    }

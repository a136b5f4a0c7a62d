"""How a model's output holds up on perturbed input."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from itertools import pairwise
from statistics import fmean

from rapidfuzz.distance import LCSseq, Levenshtein

from evaluators.models.words import spaced_words
from evaluators.protocols import Record

Attention = tuple[Sequence[str], Sequence[float]]
"""A document's tokens, and the attention that each gets from all queries together."""
MIN_TOKENS = 3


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


def attention_shift(clean: Attention, perturbed: Attention) -> float | None:
    """The mean over the clean document's segments; ζ is a segment's attention per token.

    The paper perturbs embeddings, so its segments stay in place. Here each is found in the
    perturbed text by the tokens that both share. One that was deleted or truncated away is left
    out, and the result is None if none remains.
    """
    (tokens, before), (other_tokens, after) = clean, perturbed
    bounds = _segment_bounds(tokens)
    shared = [
        (block.a + offset, block.b + offset)
        for block in LCSseq.editops(tokens, other_tokens).as_matching_blocks()
        for offset in range(block.size)
    ]

    def moved(bound: int) -> int:
        """Just after the last shared token that comes before the bound."""
        if bound == len(tokens):
            return len(other_tokens)
        earlier = bisect_left(shared, (bound, 0))
        return shared[earlier - 1][1] + 1 if earlier else 0

    shifts = [
        abs(fmean(after[moved(start) : moved(end)]) - fmean(before[start:end]))
        for start, end in pairwise(bounds)
        if moved(start) < moved(end)
    ]
    return fmean(shifts) if shifts else None


def _segment_bounds(tokens: Sequence[str]) -> list[int]:
    bounds = [0]
    for end, token in enumerate(tokens, 1):
        if (
            token.endswith(tuple(".,;:!?"))
            and min(end - bounds[-1], len(tokens) - end) >= MIN_TOKENS
        ):
            bounds.append(end)
    return [*bounds, len(tokens)] if tokens else []

"""The segment-wise attention shift |ζ′ − ζ| of the S²R² paper's Section 3.2.2."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from rapidfuzz.distance import LCSseq

Attention = tuple[Sequence[str], Sequence[float]]
"""A document's tokens, and the attention that each gets from all queries together."""
MIN_TOKENS = 3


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

"""The divergence between two coins, and its inverse."""

import math


def binary_kl(q: float, p: float) -> float:
    def term(own: float, other: float) -> float:
        if not own:
            return 0.0
        return own * math.log(own / other) if other else math.inf

    return term(q, p) + term(1 - q, 1 - p)


def kl_inverse(q: float, limit: float) -> float:
    """The largest p with kl(q‖p) ≤ limit. It errs upwards, so that a bound stays one."""
    low, high = q, 1.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if binary_kl(q, middle) <= limit else (low, middle)
    return high

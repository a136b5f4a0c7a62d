"""Giving one class wherever its probability passes a threshold, as a guard does."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, logsumexp

NUDGE = 1e-4
"""In log-odds. It keeps the row that sets a threshold below it, however the batch rounds."""


class Threshold(NamedTuple):
    label: int
    log_odds: float

    @classmethod
    def at(cls, label: int, probability: float) -> Self:
        return cls(label, float(logit(probability)))

    @classmethod
    def for_false_alarms(cls, label: int, others: np.ndarray, rate: float) -> Self:
        """From the logits on rows of the other classes. A new such row passes with a chance of
        `rate` at most, since it is as likely as any of these to be among the highest."""
        allowed = math.floor(rate * (len(others) + 1) + 1e-9) - 1
        return cls(label, float(np.sort(_log_odds(others, label))[::-1][allowed]) + NUDGE)

    @property
    def probability(self) -> float:
        return float(expit(self.log_odds))

    def applied(self, logits: np.ndarray) -> np.ndarray:
        """Logits in which the class leads by as much as it passes."""
        shifted, lead = logits.copy(), _log_odds(logits, self.label) - self.log_odds
        shifted[:, self.label] = np.delete(logits, self.label, 1).max(1) + lead
        return shifted


def fewest_rows(rate: float) -> int:
    """Of the other classes, for choosing a threshold at this rate of false alarms."""
    return math.ceil(1 / rate - 1e-9) - 1


def _log_odds(logits: np.ndarray, label: int) -> np.ndarray:
    return logits[:, label] - logsumexp(np.delete(logits, label, 1), axis=1)

"""A classifier's accuracy, and whether its scores mean what they say."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from evaluators.protocols import Record

BINS = 15
SATURATED = 1 - 1e-6  # beyond it, float32 can hardly tell two candidates' scores apart
TEMPERATURES = (1e-4, 1e5)


def classification_metrics(
    records: Sequence[Record], no_answer: int | None = None
) -> dict[str, float]:
    """Accuracy, and F1 averaged over the classes that occur as a label or as a prediction.

    The output `no_answer` is no class: it costs the label's class recall, and nothing else.
    """
    labelled = Counter(record["label"] for record in records)
    predicted = Counter(record["prediction"] for record in records)
    correct = Counter(r["label"] for r in records if r["label"] == r["prediction"])
    classes = sorted({*labelled, *predicted} - {no_answer})
    return {
        "accuracy": correct.total() / len(records),
        "macro_f1": fmean(2 * correct[c] / (labelled[c] + predicted[c]) for c in classes),
    }


def calibration_metrics(records: Sequence[Record]) -> dict[str, float]:
    """The expected calibration error over equal bins, and the share of saturated scores."""
    logits, labels = _arrays(records)
    confidence = np.exp(_log_softmax(logits).max(1))
    excess = confidence - (logits.argmax(1) == labels)
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return {
        "calibration_error": float(np.abs(np.bincount(bins, excess)).sum() / len(records)),
        "saturated": float((confidence >= SATURATED).mean()),
    }


def fit_temperature(records: Sequence[Record]) -> float:
    """The divisor of the logits with the least cross-entropy on these examples.

    The targets are softened as in Platt scaling. Otherwise a split without errors would drive the
    temperature to 0, and cause the very saturation that it is meant to cure.
    """
    from scipy.optimize import minimize_scalar

    logits, labels = _arrays(records)
    count, classes = logits.shape
    targets = np.full(logits.shape, 1 / ((count + 2) * (classes - 1)))
    targets[np.arange(count), labels] = (count + 1) / (count + 2)

    def loss(log_temperature: float) -> float:
        return -(targets * _log_softmax(logits / np.exp(log_temperature))).sum()

    # On a grid first: far from the minimum the loss is too flat for the search to steer by.
    grid = np.log(np.geomspace(*TEMPERATURES, 64))
    best, step = min(grid, key=loss), grid[1] - grid[0]
    return float(np.exp(minimize_scalar(loss, bounds=(best - step, best + step)).x))


def _arrays(records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([r["logits"] for r in records], float), np.array([r["label"] for r in records])


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))

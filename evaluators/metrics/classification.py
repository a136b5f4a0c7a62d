from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from evaluators.protocols import Record


def classification_metrics(records: Sequence[Record]) -> dict[str, float]:
    """Accuracy, and F1 averaged over the classes that occur as a label or as a prediction."""
    labelled = Counter(record["label"] for record in records)
    predicted = Counter(record["prediction"] for record in records)
    correct = Counter(r["label"] for r in records if r["label"] == r["prediction"])
    classes = sorted(labelled | predicted)
    return {
        "accuracy": correct.total() / len(records),
        "macro_f1": fmean(2 * correct[c] / (labelled[c] + predicted[c]) for c in classes),
    }

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from evaluators.protocols import Record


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

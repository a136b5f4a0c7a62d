"""Predictions on unaltered text."""

from collections.abc import Sequence

from evaluators.inference.victim import Victim
from evaluators.protocols import Classifier, Example, Record

CLEAN_VERSION = 1


def classify(classifier: Classifier | Victim, examples: Sequence[Example]) -> list[Record]:
    victim = Victim.of(classifier)
    logits = victim.logits([example.text for example in examples])
    return [
        {
            "id": example.id,
            "label": example.label,
            "prediction": int(row.argmax()),
            "logits": row.tolist(),
        }
        for example, row in zip(examples, logits, strict=True)
    ]

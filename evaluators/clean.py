"""Predictions on unaltered text."""

from collections.abc import Sequence

from evaluators.metrics.summarisation import rouge, sentences
from evaluators.models.victim import Victim
from evaluators.protocols import (
    ANSWERS,
    Classifier,
    Document,
    Example,
    Record,
    Summariser,
    fields_of,
)

CLEAN_VERSION = 1
SUMMARIES_VERSION = 1


def classify(classifier: Classifier | Victim, examples: Sequence[Example]) -> list[Record]:
    """One record for each example, with its `id`, `label`, `prediction` and `logits`.

    Examples:
        >>> class Keyword:
        ...     def logits(self, texts):
        ...         return [[0.5, text.count("fine")] for text in texts]
        >>> classify(Keyword(), [Example("a", "a fine film", 1)])
        [{'id': 'a', 'label': 1, 'prediction': 1, 'logits': [0.5, 1.0]}]
    """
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


def summarise(summariser: Summariser, documents: Sequence[Document]) -> list[Record]:
    """One record for each document, with its `summary`, and ROUGE against its `target`."""
    summaries = summariser.summarise([document.text for document in documents])
    return [
        {
            "id": document.id,
            "target": document.target,
            "summary": summary,
            **rouge(document.references(summary)[0], summary),
            "lead_3": rouge(document.target, " ".join(sentences(document.text)[:3]))["rouge_l"],
            "truncated": summariser.is_truncated(document.text),
            "empty": not document.text.strip(),
        }
        | (
            {"references": document.references(summary)}
            if ANSWERS in fields_of(document.text)
            else {}
        )
        for document, summary in zip(documents, summaries, strict=True)
    ]

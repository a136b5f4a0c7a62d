from collections.abc import Sequence
from statistics import fmean

from evaluators.protocols import Record


def summarisation_metrics(records: Sequence[Record]) -> dict[str, float]:
    """Means over the examples. `lead_3` is the ROUGE-L of each document's first three sentences."""
    return {
        name: fmean(r[name] for r in records) for name in ("rouge_l", "rouge_lsum", "lead_3")
    } | {
        "distinct": len({record["summary"] for record in records}) / len(records),
        "examples": len(records),
        "truncated_documents": sum(record["truncated"] for record in records),
        "empty_documents": sum(record["empty"] for record in records),
    }

"""Numbers from records. Rates are fractions."""

from evaluators.metrics.attack import all_attacks_metrics, attack_metrics
from evaluators.metrics.classification import classification_metrics
from evaluators.metrics.summarisation import summarisation_metrics

__all__ = [
    "all_attacks_metrics",
    "attack_metrics",
    "classification_metrics",
    "summarisation_metrics",
]

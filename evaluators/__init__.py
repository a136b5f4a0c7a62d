"""Score a predictor, one plain record per example. Needs neither Ray nor a grid."""

from evaluators.attacks import ATTACKS, Attack, Attacker, Recipe, Resources
from evaluators.clean import classify, summarise
from evaluators.protocols import Classifier, Document, Example, Record, Summariser

__all__ = [
    "ATTACKS",
    "Attack",
    "Attacker",
    "Classifier",
    "Document",
    "Example",
    "Recipe",
    "Record",
    "Resources",
    "Summariser",
    "classify",
    "summarise",
]

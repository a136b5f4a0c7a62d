"""Score a predictor, one plain record per example. Needs neither Ray nor a grid."""

from evaluators.attacks import ATTACKS, Attack, Attacker, Recipe, Resources
from evaluators.clean import classify
from evaluators.protocols import Classifier, Example, Record

__all__ = [
    "ATTACKS",
    "Attack",
    "Attacker",
    "Classifier",
    "Example",
    "Recipe",
    "Record",
    "Resources",
    "classify",
]

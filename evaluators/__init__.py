"""Score a predictor, one plain record per example. Needs neither Ray nor a grid."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaluators.attacks import ATTACKS, Attack, Attacker, Recipe, Resources
    from evaluators.attacks.synonyms import synonym_lookup
    from evaluators.bounds import BOUNDS, Certificate, S2R2Score
    from evaluators.clean import classify, summarise
    from evaluators.defences import DEFENCES, Defence
    from evaluators.evaluation import Evaluation, Metric
    from evaluators.llms import Endpoint, EndpointClassifier, EndpointSummariser, PromptedClassifier
    from evaluators.models.victim import Victim
    from evaluators.perturbations import PERTURBATIONS, Perturbation, Perturber
    from evaluators.protocols import Classifier, Document, Example, Record, Summariser
    from evaluators.scorers import SCORERS, Scorer

__all__ = [
    "ATTACKS",
    "BOUNDS",
    "DEFENCES",
    "PERTURBATIONS",
    "SCORERS",
    "Attack",
    "Attacker",
    "Certificate",
    "Classifier",
    "Defence",
    "Document",
    "Endpoint",
    "EndpointClassifier",
    "EndpointSummariser",
    "Evaluation",
    "Example",
    "Metric",
    "Perturbation",
    "Perturber",
    "PromptedClassifier",
    "Recipe",
    "Record",
    "Resources",
    "S2R2Score",
    "Scorer",
    "Summariser",
    "Victim",
    "classify",
    "summarise",
    "synonym_lookup",
]
_HOMES = (
    *("protocols", "evaluation", "models.victim", "clean", "bounds", "perturbations"),
    *("scorers", "defences", "llms", "attacks", "attacks.synonyms"),
)


def __getattr__(name: str) -> Any:
    # Late, so that `trainers` can use the models and words without the attacks' libraries.
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"{__name__}.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

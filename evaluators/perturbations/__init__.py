"""Random corruptions of a text, which unlike attacks do not look at the model."""

from evaluators.perturbations.base import Perturbation, Perturber
from evaluators.perturbations.misspelling import Misspelling
from evaluators.perturbations.paraphrase import Paraphrase
from evaluators.perturbations.synonym import Synonym
from evaluators.perturbations.typo import Typo
from evaluators.perturbations.word_noise import Delete, Mask

PERTURBATIONS: dict[str, type[Perturbation]] = {
    perturbation.name: perturbation
    for perturbation in (Typo, Misspelling, Synonym, Paraphrase, Mask, Delete)
}
"""Each built-in perturbation's class, by the name that a grid gives it."""

__all__ = [
    "PERTURBATIONS",
    "Delete",
    "Mask",
    "Misspelling",
    "Paraphrase",
    "Perturbation",
    "Perturber",
    "Synonym",
    "Typo",
]

"""Random corruptions of a text, which unlike attacks do not look at the model."""

from evaluators.perturbations.base import Perturbation, Perturber
from evaluators.perturbations.paraphrase import Paraphrase
from evaluators.perturbations.synonym import Synonym
from evaluators.perturbations.typo import Typo

PERTURBATIONS: dict[str, type[Perturbation]] = {p.name: p for p in (Typo, Synonym, Paraphrase)}

__all__ = ["PERTURBATIONS", "Paraphrase", "Perturbation", "Perturber", "Synonym", "Typo"]

"""Two bounds that must not be confused: the S²R² paper's score, and a certificate that holds."""

from evaluators.bounds.certificate import Certificate
from evaluators.bounds.kl import binary_kl, kl_inverse
from evaluators.bounds.s2r2 import S2R2Score
from evaluators.settings import NamedSettings

BOUNDS: dict[str, type[NamedSettings]] = {bound.name: bound for bound in (S2R2Score, Certificate)}
"""Each bound's class, by the name that a grid gives it."""

__all__ = ["BOUNDS", "Certificate", "S2R2Score", "binary_kl", "kl_inverse"]

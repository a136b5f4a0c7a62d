import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from pydantic import Field

from evaluators.settings import NamedSettings


class S2R2Score(NamedSettings):
    """The S²R² paper's "PAC-B": a score in the shape of a bound, which certifies nothing.

    E + √((KL + ln(2√n/δ)) / (2n − 1)), with KL = Σ(‖A‖² + ‖B‖²)/2τ² over the adapters and
    E = 0.8·(1 − Self-BERTScore) + 0.1·|PDR| + 0.1·edit rate, averaged over the perturbations.
    With n = 10,000 it reproduces the paper's tables.

    The theorem behind it is about randomly drawn weights, scored on the n training examples by a
    loss within [0, 1]. This is about the mean weights, on test data, and PDR is unbounded. A
    constant summary has E = 0, and the KL mostly measures the adapters' random initial values.
    """

    name = "s2r2"

    n: int | None = Field(default=None, ge=1, description="The rows trained on, if not set.")
    delta: float = Field(default=0.05, gt=0, lt=1, description="δ.")
    tau: float = Field(default=1.0, gt=0, description="τ, the prior's deviation.")
    bertscore_weight: float = Field(default=0.8, ge=0)
    pdr_weight: float = Field(default=0.1, ge=0)
    edit_weight: float = Field(default=0.1, ge=0)

    def risk(self, unlikeness: Any, drop: Any, edits: Any) -> Any:
        return (
            self.bertscore_weight * unlikeness + self.pdr_weight * drop + self.edit_weight * edits
        )

    def kl(self, squared_norm: float) -> float:
        return squared_norm / (2 * self.tau**2)

    def metrics(
        self, perturbed: Sequence[Mapping[str, float]], squared_norm: float, trained_on: int
    ) -> dict[str, float]:
        """From each perturbation's metrics, and Σ(‖A‖² + ‖B‖²)."""
        risk = fmean(
            self.risk(1 - found["self_bertscore"], abs(found["pdr"]), found["edit_rate"])
            for found in perturbed
        )
        n, kl = self.n or trained_on, self.kl(squared_norm)
        gap = math.sqrt((kl + math.log(2 * math.sqrt(n) / self.delta)) / (2 * n - 1))
        return {"kl": kl, "empirical_risk": risk, "bound": risk + gap, "n": n}

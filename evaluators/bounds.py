"""Bounds from held-out rows, a PAC-Bayes certificate, and the S²R² paper's score, which is none."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from random import Random
from statistics import fmean
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from evaluators.protocols import NoisyWeights, Record, Text
from evaluators.settings import NamedSettings

MIN_ROWS = 8  # Maurer's bound holds from there on
PAC_BAYES_SHARE = 0.8  # of δ; the rest pays for estimating the risk from draws
PILOT_SHARE = 0.2
DELTA = 0.05
LARGEST_LOSS = 0.75  # of the wealth, in one bet

Loss = Callable[[int, str], float]
"""From a row's position and a seed for its corruption to the model's loss, within [0, 1]."""


def binary_kl(q: float, p: float) -> float:
    def term(own: float, other: float) -> float:
        if not own:
            return 0.0
        return own * math.log(own / other) if other else math.inf

    return term(q, p) + term(1 - q, 1 - p)


def kl_inverse(q: float, limit: float) -> float:
    """The largest p with kl(q‖p) ≤ limit. It errs upwards, so that a bound stays one."""
    low, high = q, 1.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if binary_kl(q, middle) <= limit else (low, middle)
    return high


def least_share(successes: int, trials: int, delta: float = DELTA) -> float:
    """Clopper and Pearson's lower bound on a chance, which fails with probability δ at most."""
    from scipy.special import betaincinv

    return float(betaincinv(successes, trials - successes + 1, delta)) if successes else 0.0


def least_certified_share(successes: int, trials: int, alpha: float, delta: float = DELTA) -> float:
    """The same where a row that should not be certified still is, with chance α."""
    return max(0.0, (least_share(successes, trials, delta) - alpha) / (1 - alpha))


def least_mean(scores: Sequence[float], delta: float = DELTA) -> float:
    """A lower bound on the mean of scores within [0, 1] that come in random order, by betting.

    A mean m is rejected once the wealth Π(1 + λᵢ(sᵢ − m)) reaches 1/δ (Waudby-Smith and Ramdas).
    Each stake λᵢ follows from the variance of the scores before it: the less, the tighter.
    """
    values, counts = np.array(scores, float), np.arange(1, len(scores) + 1)
    means = (0.5 + values.cumsum()) / (counts + 1)
    variances = (0.25 + np.append(0, (values - means) ** 2).cumsum()[:-1]) / counts
    stakes = np.sqrt(2 * math.log(1 / delta) / (len(values) * variances))
    low, high = 0.0, 1.0
    for _ in range(40):  # the wealth falls as m rises
        middle = (low + high) / 2
        wealth = np.log1p(np.minimum(stakes, LARGEST_LOSS / middle) * (values - middle)).cumsum()
        low, high = (middle, high) if wealth.max() >= math.log(1 / delta) else (low, middle)
    return low


def related_share(texts: Sequence[Text]) -> float:
    """The share of rows with a text that another row repeats, or begins or ends with.

    That finds duplicates, phrases cut from one sentence and questions on one passage. It cannot
    find rows that merely share an author.
    """
    related: set[int] = set()
    for column in zip(*((t,) if isinstance(t, str) else t for t in texts), strict=True):
        spaced = [f" {' '.join(text.casefold().split())} " for text in column]
        related.update(_starts_of_others(spaced), _starts_of_others([t[::-1] for t in spaced]))
    return len(related) / len(texts)


def _starts_of_others(texts: list[str]) -> Iterator[int]:
    for first, second in pairwise(sorted(range(len(texts)), key=texts.__getitem__)):
        if texts[second].startswith(texts[first]):
            yield first


class Certificate(NamedSettings):
    """A PAC-Bayes bound that holds: on the risk of the model with Gaussian noise on its weights.

    The prior is N(θ₀, τ²I) and the posterior N(θ, τ²I), so KL = ‖θ − θ₀‖²/2τ², with τ one of J
    values fixed beforehand. A pilot picks τ. Then each of N draws takes fresh weights, a random
    one of the n rows and a fresh corruption. With m their mean loss and δ = δ₁ + δ₂,

        r = kl⁻¹(m, ln(1/δ₂)/N)                       (Chernoff)
        bound = kl⁻¹(r, (KL + ln(2J√n/δ₁))/n)         (Seeger; Maurer)

    It covers the noisy model on the training distribution under that random corruption, given
    independent rows. With an attack, a draw's loss is 1 unless no text of the attack's set breaks
    the drawn weights. It says nothing of other data, or of the weights without noise.
    """

    name = "certificate"
    not_in_key_at: ClassVar[dict[str, object]] = {"attack": None}

    delta: float = Field(default=0.05, gt=0, lt=1, description="δ, the chance that it fails.")
    draws: int | None = Field(
        default=None, ge=1, description="N; 10,000 if not set, and 1,000 for summaries or attacks."
    )
    perturbation: str | None = Field(default=None, description="Certify under this one, by name.")
    attack: str | None = Field(default=None, description="Certify the worst case under this one.")
    deviations: int = Field(default=16, ge=1, description="J, spaced evenly on a log scale.")
    smallest_deviation: float = Field(default=1e-4, gt=0)
    largest_deviation: float = Field(default=0.1, gt=0)

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.smallest_deviation > self.largest_deviation:
            raise ValueError("smallest_deviation is above largest_deviation")
        if self.attack and self.perturbation:
            raise ValueError("takes an attack or a perturbation. List it twice for both")
        return self

    @property
    def taus(self) -> list[float]:
        ratio = self.largest_deviation / self.smallest_deviation
        last = max(1, self.deviations - 1)
        return [self.smallest_deviation * ratio ** (j / last) for j in range(self.deviations)]

    def pilot_size(self, draws: int) -> int:
        return math.ceil(PILOT_SHARE * draws / self.deviations) if self.deviations > 1 else 0

    def pilot(self, weights: NoisyWeights, loss: Loss, n: int, seed: str) -> Record:
        """One row and one direction of noise at every τ, so that the τ compare on equal terms."""
        losses = [draw(weights, loss, n, tau, f"pilot/{seed}")["loss"] for tau in self.taus]
        return {"id": seed, "losses": losses}

    def chosen_tau(self, pilots: Sequence[Record], squared_distance: float, n: int) -> float:
        def bound(index: int) -> float:
            risk = fmean(record["losses"][index] for record in pilots)
            return self.pac_bayes(risk, squared_distance / (2 * self.taus[index] ** 2), n)

        return self.taus[min(range(self.deviations), key=bound) if self.deviations > 1 else 0]

    def monte_carlo(self, mean: float, draws: int, estimates: int = 1) -> float:
        """An upper bound on the noisy model's training risk, jointly for `estimates` of them."""
        return kl_inverse(mean, math.log(estimates / ((1 - PAC_BAYES_SHARE) * self.delta)) / draws)

    def pac_bayes(self, risk: float, kl: float, n: int) -> float:
        union = 2 * self.deviations * math.sqrt(n) / (PAC_BAYES_SHARE * self.delta)
        return kl_inverse(risk, (kl + math.log(union)) / n)

    def test_bound(self, losses: Sequence[float], estimates: int = 1) -> float:
        """The plain bound for the weights without noise, from data that training never saw."""
        return kl_inverse(fmean(losses), math.log(estimates / self.delta) / len(losses))

    def metrics(self, draws: Sequence[Record], n: int, estimates: int = 1) -> dict[str, float]:
        """`estimates` is the number of checkpoints whose bounds must hold together."""
        mean, kl = fmean(record["loss"] for record in draws), draws[0]["kl"]
        return {
            "kl": kl,
            "empirical_risk": mean,
            "bound": self.pac_bayes(self.monte_carlo(mean, len(draws), estimates), kl, n),
            "n": n,
            "delta": self.delta,
            "tau": draws[0]["tau"],
            "draws": len(draws),
        }

    def certify(
        self, weights: NoisyWeights, loss: Loss, n: int, seed: str = ""
    ) -> dict[str, float]:
        """The whole procedure in one process."""
        count = self.draws or 10_000
        pilots = [self.pilot(weights, loss, n, f"{seed}{k}") for k in range(self.pilot_size(count))]
        tau = self.chosen_tau(pilots, weights.squared_distance, n)
        return self.metrics([draw(weights, loss, n, tau, f"{seed}{k}") for k in range(count)], n)


def draw(weights: NoisyWeights, loss: Loss, n: int, tau: float, seed: str) -> Record:
    if n < MIN_ROWS:
        raise ValueError(f"A certificate needs at least {MIN_ROWS} rows, not {n}.")
    random = Random(f"certificate/{seed}")
    with weights.drawn(tau, random.getrandbits(63)):
        value = loss(random.randrange(n), str(random.getrandbits(63)))
    if not 0 <= value <= 1:
        raise ValueError(f"A certificate needs a loss within [0, 1], not {value}.")
    return {"id": seed, "loss": value, "tau": tau, "kl": weights.squared_distance / (2 * tau**2)}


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


BOUNDS: dict[str, type[NamedSettings]] = {bound.name: bound for bound in (S2R2Score, Certificate)}
"""Each bound's class, by the name that a grid gives it."""

__all__ = ["BOUNDS", "Certificate", "S2R2Score", "binary_kl", "kl_inverse"]

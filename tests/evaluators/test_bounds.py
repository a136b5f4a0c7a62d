import math
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from evaluators.bounds import (
    Certificate,
    S2R2Score,
    binary_kl,
    kl_inverse,
    least_certified_share,
    least_mean,
    least_share,
    related_share,
)

# 1 − SB, PDR, edit rate, KL, E and PAC-B, from the S²R² paper's Tables 1 and 2.
GOLDEN = [
    (0.4323, 0.0352, 0.6914, 190.051, 0.4185, 0.5181),
    (0.5676, 0.0781, 0.6228, 1377.258, 0.5242, 0.7874),
    (0.1776, 0.8152, 0.1195, 774.055, 0.2355, 0.4333),
    (0.4881, 0.1235, 0.3903, 461.931, 0.4419, 0.5951),
    (0.1866, 0.0217, 0.4242, 78.006, 0.1939, 0.2595),
]


@pytest.mark.parametrize(("unlike", "pdr", "edits", "kl", "risk", "bound"), GOLDEN)
def test_the_papers_rows(unlike, pdr, edits, kl, risk, bound):
    perturbed = [{"self_bertscore": 1 - unlike, "pdr": pdr, "edit_rate": edits}]
    found = S2R2Score(n=10_000).metrics(perturbed, 2 * kl, trained_on=7)
    expected = {"kl": kl, "empirical_risk": risk, "bound": bound, "n": 10_000}
    assert found == pytest.approx(expected, abs=2e-4)


def test_drops_and_gains_do_not_cancel_and_n_is_the_real_one():
    perturbed = [{"self_bertscore": 1, "pdr": pdr, "edit_rate": 0} for pdr in (0.2, -0.2)]
    found = S2R2Score(pdr_weight=1, tau=2).metrics(perturbed, 16, trained_on=100)
    assert (found["empirical_risk"], found["kl"], found["n"]) == (0.2, 2, 100)


def test_the_inverse_at_known_points():
    assert kl_inverse(0, 0.3) == pytest.approx(1 - math.exp(-0.3))
    assert kl_inverse(0.1, 0.05) == pytest.approx(0.220079, abs=1e-6)
    assert kl_inverse(1, 0.1) == kl_inverse(0.5, 1e9) == 1


@given(st.floats(0, 0.99), st.floats(1e-6, 0.05))
def test_the_inverse_never_errs_downwards(q, limit):
    assert limit <= binary_kl(q, kl_inverse(q, limit)) < limit * 1.0001


def test_the_worked_certificate():
    certificate = Certificate()
    risk = certificate.monte_carlo(0.2, 2000, estimates=16)
    assert risk == pytest.approx(0.235782, abs=1e-6)
    assert certificate.pac_bayes(risk, 100, 10_000) == pytest.approx(0.302715, abs=1e-6)
    assert (certificate.taus[0], certificate.taus[-1]) == pytest.approx((1e-4, 0.1))
    assert certificate.test_bound([0] * 100) == pytest.approx(1 - 0.05 ** (1 / 100))


class Linear:
    """sign(w·x), fitted to a few rows of two Gaussians in many dimensions: it overfits."""

    def __init__(self, random, rows, width, signal):
        self.signs = random.choice([-1, 1], rows)
        self.x = random.normal(size=(rows, width))
        self.x[:, 0] += signal * self.signs
        self.signal, self.mean = signal, (self.signs[:, None] * self.x).mean(0)
        self.weights, self.squared_distance = self.mean, float(self.mean @ self.mean)

    @contextmanager
    def drawn(self, deviation, seed):
        self.weights = np.random.default_rng(seed).normal(self.mean, deviation)
        yield

    def loss(self, row, _):
        return float(self.signs[row] * (self.x[row] @ self.weights) <= 0)

    def true_risk(self, deviation):
        drawn = np.random.default_rng(0).normal(self.mean, deviation, (500, len(self.mean)))
        return norm.cdf(-self.signal * drawn[:, 0] / np.linalg.norm(drawn, axis=1)).mean()


@pytest.mark.parametrize(("width", "signal"), [(40, 0.3), (2, 1.5)])
@pytest.mark.slow
def test_it_fails_less_often_than_delta_where_the_true_risk_is_known(width, signal):
    certificate = Certificate(
        delta=0.1, draws=150, deviations=4, smallest_deviation=0.05, largest_deviation=0.8
    )
    random, found = np.random.default_rng(0), []
    for repeat in range(150):
        model = Linear(random, 200, width, signal)
        metrics = certificate.certify(model, model.loss, 200, seed=f"{repeat}-")
        found.append((metrics["empirical_risk"], metrics["bound"], model.true_risk(metrics["tau"])))
    empirical, bound, true = np.array(found).T
    assert (true > bound).mean() <= certificate.delta
    assert (true > empirical).mean() > 0.3  # so the problem does call for a bound
    assert bound.mean() < true.mean() + 0.35


def test_a_single_deviation_needs_no_pilot():
    model, asked = Linear(np.random.default_rng(0), 20, 3, 1), []
    certificate = Certificate(draws=10, deviations=1, smallest_deviation=0.05)
    found = certificate.certify(model, lambda row, _: asked.append(row) or 0.0, 20)
    assert (found["tau"], len(asked)) == (0.05, 10)


def test_a_loss_outside_the_unit_interval_is_refused():
    model = Linear(np.random.default_rng(0), 20, 2, 1)
    with pytest.raises(ValueError, match=r"within \[0, 1\]"):
        Certificate(draws=5).certify(model, lambda *_: 1.5, 20)


def test_related_rows():
    sentences = ["a fine film .", "a dull plot .", "the cast is good .", "a finer book ."]
    assert related_share(sentences) == 0
    assert related_share([*sentences, "a fine", "is good .", "cast", "A dull plot ."]) == 3 / 8
    assert related_share([("who?", "One passage."), ("why?", "One passage.")]) == 1 / 2


def test_guarantees_at_known_points():
    assert 1 - least_share(34, 100) == pytest.approx(0.7385, abs=1e-4)
    assert 1 - least_share(340, 1000) == pytest.approx(0.6848, abs=1e-4)
    assert least_share(20, 20) == pytest.approx(0.05 ** (1 / 20))
    assert least_share(0, 20) == least_certified_share(1, 20, 0.05) == 0
    assert least_certified_share(150, 200, 0.05) == pytest.approx(0.678, abs=1e-3)
    assert least_certified_share(150, 200, 0.001) == pytest.approx(0.694, abs=1e-3)


@pytest.mark.parametrize(("truth", "rows"), [(0.05, 50), (0.4, 200), (0.9, 1000)])
def test_guarantees_fail_at_most_one_time_in_twenty(truth, rows):
    random, alpha = np.random.default_rng(0), 0.05
    proven = random.binomial(rows, truth, 4000)
    assert 0.005 < np.mean([least_share(k, rows) > truth for k in proven]) < 0.055
    certified = proven + random.binomial(rows - proven, alpha)  # each wrongly, with chance α
    assert np.mean([least_certified_share(k, rows, alpha) > truth for k in certified]) < 0.055


def test_betting_covers_the_mean_and_is_tighter_than_the_relative_entropy():
    random = np.random.default_rng(0)
    bounds = np.array([least_mean(random.beta(3, 7, 300)) for _ in range(400)])
    assert bounds.mean() == pytest.approx(0.284, abs=0.003)
    assert 1 - kl_inverse(0.7, math.log(20) / 300) < 0.24
    assert (bounds > 0.3).mean() <= 0.05
    assert np.mean([least_mean(random.random(40) < 0.2) > 0.2 for _ in range(400)]) <= 0.05
    assert least_mean([0.0] * 10) == 0

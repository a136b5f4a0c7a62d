import numpy as np
import pytest
from scipy import stats

from benchmarks.verdict import simulated
from orchestrator.planning.power import Noise
from orchestrator.results.statistics import (
    Sample,
    against_first,
    difference,
    holm,
    mean_of,
    noise_of,
)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    assert holm([0.01, 0.001], family=10) == pytest.approx([0.09, 0.01])
    assert holm([0.6, 0.7]) == [1, 1]


def test_fixed_checkpoints_get_the_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 1, 50))
    ours = difference(Sample(first, is_fixed=True), Sample(second, is_fixed=True))
    theirs = stats.ttest_rel(first[0], second[0])
    assert (ours.p, *ours.interval) == pytest.approx((theirs.pvalue, *theirs.confidence_interval()))


def test_where_only_seeds_differ_it_is_welchs_test():
    examples = np.random.default_rng(0).random(5000)
    seeds = [0.1, 0.25, 0.2], [0.0, 0.02, 0.05, 0.01]
    ours = difference(*(Sample(np.add.outer(own, examples)) for own in seeds))
    theirs = stats.ttest_ind(*seeds, equal_var=False)
    assert (ours.p, ours.freedom) == pytest.approx((theirs.pvalue, theirs.df), rel=1e-3)


def test_both_variances_add_up_by_hand():
    found = mean_of(Sample(np.tile([[1.0, 1, 1, 0], [1, 0, 0, 0]], 10)))
    seeds, examples = 0.125 / 2, (5 / 39) / 40
    assert (found.value, found.error**2) == pytest.approx((0.5, seeds + examples))
    assert found.freedom == pytest.approx((seeds + examples) ** 2 / (seeds**2 + examples**2 / 39))


def test_a_larger_sample_is_compared_on_the_examples_that_both_have():
    small, large = Sample(np.array([[1.0, 0]])), Sample(np.array([[1.0, 0, 1, 1]]))
    assert (difference(large, small).value, difference(large, small).p) == (0, 1)


def test_examples_that_all_agree_leave_an_interval():
    exact = stats.binomtest(0, 100).proportion_ci().high
    assert mean_of(Sample(np.zeros((3, 100)))).interval[1] == pytest.approx(exact, abs=0.001)


def test_an_interval_of_shares_stays_within_what_shares_can_be():
    first, second = (
        Sample(np.array(v), is_share=True) for v in ([[1.0, 1], [0, 1]], [[0.0, 0]] * 2)
    )
    assert (mean_of(first).interval, difference(first, second).interval) == ((0, 1), (-1, 1))


def test_runs_that_are_nearly_the_same_at_each_seed_get_a_narrow_interval():
    random = np.random.default_rng(0)
    runs = random.uniform(0, 0.3, (2, 4)) + np.array([[0], [0.2]])
    twins = runs + random.uniform(0, 0.022, runs.shape)
    low, high = difference(Sample(twins), Sample(runs)).interval
    assert -0.05 < low < high < 0.07
    low, high = difference(Sample(twins[::-1]), Sample(runs)).interval
    assert high - low > 0.5


@pytest.mark.parametrize(("undecided", "stands"), [(0, True), (10, True), (50, False), (56, False)])
def test_a_difference_stands_only_with_undecided_examples_counted_either_way(undecided, stands):
    places = np.arange(100)[None]
    slow = Sample(1.0 * (places < 20), undecided=1.0 * ((places >= 20) & (places < 20 + undecided)))
    found = difference(slow, Sample(1.0 * (places < 70)))
    assert (found.value, found.p < 0.05) == (-0.5, stands)
    assert found.interval[0] < -0.5 <= (undecided - 50) / 100 < found.interval[1]


@pytest.mark.parametrize("methods", [2, 8])
@pytest.mark.parametrize(
    ("examples", "seed_noise", "method_noise"),
    [(100, 0.1, 0), (1000, 0.3, 0), (300, 1, 0), (200, 0, 1)],
)
@pytest.mark.slow
def test_equal_methods_are_separated_at_most_seven_per_cent_of_the_time(
    methods, examples, seed_noise, method_noise
):
    random, runs = np.random.default_rng(0), 1000 if methods == 2 else 300
    separated = starred = covered = 0
    for _ in range(runs):
        samples = list(simulated(random, methods, 3, examples, seed_noise, method_noise))
        separated += min(against_first(sorted(samples, key=lambda s: -s.mean))) < 0.05
        starred += min(holm([difference(other, samples[0]).p for other in samples[1:]])) < 0.05
        low, high = mean_of(samples[0]).interval
        covered += low <= 0.5 <= high
    assert max(separated, starred) <= 0.07 * runs
    assert covered >= 0.9 * runs  # short of 95% where three seeds are nearly all of the variance


def test_a_real_gain_is_separated_from_all_three_rivals():
    random = np.random.default_rng(0)
    studies = (list(simulated(random, 4, 3, 1000, 0.1, 0.3, gain=0.7)) for _ in range(200))
    assert sum(max(against_first(samples)) < 0.05 for samples in studies) > 150


def test_a_difference_counts_the_interplay_once_as_the_analysis_of_variance_does():
    random = np.random.default_rng(1)
    values = random.normal(size=(3, 40)) + random.normal(size=(3, 1)) + random.normal(size=40)
    design = np.hstack([np.kron(np.eye(3), np.ones((40, 1))), np.tile(np.eye(40), (3, 1))])
    fitted = design @ np.linalg.lstsq(design, values.ravel(), rcond=None)[0]
    residual = ((values.ravel() - fitted) ** 2).sum() / (2 * 39)
    seeds, examples = 40 * values.mean(1).var(ddof=1), 3 * values.mean(0).var(ddof=1)
    error = difference(Sample(values), Sample(np.zeros((1, 40)), is_fixed=True)).error
    assert error**2 == pytest.approx((seeds + examples - residual) / 120)


def test_the_test_uses_its_size_where_the_interplay_is_most_of_the_noise():
    """Counted twice, the interplay left 1% of the nominal 5%."""
    random = np.random.default_rng(0)
    p = [difference(*simulated(random, 2, 3, 150, 0.1, 0.3)).p for _ in range(2000)]
    assert 0.02 < np.mean(np.array(p) < 0.05) < 0.06


def test_it_keeps_its_size_where_seeds_matter_a_little():
    """The hardest case: three seeds often look as if they did not matter."""
    random = np.random.default_rng(0)
    p = [difference(*simulated(random, 2, 3, 500, 0.15, 0)).p for _ in range(2000)]
    assert np.mean(np.array(p) < 0.05) < 0.065


def test_the_detectable_gain_is_detected_four_times_in_five():
    random, noise = np.random.default_rng(0), Noise(2e-4, 0.05, 0.15)

    def sample(gain, seeds, examples):
        parts = zip(noise, ((seeds, 1), (examples,), (seeds, examples)), strict=True)
        return Sample(gain + sum(random.normal(0, (v / 2) ** 0.5, shape) for v, shape in parts))

    gain = noise.detectable(3, 150)
    p = [difference(sample(gain, 3, 150), sample(0, 3, 150)).p for _ in range(1000)]
    assert np.mean(np.array(p) < 0.05) == pytest.approx(0.8, abs=0.06)
    assert noise_of(sample(0, 200, 2000), sample(0, 200, 2000)) == pytest.approx(noise, rel=0.25)

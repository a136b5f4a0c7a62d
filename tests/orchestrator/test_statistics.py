import numpy as np
import pytest
from scipy import stats

from orchestrator.results.statistics import Sample, difference, holm, mean_of, tied_with_first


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
    found = mean_of(Sample(np.array([[1.0, 1, 1, 0], [1, 0, 0, 0]])))
    seeds, examples = 0.125 / 2, (1 / 6) / 4
    assert (found.value, found.error**2) == pytest.approx((0.5, seeds + examples))
    assert found.freedom == pytest.approx((seeds + examples) ** 2 / (seeds**2 + examples**2 / 3))


def test_a_larger_sample_is_compared_on_the_examples_that_both_have():
    small, large = Sample(np.array([[1.0, 0]])), Sample(np.array([[1.0, 0, 1, 1]]))
    assert (difference(large, small).value, difference(large, small).p) == (0, 1)


def test_examples_that_all_agree_leave_an_interval():
    assert mean_of(Sample(np.zeros((3, 100)))).interval[1] == pytest.approx(0.02, abs=0.001)


def simulated(random, methods, examples, seed_noise, own_noise, gain=0.0):
    """Three seeds each. Examples differ in difficulty, and in which methods they suit."""
    difficulty = random.normal(0, 1.5, examples)
    for method in range(methods):
        ease = difficulty + own_noise * random.normal(size=examples) + gain * (method == 0)
        ease = ease + random.normal(0, seed_noise, (3, 1))
        yield Sample((random.logistic(size=(3, examples)) < ease).astype(float))


@pytest.mark.parametrize("methods", [2, 8])
@pytest.mark.parametrize(
    ("examples", "seed_noise", "own_noise"),
    [(100, 0.1, 0), (1000, 0.3, 0), (300, 1, 0), (200, 0, 1)],
)
def test_equal_methods_are_separated_at_most_seven_per_cent_of_the_time(
    methods, examples, seed_noise, own_noise
):
    random, runs = np.random.default_rng(0), 1000
    unbolded = starred = covered = 0
    for _ in range(runs):
        samples = list(simulated(random, methods, examples, seed_noise, own_noise))
        unbolded += tied_with_first(sorted(samples, key=lambda s: -s.mean)) < methods
        starred += min(holm([difference(other, samples[0]).p for other in samples[1:]])) < 0.05
        low, high = mean_of(samples[0]).interval
        covered += low <= 0.5 <= high
    assert max(unbolded, starred) <= 0.07 * runs
    assert covered >= 0.9 * runs  # short of 95% where three seeds are nearly all of the variance


def test_a_real_gain_is_found():
    random = np.random.default_rng(0)
    found = [
        tied_with_first(list(simulated(random, 4, 1000, 0.1, 0.3, gain=0.7))) for _ in range(200)
    ]
    assert found.count(1) > 160

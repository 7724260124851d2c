import numpy as np
import pytest
from scipy import stats

from reports.analysis import statistics
from tests.reports.factory import make_model, make_result


def seeds(survival):
    model = make_model()
    return [make_result(model, outcomes="".join(np.where(row, "s", "b"))) for row in survival]


@pytest.mark.parametrize(
    ("correct", "images"), [(0, 1), (0, 24), (49, 200), (50, 50), (9173, 10000)]
)
def test_the_interval_is_wilsons(correct, images):
    expected = stats.binomtest(correct, images).proportion_ci(method="wilson")
    assert statistics.wilson(correct / images, images) == pytest.approx(tuple(expected))


def test_the_standard_error_uses_the_sample_deviation_and_needs_two_seeds():
    assert statistics.standard_error([0.4, 0.5, 0.9]) == pytest.approx(stats.sem([0.4, 0.5, 0.9]))
    assert statistics.standard_error([0.4]) is None


@pytest.mark.parametrize(("wins", "losses"), [(1, 0), (6, 0), (3, 12), (7, 7), (2400, 2600)])
def test_one_seed_each_is_the_exact_mcnemar_test(wins, losses):
    first = [True] * wins + [False] * losses + [True, False] * 10
    second = [False] * wins + [True] * losses + [True, False] * 10
    comparison = statistics.compare(seeds([first]), seeds([second]))
    assert comparison.p == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)
    assert comparison.difference == pytest.approx((wins - losses) / len(first))


@pytest.mark.parametrize("count", [1, 3])
def test_equal_outcomes_are_within_noise(count):
    same = seeds([[True, False, True]] * count)
    assert statistics.compare(same, same) == statistics.PairedTest(0, 1)


def test_seeds_that_agree_leave_the_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 300)) < [[0.6], [0.5]]
    comparison = statistics.compare(seeds([first] * 3), seeds([second] * 2))
    assert comparison.p == pytest.approx(stats.ttest_rel(1.0 * first, 1.0 * second).pvalue)


def test_seeds_that_disagree_hide_a_gap_that_the_images_alone_would_show():
    def levels(*counts):
        return seeds([np.arange(1000) < count for count in counts])

    assert not statistics.compare(levels(500, 500), levels(450, 450)).within_noise
    assert statistics.compare(levels(400, 600), levels(350, 550)).within_noise


def test_three_images_prove_nothing_however_many_seeds_agree():
    assert statistics.compare(seeds([[True] * 3] * 5), seeds([[False] * 3] * 5)).p == 0.25


def test_equal_defenses_with_noisy_seeds_are_rarely_told_apart():
    rng = np.random.default_rng(1)

    def alarm():
        ease = rng.normal(size=200)
        survival = ease + rng.normal(0, 0.2, (6, 1)) + rng.normal(0, 0.5, (6, 200)) > 0
        return not statistics.compare(seeds(survival[:3]), seeds(survival[3:])).within_noise

    assert np.mean([alarm() for _ in range(300)]) <= 0.06


@pytest.mark.parametrize("pair", [statistics.compare, statistics.gap_interval])
def test_other_images_cannot_be_paired(pair):
    model = make_model()
    with pytest.raises(ValueError, match="same images"):
        pair([make_result(model)], [make_result(model, indices=[5, 6, 7, 8, 9])])


def test_vulnerability_counts_only_images_that_were_right_when_clean():
    result = make_result(make_model(), outcomes="sbbb-", predicted=[0, 7, 7, 2, 7])
    assert statistics.vulnerability(result) == 0.6
    assert statistics.vulnerability_by_target(result) == {2: 0.2, 7: 0.4}
    assert statistics.clean_accuracy(result) == 0.8


def test_the_gaps_interval_is_the_paired_t_tests():
    first, second = np.random.default_rng(0).random((2, 300)) < [[0.6], [0.5]]
    expected = stats.ttest_rel(1.0 * first, 1.0 * second).confidence_interval()
    found = statistics.gap_interval(seeds([first]), seeds([second] * 2))
    assert found == pytest.approx(tuple(expected))


def test_a_randomised_model_is_compared_by_its_shares_of_right_answers():
    shares = np.random.default_rng(0).random((2, 40))
    first, second = (
        make_result(make_model(), outcomes="s" * 40, expected=each.tolist()) for each in shares
    )
    test = statistics.compare([first], [second])
    assert first.accuracy == pytest.approx(shares[0].mean())
    assert test.difference == pytest.approx(shares[0].mean() - shares[1].mean())
    assert test.p == pytest.approx(stats.ttest_rel(*shares).pvalue)

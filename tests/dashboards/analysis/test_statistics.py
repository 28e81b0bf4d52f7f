from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from curricle_dashboards.analysis.scores import ProblemScores, tidy
from curricle_dashboards.analysis.statistics import MeanEstimate, holm, wilson
from curricle_dashboards.tables.display import number

STUDIES = 2000
CELLS = list(product((3, 10), (30, 500), (0, 0.15, 0.5)))
HARDNESS, EFFECT = 1.5, 0.3


def true_rate(logit, spread):
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    return weights @ expit(logit + np.hypot(HARDNESS, spread) * points) / weights.sum()


def simulate(seeds, problems, spread):
    """The shares of studies whose accuracy and difference intervals cover the truth, and that claim a null effect."""
    random, outcomes = np.random.default_rng([seeds, problems, int(100 * spread)]), []
    rate, gain = true_rate(-0.5, spread), true_rate(EFFECT - 0.5, spread) - true_rate(-0.5, spread)
    for _ in range(STUDIES):
        logits = -0.5 + random.normal(0, HARDNESS, problems) + random.normal(0, spread, (3, seeds, 1))
        logits[2] += EFFECT
        base, same, better = (random.random(logits.shape) < expit(logits)).astype(float)
        low, high = MeanEstimate.of([base]).rate_interval()
        least, most = MeanEstimate.of([better - base]).difference_interval(rate=True)
        claimed = MeanEstimate.of([same - base]).p_value(rate=True) < 0.05
        outcomes.append((low <= rate <= high, least <= gain <= most, claimed))
    return np.mean(outcomes, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "problems", "spread"), CELLS)
def test_intervals_cover_the_truth_and_null_effects_are_seldom_claimed(seeds, problems, spread):
    accuracy, difference, false_claims = simulate(seeds, problems, spread)
    print(f"| {seeds} | {problems} | {spread} | {accuracy:.1%} | {difference:.1%} | {false_claims:.1%} |")
    assert 0.92 <= accuracy <= 0.99
    assert 0.92 <= difference <= 0.99
    assert false_claims <= 0.07


def test_the_half_width_is_that_of_a_two_way_analysis_of_variance():
    random = np.random.default_rng(0)
    scores = random.normal(size=(4, 25)) + random.normal(size=25) + random.normal(size=(4, 1))
    by_seed, by_problem = scores.mean(axis=1), scores.mean(axis=0)
    residual = ((scores - by_seed[:, None] - by_problem + scores.mean()) ** 2).sum() / (3 * 24)
    a, b, e = stats.sem(by_seed) ** 2, stats.sem(by_problem) ** 2, residual / 100
    expected = np.sqrt(stats.t.ppf(0.975, 3) ** 2 * a + stats.t.ppf(0.975, 24) ** 2 * (b - e))
    assert MeanEstimate.of([scores]).half_width() == pytest.approx(expected)


def test_one_seed_gives_the_paired_t_test():
    differences = np.random.default_rng(1).normal(0.4, 1, size=(1, 40))
    assert MeanEstimate.of([differences]).p_value() == pytest.approx(
        stats.ttest_1samp(differences[0], 0).pvalue, rel=1e-4
    )


def test_differences_between_levels_are_not_noise():
    easy, hard = np.random.default_rng(2).normal(size=(2, 3, 50))
    near, far = MeanEstimate.of([easy / 2, hard / 2]), MeanEstimate.of([easy / 2 + 10, hard / 2 - 10])
    assert far.half_width() == pytest.approx(near.half_width())


def test_a_few_unanimous_problems_prove_nothing():
    assert MeanEstimate.of([np.ones((1, 4))]).p_value() == 0.125
    assert MeanEstimate.of([np.zeros((3, 30))]).rate_interval() == pytest.approx((0, 0.1135), abs=1e-4)
    assert MeanEstimate.of([np.zeros((3, 30))]).rate_half_width() > 0.1


def differences(random):
    """Strata of every awkward kind: few seeds and problems, few that differ, no variation, and the largest rates."""
    seeds, rate = random.integers(1, 5), random.random() < 0.7
    kind, sizes = random.integers(4), random.choice([1, 2, 4, 6, 9, 30, 100], random.integers(1, 4))
    strata = []
    for size in sizes:
        gained = (random.random((seeds, size)) < random.random()).astype(float)
        stratum = [
            gained - (random.random((seeds, size)) < 0.2),
            np.stack([np.roll(gained[0], seed * size // seeds) for seed in range(seeds)]),
            np.tile(gained[0], (seeds, 1)),
            np.full((seeds, size), random.choice([0, 0.125, 1])),
        ][kind]
        strata.append(stratum / len(sizes) * (1 if rate else 37))
    sign = random.choice([-1, 1])
    return MeanEstimate.of([sign * stratum for stratum in strata]), rate


def test_p_is_below_the_level_exactly_when_the_interval_excludes_zero():
    random, significant = np.random.default_rng(5), []
    for _ in range(1500):
        estimate, rate = differences(random)
        low, high = map(tidy, estimate.difference_interval(rate))
        significant.append(estimate.p_value(rate) < 0.05)
        assert significant[-1] == (low > 0 or high < 0), estimate
        assert low <= tidy(estimate.mean) <= high
    assert 0.2 < np.mean(significant) < 0.8


def test_p_and_the_interval_agree_on_either_side_of_the_edge():
    noise = np.random.default_rng(6).normal(size=(3, 40))
    noise -= noise.mean()
    edge = MeanEstimate.of([noise]).half_width()
    for shift, significant in (-1e-10, False), (0, False), (1e-10, True):
        estimate = MeanEstimate.of([noise + edge + shift])
        assert (estimate.p_value() < 0.05) == (tidy(estimate.difference_interval()[0]) > 0) == significant


def test_seeds_that_do_not_vary_are_tested_as_their_interval_is_made():
    gained = np.zeros((2, 30))
    gained[0, :3] = gained[1, 3:6] = 1
    estimate = MeanEstimate.of([gained])
    assert estimate.difference_interval(rate=True) == pytest.approx((-0.016, 0.216), abs=1e-3)
    assert estimate.p_value(rate=True) == pytest.approx(2 * 0.9**30)
    assert MeanEstimate.of([np.ones((1, 4))]).difference_interval(rate=True) == (0, 1)


def test_a_p_is_never_rounded_across_the_level():
    assert [number(p, {"unit": "p"}) for p in (0.0499, 0.05, 0.0123)] == ["0.049", "0.050", "0.012"]


def test_wilson_intervals_agree_with_scipy():
    assert wilson(5 / 30, 30) == pytest.approx(tuple(stats.binomtest(5, 30).proportion_ci(method="wilson")))


def test_holm_multiplies_by_the_tests_left_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_the_detectable_difference_is_found_about_four_times_in_five():
    random = np.random.default_rng(3)
    noise = random.normal(size=(300, 10, 50)) + random.normal(0, 0.3, (300, 10, 1))
    size = np.median([MeanEstimate.of([study]).detectable(1) for study in noise])
    assert 0.7 < np.mean([MeanEstimate.of([study + size]).p_value() < 0.05 for study in noise]) < 0.9


def test_a_lost_seed_costs_a_mean_of_many_arms_none_of_its_seeds():
    random = np.random.default_rng(4)
    whole = [ProblemScores((0, 1, 2), {"p": random.normal(size=(3, 9))}) for _ in range(2)]
    short = ProblemScores((0, 2), {"p": random.normal(size=(2, 9))})
    estimate = ProblemScores.mean([*whole, short]).estimate()
    assert estimate.seeds == 3
    assert estimate.mean == pytest.approx(np.mean([scores.estimate().mean for scores in (*whole, short)]))
    assert short.spread_over((0, 1, 2)).estimate().seed_variance == pytest.approx(short.estimate().seed_variance)


def test_answers_that_all_seeds_share_have_the_interval_of_one_seed():
    levels = [np.array([[1.0] * right + [0.0] * (16 - right)]) for right in (13, 0, 2)]
    one, three = (MeanEstimate.of([np.repeat(level, seeds, axis=0) / 3 for level in levels]) for seeds in (1, 3))
    assert [*three.rate_interval(), *one.rate_interval()] == pytest.approx(2 * wilson(15 / 48, 48))

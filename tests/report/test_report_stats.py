"""The statistics, against values worked by hand."""

import math

import numpy as np
import pytest
from pytest import approx

from dqnpro.report import stats

# The first game's mean is Binomial(6, ½) / 6, whose 5% and 95% points are 1/6 and 5/6. The second never moves.
GAMES = [np.array([0, 0, 0, 1, 1, 1.0]), np.array([10, 10.0])]


def test_intervals_resample_seeds_within_each_game():
    assert stats.estimate(stats.aggregates, GAMES)[:, 0] == approx([5.25, 5 + 1 / 12, 5 + 5 / 12])
    assert np.isnan(stats.estimate(stats.aggregates, [np.array([1.0]), np.array([2.0, 3.0])])[1:]).all()


def test_an_interval_at_each_point_of_a_curve():
    above = [game > np.array([[-1], [0], [1], [10]]) for game in GAMES]
    by_hand = [[1, 1, 1], [3 / 4, 7 / 12, 11 / 12], [1 / 2] * 3, [0, 0, 0]]
    assert approx(np.array(by_hand)) == stats.estimate(stats.mean_of_means, above).T
    # Of Binomial(6, ½) ones among six runs, the middle four hold none at its 5% point, and all at its 95% point.
    assert stats.estimate(stats.iqm, [GAMES[0][None]]).ravel() == approx([0.5, 0, 1])


def test_probability_of_improvement():
    assert stats.improvement(*map(np.array, ([1, 3], [1, 2], [5], [4])), axis=-1) == approx((2.5 / 4 + 1) / 2)


def test_two_methods_are_resampled_independently():
    # The chance is ½ + (p − q) / 2, where p and q are each Binomial(2, ½) / 2. It is 0 or 1 in 1/16 of the resamples.
    assert stats.estimate(stats.improvement, 2 * [np.array([0.0, 1.0])]).tolist() == [0.5, 0, 1]


@pytest.mark.parametrize(
    ("score", "baseline", "gain"), [(40, 20, 200), (20, 40, -200), (20, 20, 0), (40, 10, math.nan), (5, 40, math.nan)]
)
def test_gain(score, baseline, gain):
    assert stats.gain(score, baseline, random=10) == approx(gain, nan_ok=True)


def test_the_interval_on_a_mean_is_students():
    seeds = np.array([[1, 1], [2, 3], [6, np.nan]])
    mean, margin = stats.mean_and_margin(seeds, np.isfinite(seeds))
    assert [*mean, *margin] == approx([3, 2, 2.91999 * math.sqrt(7 / 3), math.nan], nan_ok=True, rel=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("x", "y", "value", "margin"),
    [
        ([1, 2, 3], [0, 1, 2], 1, 2.13185 * math.sqrt(2 / 3)),  # t(4)
        ([500, 500, 500], [0, 1, 2], 499, 2.91999 * math.sqrt(1 / 3)),  # t(2), since only y varies
        ([500, 500, 500], [9, 9, 9], 491, 0),
        ([1, 2], [0, 1, 2], 0.5, math.nan),
    ],
)
def test_the_interval_on_a_difference_is_welchs(x, y, value, margin):
    by_hand = approx([value, value - margin, value + margin], nan_ok=True, abs=1e-5)
    assert stats.difference(np.array(x, float), np.array(y, float)) == by_hand

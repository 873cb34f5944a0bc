"""The statistics, against values worked by hand."""

import math
import re

import numpy as np
import pytest
import scipy.stats
from pytest import approx

from dqnpro.report import intervals, stats
from support.reports import ROOT


def arrays(*games):
    return [np.array(game, float) for game in games]


@pytest.mark.parametrize(
    ("games", "margin"),
    [
        ([[1, 2, 6]], 2.91999 * math.sqrt(7 / 3)),  # Student's, with t(2)
        ([[0, 2], [10, 12]], 2.91999 * math.sqrt(2) / 2),  # two equal variances of t(1) give t(2)
        ([[0, 2], [10, 10]], 6.31375 / 2),  # a game whose seeds tie adds no degree of freedom
        ([[1, 2, 3], [0, 1, 2, 3, 4]], 1.94680 * math.sqrt(1 / 3 + 1 / 2) / 2),  # Satterthwaite's ν is 5.88
    ],
)
def test_the_interval_on_the_mean_is_close_to_welchs(games, margin):
    value, low, high = stats.aggregates(arrays(*games))["mean"]
    assert [value - low, high - value] == approx([margin, margin], rel=0.1)


@pytest.mark.parametrize("games", [[[1], [2, 3, 4]], [[1, 2]]])
def test_too_few_seeds_give_no_interval(games):
    games = arrays(*games)
    estimates = [*stats.aggregates(games).values(), stats.improvement(games, games)]
    for value, low, high in [*estimates, stats.share_above(games, np.array([1.5]))]:
        assert np.isfinite(value) and np.isnan(low) and np.isnan(high)


@pytest.mark.filterwarnings("error")
def test_seeds_that_all_tie_give_no_bootstrap_interval_but_one_on_the_probability_of_improvement():
    tied = arrays([0.7] * 3, [0.1] * 5)
    assert np.isnan([estimate[1:] for estimate in stats.aggregates(tied).values()]).all()
    value, low, high = stats.improvement(tied, tied)
    assert low < 0.35 and value == 0.5 and high > 0.65


def test_an_outlying_game_does_not_widen_the_interval_of_the_iqm():
    games = list(np.random.default_rng(0).normal(size=(12, 3)))
    near, far = (stats.aggregates([*games, np.array([10, 11, 13.0]) * size])["iqm"] for size in (1, 1000))
    assert far == approx(near)


def test_the_iqm_is_rliables_and_lies_in_its_interval():
    # Of nine runs rliable keeps the middle five. The exact middle half has 0.75 of the outer two, and a mean of 17.5.
    value, low, high = stats.aggregates(arrays([0, 0.01, 0.02], [1, 1.01, 1.02], [101, 101.01, 101.02]))["iqm"]
    assert low < 17.5 and value == high == approx((0.02 + 3.03 + 101) / 5)


def test_each_point_of_a_curve_gets_the_interval_that_it_would_get_alone():
    games = list(np.random.default_rng(0).normal(size=(3, 2, 4)))
    assert stats.iqm(games, 100)[:, 1] == approx(stats.iqm([game[1] for game in games], 100))


def test_the_interval_on_a_share_by_hand():
    # Of 4 runs on each of two games, 3 and 4 are above. The count of 7 has a variance of 4² × (¾ × ¼ / 3) = 1.
    by_hand = [7 / 8, (8 - 1.64485 * math.sqrt(3)) / 10, 1]
    assert stats.share_above(arrays([0, 2, 2, 2], [2] * 4), np.array([1]))[:, 0] == approx(by_hand, rel=1e-5)


def test_probability_of_improvement():
    assert stats.improvement(arrays([1, 3], [5]), arrays([1, 2], [4]))[0] == approx((2.5 / 4 + 1) / 2)


@pytest.mark.parametrize(("seeds", "is_clear"), [(3, False), (5, True)])
def test_winning_with_every_seed_is_clear_only_with_enough_of_them(seeds, is_clear):
    value, low, high = stats.improvement(arrays(range(10, 10 + seeds)), arrays(range(seeds)))
    assert low < value == high == 1 and (low > 0.5) == is_clear


@pytest.mark.parametrize(
    ("score", "baseline", "gain"), [(40, 20, 200), (20, 40, -200), (20, 20, 0), (40, 10, math.nan), (5, 40, math.nan)]
)
def test_gain(score, baseline, gain):
    assert stats.gain(score, baseline, random=10) == approx(gain, nan_ok=True)


def test_the_interval_on_a_mean_is_students():
    seeds = np.array([[1, 1], [2, 3], [6, np.nan]])
    mean, margin = intervals.mean_and_margin(seeds, np.isfinite(seeds))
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
    assert intervals.difference(np.array(x, float), np.array(y, float)) == by_hand


def test_the_manuals_number_of_seeds_shows_its_difference_four_times_in_five(capsys):
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/statistics.md").read_text(), re.DOTALL)[1], names)
    assert capsys.readouterr().out == "14\n"
    ours, theirs = np.random.default_rng(0).normal(0, names["sd"], (2, 14, 4000))
    low, _ = scipy.stats.ttest_ind(ours + names["difference"], theirs, equal_var=False).confidence_interval(0.9)
    assert low[0] == approx(intervals.difference(ours[:, 0] + names["difference"], theirs[:, 0])[1])
    assert 0.8 <= (low > 0).mean() < 0.85

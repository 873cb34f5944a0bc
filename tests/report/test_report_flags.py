"""The figures against a flag."""

import math

from pytest import approx

from support.reports import curves, fake_run, fake_seeds, legend, report


def test_score_against_c_ends_at_dqn():
    for c, score in ((0.1, 2), (1.0, 3), ("inf", 1)):
        fake_run("dqn_pro_atari", scores=[score], c=c)
    assert curves(report().figures["score_against_c"]) == [approx([2 * 29.6, 3 * 29.6, 29.6])]


def test_the_sensitivity_figures_scale_by_the_best_run():
    for period, scores in ((1000, [1]), (5000, [0, 4])):
        fake_run("dqn_fr_atari", scores=scores, target_network_frequency=period)
    fake_run("dqn_fr_atari", scores=[2], kappa=0)
    figures = report().figures
    assert curves(figures["score_against_period"]) == [approx([0.5, 0.5]), approx([0.25, 1])]  # DQL has no T
    assert curves(figures["q_against_period"]) == [[1, 1], [1, 2], approx([100, 100])]


def test_one_game_has_students_intervals():
    for period in (100, 500):
        fake_seeds([period, period + 1, period + 2], "dqn_gym", "Maze-v0", target_network_frequency=period)
    draw = report().figures["score_against_period_by_game"]
    bar = draw().axes[0].collections[0].get_segments()[0][:, 1]
    assert curves(draw) == [[101, 501]] and bar == approx([101 - 2.91999 / 3**0.5, 101 + 2.91999 / 3**0.5])


def test_divergence_is_marked_and_no_point_is_a_mean_of_survivors():
    for game in ("Freeway", "Pooyan"):
        fake_seeds([2, 2], game=game, target_network_frequency=1000)
        fake_seeds([2, None], game=game, target_network_frequency=5000)
    figures = report().figures
    assert curves(figures["score_against_period"]) == [approx([1, 0.5])]
    assert curves(figures["score_against_period_by_game"], panel=1) == [approx([2, math.nan], nan_ok=True)]
    assert curves(figures["q_against_period"])[0] == approx([1, math.nan], nan_ok=True)
    assert legend(figures["score_against_period"]) == ["DQN (1 of 4 diverged)", "a run diverged"]

"""The figures against a flag."""

import itertools
import math

from pytest import approx

from support.reports import curves, fake_run, fake_seeds, legend, report


def test_a_method_that_lacks_the_flag_is_a_level_line():
    for c, score in ((0.1, 2), (1.0, 3), ("inf", 1)):
        fake_run("dqn_pro_atari", scores=[score], c=c)
    assert curves(report().figures["score_against_c"]) == [approx([29.6, 29.6]), approx([2 * 29.6, 3 * 29.6])]


def test_a_users_flag_gets_its_figures_with_a_line_for_each_value_of_another():
    for game, lam, period in itertools.product(("Freeway", "Enduro"), (0.0, 10.0, 100.0), (50, 200)):
        fake_run("mine", game, scores=[lam + period], lam=lam, target_network_frequency=period, loss="huber")
    figures = report().figures
    assert {name for name in figures if "against" in name and "period" not in name} == {
        "score_against_lam",
        "normalised_against_lam",
    }
    draw = figures["normalised_against_lam"]
    assert curves(draw) == [approx([50, 60, 150]), approx([200, 210, 300])]
    assert legend(draw) == ["mine T=50", "mine T=200"]
    assert [text.get_text() for text in draw().axes[0].get_xticklabels()] == ["0", "10", "100"]
    assert [axes.get_title() for axes in figures["score_against_lam"]().axes] == ["Enduro", "Freeway"]


def test_a_default_that_no_name_shows_is_a_point_and_words_and_switches_get_no_figure():
    for n_step in (1, 3):
        fake_run(game="Pooyan", scores=[n_step], n_step=n_step)
    for flags in ({"loss": "mse", "clip": True}, {"loss": "huber", "clip": True}, {"loss": "mse", "clip": False}):
        fake_run("mine", "Pooyan", **flags)
    figures = report().figures
    assert [name for name in figures if "against" in name] == ["score_against_n_step"]
    assert curves(figures["score_against_n_step"])[0] == [1, 3]


def test_the_fr_papers_figure_has_a_panel_for_each_discount_and_epsilon():
    for gamma, epsilon, period in itertools.product((0.9, 0.99), (0.01, 0.1), (100, 500)):
        fake_run(gamma=gamma, end_e=epsilon, target_network_frequency=period)
    figures = report().figures
    places = {x.get_title(): x.get_subplotspec().get_geometry()[:3] for x in figures["score_against_period"]().axes}
    titles = ["γ=0.9 ε=0.01", "γ=0.9 ε=0.1", "γ=0.99 ε=0.01", "γ=0.99 ε=0.1"]
    assert places == {title: (2, 2, i) for i, title in enumerate(titles)}
    assert legend(figures["score_against_gamma"]) == ["DQN T=100", "DQN T=500"]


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

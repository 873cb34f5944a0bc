"""The figures against steps."""

import math

import pytest
from pytest import approx

from support.reports import append, curves, fake_run, legend, report, table


def test_points_are_where_they_were_measured():
    append(fake_run(scores=[1, 2]), {"global_step": 1000, "mine/κ": 7})
    figures = report("runs", "--metric", "mine/κ").figures
    for name, points in (("learning_curves", [(500, 29.6), (1000, 59.2)]), ("metric_mine_κ", [(1000, 7)])):
        (line,) = figures[name]().axes[0].lines
        assert line.get_xydata().tolist() == [approx(point) for point in points] and line.get_markevery() == (0, 1)


@pytest.mark.parametrize(
    ("scores", "band", "caption"),
    [([1, 3], [1, 3], "range"), ([1, 2, 3], [2 - 2.91999 / 3**0.5, 2 + 2.91999 / 3**0.5], "90% interval")],
)
def test_the_caption_says_what_a_band_is(scores, band, caption):
    for seed, score in enumerate(scores):
        fake_run(game="Pooyan", seed=seed, scores=[score] * 4)
    figure = report().figures["learning_curves"]()
    heights = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert [heights.min(), heights.max()] == approx(band, rel=1e-4)
    assert caption in figure.legends[0].get_title().get_text()


def test_the_interquartile_mean_leaves_out_unfinished_runs():
    for game, scores in {
        "Enduro": [0.1, 0.2, 0.4, 2.2],
        "Freeway": [0.5, 0.6, 0.9, 1.2],
        "Venture": [3, 3, 4, 6],
    }.items():
        for seed, score in enumerate(scores):
            fake_run(game=game, seed=seed, scores=[score / 2, score])
    fake_run(seed=9, scores=[50, 50], end="checkpoint.pt")
    assert curves(report().figures["iqm_curves"]) == [approx([0.7, 1.4])]


@pytest.mark.parametrize(("game", "by_hand"), [("Freeway", [2 * 29.6, 4 * 29.6]), ("Pooyan", [2, math.nan])])
def test_a_run_that_diverged_is_random_play_from_then_on_or_else_ends_the_curve(game, by_hand):
    fake_run(game=game, scores=[1, 8], eval_frequency=500)
    log = fake_run(game=game, seed=1, scores=[3, 99], eval_frequency=500, end="diverged") / "metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:3]))
    figures = report().figures
    assert curves(figures["learning_curves"]) == [approx(by_hand, nan_ok=True)]
    assert legend(figures["learning_curves"]) == ["DQN, evaluation (1 of 2 diverged)", "a run diverged"]
    assert curves(figures["sync_distance"]) == [approx([0.5, math.nan], nan_ok=True)]
    assert game != "Freeway" or curves(figures["iqm_curves"]) == [approx([2, 4])]


def test_unfinished_runs_are_drawn_as_far_as_they_have_got_and_have_no_final_score():
    long = {"total_timesteps": 2000, "eval_frequency": 1000}
    append(fake_run(scores=[1], **long), *2 * [{"global_step": 2000, "eval/episodic_return": 0}])
    fake_run(seed=1, scores=[3], end="checkpoint.pt", **long)
    fake_run("dqn_pro_atari", scores=[], end="checkpoint.pt", **long)
    result = report()
    draw = result.figures["learning_curves"]
    assert curves(draw) == [approx([2 * 29.6, 0])]
    assert legend(draw) == ["DQN, evaluation (1 of 2 unfinished)", "DQNPro, evaluation (1 of 1 unfinished)"]
    assert "unfinished at step 1000" in result.err
    assert table("summary").runs.tolist() == [1, 0] and table("scores").score.dropna().tolist() == [0]


def test_a_sweep_that_has_only_just_started_is_drawn_in_detail():
    fake_run(scores=range(20), end="checkpoint.pt", total_timesteps=30_000_000)
    figures = report().figures
    assert figures.keys() == {"learning_curves", "sync_distance"}
    (axes,) = figures["learning_curves"]().axes
    assert list(axes.lines[0].get_xdata()) == list(range(50, 1001, 50)) and axes.get_xlim()[1] < 1100


def diagnosed(folder, churn):
    rows = [{"global_step": 500, "q_bias": 1, "churn": None}, {"global_step": 1000, "q_bias": 2, "churn": churn}]
    append(folder, *rows, file="diagnostics.jsonl")


def test_diagnostics_have_a_row_for_each_measure_and_a_column_for_each_game_and_are_stored():
    for game in ("Freeway", "Pong"):
        for seed, churn in enumerate([0.1, 0.3]):
            diagnosed(fake_run(game=game, seed=seed), churn)
    fake_run(game="Qbert")
    (fake_run("dqn_pro_atari") / "diagnostics.jsonl").write_text('{"q_bias": ')
    assert "diagnostics.jsonl cannot be read" in report("runs", "--out", "data").err
    assert table("summary", "data").runs.tolist() == [5, 1]
    for source in ("runs", "data"):
        draw = report(source).figures["diagnostics"]
        places = {axes.get_title(): axes.get_subplotspec().get_geometry()[:3] for axes in draw().axes}
        titles = ["q_bias, Freeway", "q_bias, Pong", "churn, Freeway", "churn, Pong"]
        assert places == {title: (2, 2, i) for i, title in enumerate(titles)}
        assert curves(draw) == [[1, 2]] and curves(draw, panel=3) == [approx([0.2])]


def test_diagnostics_of_games_that_do_not_fit_go_on_in_another_figure():
    for game in ("Freeway", "Pong", "Qbert"):
        diagnosed(fake_run(game=game), 0.1)
    figures = report("runs", "--width", 3.25).figures
    assert [len(figures[name]().axes) for name in ("diagnostics", "diagnostics_2")] == [4, 2]

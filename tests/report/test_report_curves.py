"""The figures against steps and time."""

import math
import re

import pytest
from pytest import approx

from support.reports import ROOT, append, assert_refused, curves, edit_config, fake_run, legend, report, table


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
    assert legend(figures["learning_curves"]) == ["DQN (1 of 2 diverged)", "a run diverged"]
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
    assert legend(draw) == ["DQN (1 of 2 unfinished)", "DQNPro (1 of 1 unfinished)"]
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


def test_the_axis_says_which_returns_are_shown_unless_the_methods_differ():
    fake_run()
    assert report().figures["learning_curves"]().get_supylabel() == "raw training return"
    fake_run("dqn_pro_atari", scores=[1, 2])
    assert legend(report().figures["learning_curves"]) == ["DQN, training", "DQNPro, evaluation"]


def timed(*speeds, **flags):
    """A run that is evaluated at steps 500 and 1,000, with its speeds in equal parts of its steps."""
    folder = fake_run("dqn_gym", "CartPole-v1", scores=[100, 200], **flags)
    append(folder, *({"global_step": 1000 * i // len(speeds), "charts/SPS": x} for i, x in enumerate(speeds, 1)))
    return folder


@pytest.mark.parametrize("source", ["runs", "data"])
def test_curves_against_the_time_that_the_logged_speeds_add_up_to(source):
    timed(250, 50, 50, 25)  # 1 + 5 + 5 + 10 seconds
    timed(*[100] * 200, seed=1)
    timed(1000, c=1.0)
    report("runs", "--out", "data")
    result = report(source, "--x", "time")
    assert table("runs").train_seconds.tolist() == [21, 10, 1] and result.err == ""
    for name in ("learning_curves", "iqm_curves", "sync_distance"):
        figure = result.figures[name]()
        assert [list(line.get_xdata()) for line in figure.axes[0].lines] == [approx([5.5, 15.5]), approx([0.5, 1])]
        assert figure.legends[0].get_title().get_text().startswith("training seconds")


def test_long_runs_are_drawn_in_hours_and_unlike_machines_are_noted():
    edit_config(timed(0.1), threads=1)
    edit_config(timed(0.1, seed=1), threads=4)
    result = report("runs", "--x", "time")
    assert result.figures["learning_curves"]().axes[0].lines[0].get_xdata()[-1] == approx(10_000 / 3600)
    assert "different hardware or thread counts" in result.err
    assert_refused(report(ROOT / "tests/data/report/pair-0.3.0", "--x", "time"), "report the run folders")


@pytest.mark.parametrize(
    ("values", "scale"), [((1e-5, 0, 1), "log"), ((1, 5, 50), "linear"), ((-1, 1e-5, 1), "linear")]
)
def test_a_metric_that_spans_decades_has_a_log_axis(values, scale):
    append(fake_run(), *({"global_step": 300 * i, "churn": x} for i, x in enumerate(values, 1)))
    assert report("runs", "--metric", "churn").figures["metric_churn"]().axes[0].get_yscale() == scale


def test_a_band_on_a_log_axis_stays_above_zero():
    for seed, size in enumerate([1, 1, 10]):  # a mean of 4, and a standard error of 3
        append(fake_run(seed=seed), *({"global_step": 200 * i, "churn": size * 10**-i} for i in range(1, 5)))
    (axes,) = report("runs", "--metric", "churn").figures["metric_churn"]().axes
    lowest = axes.collections[0].get_paths()[0].vertices[:, 1].min()
    assert lowest == approx(4e-4 * math.exp(-2.91999 * 3 / 4), rel=1e-4)


def test_a_method_that_lacks_a_metric_is_noted_and_the_metric_can_be_renamed():
    fake_run()
    append(fake_run("mine"), {"global_step": 1000, "losses/value_churn": 1})
    result = report("runs", "--metric", "losses/value_churn", "--rename", "losses/value_churn", "churn")
    assert "no values of losses/value_churn to draw for DQN\n" in result.err
    assert result.figures["metric_losses_value_churn"]().get_supylabel() == "churn"
    assert_refused(report("runs", "--metric", "value_churn"), "did you mean losses/value_churn?")


def test_seeds_share_their_bins_even_if_one_is_unfinished():
    for seed, (steps, end) in enumerate([((101, 505), "model.pt"), ((119, 512), "checkpoint.pt")]):
        append(fake_run(seed=seed, scores=[], end=end), *({"global_step": x, "mine": 1} for x in steps))
    report("runs", "--metric", "mine")
    assert table("curves").bin.tolist() == [5, 25, 5, 25]


def test_the_manuals_program_redraws_a_curve():
    report(ROOT / "docs/data/small-minatar/seed-0", ROOT / "docs/data/small-minatar/seed-1")
    theirs = report("figures", "--out", "again").figures["learning_curves"]().axes[1].lines[0]
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/report.md").read_text(), re.DOTALL)[1], names)
    assert names["means"].to_numpy() == approx(theirs.get_xydata())

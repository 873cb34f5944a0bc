"""Which figures a report has, those of final scores, and their layout."""

import cv2
import matplotlib
import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import pdist

from dqnpro.report.figures.drawings import PRINT_FONT_SIZE
from dqnpro.report.figures.layout import BLUE, RED
from support.reports import append, curves, fake_run, fake_seeds, legend, report, table, written


def test_the_figures_of_rainbow_pro_and_rainbow():
    fake_run("rainbow_pro_atari", scores=[1.4])
    assert report().figures.keys() == set(
        "aggregates iqm_curves learning_curves performance_profiles sync_distance".split()
    )
    fake_run("rainbow_pro_atari", c="inf")
    figures = report().figures
    (axes,) = figures["gain"]().axes
    assert (axes.get_title(), axes.patches[0].get_height()) == ("Rainbow Pro over Rainbow", approx(40))
    assert list(figures["aggregates"]().axes[0].lines[0].get_xdata()) == approx([1, 1.4])
    assert [text.get_text() for text in figures["improvement"]().axes[0].texts] == ["0.00", "1.00"]
    assert list(figures["improvement_over_baseline"]().axes[0].lines[0].get_xdata()) == [1]


def test_every_game_has_the_same_weight_in_a_profile():
    fake_seeds([0.5, 0.5, 0.5])
    fake_seeds([2], game="Pong")
    (shares,) = curves(report().figures["performance_profiles"])
    assert (shares[0], shares[80], shares[-1]) == (1, 0.5, 0)


def test_other_environments_are_not_atari():
    games = ["Breakout", "MinAtar/Breakout-v0", "my_package:Maze-v0"]
    for game in games:
        fake_seeds([1, 2, 3], "dqn_gym", game)
        fake_seeds([2, 4, 6], "dqn_gym", game, c=0.25)
    figures = report().figures
    assert table("summary").scale.tolist() == ["DQN-normalised"] * 2 and "gain.csv" not in written()
    assert figures.keys() == set(
        "learning_curves sync_distance improvement improvement_over_baseline difference".split()
    ) | {"aggregates", "iqm_curves", "performance_profiles"}
    panels = figures["difference"]().axes
    assert [axes.get_title() for axes in panels] == games
    assert [axes.lines[0].get_xdata().item() for axes in panels] == approx([2 * (30.5 - 1.7), 2, 2])


def test_each_protocol_has_its_own_figures():
    fake_run()
    fake_run(seed=1, max_episode_steps=500)
    result = report()
    assert "*_protocol2 show preset=pro steps=1000 sticky_actions=0.25 max_episode_steps=500" in result.err
    assert legend(result.figures["learning_curves_protocol2"]) == ["DQN max_episode_steps=500"]


# Linear RGB as it is seen with normal vision, protanopia, deuteranopia and tritanopia (Machado et al., 2009).
VISIONS = [
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
]


def test_ten_methods_have_colours_that_colour_blind_readers_tell_apart_and_dqn_keeps_its_own():
    for lam in range(7):
        fake_run("A", lam=lam)
    for c in ("inf", 0.1, 1.0):
        fake_run("dqn_pro_atari", c=c)
    colours = [line.get_color() for line in report().figures["learning_curves"]().axes[0].lines]
    assert len(colours) == 10 and colours[7:9] == [BLUE, RED]
    rgb = matplotlib.colors.to_rgba_array(colours)[:, :3]
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    for vision in VISIONS:
        seen = (linear @ np.transpose(vision)).clip(0, 1).astype(np.float32)
        assert pdist(cv2.cvtColor(seen[None], cv2.COLOR_LRGB2Lab)[0]).min() > 15  # as far apart as Okabe and Ito's


def test_one_game_has_one_aggregate():
    fake_seeds([1, 2, 3])
    result = report()
    assert [axes.get_title() for axes in result.figures["aggregates"]().axes] == ["Interquartile mean"]
    assert "IQM" in result.out and "median" not in result.out
    fake_seeds([1, 2, 3], game="Pong")
    result = report()
    assert len(result.figures["aggregates"]().axes) == 4 and "median" in result.out


def test_every_figure_has_the_width_of_a_column_and_its_text_fits():
    for period in (100, 500):
        for script in ("dqn_atari", "dqn_pro_atari"):
            fake_seeds([1, 2, None], script, target_network_frequency=period)
    figures = report("runs", "--width", 3.25).figures
    with matplotlib.rc_context({"font.size": PRINT_FONT_SIZE}):
        assert {draw().get_figwidth() for draw in figures.values()} == {3.25}
        for name in ("learning_curves", "aggregates", "improvement", "gain"):  # one of each layout
            figure = figures[name]()
            figure.draw_without_rendering()
            box = figure.get_tightbbox()
            assert 0 <= box.x0 < box.x1 <= 3.25 and 0 <= box.y0 < box.y1 <= figure.get_figheight(), name


def test_long_tick_labels_do_not_touch_in_a_column():
    fake_seeds([-0.02, -0.014], "dqn_pro_atari")
    with matplotlib.rc_context({"font.size": PRINT_FONT_SIZE}):
        figure = report("runs", "--width", 3.25).figures["aggregates"]()
        figure.draw_without_rendering()
    for axes in figure.axes:
        boxes = [text.get_window_extent().padded(2) for text in axes.get_xticklabels()]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def all_fit(figures, width, height=8.5):
    with matplotlib.rc_context({"font.size": PRINT_FONT_SIZE}):
        sizes = {name: draw().get_size_inches() for name, draw in figures.items()}
    assert {name: size for name, size in sizes.items() if size[0] != width or size[1] > height + 1e-9} == {}


@pytest.mark.parametrize("width", [3.25, 6.75])
def test_diagnostics_fit_a_page(width):
    row = dict.fromkeys(["q_bias", "weight_change", "output_change", "churn", "action_gap"], 1)
    append(fake_run(), row | {"global_step": 500}, file="diagnostics.jsonl")
    all_fit({"diagnostics": report("runs", "--width", width).figures["diagnostics"]}, width)


def test_many_games_go_on_in_further_figures_and_none_is_lost():
    games = [f"Maze{i:02}-v0" for i in range(24)]
    for game in games:
        for c in ("inf", 1.0):
            fake_run("dqn_gym", game, c=c)
    figures = report("runs", "--width", 3.25).figures
    all_fit(figures, 3.25)
    with matplotlib.rc_context({"font.size": PRINT_FONT_SIZE}):
        for kind in ("learning_curves", "difference"):
            parts = [draw() for name, draw in figures.items() if name.startswith(kind)]
            assert len(parts) > 1 and [axes.get_title() for part in parts for axes in part.axes] == games


def test_many_methods_go_on_in_further_figures_and_none_is_lost():
    for size in range(28):
        fake_run("a_script_with_a_long_name", size_of_something_in_it=size)
    fake_run()
    figures = report("runs", "--width", 3.25, "--baseline", "DQN").figures
    all_fit(figures, 3.25)
    with matplotlib.rc_context({"font.size": PRINT_FONT_SIZE}):
        names = [name for figure, draw in figures.items() if figure.startswith("learning") for name in legend(draw)]
    assert len(set(names)) == len(names) == 29

"""What the report's figures show, and which files it leaves."""

import shutil
from pathlib import Path

import matplotlib
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from pytest import approx

import plot_results as plot
from reports import append, curves, drawn, fake_run, fake_seeds, figures, legend, read, report, write_dopamine


def test_points_are_where_they_were_measured():
    append(fake_run(scores=[1, 2]), {"global_step": 1000, "mine/κ": 7})
    draws = figures(read(metrics=["mine/κ"])[0], metrics=["mine/κ"])
    for name, points in (("learning_curves", [(500, 29.6), (1000, 59.2)]), ("metric_mine_κ", [(1000, 7)])):
        (line,) = draws[name]().axes[0].lines
        assert line.get_xydata().tolist() == [approx(point) for point in points] and line.get_markevery() == (0, 1)


@pytest.mark.parametrize(
    ("scores", "band", "caption"),
    [([1, 3], [1, 3], "range"), ([1, 2, 3], [2 - 2.91999 / 3**0.5, 2 + 2.91999 / 3**0.5], "90% interval")],
)
def test_the_caption_says_what_a_band_is(scores, band, caption):
    for seed, score in enumerate(scores):
        fake_run(game="Pooyan", seed=seed, scores=[score] * 4)
    figure = figures(read()[0])["learning_curves"]()
    heights = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert [heights.min(), heights.max()] == approx(band, rel=1e-4) and caption in figure.get_supxlabel()


def test_a_method_keeps_its_colour():
    def colours(*algorithms):
        for i, algorithm in enumerate(algorithms):
            fake_run(algorithm, batch_size=i)
        lines = figures(read()[0])["learning_curves"]().axes[0].lines
        shutil.rmtree("runs")
        return [line.get_color() for line in lines]

    _, pro, mine = colours("dqn_atari", "dqn_pro_atari", "mine")
    assert colours("dqn_pro_atari", "dqn_fr_atari")[0] == pro and colours("mine") == [mine]
    assert len(set(colours(*5 * ["dqn_pro_atari"], *3 * ["dqn_atari"]))) == 8


def test_games_that_cannot_be_scaled_to_rainbow_are_left_out_with_a_note():
    for game in ("Freeway", "Skiing", "Defender"):
        fake_run(game=game, scores=[1, 1])
    write_dopamine("Freeway", rainbow=20)
    write_dopamine("Skiing", rainbow=-30_000)
    assert curves(figures(read()[0], plot.read_dopamine(Path()))["beside_rainbow"])[0] == approx([29.6 / 40] * 2)
    notes = report("runs", "--dopamine", ".").err
    assert "Defender (Dopamine's files lack it), Skiing (Rainbow's best does not beat random play)" in notes


def test_dopamine_is_not_drawn_beside_another_protocol():
    fake_run(terminal_on_life_loss=True)
    write_dopamine("Freeway", rainbow=20)
    assert "not comparable" in report("runs", "--dopamine", ".").err and "beside_rainbow" not in drawn()


@pytest.mark.parametrize("listed", [True, False], ids=["today's report", "the release's"])
def test_a_second_report_removes_the_firsts_figures_and_no_others(listed):
    dqn, _ = fake_run(), fake_run("dqn_pro_atari")
    report("runs", "--metric", "losses/q_values")
    assert {"gain", "metric_losses_q_values"} <= drawn()
    if not listed:
        Path("figures", plot.LIST_OF_FIGURES).unlink()
    mine = [Path("figures", name) for name in ("gain_final.pdf", "metric_mine.png", "gain.svg")]
    for path in mine:
        path.touch()
    report(dqn)
    assert not {"gain", "improvement"} & drawn() and all(path.exists() for path in mine)
    assert not listed or "metric_losses_q_values" not in drawn()


def test_a_first_report_removes_nothing():
    fake_run()
    Path("gain.pdf").touch()
    report("runs", "--out", ".")
    assert "gain" in drawn(".")


def test_every_figure_has_the_width_of_a_column_and_its_text_fits():
    for period in (100, 500):
        for algorithm in ("dqn_atari", "dqn_pro_atari"):
            fake_seeds([1, 2, None], algorithm, target_network_frequency=period)
    runs, _ = read()
    draws = dict(plot.all_drawings(runs, plot.summary_table(runs), {}, plot.Args((), width=3.25), print))
    with matplotlib.rc_context({"font.size": plot.PRINT_FONT_SIZE}):
        assert {draw().get_figwidth() for draw in draws.values()} == {3.25}
        for name in ("learning_curves", "aggregates", "improvement", "gain"):  # one of each layout
            figure = draws[name]()
            FigureCanvasAgg(figure).draw()
            box = figure.get_tightbbox()
            assert 0 <= box.x0 < box.x1 <= 3.25 and 0 <= box.y0 < box.y1 <= figure.get_figheight(), name


def test_long_tick_labels_do_not_touch_in_a_column():
    fake_seeds([-0.02, -0.014], "dqn_pro_atari")
    with matplotlib.rc_context({"font.size": plot.PRINT_FONT_SIZE}):
        figure = plot.draw_aggregates(plot.summary_table(read()[0]), 3.25)
        figure.draw_without_rendering()
    for axes in figure.axes:
        boxes = [text.get_window_extent().padded(2) for text in axes.get_xticklabels()]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_crowded_figures_are_split_by_discount_and_epsilon():
    for gamma in (0.9, 0.99):
        for period in range(1, 12):
            fake_run(gamma=gamma, target_network_frequency=period)
    draws = figures(read()[0])
    assert "learning_curves" not in draws
    assert legend(draws["learning_curves_gamma0.9_epsilon0.01"]) == [f"DQN T={t}, training" for t in range(1, 12)]

"""The report, against values worked by hand."""

import io
import math
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from pytest import approx

import plot_results as plot
from reports import (
    curves,
    drawn,
    fake_run,
    fake_seeds,
    figures,
    legend,
    read,
    report,
    save_empty,
    table,
    write_dopamine,
)
from support.agents import AGENTS, assert_refused, logged, small_run

GAMES = {"Enduro": [0.0, 0.2, 0.4, 2.2], "Freeway": [0.5, 0.6, 0.9, 1.2], "Venture": [3.0, 3.0, 4.0, 6.0]}
EVERY_REPORT = {"aggregates", "iqm_curves", "learning_curves", "performance_profiles", "sync_distance"}


def test_the_summary_and_the_files():
    for game, scores in GAMES.items():
        for seed, score in enumerate(scores):
            fake_run(game=game, seed=seed, scores=[9, score])
    result = report("runs", "runs/../runs", "--out", "out")
    assert (result.status, result.err) == (0, "")
    (row,) = pd.read_csv("out/summary.csv").to_dict("records")
    # The games' means are 0.7, 0.8 and 4. The middle six runs are 0.5, 0.6, 0.9, 1.2, 2.2 and 3.
    by_hand = {"mean": 5.5 / 3, "median": 0.8, "iqm": 8.4 / 6, "optimality_gap": (2.4 + 1.0) / 12}
    for name, value in by_hand.items():
        assert row[f"{name}_low"] < row[name] == approx(value) and row[name] < row[f"{name}_high"]
    assert (row["method"], row["runs"]) == ("DQN", 12)
    assert pd.read_csv("out/scores.csv", index_col="game").score["Freeway"] == approx(0.8 * 29.6)
    assert "| Freeway | 23.7 ± 9.4 (n=4) |" in Path("out/scores.md").read_text()
    assert r"{Freeway} & $23.7 \pm 9.4$ \\" in Path("out/scores.tex").read_text()
    assert drawn("out") == EVERY_REPORT


def test_intervals_resample_seeds_within_each_game():
    # The first game's mean is Binomial(6, ½) / 6, whose 5% and 95% points are 1/6 and 5/6. The second never moves.
    games = [np.array([0, 0, 0, 1, 1, 1.0]), np.array([10, 10.0])]
    assert plot.with_intervals(games)[0] == approx([5.25, 5 + 1 / 12, 5 + 5 / 12])
    assert np.isnan(plot.with_intervals([np.array([1.0]), np.array([2.0])])[:, 1:]).all()


def test_probability_of_improvement():
    x, y = {"a": np.array([1, 3]), "b": np.array([5]), "c": np.array([0])}, {"a": np.array([1, 2]), "b": np.array([4])}
    assert plot.probability_of_improvement(x, y) == approx((2.5 / 4 + 1) / 2)


@pytest.mark.parametrize(
    ("score", "baseline", "gain"), [(40, 20, 200), (20, 40, -200), (20, 20, 0), (40, 10, math.nan), (5, 40, math.nan)]
)
def test_gain(score, baseline, gain):
    assert plot.gain(score, baseline, random=10) == approx(gain, nan_ok=True)


@pytest.mark.parametrize("count", range(1, 10))
def test_the_interquartile_mean_is_scipys(count):
    runs = np.random.default_rng(count).normal(size=(count, 3))
    assert plot.iqm(runs, axis=0) == approx(scipy.stats.trim_mean(runs, 0.25))


def test_the_interval_on_a_probability_of_improvement():
    # On the first game, the chance is Binomial(6, ½) / 6. On the second it is always 1.
    fake_seeds([0, 0, 0, 2, 2, 2], "dqn_pro_atari")
    fake_seeds([1, 1])
    fake_seeds([2, 2], "dqn_pro_atari", "Pong")
    fake_seeds([1, 1], game="Pong")
    chances = plot.improvement_table(read()[0]).set_index("method").drop(columns="over")
    assert chances.loc["DQNPro"].tolist() == approx([3 / 4, 7 / 12, 11 / 12])
    assert chances.loc["DQN"].tolist() == approx([1 / 4, 1 / 12, 5 / 12])
    assert np.isnan(plot.improvement_interval({"a": np.array([1.0])}, {"a": np.array([0.0, 2.0])})).all()


def test_two_methods_are_resampled_independently():
    # The chance is ½ + (p − q) / 2, where p and q are each Binomial(2, ½) / 2. It is 0 or 1 in 1/16 of the resamples.
    same = {"a": np.array([0.0, 1.0])}
    assert plot.improvement_interval(same, same) == [0, 1]


def test_performance_profiles():
    games = [np.array([0, 0, 0, 1, 1, 1.0]), np.array([10, 10.0])]
    profile = plot.performance_profile(games, np.array([-1, 0, 1, 10]))
    assert approx(np.array([[1, 1, 1], [3 / 4, 7 / 12, 11 / 12], [1 / 2] * 3, [0, 0, 0]])) == profile.T


def test_the_interquartile_mean_against_steps():
    for game, scores in GAMES.items():
        for seed, score in enumerate(scores):
            fake_run(game=game, seed=seed, scores=[score / 2, score], end="model.pt" if score else "diverged")
    fake_run(seed=9, scores=[50, 50], end="checkpoint.pt")
    assert curves(figures(read(unfinished=True)[0])["iqm_curves"]) == [approx([0.7, 1.4])]
    # Of Binomial(6, ½) ones among six runs, the middle four hold none at its 5% point, and all at its 95% point.
    assert plot.along_curve([np.array([[0, 0, 0, 1, 1, 1.0]]).T], plot.iqm).ravel() == approx([0.5, 0, 1])


def test_raw_scores_are_printed_if_no_game_has_a_human_score():
    fake_seeds([3, 5], game="Pooyan")
    assert report("runs").out.splitlines()[1].split() == ["DQN", "Pooyan", "4.000", "1.414", "2", "0"]
    fake_run(game="Pong")
    assert "optimality_gap" in report("runs").out


def test_the_atari5_estimate():
    # In percent, log₁₀(1 + h) is 2, 0 (below random play), 1, 3 and 2.
    by_hand = 10 ** (2 * 0.3820 + 0.3108 + 3 * 0.1241 + 2 * 0.0805) - 1
    for game, score in (("BattleZone", 0.99), ("DoubleDunk", -2), ("NameThisGame", 0.09), ("Phoenix", 9.99)):
        fake_seeds([score - 0.05, score + 0.05], game=game)
    assert plot.summary_table(read()[0]).atari5.isna().all()
    fake_seeds([0.99, 0.99], game="Qbert")
    assert "atari5" in report("runs").out
    (row,) = table("summary").itertuples()
    assert row.atari5_low < row.atari5 == approx(by_hand / 100) and row.atari5 < row.atari5_high


def test_intervals_on_one_game_are_students():
    x, y = np.array([1.0, 2, 6]), np.array([0.0, 1, 1, 2])
    mean, margin = plot.mean_and_margin(np.array([[1, 1], [2, 3], [6, np.nan]]))
    assert [*mean, *margin] == approx([3, 2, 2.91999 * math.sqrt(7 / 3), math.nan], nan_ok=True, rel=1e-5)
    assert plot.difference(x, y) == approx([2, *scipy.stats.ttest_ind(x, y, equal_var=False).confidence_interval(0.9)])
    assert plot.difference(x[:2], y) == approx([0.5, math.nan, math.nan], nan_ok=True)


def test_each_pro_agent_is_set_against_its_own_baseline():
    for algorithm, score, flags in (
        ("dqn_atari", 1, {}),
        ("dqn_pro_atari", 1.5, {}),
        ("ddqn_pro_atari", 4, {"c": "inf"}),
        ("ddqn_pro_atari", 2, {}),
    ):
        fake_run(algorithm, scores=[score], **flags)
    gains = {(row.method, row.over): row.gain_percent for row in plot.gain_table(read()[0]).itertuples()}
    assert gains == approx({("DQNPro", "DQN"): 50, ("DDQNPro", "DDQN"): -100})


def test_last_evals():
    fake_run(scores=[9, 1, 2])
    assert [read(n)[0].normalised.item() for n in (1, 2, 5)] == approx([2, 1.5, 4])
    assert "fewer evaluations" in read(5)[1]


def test_methods_are_named_by_what_differs_and_protocols_are_kept_apart():
    fake_run("dqn_pro_atari", track=True, exp_name="other")
    fake_run("dqn_pro_atari", seed=1)
    fake_run("dqn_pro_atari", c=1.0)
    fake_run("mine", depth=2)
    fake_run("mine", depth=3)
    assert read()[0].method.tolist() == 2 * ["DQNPro c=0.2"] + ["DQNPro c=1", "mine depth=2", "mine depth=3"]
    fake_run("dqn_pro_atari", seed=2, total_timesteps=2000)
    runs, notes = read()
    assert runs.method.nunique() == 5 and "different protocols or lengths" in notes
    assert not plot.improvement_table(runs).method.str.contains("steps=2000").any()


def test_what_is_wrong_is_reported_and_the_rest_is_used():
    with (fake_run(scores=[2]) / "metrics.jsonl").open("a") as file:
        file.write('{"global_step": 1000, "eval/episodic_return": 1')
    fake_run(seed=1, scores=[5], end="diverged")
    fake_run(seed=2, end="checkpoint.pt")
    fake_run(seed=3, format=2)
    (fake_run(seed=4) / "config.json").write_text("{")
    fake_run("dqn_pro_atari", game="Pacman")
    runs, notes = read()
    for words in ("torn", "1 of 2 runs diverged", "unfinished", "format 2", "cannot be read", "DQN is missing Pacman"):
        assert words in notes
    assert plot.summary_table(runs).loc[0, ["runs", "diverged", "mean"]].tolist() == approx([2, 1, 1])
    assert "DQN, training (1 of 2 diverged)" in legend(figures(runs)["learning_curves"])


def test_names_stay_text_and_figures_are_written_with_truetype_fonts():
    fake_run("=1+1|$\\x$")
    assert report("runs", draw=True).status == 0
    assert drawn() == EVERY_REPORT
    for name in EVERY_REPORT:
        assert Path(f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        pdf = Path(f"figures/{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert r"{=1+1$|$\$\textbackslash{}x\$}" in Path("figures/scores.tex").read_text()
    assert pd.read_csv("figures/summary.csv").method.item() == "'=1+1|$\\x$"
    assert r"=1+1\|\$\\x\$" in Path("figures/scores.md").read_text()


def test_many_methods_are_the_rows_of_the_latex_table():
    for c in range(1, 6):
        fake_run("dqn_pro_atari", scores=[c], c=c)
    lines = plot.latex(plot.scores_table(read()[0])).splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[2:5] == [r"method & {Freeway} \\", r"\midrule", r"{DQNPro c=1} & $29.6$ \\"]


def test_score_against_c_ends_at_dqn():
    for c, score in ((0.1, 2), (1.0, 3), ("inf", 1)):
        fake_run("dqn_pro_atari", scores=[score], c=c)
    assert curves(figures(read()[0])["score_against_c"]) == [approx([2 * 29.6, 3 * 29.6, 29.6])]


def test_the_sensitivity_figures_scale_by_the_best_run_and_mark_divergence():
    for period, scores in ((1000, [1]), (5000, [0, 4])):
        fake_run("dqn_fr_atari", scores=scores, target_network_frequency=period)
    fake_run("dqn_fr_atari", scores=[2], kappa=0)
    draws = figures(read()[0])
    assert curves(draws["score_against_period"]) == [approx([0.5, 0.5]), approx([0.25, 1])]  # DQL has no T
    assert curves(draws["q_against_period"]) == [[1, 1], [1, 2], approx([100, 100])]


def test_a_diverged_run_is_marked_and_does_not_rename_the_curve():
    for period in (1000, 5000):
        fake_run(scores=[1, 2], target_network_frequency=period)
    fake_run(seed=1, end="diverged", target_network_frequency=5000)
    draws = figures(read()[0])
    assert curves(draws["score_against_period"]) == [approx([1, 0.5]), approx([0.5])]
    assert legend(draws["learning_curves"])[1] == "DQN T=5000, evaluation (1 of 2 diverged)"


def test_curves_are_scaled_to_rainbows_best_mean():
    fake_run(scores=[1, 1], total_timesteps=500_000)
    write_dopamine("Freeway", rainbow=20)
    draw = figures(read()[0], plot.read_dopamine(Path()))["beside_rainbow"]
    ours, *others = curves(draw)
    assert ours[-1] == approx(29.6 / 40) and others == [approx([x, x, 2 * x, 2 * x]) for x in (0.1, 0.2, 0.5)]
    assert list(draw().axes[0].lines[1].get_xdata()) == [0, 250_000, 250_000, 500_000]


def test_real_runs_are_read():
    folder = small_run(AGENTS["dqn_fr_atari"], "runs/real", env_id="Pong")
    (run,) = read()[0].itertuples()
    assert (run.method, run.score) == ("FR", logged(folder, "eval/episodic_return")[-1][1])
    assert run.q == logged(folder, "losses/q_values")[-1][1]


def test_a_terminal_without_greek_and_a_closed_pipe_lose_nothing(monkeypatch):
    fake_run("κ", game="Pooyan")
    monkeypatch.setattr(plot, "save", save_empty)
    monkeypatch.setattr(sys, "stdout", latin := io.TextIOWrapper(io.BytesIO(), "latin-1", write_through=True))
    plot.main(["runs"])
    with pytest.raises(SystemExit, match="0"):
        plot.main(["--help"])
    assert rb"\u03ba" in latin.buffer.getvalue() and b"--baseline" in latin.buffer.getvalue()

    reader, writer = os.pipe()
    os.close(reader)
    with io.TextIOWrapper(io.FileIO(writer, "w"), write_through=True) as gone, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", gone)
        with pytest.raises(BrokenPipeError):
            plot.main(["runs", "--out", "piped"])
    assert sorted(os.listdir("piped")) == sorted(os.listdir("figures"))


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("missing", "missing"),
        ("empty", "no run"),
        (". --last-evals 0", "--last-evals"),
        (". --dopamine .", "--dopamine"),
        (". --width 0.5", "--width"),
        (". --width nan", "--width"),
        (". --metric losses/none", "losses/none"),
        (". --metric a/b a.b", "--metric"),
        (". --baseline Rainbow", "['DQN', 'DQNPro']"),
        (". --order Rainbow", "--order"),
        (". --rename Rainbow Ours", "--rename"),
        (". --rename DQN DQNPro", "the same name"),
    ],
)
def test_bad_input(words, named):
    Path("empty").mkdir()
    fake_run()
    fake_run("dqn_pro_atari")
    assert_refused(report(*words.split()), named)
    assert not Path("figures").exists()

"""The report, against values worked by hand."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import AGENTS, assert_refused, command, logged, small_run
from pytest import approx

import plot_results as plot

GAMES = {"Enduro": [0.0, 0.2, 0.4, 2.2], "Freeway": [0.5, 0.6, 0.9, 1.2], "Venture": [3.0, 3.0, 4.0, 6.0]}


def fake_run(algorithm="dqn_atari", game="Freeway", seed=0, scores=(1.0,), end="model.pt", **flags):
    """A run folder with an evaluation of two games for each of these human-normalised scores."""
    script = AGENTS.get(algorithm, AGENTS["dqn_atari"])
    config = script.make_config(script.Args(env_id=game, seed=seed, total_timesteps=1000)) | flags
    folder = Path("runs", config["run_id"])
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config | {"algorithm": algorithm}))
    random, human = plot.ATARI57.get(game, (0, 1))
    lines = []
    for i, score in enumerate(scores, 1):
        step = {"global_step": 1000 * i // len(scores)}
        lines += [step | {"charts/episodic_return": 1, "losses/q_values": i, "charts/target_update_norm": 0.5}]
        lines += [step | {"eval/episodic_return": random + score * (human - random) + x} for x in (-1, 1)]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (folder / end).touch()
    return folder


def read(last_evals=1):
    notes = []
    results = [plot.read_run(folder, last_evals) for folder in Path("runs").iterdir()]
    runs = plot.group([run for run, _ in results if run], notes.append)
    return runs, "\n".join(notes + [remark for _, remarks in results for remark in remarks])


def figures(runs, dopamine=None):
    return dict(plot.drawings(runs, plot.summary_table(runs), dopamine or {}))


def curves(draw):
    return [list(line.get_ydata()) for line in draw().axes[0].lines]


def test_the_summary_and_the_files():
    for game, scores in GAMES.items():
        for seed, score in enumerate(scores):
            fake_run(game=game, seed=seed, scores=[9, score])
    result = command(plot, ["runs", "runs/../runs", "--out", "out"])
    assert (result.status, result.err) == (0, "")
    (row,) = pd.read_csv("out/summary.csv").to_dict("records")
    # The games' means are 0.7, 0.8 and 4. The middle six runs are 0.5, 0.6, 0.9, 1.2, 2.2 and 3.
    by_hand = {"mean": 5.5 / 3, "median": 0.8, "iqm": 8.4 / 6, "optimality_gap": (2.4 + 1.0) / 12}
    for name, value in by_hand.items():
        assert row[f"{name}_low"] < row[name] == approx(value) and row[name] < row[f"{name}_high"]
    assert (row["method"], row["runs"]) == ("DQN", 12)
    assert pd.read_csv("out/scores.csv", index_col="game").score["Freeway"] == approx(0.8 * 29.6)
    assert "| Freeway | 23.7 ± 9.4 (n=4) |" in Path("out/scores.md").read_text()
    drawn = [f"{name}.{x}" for name in ("aggregates", "learning_curves", "sync_distance") for x in ("pdf", "png")]
    assert sorted(path.name for path in Path("out").glob("*.p??")) == drawn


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
    legend = figures(runs)["learning_curves"]().legends[0]
    assert "DQN, training (1 of 2 diverged)" in [text.get_text() for text in legend.texts]


def test_names_stay_text():
    fake_run("=1+1|$\\x$")
    assert command(plot, ["runs"]).status == 0
    assert pd.read_csv("figures/summary.csv").method.item() == "'=1+1|$\\x$"
    assert r"=1+1\|\$\\x\$" in Path("figures/scores.md").read_text()


def test_score_against_c_ends_at_dqn():
    for c, score in ((0.1, 2), (1.0, 3), ("inf", 1)):
        fake_run("dqn_pro_atari", scores=[score], c=c)
    assert curves(figures(read()[0])["score_against_c"]) == [approx([2 * 29.6, 3 * 29.6, 29.6])]


def test_the_sensitivity_figures_scale_by_the_best_run_and_mark_divergence():
    for period, scores in ((1000, [1]), (5000, [0, 4])):
        fake_run("dqn_fr_atari", scores=scores, target_network_frequency=period)
    fake_run("dqn_fr_atari", scores=[2], kappa=0)
    drawn = figures(read()[0])
    assert curves(drawn["score_against_period"]) == [approx([0.5, 0.5]), approx([0.25, 1])]  # DQL has no T
    assert curves(drawn["q_against_period"]) == [[1, 1], [1, 2], approx([100, 100])]


def test_a_diverged_run_is_marked_and_does_not_rename_the_curve():
    for period in (1000, 5000):
        fake_run(scores=[1, 2], target_network_frequency=period)
    fake_run(seed=1, end="diverged", target_network_frequency=5000)
    drawn = figures(read()[0])
    assert curves(drawn["score_against_period"]) == [approx([1, 0.5]), approx([0.5])]
    assert drawn["learning_curves"]().legends[0].texts[1].get_text() == "DQN T=5000, evaluation (1 of 2 diverged)"


def test_curves_are_scaled_to_rainbows_best_mean():
    fake_run(scores=[1, 1], total_timesteps=500_000)
    theirs = [
        {"Agent": agent, "Iteration": i, "Value": (i + 1) * (value + run)}
        for agent, value in (("DQN", 99), ("DQN (Adam + MSE in JAX)", 4), ("C51", 8), ("Rainbow", 20))
        for run in (-1, 1)
        for i in (0, 1)
    ]
    Path("freeway.json").write_text(json.dumps(theirs))
    draw = figures(read()[0], plot.read_dopamine(Path()))["beside_rainbow"]
    ours, *others = curves(draw)
    assert ours[-1] == approx(29.6 / 40) and others == [approx([x, x, 2 * x, 2 * x]) for x in (0.1, 0.2, 0.5)]
    assert list(draw().axes[0].lines[1].get_xdata()) == [0, 250_000, 250_000, 500_000]


def test_real_runs_are_read():
    folder = small_run(AGENTS["dqn_fr_atari"], "runs/real", env_id="Pong")
    (run,) = read()[0].itertuples()
    assert (run.method, run.score) == ("FR", logged(folder, "eval/episodic_return")[-1][1])
    assert run.q == logged(folder, "losses/q_values")[-1][1]


@pytest.mark.parametrize(
    ("words", "named"),
    [("missing", "missing"), (".", "no run"), (". --last-evals 0", "--last-evals"), (". --dopamine .", "--dopamine")],
)
def test_bad_input(words, named):
    assert_refused(command(plot, words.split()), named)

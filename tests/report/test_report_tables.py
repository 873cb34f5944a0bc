"""The tables, against values worked by hand."""

from pathlib import Path

from pytest import approx

from support.reports import append, fake_run, fake_seeds, legend, record_compute, report, table

GAMES = {"Enduro": [0.0, 0.2, 0.4, 2.2], "Freeway": [0.5, 0.6, 0.9, 1.2], "Venture": [3.0, 3.0, 4.0, 6.0]}


def test_the_summary_and_the_scores():
    for game, scores in GAMES.items():
        fake_seeds(scores, game=game)
    assert report().err == ""
    (row,) = table("summary").to_dict("records")
    # The games' means are 0.7, 0.8 and 4. The middle six runs are 0.5, 0.6, 0.9, 1.2, 2.2 and 3.
    by_hand = {"mean": 5.5 / 3, "median": 0.8, "iqm": 8.4 / 6, "optimality_gap": (2.4 + 1.0) / 12}
    for name, value in by_hand.items():
        assert row[f"{name}_low"] < row[name] == approx(value, rel=1e-14) and row[name] < row[f"{name}_high"]
    assert (row["method"], row["games"], row["runs"]) == ("DQN", 3, 12)
    assert table("scores").iloc[1, :6].tolist() == ["DQN", "Freeway", approx(0.8 * 29.6), approx(0.1**0.5 * 29.6), 4, 0]


def test_the_atari5_estimate():
    # In percent, log₁₀(1 + h) is 2, 0 (below random play), 1, 3 and 2.
    by_hand = 10 ** (2 * 0.3820 + 0.3108 + 3 * 0.1241 + 2 * 0.0805) - 1
    for game, score in (("BattleZone", 0.99), ("DoubleDunk", -2), ("NameThisGame", 0.09), ("Phoenix", 9.99)):
        fake_seeds([score - 0.05, score + 0.05], game=game)
    assert "Atari-5" not in report().out and table("summary").atari5.isna().all()
    fake_seeds([0.99, 0.99], game="Qbert")
    assert "Atari-5" in report().out
    (row,) = table("summary").itertuples()
    assert row.atari5_low < row.atari5 == approx(by_hand / 100) and row.atari5 < row.atari5_high


def test_the_probability_of_improvement():
    # The probability is ½ on the first game, and 1 on the second.
    fake_seeds([0, 0, 0, 2, 2, 2], "dqn_pro_atari")
    fake_seeds([1, 1])
    fake_seeds([2, 2], "dqn_pro_atari", "Pong")
    fake_seeds([1, 1], game="Pong")
    fake_seeds([9, 9], game="Qbert")
    report()
    dqn, pro = table("improvement").itertuples()
    assert pro.probability_low < pro.probability == 0.75 < pro.probability_high
    assert [dqn.probability, dqn.probability_low] == approx([0.25, 1 - pro.probability_high])


def test_each_pro_agent_gains_over_its_own_baseline():
    fake_run("dqn_atari", scores=[1])
    fake_run("dqn_pro_atari", scores=[1.5])
    fake_run("ddqn_pro_atari", scores=[4], c="inf")
    fake_run("ddqn_pro_atari", scores=[2])
    report()
    assert table("gain").drop(columns="game").values.tolist() == [
        ["DDQNPro", "DDQN", approx(-100)],
        ["DQNPro", "DQN", approx(50)],
    ]


def test_on_atari_a_diverged_run_scores_as_random_play_and_loses_even_to_one_below_it():
    fake_seeds([None], "dqn_pro_atari", "Skiing")
    fake_seeds([-1, None], game="Skiing")
    assert "DQN: 1 of 2 runs diverged" in report().err
    assert table("summary")[["runs", "diverged", "mean"]].values.tolist() == [[2, 1, approx(-0.5)], [1, 1, 0]]
    assert table("improvement").probability.tolist() == [0.75, 0.25]  # two that diverged tie


def test_elsewhere_a_method_is_not_ranked_by_its_survivors():
    fake_seeds([200, 198, 202, *[None] * 7], "dqn_gym", "Maze-v0", c=1.0)
    fake_seeds([100, 102, 104], "dqn_gym", "Maze-v0")
    assert "200" not in report().out
    assert table("difference").filter(like="difference").isna().all(axis=None)
    assert "DQNPro,Maze-v0,,,10,7" in Path("figures/scores.csv").read_text()
    assert table("improvement").probability.tolist() == approx([0.7, 0.3])
    assert "| 102 ± 2 (n=3) | none (n=10, 7 diverged) |" in Path("figures/scores.md").read_text()
    assert r"$102 \pm 2$ (n=3) & none (n=10, 7 diverged)" in Path("figures/scores.tex").read_text()


def test_the_tables_themselves_say_that_a_seed_is_unfinished():
    fake_seeds([1, 2, 3])
    fake_run(seed=3, scores=[9], end="checkpoint.pt")
    fake_seeds([2, 3, 4], "dqn_pro_atari")
    fake_run("dqn_pro_atari", "Pong", end="checkpoint.pt")
    result, markdown = report(), Path("figures/scores.md")
    assert table("scores")[["runs", "unfinished"]].values.tolist() == [[3, 1], [3, 0], [0, 1]]
    assert table("summary")[["games", "runs", "unfinished"]].values.tolist() == [[1, 3, 1], [1, 3, 1]]
    assert table("difference").unfinished.tolist() == [1] and table("improvement").unfinished.tolist() == [1, 1]
    assert "| 59.2 ± 29.6 (n=3, 1 unfinished) | **88.8 ± 29.6** (n=3) |" in markdown.read_text()
    assert "| Pong |  | none (n=0, 1 unfinished) |" in markdown.read_text()
    assert r"$59.2 \pm 29.6$ (n=3, 1 unfinished)" in Path("figures/scores.tex").read_text()
    assert "3 (1 unfinished)" in result.out
    assert legend(result.figures["performance_profiles"])[0] == "DQN (1 of 4 unfinished)"


def test_the_tables_count_the_episodes_that_the_default_step_limit_truncated():
    training = {"global_step": 1000, "charts/episodic_return": 1, "charts/hit_step_limit": 1}
    evaluation = {"global_step": 1000, "eval/episodic_return": 4, "eval/hit_step_limit": 1}
    append(fake_run("dqn_gym", "Maze-v0"), training, training, evaluation)
    assert "1 episode truncated" in report().out
    for name in ("summary", "scores"):
        assert table(name)[["hit_step_limit", "training_hit_step_limit"]].values.tolist() == [[1, 2]]
    for text in (Path(f"figures/scores.{suffix}").read_text() for suffix in ("md", "tex")):
        assert "1 episode truncated" in text and "10,000 steps" in text


def test_the_compute_statement_is_printed_and_written():
    record_compute(fake_run(), wall_seconds=7200, cpu_seconds=3600, gpu=None, sharers=1)
    printed = report().out
    assert "1 CPU hours" in (statement := Path("figures/compute.txt").read_text()) and statement in printed

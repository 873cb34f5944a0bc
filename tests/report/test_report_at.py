"""--at, which compares runs at one step, and --score auc."""

from pathlib import Path

from pytest import approx

from support.reports import append, assert_refused, curves, fake_run, report, table

AT = ["runs", "--at", 500]


def trained(returns, seed=0, end="checkpoint.pt", **flags):
    """A run with these training returns, by step. If it finished, its final score is 7."""
    folder = fake_run("dqn_gym", "Maze-v0", seed, [], end, **flags)
    append(folder, *({"global_step": step, "charts/episodic_return": x} for step, x in returns.items()))
    if end == "model.pt":
        append(folder, *2 * [{"global_step": 1000, "eval/episodic_return": 7}])
    return folder


def test_the_score_is_the_training_return_in_the_tenth_before_the_step_and_the_report_says_so():
    trained({450: 99, 451: 1, 500: 3, 501: 99}, end="model.pt")
    trained({470: 4, 600: 99}, seed=1)
    trained({480: 10, 500: 10}, c=1.0)
    result = report(*AT)
    assert table("scores")[["score", "runs", "training_return_at"]].values.tolist() == [[3, 2, 500], [10, 1, 500]]
    assert table("difference").difference.item() == 7
    said = "training return in steps 451–500"
    assert said in result.out and said in Path("figures/scores.md").read_text()
    assert said.replace("–", "--") in Path("figures/scores.tex").read_text() and "XeLaTeX" not in result.err
    assert said in result.figures["difference"]().get_supxlabel().replace("\n", " ")


def test_runs_csv_and_curves_csv_are_as_they_would_be_without_it():
    trained({480: 1}, end="model.pt")
    trained({480: 2, 600: 3}, seed=1)
    report("runs", "--out", "plain")
    report(*AT)
    for name in ("runs.csv", "curves.csv"):
        assert Path("figures", name).read_bytes() == Path("plain", name).read_bytes()


def test_runs_that_have_no_score_there_are_counted():
    trained({480: 1, 500: 1})
    trained({480: 99}, seed=1)
    trained({100: 99, 900: 99}, seed=2)
    result = report(*AT)
    assert table("scores")[["score", "runs", "unfinished"]].values.tolist() == [[1, 1, 2]]
    assert "runs/001: unfinished at step 480" in result.err and "step 900, and has no training return" in result.err


def test_a_run_has_diverged_only_if_it_did_so_before_the_step():
    trained({480: 5, 600: 0}, end="diverged")
    trained({480: 99}, end="diverged", c=1.0)
    report(*AT)
    scores = table("scores")
    assert scores.diverged.tolist() == [0, 1] and scores.score.dropna().tolist() == [5]


def test_truncated_episodes_are_those_of_the_score():
    episodes = ({"global_step": x, "charts/episodic_return": 1, "charts/hit_step_limit": 1} for x in (100, 500, 600))
    append(trained({}), *episodes)
    report(*AT)
    assert table("scores").hit_step_limit.item() == 1


def test_stored_runs_are_scored_from_their_curves_if_those_are_of_training():
    trained({100: 99, 470: 2, 490: 4, 900: 99}, end="model.pt")
    report("runs", "--out", "data")
    assert "means of its bins" in report("data", "--at", 500).err and table("scores").score.item() == approx(3)
    fake_run(scores=[1, 2])
    report("runs", "--out", "data")
    assert_refused(report("data", "--at", 500), "report the run folders")


def test_the_auc_is_the_mean_of_the_learning_curve_in_every_table_and_figure():
    for period, scores in ((100, [0, 0, 6]), (500, [3, 5, 4])):
        fake_run(scores=scores, target_network_frequency=period)
    fake_run(seed=1, scores=[9, 9], end="diverged", target_network_frequency=500)
    report("runs", "--out", "data")
    for source in ("runs", "data"):
        result = report(source, "--score", "auc")
        assert table("summary")["mean"].tolist() == approx([2, 2]) and set(table("scores").scored_by) == {"auc"}
        assert table("improvement").probability.tolist() == [0.5, 0.5] and "AUC" in result.out
        assert curves(result.figures["normalised_against_period"]) == [approx([2, 2])]
        assert "AUC" in result.figures["aggregates"]().get_supxlabel()
        assert Path("figures/runs.csv").read_bytes() == Path("data/runs.csv").read_bytes()


def test_long_episodes_count_for_their_length_in_the_auc():
    trained({20 * i: 0 for i in range(1, 26)} | {520: 10, 1000: 10}, end="model.pt")
    trained({480: 99}, seed=1)
    report("runs", "--score", "auc")
    assert table("scores")[["score", "runs", "unfinished"]].values.tolist() == [[5, 1, 1]]


def test_the_auc_of_training_returns_is_not_compared_with_that_of_evaluations():
    fake_run()
    fake_run("dqn_pro_atari", scores=[1, 2])
    assert_refused(report("runs", "--score", "auc"), "--only")
    assert report("runs", "--score", "auc", "--only", "DQNPro").status == 0

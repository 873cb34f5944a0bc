"""Aggregates on any tasks that have reference scores."""

from pathlib import Path

from pytest import approx

from support.reports import ROOT, curves, fake_run, fake_seeds, report, table


def test_the_stored_minatar_study_has_an_iqm_and_a_profile():
    result = report(ROOT / "docs/data/small-minatar")
    summary = table("summary")
    assert ((summary.iqm_low < summary.iqm) & (summary.iqm < summary.iqm_high)).tolist() == [True] * 4
    assert "DQN-normalised" in result.figures["performance_profiles"]().legends[0].get_title().get_text()


def test_a_methods_scores_do_not_depend_on_its_rivals():
    for period in (100, 500):
        fake_seeds([100, 200, 300], "dqn_gym", "CartPole-v1", target_network_frequency=period)
    line, alone = curves(report().figures["normalised_against_period"]), table("summary")
    fake_seeds([500, 500, 490], "dqn_gym", "CartPole-v1", c=1.0, target_network_frequency=100)
    figures = report().figures
    assert curves(figures["normalised_against_period"])[:1] == line and "score_against_period" not in figures
    assert table("summary").head(2).equals(alone) and alone["mean"][0] == approx((200 - 22.5) / (475 - 22.5))


def test_two_scales_are_never_averaged_and_every_table_and_axis_names_its_own():
    fake_seeds([1, 2, 3], game="Pong")
    fake_seeds([10, 20, 30], game="Pooyan")
    Path("reference.csv").write_text("game,low,high\nPooyan,0,100\n")
    result = report("runs", "--reference", "reference.csv")
    assert table("summary")[["method", "scale", "games", "runs", "mean"]].values.tolist() == [
        ["DQN", "human-normalised", 1, 3, approx(2)],
        ["DQN", "reference-normalised", 1, 3, approx(0.2)],
    ]
    for name in ("human", "reference"):
        scale = f"{name}-normalised"
        assert scale.capitalize() in result.out
        assert scale in result.figures[f"aggregates_{name}"]().get_supxlabel()
        assert scale in result.figures[f"iqm_curves_{name}"]().get_supylabel()
        assert scale in result.figures[f"performance_profiles_{name}"]().legends[0].get_title().get_text()


def test_a_diverged_run_is_in_the_aggregates_with_the_low_score():
    fake_seeds([475, None], "dqn_gym", "CartPole-v1")
    report()
    assert table("summary")[["runs", "diverged", "mean"]].values.tolist() == [[2, 1, approx(0.5)]]


def test_atari5_is_only_for_the_human_scale():
    games = ["BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert"]
    for game in games:
        fake_run(game=game)
    Path("reference.csv").write_text("game,low,high\n" + "".join(f"{game},0,1\n" for game in games))
    report("runs", "--reference", "reference.csv")
    assert table("summary").games.item() == 5 and table("summary").atari5.isna().all()

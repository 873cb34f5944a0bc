"""--scores: published scores beside ours."""

from pathlib import Path

import pytest
from pytest import approx

from support.reports import assert_refused, fake_run, fake_seeds, legend, report, table, written


def with_scores(text):
    Path("theirs.csv").write_text(text, encoding="utf-8")
    return report("runs", "--scores", "theirs.csv")


def published():
    scores = table("scores").set_index(["method", "game"]).score
    return {(method.removesuffix(" (published)"), game): x for (method, game), x in scores.items() if "(pub" in method}


@pytest.fixture
def ours():
    fake_seeds([1, 3], game="MsPacman")
    fake_seeds([5, 7], game="Pong")


def test_the_command_prints_what_it_read(ours):
    result = with_scores("game,seed,A,B,std\nMs. Pac-Man,0,1230,N/A,3\nMs. Pac-Man,1,1238,,3\nPong,0,-20.5,3,3")
    assert "read A on 2 games, B on 1 game" in result.err and "left out: std" in result.err
    assert published() == {("A", "MsPacman"): 1234, ("A", "Pong"): -20.5, ("B", "Pong"): 3}


def test_nothing_is_written_if_the_table_is_refused(ours):
    assert_refused(with_scores("game;A\nPong;20\nMsPacman;1,234"), "theirs.csv, line 3", "1234 or 1.234")
    assert not Path("figures").exists()


def test_aggregates_and_profiles_use_the_games_that_all_share(ours):
    result = with_scores("game,A,B,C\nMsPacman,9,,\nPong,14.6,49.9,\nAlien,1,1,1\nMean,12%,,")
    assert "leave out MsPacman" in result.err and "left out: Mean, C" in result.err
    summary = table("summary")
    assert summary.method.tolist() == ["DQN", "A (published)", "B (published)"]
    assert summary.games.tolist() == [1, 1, 1] and summary["mean"].tolist() == approx([6, 1, 2])
    assert legend(result.figures["performance_profiles"]) == summary.method.tolist()
    assert list(result.figures["aggregates"]().axes[0].lines[0].get_xdata()) == approx([6, 1, 2])
    assert "| Pong | **191 ± 50** (n=2) | 14.6 | 49.9 |" in Path("figures/scores.md").read_text()
    assert r"{Pong} & $\mathbf{191 \pm 50}$ & $14.6$ & $49.9$ \\" in Path("figures/scores.tex").read_text()
    assert "improvement.csv" not in written() and len(table("runs")) == 4  # they are not runs of ours


def test_if_no_game_is_shared_the_aggregates_are_ours(ours):
    assert "no game is shared" in with_scores("game,A,B\nMsPacman,9,\nPong,,1").err
    assert table("summary")[["method", "games"]].values.tolist() == [["DQN", 2]] and len(published()) == 2


def test_other_environments_match_without_their_namespace_and_version():
    for game in ("CartPole-v1", "MinAtar/Breakout-v0", "mine:Maze-v0", "mine:Maze-v1"):
        fake_run("dqn_gym", game)
    assert "Breakout is taken for MinAtar" in with_scores("game,A\ncart pole,1\nBreakout,2\nMaze-v1,3").err
    assert published() == {("A", "CartPole-v1"): 1, ("A", "MinAtar/Breakout-v0"): 2, ("A", "mine:Maze-v1"): 3}
    assert_refused(with_scores("game,A\nMaze,3"), "mine:Maze-v0 or mine:Maze-v1")
    fake_run(game="Breakout")
    with_scores("game,A\nBreakout,2")
    assert published() == {("A", "Breakout"): 2}


def test_games_are_shared_within_each_scale(ours):
    fake_seeds([1, 3], game="Freeway")
    Path("scale.csv").write_text("game,low,high\nFreeway,0,100")
    Path("theirs.csv").write_text("game,A\nPong,14.6")
    result = report("runs", "--scores", "theirs.csv", "--reference", "scale.csv")
    assert "leave out MsPacman\n" in result.err
    means = sorted(table("summary")[["method", "mean"]].values.tolist())
    assert means == [["A (published)", approx(1)], ["DQN", approx(0.592)], ["DQN", approx(6)]]

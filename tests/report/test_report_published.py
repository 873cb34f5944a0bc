"""--scores: published scores beside ours."""

from pathlib import Path

import pytest
from pytest import approx

from support.reports import assert_refused, fake_run, fake_seeds, legend, report, table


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


@pytest.mark.parametrize(
    "text",
    [
        "method,game,score\nA,MsPacman,1234\nA,Pong,-20.5\nB,Pong,3\nB,Alien,9",
        "\ufeff\r\nGame ; SCORE;Agent;note\r\nms_pacman;1,234;A;p. 3\r\n;;;\r\nALE/Pong-v5;-20.5;a;\r\npong;3;B;",
        'game, A, B\n"Ms. Pac-Man", "1,234", \nPongNoFrameskip-v4, -20.5, 3\n',
        "\tA\tB\t\nMS. PACMAN\t1,234.0 ± 56\t–\t\n\t\t\t\nPong\t−20.5±1\t3\nAlien\tn/a\t7\t\n",
        "game,seed,A,B,note\nMsPacman,0,1230,N/A,checked\nMsPacman,1,1238,,\nPong,0,-20.5,3,",
    ],
    ids=["rows", "semicolons", "a paper's table", "pasted", "seeds"],
)
def test_the_ways_to_write_one_table(ours, text):
    assert "left out:" not in with_scores(text).err
    assert published() == {("A", "MsPacman"): 1234, ("A", "Pong"): -20.5, ("B", "Pong"): 3}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("game;A\nPong;20\nMsPacman;1,234", ["line 3", "1234 or 1.234"]),
        ("game;A\n\nPong;20,5", ["line 3", "decimal commas"]),
        ("game;A\nPong;1.234,5", ["line 2", "decimal commas"]),
        ("method,game,score\nA,Pong,20\nA,MsPacman,1,234", ["line 3", "1,234, needs quotes"]),
        ("game,A,B\nPong,20", ["line 2", "2 cells"]),
        ("game,A\nPong,about 20", ["line 2", "'about 20'"]),
        ("game,A\nPong,1\npong,2", ["line 3", "second score"]),
        ("game,A\nPong,1\n,2", ["line 3", "no game"]),
        ("game,A,\nPong,1,2", ["line 2", "no method"]),
        ("game,A,A\nPong,1,2", ["two columns are named A"]),
        ("method,game,mean\nA,Pong,1", ["method, game and score"]),
        ("game,A\nAlien,1", ["no score on any game", "MsPacman, Pong"]),
        ("", ["theirs.csv"]),
    ],
)
def test_a_table_that_could_be_misread_is_refused(ours, text, words):
    assert_refused(with_scores(text), *words)
    assert not Path("figures").exists()


def test_aggregates_and_profiles_use_the_games_that_all_share(ours):
    result = with_scores("game,A,B,C\nMsPacman,9,,\nPong,14.6,49.9,\nAlien,1,1,1\nMean,12%,,")
    assert "leave out MsPacman" in result.err and "left out: Mean, C" in result.err
    summary = table("summary")
    assert summary.method.tolist() == ["DQN", "A (published)", "B (published)"]
    assert summary.games.tolist() == [1, 1, 1] and summary["mean"].tolist() == approx([6, 1, 2])
    assert legend(result.figures["performance_profiles"]) == summary.method.tolist()
    assert list(result.figures["aggregates"]().axes[0].lines[0].get_xdata()) == approx([6, 1, 2])
    assert "| Pong | 191 ± 50 (n=2) | 14.6 | 49.9 |" in Path("figures/scores.md").read_text()
    assert r"{Pong} & $191 \pm 50$ & $14.6$ & $49.9$ \\" in Path("figures/scores.tex").read_text()
    assert table("improvement").empty and len(table("runs")) == 4  # they are not runs of ours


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

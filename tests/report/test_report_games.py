"""The Atari games' names and suites."""

import pytest

from dqnpro.games import SUITES, atari_game


def test_the_suites():
    assert {name: len(set(games)) for name, games in SUITES.items()} == {"atari57": 57, "atari26": 26, "atari5": 5}
    assert all(atari_game(game) == game for games in SUITES.values() for game in games)


@pytest.mark.parametrize(
    ("spelling", "game"),
    [
        ("Ms. Pac-Man", "MsPacman"),
        ("Q*bert", "Qbert"),
        ("Montezuma’s Revenge", "MontezumaRevenge"),
        ("Up and Down", "UpNDown"),
        ("H.E.R.O.", "Hero"),
        (" kung_fu_master ", "KungFuMaster"),
        ("ALE/Pong-v5", "Pong"),
        ("PongNoFrameskip-v4", "Pong"),
        ("MinAtar/Breakout-v0", None),
        ("Brekout", None),
    ],
)
def test_spellings(spelling, game):
    assert atari_game(spelling) == game

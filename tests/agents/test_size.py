"""Users read and copy an agent, so growth is a decision: pay for a new line with a cut, or change this table."""

from pathlib import Path

from support.agents import LEARNERS

LINES = {
    "ddqn_pro_atari": 1778,
    "dqn_atari": 1768,
    "dqn_fr_atari": 1776,
    "dqn_per_atari": 1855,
    "dqn_pro_atari": 1777,
    "rainbow_pro_atari": 1886,
    "dqn_gym": 1964,
}


def test_each_agent_has_its_recorded_length():
    assert {name: len(Path(x.__file__).read_bytes().splitlines()) for name, x in LEARNERS.items()} == LINES

"""Users read and copy an agent, so growth is a decision: pay for a new line with a cut, or change this table."""

from pathlib import Path

from support.agents import LEARNERS

LINES = {
    "ddqn_pro_atari": 1882,
    "dqn_atari": 1872,
    "dqn_fr_atari": 1880,
    "dqn_per_atari": 1959,
    "dqn_pro_atari": 1881,
    "rainbow_pro_atari": 1990,
    "dqn_gym": 2080,
}


def test_each_agent_has_its_recorded_length():
    assert {name: len(Path(x.__file__).read_bytes().splitlines()) for name, x in LEARNERS.items()} == LINES

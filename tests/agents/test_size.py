"""Users read and copy an agent, so growth is a decision: pay for a new line with a cut, or change this table."""

from pathlib import Path

from support.agents import LEARNERS

LINES = {
    "ddqn_pro_atari": 1881,
    "dqn_atari": 1871,
    "dqn_fr_atari": 1879,
    "dqn_per_atari": 1958,
    "dqn_pro_atari": 1880,
    "rainbow_pro_atari": 1989,
    "dqn_gym": 2079,
}


def test_each_agent_has_its_recorded_length():
    assert {name: len(Path(x.__file__).read_bytes().splitlines()) for name, x in LEARNERS.items()} == LINES

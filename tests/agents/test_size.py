"""Users read and copy an agent, so growth is a decision: pay for a new line with a cut, or change this table."""

from pathlib import Path

from support.agents import LEARNERS

LINES = {
    "ddqn_pro_atari": 1779,
    "dqn_atari": 1769,
    "dqn_fr_atari": 1777,
    "dqn_per_atari": 1856,
    "dqn_pro_atari": 1778,
    "rainbow_pro_atari": 1887,
    "dqn_gym": 1965,
}


def test_each_agent_has_its_recorded_length():
    assert {name: len(Path(x.__file__).read_bytes().splitlines()) for name, x in LEARNERS.items()} == LINES

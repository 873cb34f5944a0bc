"""The benchmark still fits the agents that it reaches into. No time is judged here."""

import pytest
import speed
from helpers import AGENTS


def test_every_part_of_a_step_and_every_agent_is_timed(capsys):
    speed.main(speed.Args(parts=("step",), rounds=1, steps=8))
    names = {line.split(" | ")[0][2:] for line in capsys.readouterr().out.splitlines()}
    assert names >= {"emulator", "wrappers", "acting", "sampling", "update", *AGENTS}


def test_the_peer_makes_as_many_updates_of_the_same_size(monkeypatch):
    ours, theirs = [], []
    monkeypatch.setattr(
        speed.DQN, "train", lambda _, **call: theirs.extend(call["gradient_steps"] * [call["batch_size"]])
    )
    monkeypatch.setattr(AGENTS["dqn_atari"].Agent, "update", lambda _, batch: ours.append(len(batch.obs)) or {})
    speed.run_ours("dqn_atari", 40, graphs=False)
    speed.run_peer(40)
    assert ours == theirs == 60 * [32]


def test_bad_flags():
    with pytest.raises(SystemExit, match="2"):
        speed.main(speed.Args(rounds=0))

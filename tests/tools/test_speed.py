"""The benchmark still fits the agents that it reaches into. No time is judged here."""

import threading
import time

import pytest
import speed
import torch
import turns

from support.agents import AGENTS, forks, shrink_network

pytestmark = pytest.mark.usefixtures("tiny")


def shortened(function, *arguments):
    speed.LEARNING_STARTS, turns.WARM_UP, turns.TURN = 990, 20, 10
    for script in AGENTS.values():
        shrink_network(script)
    return speed.silently(function, *arguments)


def quickly_apart(function, *arguments, copies=1):
    with forks().Pool(copies) as pool:
        return pool.starmap(shortened, copies * [(function, *arguments)])


def first_cells(capsys, monkeypatch, *parts):
    monkeypatch.setattr(speed, "apart", quickly_apart)
    speed.main(speed.Args(parts=parts, rounds=1, steps=8))
    return {line.split(" | ")[0][2:] for line in capsys.readouterr().out.splitlines()}


def test_every_part_of_a_step_and_every_agent_is_timed(capsys, monkeypatch):
    assert first_cells(capsys, monkeypatch, "step") >= {"emulator", "wrappers", "acting", "sampling", "update", *AGENTS}


def test_the_small_environments_are_timed_beside_the_peer(capsys, monkeypatch):
    assert first_cells(capsys, monkeypatch, "small") >= {"CartPole-v1", "MinAtar/Breakout-v0", "dqn_gym"}


def test_every_agent_takes_turns_with_the_peer(capsys, monkeypatch):
    assert first_cells(capsys, monkeypatch, "agents") >= {speed.PEER, *AGENTS}


def test_the_host_is_timed_on_the_gpus_path_and_its_bytes_are_counted():
    ((seconds, traffic),) = quickly_apart(speed.beside_the_release, turns.time_host, "Breakout", 20)
    assert seconds.keys() == {"emulator", "release", "today"}
    frames = {name: [x[kind] // (64 * 84 * 84) for kind in ("sent", "copied")] for name, x in traffic.items()}
    assert frames == {"release": [8, 8], "today": [5, 0]}


def test_a_stalled_evaluation_is_timed():
    (seconds,) = quickly_apart(speed.beside_the_release, turns.time_evaluation, "Breakout", 20)
    assert seconds.keys() == {"emulator", "release", "today"}


def test_rivals_take_turns_and_each_is_charged_its_own_time(monkeypatch):
    order, clock = [], threading.local()

    def rival(cost):
        def run(each_step):
            clock.now = 0
            while True:
                order.append(cost)
                clock.now += cost
                each_step()

        return run

    monkeypatch.setattr(time, "thread_time", lambda: clock.now)
    assert torch.get_num_threads() == 1 and turns.take_turns({"a": rival(1), "b": rival(3)}, 100) == {"a": 1, "b": 3}
    assert order == 6 * (50 * [1] + 50 * [3])


def test_the_peer_makes_as_many_updates_of_the_same_size(monkeypatch):
    ours, theirs = [], []
    monkeypatch.setattr(speed, "EPSILON", 1.0)  # no forward passes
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

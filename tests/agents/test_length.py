"""A run takes a new --total-timesteps exactly when it will end as one that had that length from the start."""

import functools
import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch

import dqn_gym
import dqn_per_atari as per
from support.processes import command
from support.runs import argv, assert_same_run, contents, logged, rows, small_run, stopped_run, weights

pytestmark = pytest.mark.usefixtures("tiny", "reused_emulators", "atari_schedule")
SHORT = dict(total_timesteps=70, keep_checkpoint=True)
FRACTION = dict(exploration_steps=None, exploration_fraction=0.9, eval_episodes=0)


def settings(folder):
    config = json.loads(Path(folder, "config.json").read_text())
    return {name: x for name, x in config.items() if name not in {"run_id", *dqn_gym.FREE_FLAGS}}


@pytest.fixture(scope="module")
def long_run(tiny, tmp_path_factory):
    return small_run(dqn_gym, tmp_path_factory.mktemp("long"))


@pytest.mark.parametrize("steps", [70, 80], ids=["between evaluations", "at one"])
def test_a_finished_run_becomes_the_long_one_and_keeps_its_results(long_run, steps):
    short = small_run(dqn_gym, "run", total_timesteps=steps, keep_checkpoint=True, capture_video=steps == 70)
    shutil.copytree(short, "copy")
    small_run(dqn_gym, total_timesteps=steps)  # only reports, though it lacks the flag
    stopped_run(dqn_gym, 15)
    assert_same_run(small_run(dqn_gym), long_run)
    assert settings("run") == settings(long_run) and not Path("run/checkpoint.pt").exists()
    earlier = Path("run/earlier", str(steps))
    assert torch.equal(weights(earlier), weights("copy"))
    assert [json.loads(line) for line in (earlier / "scores.jsonl").read_text().splitlines()] == rows("copy")[-1:]
    assert [path.parent for path in Path("run").rglob("*.webm")] == [earlier] * (steps == 70)
    assert dqn_gym.Args(eval_model=earlier / "model.pt").total_timesteps == steps  # so it repeats its final evaluation


@pytest.mark.parametrize("step", [50, 70], ids=["midway", "at its last step"])
def test_a_stopped_run_becomes_the_long_one(long_run, step):
    stopped_run(dqn_gym, step, total_timesteps=70)
    assert_same_run(small_run(dqn_gym), long_run)
    assert not Path("run/earlier").exists()


@pytest.mark.parametrize("steps", [80, 120])
def test_a_length_with_a_zero_too_many_can_be_lowered_to_the_step_reached(steps):
    small_run(dqn_gym, **SHORT)
    stopped_run(dqn_gym, 10, total_timesteps=1200)
    assert "it has reached step 80" in refusal(dqn_gym, total_timesteps=79)
    assert_same_run(small_run(dqn_gym, total_timesteps=steps), small_run(dqn_gym, "right", total_timesteps=steps))
    assert settings("run") == settings("right")


def test_a_length_is_not_lowered_if_a_schedule_would_have_differed():
    stopped_run(dqn_gym, 10, **FRACTION)
    assert "another pace" in refusal(dqn_gym, total_timesteps=60, **FRACTION)


@pytest.mark.parametrize(("script", "flags"), [(dqn_gym, {}), (per, {"start_beta": 1})], ids=["gym", "per"])
def test_a_run_can_be_made_longer_twice(script, flags):
    flags = flags | dict(eval_episodes=0, keep_checkpoint=True)
    for steps in (50, 70, 90):
        small_run(script, total_timesteps=steps, **flags)
    assert_same_run("run", small_run(script, "long", total_timesteps=90, **flags))
    assert sorted(path.parent.name for path in Path("run").glob("earlier/*/model.pt")) == ["50", "70"]


def kill_before_writing(name, _):
    def audit(event, arguments):
        if event == "os.rename" and Path(arguments[1]).name == name:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)


@pytest.mark.parametrize("name", ["agent.pt", "model.pt", "config.json", "checkpoint.pt"])
def test_a_kill_during_the_change_loses_nothing(long_run, name):
    short, scores = weights(small_run(dqn_gym, **SHORT)), logged("run", "eval/episodic_return")
    assert command(dqn_gym, argv(run_dir="run"), functools.partial(kill_before_writing, name)).status == -signal.SIGKILL
    assert_same_run(small_run(dqn_gym), long_run)
    assert torch.equal(weights("run/earlier/70"), short) and torch.load("run/earlier/70/agent.pt")["step"] == 70
    assert [tuple(json.loads(Path("run/earlier/70/scores.jsonl").read_text()).values())] == scores


def refusal(script, **flags):
    before = contents("run")
    with pytest.raises(script.BadInput) as error:
        small_run(script, **flags)
    assert contents("run") == before
    return str(error.value)


def test_what_cannot_be_made_longer_is_refused_by_name():
    small_run(dqn_gym, total_timesteps=70, eval_episodes=0)
    assert "without --keep-checkpoint" in refusal(dqn_gym, eval_episodes=0)
    assert "must keep --total-timesteps 70" in refusal(dqn_gym, total_timesteps=60, eval_episodes=0)
    assert "--gamma 0.99 (not 0.5)" in refusal(dqn_gym, gamma=0.5, eval_episodes=0)


@pytest.mark.parametrize("steps", [140, 210])
def test_the_advised_fraction_keeps_the_schedule(steps):
    small_run(dqn_gym, **SHORT, **FRACTION)
    (advice,) = re.findall(r"--exploration-fraction (\S+)", refusal(dqn_gym, total_timesteps=steps, **FRACTION))
    assert float(advice) == pytest.approx(0.9 * 70 / steps)
    flags = FRACTION | dict(total_timesteps=steps, exploration_fraction=float(advice))
    assert_same_run(small_run(dqn_gym, **flags), small_run(dqn_gym, "long", **flags))
    assert settings("run") == settings("long")


def test_a_fraction_does_not_matter_where_epsilon_is_constant():
    small_run(dqn_gym, **SHORT, **FRACTION, start_e=0.3)
    assert_same_run(small_run(dqn_gym, **FRACTION, start_e=0.3), small_run(dqn_gym, "long", **FRACTION, start_e=0.3))


def test_prioritised_replay_can_be_made_longer_only_until_its_first_update():
    stopped_run(per, 43, total_timesteps=70, eval_episodes=0)
    shutil.copytree("run", "early")
    assert_same_run(small_run(per, "early", eval_episodes=0), small_run(per, "long", eval_episodes=0))
    stopped_run(per, 1, total_timesteps=70, eval_episodes=0)
    assert "beta rises to 1 over the whole run" in refusal(per, eval_episodes=0)

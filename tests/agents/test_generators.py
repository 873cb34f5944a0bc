"""The caller, the agent and the environment each have global generators of their own."""

import random

import gymnasium as gym
import numpy as np
import pytest
import torch

import dqn_gym
from support.agents import LEARNERS, changed_copy, every_runtime
from support.runs import assert_same_run, small_run, stopped_run

pytestmark = pytest.mark.usefixtures("tiny", "reused_emulators")
QUICK = dict(total_timesteps=50, max_episode_steps=9, eval_frequency=0)


def seed_the_caller():
    np.random.seed(0), random.seed(0), torch.manual_seed(0)
    np.random.randn(), random.gauss()  # each keeps a second normal value for its next call


def draws():
    return np.random.randn(), np.random.rand(), random.gauss(), random.random(), torch.rand(()).item()


@every_runtime
def test_training_playing_and_loading_leave_the_callers_generators_as_they_were(script):
    seed_the_caller()
    expected = draws()
    seed_the_caller()
    stopped_run(script, 5, **QUICK)
    args = script.Args(eval_model=small_run(script, **QUICK) / "model.pt", cuda=False)
    script.play(args)
    script.load_model(args)
    assert draws() == expected


def test_a_swap_exchanges_all_of_the_state_of_pythons_generator():
    own, inside = dqn_gym.OwnGenerators(), random.Random(5)
    own.seed(5)
    seed_the_caller()
    outside = random.getstate()
    for _ in range(401):  # past a refill of the Mersenne Twister's words, and with a normal value left over
        with own:
            assert random.gauss() == inside.gauss() and random.getstate() == inside.getstate()
        assert random.getstate() == outside


def test_a_random_search_around_train_tries_new_values():
    trials = set()
    for trial in range(4):
        trials.add(c := 10 ** np.random.uniform(-2, 0))
        small_run(dqn_gym, str(trial), c=c, **QUICK)
    assert len(trials) == 4


@pytest.mark.parametrize("name", ["dqn_atari", "dqn_gym"])
def test_stepping_a_loaded_environment_does_not_reseed_the_caller(name):
    script = LEARNERS[name]
    _, env = script.load_model(script.Args(eval_model=small_run(script, **QUICK) / "model.pt", cuda=False))
    found = set()
    while len(env.finished) < 3:
        env.advance(0)
    for seed in range(2):
        np.random.seed(seed), random.seed(seed), torch.manual_seed(seed)
        env.new_game(env.origin)
        found |= set(draws())
    assert len(found) == 10


class Slips(gym.Wrapper):
    def step(self, action):
        slips = np.random.randn() + random.gauss() + torch.randn(()) > 1
        obs, reward, *rest = self.env.step(0 if slips else action)
        return obs, reward + np.random.rand(), *rest


@pytest.mark.parametrize("name", ["dqn_atari", "dqn_gym"])
def test_a_run_resumes_exactly_though_the_agent_and_a_wrapper_draw_from_the_same_modules(name, capsys):
    changes = {"    return env\n\n\nclass QN": "    return Slips(env)\n\n\nclass QN"}
    changes["loss.backward()"] = "(loss * np.random.randn() * random.gauss() * torch.rand(())).backward()"
    mine = changed_copy(LEARNERS[name], changes)
    mine.Slips = Slips
    for steps in (57, 7, 14):
        stopped_run(mine, steps)
    assert_same_run(small_run(mine), small_run(mine, "unbroken"))
    assert "warning" not in capsys.readouterr().err

"""dqn_gym.py: its one rule, the environments that it takes, its replay, and resuming."""

import math
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import dqn_gym
from support.envs import Noise, registered
from support.processes import assert_refused, command
from support.replays import episodes, new_replay
from support.runs import argv, assert_same_run, logged, small_run, stopped_run, weights
from support.tables import batch_of, exactly, table_agent


@pytest.mark.parametrize(
    ("flags", "gradient", "pull"),
    [
        ({}, [-1.5, 0.25], 0),  # y = 1 + 6/2
        ({"double": True}, [-0.5, 0.25], 0),  # y = 1 + 2/2
        ({"c": 0.4}, [-1.5, 0.25], 0.25),
        ({"bootstrap": "online"}, [-1, 0.25], 0),  # y = 1 + 4/2
        ({"bootstrap": "online", "kappa": 3}, [-1 + 0.75, 0.25 + 1.5], 0),  # gaps to θ of 0.5 and 1
        ({"bootstrap": "online", "kappa": 3, "c": 0.4}, [-1 + 0.75, 0.25 + 1.5], 0.25),
    ],
    ids=["DQN", "DDQN", "DQNPro", "DQL", "FR", "both"],
)
def test_each_methods_update_by_hand(flags, gradient, pull):
    agent = table_agent(dqn_gym, learning_rate=0.1, adam_eps=1.0, **flags)
    w, theta, gradient = agent.q_network.q.tolist(), agent.target_network.q.numpy(), np.array([gradient, [0, 0]])
    agent.update(batch_of(dqn_gym))
    assert agent.q_network.q.tolist() == exactly(w + pull * (theta - w) - 0.1 * gradient / (abs(gradient) + 1))


def test_the_reductions():
    def trained(**flags):
        return weights(small_run(dqn_gym, str(flags), learning_rate=0.01, train_frequency=1, **flags))

    dqn = trained()
    assert torch.equal(trained(c=math.inf, kappa=0), dqn)
    torch.testing.assert_close(trained(c=1e30, kappa=1e-30), dqn)  # through the code that the defaults skip
    assert torch.equal(trained(bootstrap="online"), trained(target_network_frequency=1))
    assert not any(torch.equal(trained(**flags), dqn) for flags in ({"c": 1}, {"kappa": 1}, {"double": True}))


def test_the_presets_and_their_networks():
    names = "total_timesteps learning_rate buffer_size batch_size learning_starts train_frequency"
    names += " target_network_frequency end_e exploration_fraction exploration_steps eval_episodes eval_epsilon"
    for words, values, shapes in (
        (
            [],
            (500_000, 2.5e-4, 10_000, 128, 10_000, 10, 500, 0.05, 0.5, None, 10, 0.05),
            [(120, 4), (84, 120), (2, 84)],
        ),
        (
            ["--env-id", "MinAtar/Breakout-v0"],
            (10**6, 2.5e-4, 100_000, 32, 5_000, 4, 4_000, 0.1, None, 100_000, 30, 0.05),
            [(16, 4, 3, 3), (128, 1024), (6, 128)],
        ),
    ):
        args = dqn_gym.checked(dqn_gym.parse_args(words))
        assert asdict(args).items() >= dict(zip(names.split(), values, strict=True)).items()
        network = dqn_gym.make_network(args, dqn_gym.Env(args, np.random.default_rng(0)))
        assert [tuple(w.shape) for w in network.parameters()][::2] == shapes
    assert dqn_gym.parse_args("--env-id MinAtar/Breakout-v0 --preset classic".split()).batch_size == 128


class Chain(gym.Env):
    """Action 8 moves 0 -> 1 -> end and earns 5 there; action 7 ends with -1 at once. Half the steps are cut-offs."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2, start=7)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        assert action in (7, 8)
        arrived, self.state = self.state == 1, 1
        reward = 5 * arrived if action == 8 else -1
        return 1, reward, bool(arrived or action == 7), bool(self.np_random.random() < 0.5), {}


@pytest.mark.parametrize("flags", [{}, {"bootstrap": "online", "kappa": 1, "c": 1}], ids=["DQN", "both"])
def test_it_learns_known_values_with_unclipped_rewards_across_cut_offs(flags, monkeypatch):
    flags = flags | dict(env_id=registered(Chain, monkeypatch), total_timesteps=600, train_frequency=1, batch_size=16)
    folder = small_run(dqn_gym, **flags, gamma=0.5, learning_rate=0.003, end_e=1.0, buffer_size=300)
    network = dqn_gym.QNetwork(spaces.Box(0, 1, (2,)), 2)
    network.load_state_dict(torch.load(folder / "model.pt"))
    assert network(torch.eye(2)).detach().numpy() == pytest.approx(np.array([[-1, 2.5], [-1, 5]]), abs=0.05)


def test_the_time_limit_is_the_flag_or_the_environments_or_10000(monkeypatch):
    def length(env_id, **flags):
        env = dqn_gym.Env(dqn_gym.Args(env_id=env_id, **flags), np.random.default_rng(0))
        return next(step for step in range(1, 20_000) if env.advance(1)[3])

    endless = registered(Noise, monkeypatch, space=spaces.Discrete(2))
    assert [length(endless), length("MountainCar-v0"), length("MountainCar-v0", max_episode_steps=250)] == [
        10_000,
        200,
        250,
    ]


@pytest.mark.parametrize(
    "game",
    [
        "Acrobot-v1",
        "Taxi-v4",
        *(f"MinAtar/{x}-v0" for x in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")),
    ],
)
def test_resuming_is_exact(game, capsys):
    flags = dict(env_id=game, total_timesteps=200, max_episode_steps=12, train_frequency=20, n_step=3, c=0.1)
    for steps in (1, 23, 25, 49, 37):
        stopped_run(dqn_gym, steps, **flags)
    assert_same_run(small_run(dqn_gym, **flags), small_run(dqn_gym, "unbroken", **flags))
    assert "warning" not in capsys.readouterr().err


def test_minatars_sticky_action_does_not_outlive_a_reset():
    env = dqn_gym.Env(dqn_gym.checked(dqn_gym.Args(env_id="MinAtar/Breakout-v0")), np.random.default_rng(0))
    outcomes = []
    for action in (1, 3):
        for seed in range(40):
            env.env.unwrapped.game.last_action = action
            env.new_game({"seed": seed})
            env.advance(0)
            outcomes.append(env.obs.tobytes())
    assert outcomes[:40] == outcomes[40:]


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_an_episode_that_cannot_be_played_again_is_cut_off_and_all_else_is_kept(monkeypatch, capsys):
    flags = dict(env_id=registered(Noise, monkeypatch, space=spaces.Box(0, 1, (3,)), seeded=False), buffer_size=200)
    states = [torch.load(stopped_run(dqn_gym, steps, **flags) / "checkpoint.pt") for steps in (61, 2)]
    assert capsys.readouterr().err.count("did not repeat the episode") == 1
    torch.testing.assert_close(states[1]["q_network"], states[0]["q_network"], atol=0, rtol=0)
    replay = new_replay(dqn_gym, obs=np.zeros(3, np.float32), **flags)
    replay.load_state_dict(states[1]["replay"])
    follows = (replay.observations[1:63] == replay.next_observations[:62]).all(1)
    assert np.flatnonzero(~follows).tolist() == np.flatnonzero(replay.timeouts).tolist() == [44, 60]
    assert len(states[1]["env"]["actions"]) == 2 and replay.size == 63


@given(episodes=episodes, room=st.integers(5, 30), n=st.integers(1, 5))
def test_the_replay_equals_a_plain_list_of_steps(episodes, room, n):
    replay = new_replay(dqn_gym, obs=np.zeros(4, np.float32), buffer_size=n + room, n_step=n, gamma=0.5)
    steps = []  # each one's reward is its number, and it goes from that number to half more
    for length, terminates in episodes:
        for left in reversed(range(length)):
            i = len(steps)
            replay.obs = np.full(4, i, np.float32)
            replay.add(i % 2, i, replay.obs + 0.5, terminates and not left)
            steps.append((min(n, left + 1), terminates and left < n))
            if not left:
                replay.start_episode(replay.obs)
            held = [j for j in range(max(0, i + 1 - n - room), i + 1) if j + steps[j][0] <= i + 1]
            batch = replay.batch_at(np.flatnonzero(replay.can_sample(np.arange(replay.size))))
            got = zip(*(x.reshape(len(x), -1)[:, 0].tolist() for x in batch), strict=True) if held else batch.obs
            assert sorted(got) == [
                (j, j % 2, sum(0.5**k * (j + k) for k in range(m)), j + m - 0.5, ends, m)
                for j in held
                for m, ends in [steps[j]]
            ]
            assert not held or set(replay.sample(3).obs[:, 0].tolist()) <= set(held)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"env_id": "Pendulum-v1"}, ["Box actions", "CartPole-v1"]),
        ({"env_id": "CartPole"}, ["nearest are CartPole-v"]),
        ({"env_id": "MinAtar/Brakeout-v0"}, ["nearest are MinAtar/Breakout"]),
        ({"env_id": "no_such_package:Mine-v0"}, ["install no_such_package"]),
        ({"env_id": "LunarLander-v3"}, ["pip install"]),
        ({"double": True, "bootstrap": "online"}, ["--double does nothing"]),
        ({"env_kwargs": '{"gravity": 1}'}, ["gravity", "--env-kwargs"]),
        ({"c": 1e-5}, ["--c"]),
        ({"kappa": -1}, ["--kappa"]),
    ],
    ids=str,
)
def test_what_cannot_run_is_refused_with_what_would(flags, words):
    assert_refused(command(dqn_gym, argv(**flags)), *words)
    assert not list(Path().iterdir())


def hide(script):
    sys.modules |= dict.fromkeys(["minatar", "minatar.gym", "pygame"])


@pytest.mark.parametrize(
    ("flags", "advice"), [({"env_id": "MinAtar/Asterix-v0"}, "minatar"), ({"capture_video": True}, "pygame")]
)
def test_a_missing_optional_package_is_named_at_the_start(flags, advice):
    assert_refused(command(dqn_gym, argv(**flags), hide), "pip install", advice)


def test_video_snapshots_and_playing_with_a_slash_in_the_id():
    flags = dict(env_id="MinAtar/Seaquest-v0", eval_frequency=0, eval_episodes=2, snapshot_frequency=120)
    assert command(dqn_gym, argv(**flags, capture_video=True, tensorboard=True)).status == 0
    (folder,) = Path("runs").glob("MinAtar-Seaquest-v0__dqn_gym__1__*")
    video = cv2.VideoCapture(str(folder / "videos/final-2.webm"))
    assert video.read()[1].shape == (320, 320, 3) and list(folder.glob("events.out.*"))
    for name in ("model.pt", "snapshots/120.pt"):
        scores = dqn_gym.play(dqn_gym.Args(eval_model=folder / name, cuda=False))
        assert scores == [score for _, score in logged(folder, "eval/episodic_return")]


def test_a_lone_copy_needs_no_emulator_and_loads_a_users_package():
    Path("copy").mkdir()
    Path("copy/ale_py.py").write_text("raise ImportError('there is no emulator')")
    Path("copy/mine.py").write_text(Path(dqn_gym.__file__).read_text())
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    Path("my_envs.py").write_text(f"import gymnasium\ngymnasium.register('Pole-v0', '{entry}')")
    subprocess.run([sys.executable, "copy/mine.py", *argv(env_id="my_envs:Pole-v0", run_dir="alone")], check=True)
    assert_same_run("alone", small_run(dqn_gym))

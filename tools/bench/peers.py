"""The parts that race Stable-Baselines3 and a plain loop."""

import copy
import itertools
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import FlattenExtractor, create_mlp
from stable_baselines3.common.vec_env import VecFrameStack
from torch import Tensor, nn

from bench import common
from bench.common import ATARI, BASE, CARTPOLE, GRAPHS, GYM, THREADS, Args, Flags, race, rate, table, times
from bench.turns import Meter, Rival

PEER, GAME = "Stable-Baselines3", "BreakoutNoFrameskip-v4"
MINATAR = CARTPOLE | {"env_id": "MinAtar/Breakout-v0", "start_e": 0.1}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
gym.register_envs(ale_py)


def baselines(ours: Any, meter: Meter) -> None:
    env, network = make_task(ours)
    model = DQN(
        "CnnPolicy" if ours.preset == "cleanrl" else "MlpPolicy",
        env,
        learning_rate=ours.learning_rate,
        buffer_size=ours.buffer_size,
        learning_starts=ours.learning_starts,
        batch_size=ours.batch_size,
        train_freq=ours.train_frequency,
        target_update_interval=ours.target_network_frequency,
        exploration_initial_eps=ours.end_e,
        exploration_final_eps=ours.end_e,
        policy_kwargs=network,
        seed=ours.seed,
    )
    model.learn(sys.maxsize, callback=meter.step)


class OneConvolution(nn.Module):
    """The first layer of dqn_gym.py's network for MinAtar."""

    features_dim = 16 * 8 * 8

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.layer = nn.Conv2d(space.shape[2], 16, 3)

    def forward(self, obs: Tensor) -> Tensor:
        return self.layer(obs.permute(0, 3, 1, 2)).relu().flatten(1)


def make_task(ours: Any) -> tuple[Any, dict[str, Any]]:
    """The environment, and our network for it in Stable-Baselines3's terms."""
    if ours.preset == "classic":
        return gym.make(ours.env_id), {"net_arch": [120, 84]}
    if ours.preset == "minatar":
        import_module("minatar.gym").register_envs()
        return gym.make(ours.env_id), {"features_extractor_class": OneConvolution, "net_arch": [128]}
    return VecFrameStack(make_atari_env(GAME, seed=ours.seed), 4), {}


def plain_loop(ours: Any, meter: Meter) -> None:
    """DQN with no log, no checkpoint and no checks, and with torch's defaults."""
    env, network = make_task(ours)
    features = network.get("features_extractor_class", FlattenExtractor)(env.observation_space)
    q = nn.Sequential(features, *create_mlp(features.features_dim, env.action_space.n, network["net_arch"])).to(DEVICE)
    target, adam = copy.deepcopy(q).requires_grad_(False), torch.optim.Adam(q.parameters(), ours.learning_rate)
    rng, (obs, _) = np.random.default_rng(ours.seed), env.reset(seed=ours.seed)
    replay = [np.zeros((ours.buffer_size, *shape), np.float32) for shape in (obs.shape, (1,), (), obs.shape, ())]
    for step in itertools.count(1):
        meter.step()
        if rng.random() < ours.end_e:
            action = int(rng.integers(env.action_space.n))
        else:
            with torch.no_grad():
                action = int(q(torch.as_tensor(obs[None], dtype=torch.float32, device=DEVICE)).argmax())
        next_obs, reward, terminated, truncated, _ = env.step(action)
        for array, x in zip(replay, (obs, action, reward, next_obs, terminated), strict=True):
            array[(step - 1) % ours.buffer_size] = x
        obs = env.reset()[0] if terminated or truncated else next_obs
        if step > ours.learning_starts and step % ours.train_frequency == 0:
            index = rng.integers(min(step, ours.buffer_size), size=ours.batch_size)
            s, a, r, next_s, ended = (torch.as_tensor(array[index], device=DEVICE) for array in replay)
            y = r + ours.gamma * (1 - ended) * target(next_s).amax(1)
            adam.zero_grad()
            nn.functional.mse_loss(q(s).gather(1, a.long()).squeeze(1), y).backward()
            adam.step()
        if step % ours.target_network_frequency == 0:
            target.load_state_dict(q.state_dict())


def theirs(job: Callable[[Any, Meter], None], name: str, flags: Flags, **where: Any) -> Rival:
    """A peer with the settings that this agent of ours has under these flags."""
    script = import_module(name)
    settings = script.checked(script.Args(**flags | {"run_dir": None}))
    return Rival(partial(job, SimpleNamespace(**vars(settings))), **where)


def beside_the_peer(args: Args, title: str, steps: int, turn: int) -> None:
    rivals = {PEER: theirs(baselines, BASE, ATARI)}
    for name, mode in itertools.product(common.AGENTS, GRAPHS):
        rivals[name + mode] = common.ours(name, ATARI | {"cuda_graphs": GRAPHS[mode]})
    rounds = race(args, rivals, steps, turn)
    peaks = {name: common.column(rounds, name, "peak").max() for name in rivals}
    rows = ([name, rate(rounds, name), times(rounds, name, PEER), f"{peaks[name] / 1e9:.2f}"] for name in rivals)
    table([title, "steps a second", f"times {PEER}", "peak memory, GB"], rows)


def peer(args: Args) -> None:
    beside_the_peer(args, "Breakout", args.steps, args.steps)


def agents(args: Args) -> None:
    beside_the_peer(args, "Breakout in short turns", args.steps // 2, common.TURN)


def small(args: Args) -> None:
    tasks: list[tuple[Flags, int]] = [(CARTPOLE, 5 * args.steps), (MINATAR, 2 * args.steps)]
    others = {PEER: baselines, "a plain loop": plain_loop}
    rows = []
    for (flags, steps), count, mode in itertools.product(tasks, THREADS, GRAPHS):
        rivals = {name: theirs(job, GYM, flags, threads=THREADS[count]) for name, job in others.items()}
        rivals[GYM] = common.ours(GYM, flags | {"cuda_graphs": GRAPHS[mode]}, threads=THREADS[count])
        rounds = race(args, rivals, steps, common.FAST_TURN)
        rows.append([flags["env_id"] + mode, count, rate(rounds, GYM), *(times(rounds, GYM, x) for x in others)])
    table([GYM, "threads", "steps a second", *(f"times {name}" for name in others)], rows)


def devices(args: Args) -> None:
    modes: dict[str, Flags] = {"CPU": {"device": "cpu"}}
    if torch.cuda.is_available():
        modes |= {"GPU" + mode: {"device": "cuda", "cuda_graphs": graphs} for mode, graphs in GRAPHS.items()}
    tasks = {str(flags["env_id"]): flags for flags in (CARTPOLE, MINATAR)}
    rivals = {task + mode: common.ours(GYM, tasks[task] | modes[mode]) for task in tasks for mode in modes}
    rounds = race(args, rivals, args.steps, common.FAST_TURN)
    table(["steps a second", *modes], ([task, *(rate(rounds, task + mode) for mode in modes)] for task in tasks))

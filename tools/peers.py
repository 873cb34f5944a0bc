"""Times SBX's or Tianshou's DQN on Breakout. tools/speed.py runs it with the Python of the peer's own environment.

Its arguments are the peer's name and our settings as JSON. It prints the steps a second and the peak memory in bytes.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ale_py
import gymnasium as gym
import torch

GAME = "BreakoutNoFrameskip-v4"


def sbx(ours: SimpleNamespace) -> Callable[[int], Any]:
    from sbx import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env(GAME, seed=ours.seed), 4),
        learning_rate=ours.learning_rate,
        buffer_size=ours.buffer_size,
        learning_starts=ours.learning_starts,
        batch_size=ours.batch_size,
        train_freq=ours.train_frequency,
        target_update_interval=ours.target_network_frequency,
        exploration_initial_eps=ours.end_e,
        exploration_final_eps=ours.end_e,
        policy_kwargs={"net_arch": [512]},
    )
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def tianshou(ours: SimpleNamespace) -> Callable[[int], Any]:
    from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.env.atari.atari_network import DQNet
    from tianshou.env.atari.atari_wrapper import wrap_deepmind
    from tianshou.utils.torch_utils import policy_within_training_step

    env = wrap_deepmind(gym.make(GAME))
    network = DQNet(4, 84, 84, 4).to("cuda" if torch.cuda.is_available() else "cpu")
    policy = DiscreteQLearningPolicy(model=network, action_space=env.action_space, eps_training=ours.end_e)
    period = ours.target_network_frequency // ours.train_frequency  # it counts updates
    dqn = DQN(policy=policy, optim=AdamOptimizerFactory(ours.learning_rate), target_update_freq=period, is_double=False)
    replay = VectorReplayBuffer(ours.buffer_size, 1, ignore_obs_next=True, save_only_last_obs=True, stack_num=4)
    collector = Collector(dqn, DummyVectorEnv([lambda: env]), replay, exploration_noise=True)
    collector.reset()

    def learn(steps: int) -> None:
        with policy_within_training_step(policy):
            for _ in range(steps // ours.train_frequency):
                collector.collect(n_step=ours.train_frequency)
                if len(replay) > ours.learning_starts:
                    dqn.update(replay, ours.batch_size)

    return learn


def main(name: str, settings: str) -> None:
    torch.set_flush_denormal(True)
    gym.register_envs(ale_py)
    ours = SimpleNamespace(**json.loads(settings))
    learn, steps = {"SBX": sbx, "Tianshou": tianshou}[name](ours), ours.total_timesteps - ours.warm_up
    learn(ours.warm_up)
    began = time.perf_counter()
    learn(steps)
    print(steps / (time.perf_counter() - began), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


if __name__ == "__main__":
    main(*sys.argv[1:])

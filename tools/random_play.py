"""Measures the return of uniformly random actions, which is the low end of a task's reference scores.

python tools/random_play.py                # the tasks in dqnpro/runs/references.py
python tools/random_play.py FrozenLake-v1  # any registered task
"""

import importlib
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import scipy.stats
import tyro

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.append(".")  # for an id like my_module:Maze-v0
from dqnpro.runs.references import DEFAULT_TIME_LIMIT, SHIPPED


def random_returns(env_id: str, episodes: int, seed: int) -> np.ndarray:
    if env_id.startswith("MinAtar/") and env_id not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()
    env = gym.make(env_id)
    if not env.has_wrapper_attr("_max_episode_steps"):
        env = gym.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)
    rng, returns = np.random.default_rng(seed), np.zeros(episodes)
    env.action_space.seed(int(rng.integers(2**31)))
    for episode in range(episodes):
        env.reset(seed=int(rng.integers(2**31)))
        terminated = truncated = False
        while not (terminated or truncated):
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            returns[episode] += float(reward)
    env.close()
    return returns


def main(env_ids: tuple[str, ...] = tuple(SHIPPED), /, episodes: int = 1000, seed: int = 0) -> None:
    warnings.filterwarnings("ignore", ".* is out of date")  # MinAtar's -v1 ids are other games, with fewer actions
    print("task,mean,standard_error")
    for env_id in env_ids:
        returns = random_returns(env_id, episodes, seed)
        print(f"{env_id},{returns.mean():.3f},{scipy.stats.sem(returns):.3f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

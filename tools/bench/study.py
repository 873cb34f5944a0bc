"""The part that times a whole small study, from the command to its end. Start-up counts here, as it does for a user."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np

from bench.common import CORES, GYM, ONE_THREAD, Args, spread, table
from bench.turns import ROOT

# As a user of Stable-Baselines3 would write it: train, evaluate and save, with the settings of dqn_gym.py.
PEER = """
import json, sys
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

ours, seed = json.loads(sys.argv[1]), int(sys.argv[2])
model = DQN(
    "MlpPolicy", ours["env_id"], ours["learning_rate"], ours["buffer_size"], ours["learning_starts"],
    ours["batch_size"], train_freq=ours["train_frequency"], target_update_interval=ours["target_network_frequency"],
    exploration_fraction=ours["exploration_fraction"], exploration_final_eps=ours["end_e"],
    policy_kwargs={"net_arch": [120, 84]}, seed=seed, device="cpu",
).learn(ours["total_timesteps"])
evaluate_policy(model, model.get_env(), ours["eval_episodes"])
model.save(str(seed))
"""


def seconds_for(commands: list[list[str]], folder: Path) -> float:
    """They run a core each, and so with one thread."""

    def run(command: list[str]) -> None:
        subprocess.run(command, cwd=folder, env=os.environ | ONE_THREAD, capture_output=True, check=True)

    began = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(run, commands))
    return time.perf_counter() - began


def rivals(runs: int, steps: int) -> dict[str, list[list[str]]]:
    flags = ["--total-timesteps", str(steps), "--learning-starts", str(steps // 10), "--device", "cpu"]
    agent = import_module(GYM)
    settings = json.dumps(agent.flags_as_json(agent.checked(agent.parse_args(flags))))
    options = ["--algos", GYM, "--seeds", f"0-{runs - 1}", "--workers", str(CORES)]
    return {
        "dqnpro sweep": [[sys.executable, str(ROOT / "dqnpro"), "sweep", *options, "--", *flags]],
        "Stable-Baselines3": [[sys.executable, "-c", PEER, settings, str(seed)] for seed in range(runs)],
    }


def study(args: Args, runs: int = 20) -> None:
    commands = rivals(runs, 5 * args.steps)
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for name in args.rounds * list(commands):
        with tempfile.TemporaryDirectory() as folder:
            seconds[name].append(seconds_for(commands[name], Path(folder)))
    rows = ([name, spread(x, 1), spread(np.divide(seconds["Stable-Baselines3"], x), 2)] for name, x in seconds.items())
    table([f"{runs} runs of {5 * args.steps:,} CartPole steps", "seconds", "times Stable-Baselines3's speed"], rows)

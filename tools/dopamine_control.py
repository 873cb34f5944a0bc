"""A control for the sweep `dopamine` that shares no code with our agents: Stable-Baselines3's DQN on Gymnasium's
AtariPreprocessing, with the network, loss, optimiser and schedules of Dopamine's "DQN (Adam + MSE in JAX)".

    python tools/dopamine_control.py --out runs/control

It writes each episode's score and length to OUT/monitor.csv. It needs 11 GB of memory, and cannot be resumed.
"""

import math
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import torch
import tyro
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

LEARNING_STARTS = 20_000
EXPLORATION_STEPS = 250_000


class SamePaddingCNN(BaseFeaturesExtractor):
    def __init__(self, observation_space: gym.Space) -> None:
        super().__init__(observation_space, features_dim=512)
        self.layers = nn.Sequential(
            nn.Conv2d(4, 32, 8, stride=4, padding=2),
            nn.ReLU(),
            nn.ZeroPad2d((1, 2, 1, 2)),
            nn.Conv2d(32, 64, 4, stride=2),
            nn.ReLU(),
            nn.Conv2d(64, 64, 3, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(7744, 512),
            nn.ReLU(),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.contiguous(memory_format=torch.channels_last))  # the faster layout on a CPU


def make_env(game: str, out: Path) -> gym.Env:
    env = gym.make(f"ale_py:ALE/{game}-v5", frameskip=1, repeat_action_probability=0.25, obs_type="grayscale")
    env = gym.wrappers.AtariPreprocessing(env, noop_max=0)
    env = Monitor(env, str(out))  # below the clipping, so it has the game's own score
    env = gym.wrappers.TransformReward(env, lambda reward: np.sign(float(reward)))
    return gym.wrappers.FrameStackObservation(env, 4, padding_type="zero")


def make_model(env: gym.Env, steps: int, seed: int) -> DQN:
    model = DQN(
        "CnnPolicy",
        env,
        learning_rate=6.25e-5,
        buffer_size=steps + 1,
        learning_starts=LEARNING_STARTS,
        batch_size=32,
        gamma=0.99,
        train_freq=4,
        target_update_interval=8000,
        max_grad_norm=math.inf,  # its default clips at 10
        optimize_memory_usage=True,
        replay_buffer_kwargs={"handle_timeout_termination": False},
        policy_kwargs={
            "features_extractor_class": SamePaddingCNN,
            "net_arch": [],
            "optimizer_kwargs": {"eps": 1.5e-4, "fused": True},
        },
        seed=seed,
    )
    for layer in model.q_net.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    model.q_net_target.load_state_dict(model.q_net.state_dict())

    def epsilon(_: float) -> float:  # its own schedule falls from step 0, and not from when learning starts
        return float(np.interp(model.num_timesteps - LEARNING_STARTS, [0, EXPLORATION_STEPS], [1, 0.01]))

    model.exploration_schedule = epsilon  # type: ignore[assignment]
    return model


def main(out: Path, game: str = "BankHeist", steps: int = 350_000, seed: int = 0) -> None:
    torch.set_flush_denormal(True)
    out.mkdir(parents=True)
    model = make_model(make_env(game, out), steps, seed)
    with mock.patch.object(nn.functional, "smooth_l1_loss", nn.functional.mse_loss):  # it has no option for the loss
        model.learn(steps)


if __name__ == "__main__":
    tyro.cli(main)

"""CartPole, but a launched run stops once at its 60th step until a signal comes, so that a test need not race it."""

import os
import select
import signal
import sys
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


class Waiting(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 60 and "--run-dir" in sys.argv:
            marker = Path(sys.argv[sys.argv.index("--run-dir") + 1], "waiting")
            if marker.with_name("config.json").exists() and not marker.exists():  # the agent first tries copies
                woken, wake = os.pipe2(os.O_NONBLOCK)
                signal.set_wakeup_fd(wake)
                marker.touch()
                select.select([woken], [], [])
        return super().step(action)


gym.register("Waiting-v0", Waiting, max_episode_steps=45)

"""Small environments for dqn_gym.py."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Noise(gym.Env):
    """Never ends, and shows samples of any space. Unless it is seeded, it never repeats itself."""

    action_space = spaces.Discrete(3)

    def __init__(self, space, seeded=True):
        self.observation_space, self.seeded = space, seeded

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed if self.seeded else None)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1, False, False, {}


class Guess(gym.Env):
    """Ten steps, each of which pays 1 for naming the side that is shown. So 10 is perfect, and 5 is chance."""

    observation_space, action_space = spaces.Box(-1e4, 1e4, (1,)), spaces.Discrete(2)

    def __init__(self, steps=10):
        self.length = steps

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def show(self):
        self.side = int(self.np_random.integers(2))
        return self.picture()

    def picture(self):
        return np.float32([1000 + self.side])

    def step(self, action):
        self.steps += 1
        reward = float(action == self.side)
        return self.show(), reward, self.steps == self.length, False, {}


def registered(kind, monkeypatch, **options):
    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", kind, kwargs=options))
    return "Mine-v0"


gym.register("Guess-v0", Guess)
# Stored runs name these two.
gym.register("Grey-v0", Noise, kwargs={"space": spaces.Box(0, 255, (3, 4), np.uint8)})
gym.register("Planes-v0", Noise, kwargs={"space": spaces.Box(0, 1, (5, 3, 3), np.uint8)})

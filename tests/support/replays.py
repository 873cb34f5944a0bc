"""Replay buffers, and scripted episodes to fill them with."""

from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import strategies as st

from support.agents import AGENTS

episodes = st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=8)  # length, terminated


def frame(value):
    return np.full((84, 84, 4), value, np.uint8)


class Scripted:
    """Stands in for the emulator. A subclass gives num_actions and step."""

    facts, finished = {}, []
    advance = AGENTS["dqn_atari"].Atari.advance
    state_dict = statistics = close = dict

    def __init__(self, args, rng):
        self.rng = rng
        self.next_episode()

    def next_episode(self):
        self.obs = frame(0)


def new_replay(script, kind="Replay", obs=None, **flags):
    env = SimpleNamespace(obs=frame(0) if obs is None else obs)
    return getattr(script, kind)(script.Args(**flags), np.random.default_rng(0), env, torch.device("cpu"))

"""A network that is a table and a batch of two steps, for rules that are worked by hand."""

import numpy as np
import pytest
import torch
from torch import nn

from support.agents import AGENTS

every_dqn = pytest.mark.parametrize(
    "script", [x for name, x in AGENTS.items() if "rainbow" not in name], ids=lambda script: script.__name__
)

# Q[state, action]. In state 1 the networks prefer different actions, which tells the bootstraps apart.
ONLINE = [[1.0, 2.0], [4.0, 3.0]]
TARGET = [[0.5, 1.0], [2.0, 6.0]]


class Table(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.q = nn.Parameter(torch.tensor(values, dtype=torch.float64))
        self.bias = nn.Parameter(torch.zeros(2, dtype=torch.float64))

    def forward(self, states):
        return self.q[states] + self.bias


def table_agent(script, **flags):
    agent = script.Agent(script.Args(**{"gamma": 0.5} | flags), Table(ONLINE))
    agent.target_network.q.copy_(torch.tensor(TARGET))
    return agent


def batch_of(script):
    """0 -(action 0, reward 1)-> 1 goes on; 0 -(action 1, reward 1.5)-> 1 terminates, so its y is 1.5."""
    rewards, terminated = torch.tensor([[1, 1.5], [0, 1]], dtype=torch.float64)
    return script.Batch(torch.tensor([0, 0]), torch.tensor([[0], [1]]), rewards, torch.tensor([1, 1]), terminated)


def exactly(values):
    return pytest.approx(np.array(values), abs=1e-12)

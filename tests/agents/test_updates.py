"""Each rule against values worked by hand, in float64, on a network that is a table."""

import math

import numpy as np
import pytest
import torch

import ddqn_pro_atari as ddqn_pro
import dqn_atari as dqn
import dqn_fr_atari as fr
import dqn_gym
import dqn_per_atari as per
import dqn_pro_atari as pro
from support.replays import Scripted, frame
from support.tables import ONLINE, TARGET, Table, batch_of, every_dqn, exactly, table_agent


@pytest.mark.parametrize(
    ("script", "flags", "loss", "gradient", "td_errors"),
    [
        (dqn, {}, (9 + 0.25) / 4, [-1.5, 0.25], [3, -0.5]),  # y = 1 + 6/2
        (pro, {}, (9 + 0.25) / 4, [-1.5, 0.25], [3, -0.5]),  # the pull is not in the loss
        (per, {}, (9 + 0.25) / 4, [-1.5, 0.25], [3, -0.5]),
        (dqn, {"loss": "huber"}, (2.5 + 0.125) / 2, [-0.5, 0.25], [3, -0.5]),
        (ddqn_pro, {}, (1 + 0.25) / 4, [-0.5, 0.25], [1, -0.5]),  # y = 1 + 2/2: w picks action 0, θ values it
        (fr, {"kappa": 0}, (4 + 0.25) / 4, [-1, 0.25], [2, -0.5]),  # y = 1 + 4/2
        (fr, {"kappa": 3}, (4.25 + 3 * 1.25) / 4, [-1 + 0.75, 0.25 + 1.5], [2, -0.5]),  # gaps to θ of 0.5 and 1
        (fr, {"kappa": 3, "loss": "huber"}, (1.5 + 0.125) / 2 + 3 * 1.25 / 4, [-0.5 + 0.75, 1.75], [2, -0.5]),
        (fr, {"kappa": 3, "bootstrap": "target"}, (9.25 + 3 * 1.25) / 4, [-1.5 + 0.75, 1.75], [3, -0.5]),
    ],
)
def test_loss_and_gradient(script, flags, loss, gradient, td_errors):
    agent = table_agent(script, **flags)
    value, stats = agent.loss(batch_of(script))
    value.backward()
    assert value.item() == exactly(loss)
    assert agent.q_network.q.grad.numpy() == exactly([gradient, [0, 0]])  # none reaches the next state's values
    assert agent.target_network.q.grad is None
    assert stats["td_loss"].tolist() == exactly(np.square(td_errors))
    assert stats["q_values"].tolist() == [1, 2]
    if script is fr:
        assert stats["fr_loss"].tolist() == [0.25, 1]


def test_the_bootstrap_is_discounted_once_for_each_step_of_the_return():
    _, stats = table_agent(dqn).loss(batch_of(dqn)._replace(steps=torch.tensor([3.0, 2.0])))
    assert stats["td_loss"].tolist() == exactly([(6 / 8) ** 2, 0.25])


def test_importance_weights_scale_the_loss_but_not_the_td_error():
    loss, stats = table_agent(per).loss(batch_of(per)._replace(importance=torch.tensor([0.25, 1])))
    assert loss.item() == exactly((0.25 * 9 + 0.25) / 4)
    assert stats["td_loss"].tolist() == [9, 0.25]


@pytest.mark.parametrize(("script", "gradient"), [(pro, [-1.5, 0.25]), (ddqn_pro, [-0.5, 0.25])])
def test_gradient_then_pull_then_adam(script, gradient):
    agent = table_agent(script, learning_rate=0.1, c=0.4, adam_eps=1.0)  # with this ε the gradient's size shows
    agent.update(batch_of(script))
    step = [0.1 * g / (abs(g) + 1) for g in gradient]  # Adam's first
    pulled = [[0.875, 1.75], [3.5, 3.75]]  # a quarter of the way to TARGET
    assert agent.q_network.q.tolist() == exactly(np.subtract(pulled, [step, [0, 0]]))
    assert agent.target_network.q.tolist() == TARGET


@pytest.mark.parametrize("script", [pro, ddqn_pro, dqn_gym])
@pytest.mark.parametrize("rate", [0.2, torch.tensor(0.2, dtype=torch.float64)], ids=["number", "tensor"])
def test_the_pull_follows_the_optimisers_learning_rate(script, rate):
    agent = table_agent(script, learning_rate=0.1, c=0.4, adam_eps=1e300)  # Adam's step vanishes
    agent.optimizer.param_groups[0]["lr"] = rate
    agent.update(batch_of(script))
    assert agent.q_network.q.tolist() == exactly(np.add(ONLINE, TARGET) / 2)


@pytest.mark.parametrize("script", [pro, ddqn_pro])
def test_the_pull_covers_biases(script):
    agent = table_agent(script, learning_rate=0.1, c=0.4, adam_eps=1e300)  # Adam's step vanishes
    agent.target_network.bias.fill_(8)
    agent.update(batch_of(script))
    assert agent.q_network.bias.tolist() == exactly([2, 2])


@every_dqn
def test_each_update_starts_from_no_gradient(script):
    agent = table_agent(script, learning_rate=1e-300)
    gradients = []
    for _ in range(2):
        agent.update(batch_of(script))
        gradients.append(agent.q_network.q.grad.tolist())
    assert gradients[1] == exactly(gradients[0])


@pytest.mark.parametrize(("tau", "after"), [(1.0, ONLINE), (0.25, [[0.625, 1.25], [2.5, 5.25]])])
def test_sync(tau, after):
    agent = table_agent(dqn, tau=tau)
    assert agent.sync().item() == exactly(tau * math.sqrt(0.25 + 1 + 4 + 9))
    assert agent.target_network.q.tolist() == after
    assert agent.q_network.q.tolist() == ONLINE


def test_the_online_network_acts():
    assert table_agent(dqn).greedy(torch.tensor(1)) == 0


def test_the_network_is_natures():
    network = dqn.QNetwork(6)
    shapes = [tuple(w.shape) for w in network.parameters()][::2]
    assert shapes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136), (6, 512)]
    obs = torch.randint(256, (2, 84, 84, 4), dtype=torch.uint8)
    torch.testing.assert_close(network(obs), network.network(obs.permute(0, 3, 1, 2).contiguous() / 255))


class Chain(Scripted):
    """Action 1 moves 0 -> 1 -> end and earns 1 there; action 0 ends with -1 at once.
    Every other step is a cut-off, which must not change the values."""

    num_actions, cut_off = 2, False

    def step(self, action):
        arrived = self.obs[0, 0, -1] == 1
        self.obs, self.cut_off = frame(1), not self.cut_off
        return (int(arrived) if action else -1), bool(arrived or not action), self.cut_off


class NewestPixel(Table):
    def forward(self, obs):
        return super().forward(obs[:, 0, 0, -1].long()).float()


@pytest.mark.parametrize("script", [pro, fr, per], ids=["pro", "fr", "per"])
def test_training_learns_known_values(script, monkeypatch):
    monkeypatch.setattr(script, "Env", Chain)
    monkeypatch.setattr(script, "make_agent", lambda args, _: script.Agent(args, NewestPixel([[0, 0], [0, 0]])))
    flags = dict(total_timesteps=900, learning_starts=20, train_frequency=1, target_network_frequency=20, batch_size=8)
    flags |= dict(gamma=0.5, learning_rate=0.01, end_e=1.0, buffer_size=300, eval_episodes=0)
    model = torch.load(script.train(script.Args(**flags)) / "model.pt")
    known = np.array([[-1, 0.5], [-1, 1]])
    assert (model["q"] + model["bias"]).numpy() == pytest.approx(known, abs=0.02)

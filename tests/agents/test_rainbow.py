"""Rainbow Pro against values worked by hand, a plainly written twin, and a task whose return distribution is known."""

import copy
import math

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

import rainbow_pro_atari as rainbow
from support.agents import changed_copy
from support.replays import Scripted, frame, new_replay
from support.runs import logged, small_run, weights
from support.twins import wrapped

ATOMS = torch.tensor([-2.0, -1, 0, 1, 2], dtype=torch.float64)


def double(values):
    return torch.tensor(values, dtype=torch.float64)


class Table(nn.Module):
    """A distribution for each state and action."""

    def __init__(self, probabilities, atoms=ATOMS):
        super().__init__()
        self.atoms, self.logits = atoms, nn.Parameter(double(probabilities).log().to(atoms.dtype))

    def log_probabilities(self, states):
        return self.logits[states if states.ndim == 1 else states[:, 0, 0, -1].long()].log_softmax(2)

    forward = rainbow.QNetwork.forward


def check_projection(script):
    masses = double([[0.1, 0.2, 0.3, 0.15, 0.25]])
    for places, expected in (
        ([-2, -1, 0, 1, 2], masses[0].tolist()),  # each lands exactly on an atom
        ([-9, -2.5, 0.25, 2, 7], [0.3, 0, 0.225, 0.075, 0.4]),  # past both edges
        ([0.5] * 5, [0, 0, 0.5, 0.5, 0]),  # a termination
    ):
        assert script.project(masses, double([places]), ATOMS)[0].tolist() == approx(expected, abs=1e-12)


ONLINE = [
    [[0.1, 0.2, 0.4, 0.2, 0.1], [0.5, 0.2, 0.1, 0.1, 0.1]],
    [[0.1, 0.1, 0.1, 0.1, 0.6], [0.6, 0.1, 0.1, 0.1, 0.1]],
]
# In state 1 the target prefers action 1 by its mean, though action 0 has more mass on the top atom.
TARGET = [[[0.2] * 5] * 2, [[0.5, 0.05, 0.05, 0.1, 0.3], [0.1, 0.1, 0.2, 0.4, 0.2]]]


def check_update(script):
    """0 -(action 0, return 1 in two steps)-> 1 goes on; 0 -(action 1, return -1)-> 1 terminates."""
    agent = script.Agent(script.Args(gamma=0.5, learning_rate=0.1, c=0.4, adam_eps=1.0), Table(ONLINE))
    agent.target_network.logits.copy_(double(TARGET).log())
    states, actions = torch.tensor([0, 0]), torch.tensor([[0], [1]])
    batch = script.Batch(states, actions, double([1, -1]), states + 1, double([0, 1]), double([0.5, 1]), double([2, 1]))
    # The atoms move to 1 + z/4 = 0.5, 0.75, 1, 1.25 and 1.5, with masses 0.1, 0.1, 0.2, 0.4 and 0.2.
    targets = np.array([[0, 0, 0.05 + 0.025, 0.05 + 0.075 + 0.2 + 0.3 + 0.1, 0.1 + 0.1], [0, 1, 0, 0, 0]])
    entropies = -(targets * np.log(ONLINE[0])).sum(1)
    assert agent.loss(batch)[0].item() == approx((0.5 * entropies[0] + entropies[1]) / 2, abs=1e-12)
    stats = agent.update(batch)
    assert stats["td_loss"].tolist() == approx(entropies, abs=1e-12) and stats["q_values"].tolist() == approx([0, -0.9])
    gradient = np.array([(ONLINE[0] - targets) * [[0.5 / 2], [1 / 2]], np.zeros((2, 5))])
    pulled = 0.75 * np.log(ONLINE) + 0.25 * np.log(TARGET)
    assert agent.q_network.logits.detach().numpy() == approx(pulled - 0.1 * gradient / (abs(gradient) + 1), abs=1e-12)


def check_priorities(script):
    def update_with(losses):
        def update(batch):
            weights.append(batch.importance.tolist())
            return {"td_loss": double(losses)}

        script.prioritised_update(script.Args(batch_size=len(losses)), update, replay)

    replay, weights = new_replay(script, "PrioritisedReplay", buffer_size=20, n_step=1), []
    for _ in range(3):
        replay.add(0, 0, frame(0), False)
    assert replay.tree.leaves[:5].tolist() == [0, 1, 1, 1, 0]
    update_with([1, 16, 81])
    update_with([1] + 4 * [16] + 9 * [0])
    assert weights[1] == approx([1] + 4 * [1 / 2] + 9 * [1 / 3])
    replay.add(0, 0, frame(0), False)
    assert replay.tree.leaves[1:5] == approx([1, 4, 1e-5, 9])
    replay.reprioritise(np.array([1]), np.array([4.0]))
    update_with([1])
    assert weights[2] == [1]  # over the batch's largest


CHECKS = [check_projection, check_update, check_priorities]


@pytest.mark.parametrize("check", CHECKS)
def test_by_hand(check):
    check(rainbow)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("places.clamp(atoms[0], atoms[-1])", "places"),
        ("shares.clamp(min=0)", "shares.clamp(min=0).round()"),
        ("self.target_network.log_probabilities", "self.q_network.log_probabilities"),
        ("(next_p @ atoms).argmax", "self.q_network(batch.next_obs).argmax"),
        ("(next_p @ atoms).argmax", "next_p[..., -1].argmax"),
        ("gamma**batch.steps", "gamma"),
        (" * (1 - batch.terminated)", ""),
        ("batch.importance * cross_entropy", "cross_entropy"),
        ('"td_loss": cross_entropy', '"td_loss": batch.importance * cross_entropy'),
        ('["lr"] / self.args.c', '["lr"] * self.args.c'),
        ("index, np.sqrt(stats", "index, (stats"),
        ("1 / np.sqrt(priorities", "1 / (priorities"),
        ("importance /= importance.max()", "pass"),
        ("max(self.max_priority, float(priorities.max()))", "float(priorities.max())"),
    ],
)
def test_a_broken_rule_fails_a_check(right, wrong):
    broken = changed_copy(rainbow, {right: wrong})
    with pytest.raises(AssertionError):
        for check in CHECKS:
            check(broken)


def test_projected_mass_sums_to_one():
    torch.manual_seed(0)
    masses, places = torch.rand(100, 51).double().softmax(1), 8 * torch.randn(100, 51).double()
    projected = rainbow.project(masses, places, torch.linspace(-10, 10, 51, dtype=torch.float64))
    assert projected.sum(1).numpy() == approx(1, abs=1e-12) and projected.min() >= 0


def test_the_network_and_the_defaults_are_the_authors():
    args = rainbow.checked(rainbow.parse_args([]))
    assert (args.preset, args.learning_rate, args.adam_eps, args.n_step, args.c) == (
        "rainbow",
        6.25e-5,
        1.5e-4,
        3,
        0.05,
    )
    network = rainbow.QNetwork(4)
    shapes = [tuple(w.shape) for w in network.parameters()][::2]
    assert shapes == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 7744), (4 * 51, 512)]
    for w in network.parameters():
        assert w.abs().max().item() == approx(1.316 / math.sqrt(w[0].numel()) if w.ndim > 1 else 0, rel=0.01)
    assert network.atoms.tolist() == approx(np.arange(-10, 10.1, 0.4), abs=1e-6)


def plain_logits(w, obs):
    x = torch.tensor(np.array(obs)) / 255
    for i, (padding, stride) in enumerate([((2, 2), 4), ((1, 2), 2), ((1, 1), 1)]):
        x = nn.functional.conv2d(nn.functional.pad(x, 2 * padding), w[2 * i], w[2 * i + 1], stride).relu()
    return ((x.flatten(1) @ w[6].T + w[7]).relu() @ w[8].T + w[9]).view(len(x), -1, 51)


def plain_target(p, reward, discount):
    """Algorithm 1 of Bellemare et al. (2017), with an atom that lands on the support kept whole."""
    target = np.zeros(51)
    for j in range(51):
        b = (np.clip(reward + discount * (0.4 * j - 10), -10, 10) + 10) / 0.4
        low = min(int(b), 49)
        target[low : low + 2] += p[j] * np.array([low + 1 - b, b - low])
    return target


def test_a_whole_run_equals_a_plainly_written_one():
    flags = dict(env_id="MsPacman", total_timesteps=160, learning_starts=120, batch_size=8, buffer_size=200, c=0.005)
    flags |= dict(target_network_frequency=14, exploration_steps=20, end_e=0.3, max_episode_steps=999, cuda=False)
    args, z = rainbow.checked(rainbow.Args(**flags)), torch.linspace(-10, 10, 51)
    game, explore, draw = (rainbow.random_stream(args, purpose) for purpose in ("game", "exploration", "replay"))
    env = wrapped(args.env_id, ours := rainbow.Atari(args, game))
    w = [x.detach().contiguous().requires_grad_() for x in rainbow.make_agent(args, ours).weights]
    first, theta, adam = copy.deepcopy(w), copy.deepcopy(w), torch.optim.Adam(w, 6.25e-5, eps=1.5e-4)
    observations, actions, rewards, priorities, largest, losses = [env.reset()[0]], [], [], [], 1.0, []
    for t in range(1, 161):
        if explore.random() < np.interp(t, [120, 140], [1, 0.3]):
            actions.append(explore.integers(9))
        else:
            actions.append((plain_logits(w, observations[-1:]).softmax(2) @ z).argmax().item())
        obs, reward, *_ = env.step(actions[-1])
        observations.append(obs), rewards.append(np.sign(reward))
        priorities += [largest] * (t >= 3)  # of the step whose three rewards are now known
        if t > 120 and t % 4 == 0:
            index = np.searchsorted(np.cumsum(priorities), (np.arange(8) + draw.random(8)) / 8 * sum(priorities))
            next_p = plain_logits(theta, [observations[i + 3] for i in index]).detach().softmax(2)
            returns = [np.dot(rewards[i : i + 3], [1, 0.99, 0.99**2]) for i in index]
            targets = [
                plain_target(p[(p @ z).argmax()].numpy(), r, 0.99**3) for p, r in zip(next_p, returns, strict=True)
            ]
            log_p = plain_logits(w, [observations[i] for i in index]).log_softmax(2)[range(8), np.take(actions, index)]
            entropy = -(torch.tensor(np.array(targets)) * log_p).sum(1)
            importance = torch.tensor(np.take(priorities, index)) ** -0.5
            adam.zero_grad()
            (importance / importance.max() * entropy).mean().backward()
            for x, target in zip(w, theta, strict=True):
                x.data += 6.25e-5 / 0.005 * (target.data - x.data)
            adam.step()
            for i, loss in zip(index, entropy.tolist(), strict=True):
                priorities[i], largest = loss**0.5, max(largest, loss**0.5)
            losses.append(entropy.mean().item())
        if t > 120 and t % 14 == 0:
            theta = copy.deepcopy(w)

    folder = small_run(rainbow, **flags, eval_episodes=0)
    plain, initial = (torch.cat([x.detach().flatten() for x in tensors]) for tensors in (w, first))
    assert any(rewards) and (weights(folder) - plain).norm() < 0.01 * (plain - initial).norm()
    assert logged(folder, "losses/td_loss")[0][1] == approx(np.mean(losses), rel=1e-4)


class Gamble(Scripted):
    """Three steps: nothing, a sure 1, and then 1 with chance 0.25 or else -1."""

    num_actions = 1

    def step(self, action):
        state = self.obs[0, 0, -1]
        self.obs = frame(min(state + 1, 2))
        return [0, 1, 1 if self.rng.random() < 0.25 else -1][state], state == 2, False


@pytest.mark.parametrize("flags", [{"n_step": 2}, {"n_step": 1, "prioritised": False, "c": math.inf}], ids=["2", "C51"])
def test_it_learns_a_known_return_distribution(flags, monkeypatch):
    monkeypatch.setattr(rainbow, "Env", Gamble)
    monkeypatch.setattr(rainbow, "make_network", lambda *_: Table(np.ones((3, 1, 5)), ATOMS.float()))
    flags = dict(total_timesteps=1500, learning_starts=900, train_frequency=1, target_network_frequency=20, c=5) | flags
    folder = small_run(rainbow, **flags, gamma=1, learning_rate=0.05, batch_size=128, buffer_size=2500, eval_episodes=0)
    learned = torch.load(folder / "model.pt")["logits"].softmax(2)[:, 0].numpy()
    known = np.array([[0, 0, 0.75, 0, 0.25], [0, 0, 0.75, 0, 0.25], [0, 0.75, 0, 0.25, 0]])
    # Prioritised draws favour the rarer outcome, and Dopamine's weights undo only half of that.
    assert learned == approx(known, abs=0.06 if "prioritised" in flags else 0.12)

"""Each recipe does what its page says, and passes `dqnpro check`."""

import functools
import math
import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import dqn_fr_atari as fr
from dqnpro.check.simulated_gpu import simulated_gpu
from support.agents import LEARNERS, after_call, changed_copy, is_shrunk
from support.checks import RULE, assert_sound, check, dqnpro
from support.recipes import FLAGS, PAGE, RECIPES, changes_in, cooked, narrow
from support.runs import assert_same_run, logged, small_run, stopped_run, weights
from support.tables import batch_of, exactly, table_agent

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*Overriding environment MaskedTaxi"),  # each copy registers it
    pytest.mark.usefixtures("reused_emulators"),
]
QUICK = dict(total_timesteps=80, target_network_frequency=14, eval_episodes=0)
# A launch from step 12 on captures both of its graphs, and replays them across a target update.
BRIEF = dict(total_timesteps=30, learning_starts=8, train_frequency=1, target_network_frequency=7, max_episode_steps=9)
BRIEF |= dict(exploration_steps=0, end_e=0.1, eval_frequency=0)
AVERAGED = "Acting with averaged weights"
# Only a recipe that changes acting, or reads the run's length, can break these claims.
ALSO = {"NoisyNet": ["evaluation", "cuda-graphs"], AVERAGED: ["evaluation"], "Resets": ["longer"]}


@functools.cache
def plain_weights(base):
    return weights(small_run(narrow(LEARNERS[base]), "plain", **BRIEF))


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_changes_what_is_learned_and_passes_the_check_and_runs_on_the_gpu(name, capsys):
    flags = BRIEF | FLAGS.get(name, {})
    words = [f"--{flag}={value}" for flag, value in FLAGS.get(name, {}).items()]
    result = check(cooked(name), *words, only=["seed", "flags", *RULE, *ALSO.get(name, [])])
    assert_sound(result)
    assert "note:" not in result.out and "never captured" not in result.out

    mine = narrow(cooked(name))
    on_cpu = small_run(mine, "cpu", **flags)
    if name != AVERAGED:  # it changes only how the agent acts
        assert not torch.equal(weights(on_cpu), plain_weights(RECIPES[name][0]))
    with simulated_gpu(own_generator=False):
        stopped_run(mine, 12, **flags, device="cuda")
        assert_same_run(small_run(mine, **flags, device="cuda", cuda_graphs=True), on_cpu)
        assert mine.play(mine.Args(eval_model="run/model.pt", device="cuda")) == [mine.final_score(on_cpu)]
    assert name == "NoisyNet" or "warning" not in capsys.readouterr().err  # whose noise is the CPU's here


def test_noisy_net_explores_without_epsilon():
    """This comes before the first use of `tiny`, which would replace the noisy layers."""
    mine, chosen = cooked("NoisyNet"), set()
    after_call(mine.Replay, "add", None, lambda _, action, *__: chosen.add(action))
    small_run(mine, start_e=0, end_e=0, total_timesteps=300, learning_starts=300, eval_episodes=0)
    assert len(chosen) > 1


def test_the_changes_to_dqnpro(tiny):
    ((_, c),) = logged(small_run(cooked("A c that adapts to the TD error"), "c", **QUICK), "losses/c")
    assert 0.2 / 2 < c < 0.2 / 1.9  # the running mean has begun to fall from 1
    agent = torch.load(stopped_run(cooked("Reset Adam at each target update"), 66, **QUICK) / "checkpoint.pt")["agent"]
    assert agent["optimizer"]["moments"][0]["step"] == 2  # the updates since the target update at step 56
    as_fr = small_run(cooked("FR's penalty with DQNPro's proximal step"), "mine", c=math.inf, **QUICK)
    assert torch.equal(weights(as_fr), weights(small_run(fr, "fr", preset="pro", **QUICK)))


def test_minto_by_hand():
    mine = cooked("MINTO")
    _, stats = table_agent(mine).loss(batch_of(mine))
    assert stats["td_loss"].tolist() == exactly([(1 + 3 / 2 - 1) ** 2, 0.5**2])  # max(min(2, 4), min(6, 3)) is 3


@pytest.mark.parametrize("t", [1, 0.03])
def test_munchausen_by_hand(t):
    mine = cooked("Munchausen DQN")
    agent = table_agent(mine, temperature=t)
    agent.target_network.q[0, 0] = -1  # so that the first action's bonus is clipped
    soft_max, bonus = t * math.log(math.exp(2 / t) + math.exp(6 / t)), -t * math.log(1 + math.exp(-2 / t))
    targets = [1 - 0.9 + soft_max / 2, 1.5 + 0.9 * bonus]
    assert agent.loss(batch_of(mine))[1]["td_loss"].tolist() == exactly((np.array(targets) - [1, 2]) ** 2)


def test_a_reset_renews_the_dense_layers_and_their_moments_and_nothing_else(tiny):
    mine, flags = cooked("Resets"), QUICK | {"target_network_frequency": 1000}
    reset, kept = (
        torch.load(stopped_run(mine, 52, str(every), **flags, updates_per_reset=every) / "checkpoint.pt")
        for every in (3, 4)  # step 52 has the third update
    )
    for name, is_dense in [("network.0.weight", False), ("network.3.weight", True), ("network.3.bias", True)]:
        assert torch.equal(reset["q_network"][name], kept["q_network"][name]) != is_dense
        assert torch.equal(reset["q_network"][name], reset["target_network"][name]) == is_dense
    moments = reset["agent"]["optimizer"]["moments"]
    assert [(int(x["step"]), bool(x["exp_avg_sq"].any())) for x in moments] == 2 * [(3, True)] + 2 * [(0, False)]
    assert reset["replay"]["pos"] == kept["replay"]["pos"]


@pytest.mark.parametrize(
    ("flags", "resets"),
    [
        ({"preset": "cleanrl"}, 3),  # 2,480,000 updates, a multiple of the period
        ({"preset": "atari100k", "max_resets": 99}, 3),  # 98,400 updates
        ({"preset": "cleanrl", "total_timesteps": 160_000}, 0),  # the last update would be the first reset
        ({"preset": "cleanrl", "total_timesteps": 240_000}, 1),
    ],
)
def test_a_whole_period_of_updates_follows_the_last_reset(flags, resets):
    mine = cooked("Resets")
    assert mine.number_of_resets(mine.Args(**flags)) == resets


def test_a_run_whose_last_update_is_due_a_reset_ends_with_a_trained_network(tiny):
    flags = QUICK | dict(keep_checkpoint=True, updates_per_reset=5)  # of ten updates
    checkpoint = torch.load(small_run(cooked("Resets"), **flags) / "checkpoint.pt")
    assert [int(x["step"]) for x in checkpoint["agent"]["optimizer"]["moments"]] == [10, 10, 5, 5]


def test_chain_by_hand():
    """The second batch is state 1, whose values only the bias can move."""
    mine = cooked("CHAIN")
    agent, batch = table_agent(mine, lam=3.0, learning_rate=0.5, adam_eps=1e-30), batch_of(mine)
    other = batch._replace(obs=torch.tensor([1]))
    assert agent.update(batch, other)["value_churn"].tolist() == [0]
    assert agent.q_network.q.grad[1].tolist() == [0, 0]
    # Adam's first step moved the bias by (0.5, -0.5). The gradient is that of 3/2 times the mean of the squares.
    assert agent.update(batch, other)["value_churn"].tolist() == exactly([0.5**2])
    assert agent.q_network.q.grad[1].tolist() == exactly([3 * 0.5 / 2, -3 * 0.5 / 2])
    assert agent.previous_network.bias.tolist() == exactly([0.5, -0.5])


def test_chain_draws_a_second_batch_and_lowers_churn_and_is_dqn_without_its_penalty():
    mine, pairs = cooked("CHAIN"), []
    off = small_run(mine, "off", lam=0, **BRIEF)
    assert torch.equal(weights(off), weights(small_run(LEARNERS["dqn_gym"], **BRIEF)))
    after_call(mine.Agent, "update", None, lambda _, *batches: pairs.append([x.obs for x in batches]))
    on = small_run(mine, "on", lam=1e4, **BRIEF)
    assert len(pairs) == 22 and not any(torch.equal(*pair) for pair in pairs)
    assert 0 < logged(on, "losses/value_churn")[0][1] < logged(off, "losses/value_churn")[0][1] / 2


@pytest.mark.parametrize("base", ["dqn_atari", "dqn_pro_atari"])
def test_dopamines_dqn_by_hand(base):
    mine = changed_copy(LEARNERS[base], changes_in(RECIPES["Dopamine's DQN"][1], LEARNERS[base]))
    assert table_agent(mine).loss(batch_of(mine))[0].item() == ((1 + 6 / 2 - 1) ** 2 + 0.5**2) / 2
    network = mine.QNetwork.__base__ if is_shrunk(mine) else mine.QNetwork
    layers, images = network(4).network, torch.zeros(1, 4, 84, 84)
    assert [layers[:end](images).shape[-1] for end in (2, 5, 7)] == [21, 11, 11]
    assert layers[-1].weight.abs().max().item() == pytest.approx(math.sqrt(6 / (512 + 4)), rel=0.01)
    assert not any(layer.bias.any() for layer in layers if hasattr(layer, "bias"))


def test_the_duelling_head_by_hand():
    head = cooked("A duelling head").DuellingHead(2, 1, 3)
    head.value, head.advantage = torch.nn.Linear(2, 1, bias=False), torch.nn.Linear(2, 3, bias=False)
    advantages = torch.tensor([[1.0, 2, 6], [0, 0, 3]])  # of two states; their means are 3 and 1
    head.load_state_dict({"value.weight": torch.tensor([[10.0, 20]]), "advantage.weight": advantages.T})
    assert head(torch.eye(2)).tolist() == [[10 - 2, 10 - 1, 10 + 3], [20 - 1, 20 - 1, 20 + 2]]


def test_a_noisy_layer_by_hand(monkeypatch):
    layer = cooked("NoisyNet").NoisyLinear(4, 1)
    assert layer.weight_sigma.tolist() == [4 * [0.5 / 2]] and layer.bias_sigma.tolist() == [0.5 / 2]
    layer.load_state_dict({"weight": torch.ones(1, 4), "bias": torch.ones(1)}, strict=False)
    monkeypatch.setattr(torch, "randn", lambda size, **_: torch.tensor([4.0, -1, 0, 9] if size == 4 else [-16.0]))
    noisy_weights, noisy_bias = 1 + -4 * np.array([2, -1, 0, 3]) / 4, 1 + -4 / 4
    assert layer(torch.tensor([[1.0, 2, 3, 4]])).item() == noisy_weights @ [1, 2, 3, 4] + noisy_bias


def test_the_average_by_hand():
    mine = cooked(AVERAGED)
    agent = table_agent(mine, average_rate=0.25, learning_rate=4.0)
    agent.update(batch_of(mine))  # Adam's first step moves Q(0, ·) from (1, 2) by the learning rate
    assert agent.average_network.q[0].tolist() == pytest.approx([1 + 4 / 4, 2 - 4 / 4])
    agent.q_network.q.data[0] = torch.tensor([0.0, 99])
    assert agent.greedy(torch.tensor(0)) == 0


def test_the_averaged_weights_are_played_and_diagnosed():
    mine = cooked(AVERAGED)
    flags = dict(learning_rate=0.003, total_timesteps=1200, snapshot_frequency=300, eval_frequency=0, eval_episodes=5)
    for rate in (0, 1):  # the first weights for ever, and the online weights
        run = small_run(mine, f"runs/{rate}", average_rate=rate, **flags)
        scores = mine.play(mine.Args(eval_model=run / "model.pt", cuda=False))
        assert scores == [score for _, score in logged(run, "eval/episodic_return")]
    assert dqnpro("diagnose", "runs", "--script", "mine.py").status == 0
    fixed, online = (pd.read_json(f"runs/{rate}/diagnostics.jsonl", lines=True)[1:] for rate in (0, 1))
    assert fixed.weight_change.all() and not fixed.churn.any() and online.churn.any()


def test_boltzmann_actions_by_hand_and_only_in_training(tiny, monkeypatch):
    mine, chosen, evaluated = cooked("Exploration of your own"), [], []
    chances = table_agent(mine, temperature=0.5).policy(torch.tensor(0))
    assert chances.tolist() == exactly([1 / (1 + math.e**2), 1 / (1 + math.e**-2)])
    monkeypatch.setattr(mine.Agent, "policy", lambda *_: torch.tensor([0, 0.5, 0, 0.5]))
    after_call(mine.Replay, "add", None, lambda _, action, *__: chosen.append(action))
    after_call(mine, "epsilon_greedy", None, lambda *_: evaluated.append(1))
    small_run(mine, eval_frequency=0)
    assert set(chosen) == {1, 3} and len(evaluated) == 45


def test_the_command_for_action_masks_needs_no_version_of_taxi(monkeypatch):
    """Gymnasium 1.2 has only Taxi-v3, and 1.4 only Taxi-v4."""
    for name in [name for name in gym.registry if name.startswith("Taxi-")]:
        monkeypatch.delitem(gym.registry, name)
    (env_id,) = re.findall(r"--env-id (\S*Taxi\S*)", PAGE)
    assert logged(small_run(cooked("Action masks"), env_id=env_id), "eval/episodic_return")


def test_masked_actions_are_neither_taken_nor_bootstrapped_from(monkeypatch):
    mine, allowed = cooked("Action masks"), []
    taxi = type(gym.make("MaskedTaxi-v0").unwrapped)
    step = taxi.step
    monkeypatch.setattr(taxi, "step", lambda env, a: allowed.append(env.action_mask(env.s)[a]) or step(env, a))
    small_run(mine, env_id="MaskedTaxi-v0", eval_epsilon=0.3)
    steps = 120 + 2 * 45  # of training, and of two evaluations
    assert allowed[-steps:] == steps * [1]

    network = mine.QNetwork(gym.spaces.Box(0, 1, (3,)), 2, [])
    network.load_state_dict({"output.weight": torch.zeros(2, 3), "output.bias": torch.tensor([2.0, 6])})
    first_only, one = torch.tensor([[0.0, 1, 0]]), torch.ones(1)
    batch = mine.Batch(first_only, torch.tensor([[0]]), rewards=one, next_obs=first_only, terminated=0 * one)
    _, stats = mine.Agent(mine.Args(gamma=0.25), network).loss(batch)
    assert stats["td_loss"].tolist() == [(1 + 2 / 4 - 2) ** 2]  # and not 6 / 4

"""The replays against Stable-Baselines3's plain buffer, which stores both whole stacks of every step."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.buffers import ReplayBuffer

import dqn_per_atari as per
from support.replays import episodes, frame, new_replay

sizes = st.integers(6, 40)


every_kind = pytest.mark.parametrize("kind", [(per, "Replay"), (per, "PrioritisedReplay")], ids=["plain", "PER"])
PRIORITISED = per, "PrioritisedReplay"


def make(kind=(per, "Replay"), size=8, **flags):
    replay = new_replay(*kind, buffer_size=size, **{"n_step": 1} | flags)
    replay.BLOCK = 7
    return replay


def fill(replay, episodes):
    """Yields, after each step, the plain buffer and the steps whose frames are all still held. Rewards number steps."""
    plain = ReplayBuffer(100, gym.spaces.Box(0, 255, (84, 84, 4), np.uint8), gym.spaces.Discrete(18), "cpu")
    rng, stored, oldest_frames = np.random.default_rng(1), 0, []

    def picture():
        return np.resize(rng.integers(256, size=97, dtype=np.uint8), (84, 84, 1))  # unlike noise, quick to compress

    obs = frame(0)  # which the replay starts with
    for length, terminates in episodes:
        first = stored
        for step in range(1, length + 1):
            next_obs, action, last = np.dstack([obs[..., 1:], picture()]), rng.integers(18), step == length
            replay.add(action, plain.pos, next_obs, last and terminates)
            plain.add(obs, next_obs, action, plain.pos, last, [{"TimeLimit.truncated": last and not terminates}])
            stored += 1
            oldest_frames.append(max(first, stored - 4))
            obs = next_obs
            if last:
                obs = picture().repeat(4, 2)
                replay.start_episode(obs)
                stored += 1
            yield plain, {i for i, oldest in enumerate(oldest_frames) if oldest > stored - replay.buffer_size}


def assert_equals_plain(batch, plain):
    expected = plain._get_samples(batch.rewards.long().numpy())
    assert torch.equal(batch.obs, expected.observations)
    assert torch.equal(batch.next_obs, expected.next_observations)
    assert torch.equal(batch.actions, expected.actions)
    assert torch.equal(batch.terminated, expected.dones[:, 0])


@given(episodes, sizes)
def test_holds_exactly_the_whole_steps_and_each_equals_the_plain_buffers(episodes, size):
    replay = make(size=size)
    for plain, held in fill(replay, episodes):
        assert set(replay.sample(4).rewards.tolist()) <= held
        batch = replay.batch_at(np.flatnonzero(replay.can_sample(np.arange(replay.size))))
        assert sorted(batch.rewards.tolist()) == sorted(held)
        assert_equals_plain(batch, plain)


@every_kind
@given(episodes=episodes, room=st.integers(5, 30), n=st.integers(2, 6))
def test_n_step_returns_equal_those_of_a_plain_list_of_steps(kind, episodes, room, n):
    replay = make(kind, n + room, n_step=n, gamma=0.5)
    ends = np.cumsum([length for length, _ in episodes]) - 1  # the number of each episode's last step
    for plain, held in fill(replay, episodes):
        last = {first: min(first + n - 1, ends[ends >= first][0]) for first in held}
        complete = {first for first in held if last[first] < plain.pos}
        whole = np.flatnonzero(replay.can_sample(np.arange(replay.size)))
        firsts = replay.slots["reward"][whole].astype(int)
        assert sorted(firsts) == sorted(complete) and (complete or plain.pos < n)
        if not complete:
            continue
        batch, lasts = replay.batch_at(whole), np.array([last[first] for first in firsts])
        returns = [sum(0.5**k * step for k, step in enumerate(range(i, last[i] + 1))) for i in firsts]
        start, end = plain._get_samples(firsts), plain._get_samples(lasts)
        assert (batch.rewards.tolist(), batch.steps.tolist()) == (returns, (lasts - firsts + 1).tolist())
        assert torch.equal(batch.obs, start.observations) and torch.equal(batch.actions, start.actions)
        assert torch.equal(batch.next_obs, end.next_observations) and torch.equal(batch.terminated, end.dones[:, 0])
        if hasattr(replay, "tree"):
            assert np.array_equal(np.flatnonzero(replay.tree.leaves), whole)
            drawn = replay.batch_at(index := replay.draw(3)[0])
            replay.reprioritise(index, 1 + drawn.rewards.numpy())
        else:
            drawn = replay.sample(3)
        assert set(drawn.rewards.tolist()) <= set(returns)


def test_samples_uniformly():
    replay = make(size=12)
    *_, (_, held) = fill(replay, [(5, True), (1, False), (7, True)])
    steps, counts = np.unique([replay.sample(100).rewards for _ in range(40)], return_counts=True)
    assert set(steps) == held
    assert counts / 4000 == pytest.approx(1 / len(held), abs=0.02)


@every_kind
@settings(max_examples=25)
@given(episodes=episodes, size=sizes)
def test_state_survives_a_round_trip(kind, episodes, size):
    replay = make(kind, size)
    for _ in fill(replay, episodes):
        replay.sample(1)
        copy = make(kind, size)
        copy.load_state_dict(replay.state_dict())
        assert copy.slots.tobytes() == replay.slots.tobytes()
        assert (copy.pos, copy.size, copy.rng.random()) == (replay.pos, replay.size, replay.rng.random())


def test_a_million_steps_take_about_seven_gigabytes():
    assert make(size=1000).slots.nbytes * 1000 == pytest.approx(7.06e9, rel=0.01)


def prioritised(priorities):
    """A replay whose slots 1, 2, ... have these priorities."""
    replay = make(PRIORITISED, 100)
    for _ in priorities:
        replay.add(0, 0, frame(0), False)
    replay.reprioritise(1 + np.arange(len(priorities)), np.array(priorities))
    return replay


def test_frequencies_follow_the_priorities():
    priorities = np.random.default_rng(0).normal(size=70) ** 2
    replay = prioritised(priorities)
    index = np.concatenate([replay.draw(32)[0] for _ in range(600)])
    frequencies = np.bincount(index, minlength=71) / len(index)
    assert frequencies == pytest.approx([0, *priorities / priorities.sum()], abs=0.003)


def test_pers_importance_weights_and_new_priorities_by_hand():
    def update(batch):
        weights.append(batch.importance.tolist())
        return {"td_loss": torch.full((len(batch.obs),), 256.0**2)}

    replay, weights = prioritised([1, 4, 9]), []  # P = 1/14, 4/14, 9/14
    args = per.Args(batch_size=14, start_beta=0.4, priority_exponent=0.5, total_timesteps=60)
    per.prioritised_update(args, update, replay, step=10)  # where β is 0.5
    assert weights[0] == pytest.approx([1] + 4 * [1 / 2] + 9 * [1 / 3], rel=1e-5)
    assert replay.tree.leaves[1:4] == pytest.approx([16, 16, 16])
    args.batch_size = 1
    per.prioritised_update(args, update, prioritised([1, 400]), step=10)
    assert weights[1] == [1]  # over the batch's largest, not the replay's


def test_a_new_step_gets_the_largest_priority_so_far():
    replay = prioritised([3, 0.5])
    replay.reprioritise(np.array([1]), np.array([1]))
    replay.add(0, 0, frame(0), False)
    assert replay.tree.leaves[:5].tolist() == [0, 1, 0.5, 3, 0]


def test_an_index_drawn_twice_counts_once():
    replay = prioritised([1, 1])
    replay.reprioritise(np.array([2, 2, 1, 2]), np.array([5, 5, 3, 5]))
    assert replay.tree.levels[-1].sum() == pytest.approx(8)


@given(episodes, sizes)
def test_exactly_the_whole_steps_have_a_priority_through_wrap_around(episodes, size):
    replay = make(PRIORITISED, size)
    for plain, held in fill(replay, episodes):
        assert sorted(replay.slots["reward"][replay.tree.leaves > 0]) == sorted(held)
        batch = replay.batch_at(index := replay.draw(4)[0])
        assert set(batch.rewards.tolist()) <= held
        assert_equals_plain(batch, plain)
        replay.reprioritise(index, 1 + batch.rewards.numpy())


@pytest.mark.parametrize("size", [1, 32, 33, 1025, 40_000])
def test_the_tree_finds_what_a_running_sum_finds_and_never_an_empty_leaf(size):
    rng, tree = np.random.default_rng(size), per.SumTree(size)
    leaves = rng.random(size) * (rng.random(size) < 0.5)
    leaves[size // 2] = 0.1
    tree.set(np.arange(size), leaves)
    fractions = rng.random(500)
    assert np.array_equal(tree.find(fractions), np.searchsorted(leaves.cumsum(), fractions * leaves.sum(), "right"))
    assert tree.find(np.array([0.0, 1.0])).tolist() == np.flatnonzero(leaves)[[0, -1]].tolist()

"""Measures one run: plays each snapshot's evaluation games, and compares it with the snapshot before."""

import itertools
import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dqnpro.diagnose import measures

PROBE_STATES = 1000
BATCH = 250  # observations are valued this many at a time and then dropped, since a long game would not fit in memory


class Step(NamedTuple):
    obs: np.ndarray
    action: int
    reward: float  # as the agent learns from it
    terminated: bool
    truncated: bool


class Snapshot(NamedTuple):
    step: int
    q_bias: float
    weights: np.ndarray
    q: np.ndarray  # [probe state, action]


def steps_of_games(script: Any, args: Any, agent: Any, env: Any) -> Iterator[Step]:
    while len(env.finished) < args.eval_episodes:
        obs = env.obs
        action = script.epsilon_greedy(agent.greedy, env, args.eval_epsilon, env.rng)
        reward, _, terminated, truncated = env.advance(action)
        yield Step(obs, action, float(reward), terminated, truncated)


@torch.no_grad()
def q_values(agent: Any, states: list[np.ndarray]) -> np.ndarray:
    batches = torch.from_numpy(np.stack(states)).split(BATCH)
    return torch.cat([agent.q_network(batch) for batch in batches]).double().numpy()


def evaluate(agent: Any, steps: Iterator[Step], gamma: float) -> tuple[float, list[np.ndarray]]:
    """The bias of Q over these steps, and a uniform sample of their states."""
    rng = np.random.default_rng(0)
    q_taken, rewards, terminated, truncated = [], [], [], []
    sample: list[tuple[float, np.ndarray]] = []  # the states that have drawn the lowest lots so far
    while batch := list(itertools.islice(steps, BATCH)):
        for step, q in zip(batch, q_values(agent, [step.obs for step in batch]), strict=True):
            q_taken.append(q[step.action])
            rewards.append(step.reward)
            terminated.append(step.terminated)
            truncated.append(step.truncated)
            sample.append((rng.random(), step.obs))
        sample = sorted(sample, key=lambda entry: entry[0])[:PROBE_STATES]
    returns = measures.known_returns(rewards, terminated, truncated, gamma)
    return measures.q_bias(np.array(q_taken), returns), [obs for _, obs in sample]


def latest_first(script: Any, models: dict[int, Path]) -> Iterator[Snapshot]:
    """In this order, since the games of the last weights give the probe states for all."""
    probes: list[np.ndarray] = []
    for step in sorted(models, reverse=True):
        args = script.Args(eval_model=models[step], device="cpu")
        agent, env = script.load_model(args)
        with closing(env):
            q_bias, states = evaluate(agent, steps_of_games(script, args, agent, env), args.gamma)
        probes = probes or states
        weights = torch.cat([w.detach().flatten() for w in agent.weights]).double().numpy()
        yield Snapshot(step, q_bias, weights, q_values(agent, probes))


def row_of(now: Snapshot, before: Snapshot | None) -> dict[str, Any]:
    row = {
        "global_step": now.step,
        "q_bias": now.q_bias,
        "weight_change": measures.weight_change(now.weights, before.weights) if before else math.nan,
        "output_change": measures.output_change(now.q, before.q) if before else math.nan,
        "churn": measures.churn(now.q, before.q) if before else math.nan,
        "action_gap": measures.action_gap(now.q),
    }
    return {name: x if math.isfinite(x) else None for name, x in row.items()}  # JSON has no NaN


def measure_run(script: Any, models: dict[int, Path]) -> list[dict[str, Any]]:
    """A row for each step of `models`, in order. Only two snapshots are in memory at a time."""
    snapshots = latest_first(script, models)
    rows, now = [], next(snapshots)
    for before in snapshots:
        rows.append(row_of(now, before))
        now = before
    rows.append(row_of(now, None))
    return rows[::-1]

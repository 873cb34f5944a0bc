"""Measures one run: plays each snapshot's evaluation episodes, and compares the snapshot with the one before it."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

from dqnpro.diagnose import measures

PROBE_STATES = 1000
BATCH = 250  # observations are valued this many at a time and then dropped, since a long game would not fit in memory


class Snapshot(NamedTuple):
    step: int
    q_bias: float
    weights: np.ndarray
    q: np.ndarray  # [probe state, action]
    actions: np.ndarray  # [probe state]: what agent.greedy chooses, which need not be the argmax of q


@contextmanager
def fixed_noise(seed: int) -> Iterator[None]:
    """Seed the global generators, and put them back afterwards, so that an episode in progress is not disturbed."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)


def reseed_own_generators(agent: Any) -> None:
    """A snapshot stores the agent's own generators as they were at its step, so each would give other noise."""
    for value in vars(agent).values():
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = np.random.Generator(type(value.bit_generator)(0)).bit_generator.state
        elif isinstance(value, torch.Generator):
            value.manual_seed(0)


@torch.no_grad()
def q_values(agent: Any, states: list[np.ndarray], seed: int = 0) -> np.ndarray:
    with fixed_noise(seed):
        batches = torch.from_numpy(np.stack(states)).split(BATCH)
        return torch.cat([agent.q_network(batch) for batch in batches]).double().numpy()


@torch.no_grad()
def greedy_actions(agent: Any, states: list[np.ndarray]) -> np.ndarray:
    with fixed_noise(0):
        return np.array([int(agent.greedy(torch.tensor(obs))) for obs in states])


class Evaluation:
    """Notes each step that is taken in the environment, and keeps a uniform sample of the states."""

    def __init__(self, agent: Any, env: Any) -> None:
        self.agent, self.env, self.rng = agent, env, np.random.default_rng(0)
        self.outcomes: list[tuple[float, bool, bool]] = []  # reward (as the agent learns it), terminated, truncated
        self.q_taken: list[float] = []
        self.pending: list[tuple[np.ndarray, int]] = []  # the observations and actions that are not yet valued
        self.sample: list[tuple[float, np.ndarray]] = []  # the states with the smallest random keys so far
        self.plain_advance, env.advance = env.advance, self.advance

    def advance(self, action: int) -> Any:
        self.pending.append((self.env.obs, action))
        result = self.plain_advance(action)
        reward, _, terminated, truncated = result
        self.outcomes.append((float(reward), terminated, truncated))
        if len(self.pending) == BATCH:
            self.value_pending()
        return result

    def value_pending(self) -> None:
        if not self.pending:
            return
        values = q_values(self.agent, [obs for obs, _ in self.pending], seed=len(self.outcomes))
        for (obs, action), q in zip(self.pending, values, strict=True):
            self.q_taken.append(q[action])
            self.sample.append((self.rng.random(), obs))
        self.sample = sorted(self.sample, key=lambda entry: entry[0])[:PROBE_STATES]
        self.pending.clear()

    def q_bias(self, gamma: float) -> float:
        self.value_pending()
        rewards, terminated, truncated = zip(*self.outcomes, strict=True)
        return measures.q_bias(np.array(self.q_taken), measures.known_returns(rewards, terminated, truncated, gamma))

    def states(self) -> list[np.ndarray]:
        self.value_pending()
        return [obs for _, obs in self.sample]


def evaluate(script: Any, args: Any) -> Evaluation:
    """The script itself plays, so the episodes are exactly those of --eval-model, even if the policy is random."""
    load_model, evaluations = script.load_model, []

    def load_and_watch(*arguments: Any, **named: Any) -> Any:
        agent, env = load_model(*arguments, **named)
        evaluations.append(Evaluation(agent, env))
        return agent, env

    with mock.patch.object(script, "load_model", load_and_watch):
        script.play(args)
    return evaluations[-1]


def latest_first(script: Any, models: dict[int, Path]) -> Iterator[Snapshot]:
    """The last snapshot comes first, because its episodes give the probe states for all."""
    probes: list[np.ndarray] = []
    for step in sorted(models, reverse=True):
        args = script.Args(eval_model=models[step], device="cpu")
        evaluation = evaluate(script, args)
        agent, q_bias = evaluation.agent, evaluation.q_bias(args.gamma)
        probes = probes or evaluation.states()
        weights = torch.cat([w.detach().flatten() for w in agent.weights]).double().numpy()
        reseed_own_generators(agent)
        yield Snapshot(step, q_bias, weights, q_values(agent, probes), greedy_actions(agent, probes))


def row_of(now: Snapshot, before: Snapshot | None) -> dict[str, Any]:
    row = {
        "global_step": now.step,
        "q_bias": now.q_bias,
        "weight_change": math.nan,
        "output_change": math.nan,
        "churn": math.nan,
        "action_gap": measures.action_gap(now.q),
    }
    if before:
        row["weight_change"] = measures.weight_change(now.weights, before.weights)
        row["output_change"] = measures.output_change(now.q, before.q)
        if not np.isnan([now.q, before.q]).any():  # a diverged network has no greedy action
            row["churn"] = measures.churn(now.actions, before.actions)
    return {name: x if math.isfinite(x) else None for name, x in row.items()}  # JSON has no NaN


def measure_run(script: Any, models: dict[int, Path]) -> list[dict[str, Any]]:
    """A row for each step of `models`, in order. Only two snapshots are in memory at a time."""
    pairs = pairwise(chain(latest_first(script, models), [None]))
    return [row_of(now, before) for now, before in pairs if now][::-1]

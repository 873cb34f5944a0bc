"""The five measures, as plain functions on arrays. A measure that is not defined is NaN."""

import math
from collections.abc import Sequence

import numpy as np

NEGLIGIBLE = 0.01  # a return counts as known if the rewards after a truncation would be discounted to this or less


def known_returns(
    rewards: Sequence[float], terminated: Sequence[bool], truncated: Sequence[bool], gamma: float
) -> np.ndarray:
    """The discounted return from each step to its episode's end, or NaN where a truncation is too near."""
    returns = np.full(len(rewards), math.nan)
    total, unseen = 0.0, 1.0  # `unseen` is the discount on the rewards that never came
    for t in reversed(range(len(rewards))):
        if terminated[t] or truncated[t]:
            total, unseen = 0.0, 0.0 if terminated[t] else 1.0
        total = rewards[t] + gamma * total
        unseen *= gamma
        if unseen <= NEGLIGIBLE:
            returns[t] = total
    return returns


def q_bias(q_taken: np.ndarray, returns: np.ndarray) -> float:
    known = ~np.isnan(returns)
    return float(np.mean(q_taken[known] - returns[known])) if known.any() else math.nan


def weight_change(weights: np.ndarray, earlier: np.ndarray) -> float:
    return float(np.linalg.norm(weights - earlier))


def churn(actions: np.ndarray, earlier: np.ndarray) -> float:
    return float(np.mean(actions != earlier))


# Below, q and earlier are [probe state, action].


def output_change(q: np.ndarray, earlier: np.ndarray) -> float:
    return float(np.sqrt(np.mean((q - earlier) ** 2)))


def action_gap(q: np.ndarray) -> float:
    ranked = np.sort(q, axis=1)
    return float(np.mean(ranked[:, -1] - ranked[:, -2])) if q.shape[1] > 1 else math.nan

"""Statistics, after Agarwal et al. (2021). Most take an array for each game, with the seeds on its last axis.

Every interval is a 90% interval. Those over several games come from resampling the seeds within each game.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.stats

from dqnpro.games import ATARI5_WEIGHTS

AGGREGATES = {"mean": "Mean", "median": "Median", "iqm": "Interquartile mean", "optimality_gap": "Optimality gap"}
ENOUGH_SEEDS = 3  # for an interval on one game


def estimate(statistic: Callable[..., Any], games: Sequence[np.ndarray], **options: Any) -> np.ndarray:
    """[value, low, high]. There is no interval if some game has one seed, whose spread cannot be known."""
    value = statistic(*games, axis=-1)
    if min(game.shape[-1] for game in games) < 2:
        return np.stack([value, math.nan * value, math.nan * value])
    options = {"confidence_level": 0.9, "method": "percentile", "rng": 0, "n_resamples": 2000, "batch": 250} | options
    result = scipy.stats.bootstrap(games, statistic, axis=-1, **options)
    return np.stack([value, *result.confidence_interval])


def iqm(*games: np.ndarray, axis: int) -> np.ndarray:
    return scipy.stats.trim_mean(np.concatenate(games, axis), 0.25, axis)


def aggregates(*games: np.ndarray, axis: int) -> np.ndarray:
    means = np.stack([game.mean(axis) for game in games])
    gap = np.maximum(0, 1 - np.concatenate(games, axis)).mean(axis)
    return np.stack([means.mean(0), np.median(means, 0), iqm(*games, axis=axis), gap])


def mean_of_means(*games: np.ndarray, axis: int) -> np.ndarray:
    return np.mean([game.mean(axis) for game in games], 0)


def atari5(*games: np.ndarray, axis: int) -> np.ndarray:
    """The 57-game median, as estimated from the human-normalised scores on the five. Its formula is in percent."""
    logs = np.log10(1 + 100 * np.maximum(0, [game.mean(axis) for game in games]))
    return (10 ** np.dot(list(ATARI5_WEIGHTS.values()), logs) - 1) / 100


def improvement(*games: np.ndarray, axis: int) -> np.ndarray:
    """The chance that a run of x beats a run of y, where a tie counts half. Each game comes twice: x's, then y's."""
    pairs = [(x[..., :, None], y[..., None, :]) for x, y in zip(games[::2], games[1::2], strict=True)]
    return np.mean([((x > y) + (x == y) / 2).mean((-2, -1)) for x, y in pairs], 0)


def mean_and_margin(seeds: np.ndarray, counted: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis: the mean, and half the width of Student's interval if the seeds are enough."""
    count = np.broadcast_to(counted, seeds.shape).sum(0)
    mean = seeds.sum(0, where=counted) / np.where(count, count, np.nan)
    freedom = np.where(count >= ENOUGH_SEEDS, count - 1, np.nan)
    variance = np.sum((seeds - mean) ** 2, 0, where=counted) / freedom
    return mean, scipy.stats.t.ppf(0.95, freedom) * np.sqrt(variance / count)


def difference(x: np.ndarray, y: np.ndarray) -> list[float]:
    """[value, low, high] of the difference between two means on one game, with Welch's interval."""
    value = x.mean() - y.mean()
    if min(len(x), len(y)) < ENOUGH_SEEDS:
        return [value, math.nan, math.nan]
    if np.ptp(x) == np.ptp(y) == 0:
        return [value, value, value]
    with warnings.catch_warnings(action="ignore"):  # SciPy distrusts seeds that all reach a task's highest score
        return [value, *scipy.stats.ttest_ind(x, y, equal_var=False).confidence_interval(0.9)]


def gain(score: float, baseline: float, random: float) -> float:
    """The better one's gain over the worse in percent, negative for the baseline's; NaN unless both beat random."""
    worse, better = sorted((score - random, baseline - random))
    return math.copysign(100 * (better / worse - 1), score - baseline) if worse > 0 else math.nan

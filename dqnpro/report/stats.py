"""The statistics over games of Agarwal et al. (2021), whose library is rliable, and two from other papers.

The values are rliable's, and the intervals are those of intervals.py, which also describes the arguments and results.
"""

import math

import numpy as np
import scipy.stats

from dqnpro.games import ATARI5_WEIGHTS
from dqnpro.report.intervals import Games, bootstrap, has_enough_seeds, proportion, without_interval

AGGREGATES = {"mean": "Mean", "median": "Median", "iqm": "Interquartile mean", "optimality_gap": "Optimality gap"}


def middle_half(games: Games) -> np.ndarray:
    """The mean of exactly the middle half of all runs. A run that straddles a quartile counts in part."""
    runs = np.ascontiguousarray(np.concatenate(games, -1))
    runs.sort()
    edges = np.linspace(0, 1, runs.shape[-1] + 1).clip(0.25, 0.75)
    return np.einsum("...i,i", runs, 2 * np.diff(edges).astype(runs.dtype))


def with_rliables_iqm(estimate: np.ndarray, games: Games) -> np.ndarray:
    """An estimate of `middle_half`, with rliable's IQM as its value, and its interval widened to hold that.

    rliable drops only whole runs, so of 15 it keeps the middle 9. With few runs, that is biased towards the mean.
    """
    value = scipy.stats.trim_mean(np.concatenate(games, -1), 0.25, -1)
    return np.stack([value, np.minimum(estimate[1], value), np.maximum(estimate[2], value)])


def iqm(games: Games, resamples: int) -> np.ndarray:
    return with_rliables_iqm(bootstrap(middle_half, games, resamples), games)


def aggregate_values(games: Games) -> np.ndarray:
    means = np.stack([game.mean(-1) for game in games])
    gap = sum(np.maximum(0, 1 - game).sum(-1) for game in games) / sum(game.shape[-1] for game in games)
    ranked, middle = np.sort(means, 0), len(games) // 2  # for so few values, sorting is far faster than np.median
    return np.stack([means.mean(0), (ranked[middle] + ranked[-1 - middle]) / 2, middle_half(games), gap])


def aggregates(games: Games) -> dict[str, np.ndarray]:
    """An estimate of each of AGGREGATES, from normalised scores."""
    mean, median, middle, gap = bootstrap(aggregate_values, games).swapaxes(0, 1)
    if len(games) > 10 and min(game.shape[-1] for game in games) < 10:
        median = without_interval(median[0])  # if seeds are skewed, its bias is then as large as its standard error
    return dict(zip(AGGREGATES, [mean, median, with_rliables_iqm(middle, games), gap.clip(0)], strict=True))


def atari5_value(games: Games) -> np.ndarray:
    percent = 100 * np.stack([game.mean(-1) for game in games], -1).clip(0)
    return (10 ** (np.log10(1 + percent) @ list(ATARI5_WEIGHTS.values())) - 1) / 100


def atari5(games: Games) -> np.ndarray:
    """The median over 57 games, as Aitchison et al. (2023) estimate it from the human-normalised scores on five."""
    return bootstrap(atari5_value, games).clip(0)


def share_above(games: Games, thresholds: np.ndarray) -> np.ndarray:
    """The performance profile: the share of runs above each threshold, where every game has the same weight."""
    shares = [(game[..., None, :] > thresholds[:, None]).mean(-1) for game in games]
    runs = [game.shape[-1] for game in games]
    if not has_enough_seeds(runs):
        return without_interval(np.mean(shares, 0))
    return proportion(shares, [x * (1 - x) / (n - 1) for x, n in zip(shares, runs, strict=True)], runs)


def improvement(ours: Games, theirs: Games) -> np.ndarray:
    """The probability that one of our runs beats one of theirs on the same game, where a tie counts half."""
    wins = []  # for each game, [..., our seed, their seed]
    for x, y in zip(ours, theirs, strict=True):
        wins.append((x[..., :, None] > y[..., None, :]) + (x[..., :, None] == y[..., None, :]) / 2)
    shares, runs = [game.mean((-2, -1)) for game in wins], [min(game.shape[-2:]) for game in wins]
    if not has_enough_seeds(runs):
        return without_interval(np.mean(shares, 0))
    # Between equal methods, m and n runs tell as much as this many independent trials (the Mann-Whitney variance).
    trials = [3 * m * n / (m + n + 1) for m, n in (game.shape[-2:] for game in wins)]
    return proportion(shares, [variance_of_wins(game) for game in wins], trials)


def variance_of_wins(wins: np.ndarray) -> np.ndarray:
    """DeLong's estimate of the variance of one game's probability of improvement."""
    ours, theirs = wins.mean(-1), wins.mean(-2)
    return ours.var(-1, ddof=1) / ours.shape[-1] + theirs.var(-1, ddof=1) / theirs.shape[-1]


def gain(score: float, baseline: float, random: float) -> float:
    """The better one's gain over the worse in percent, negative for the baseline's; NaN unless both beat random."""
    worse, better = sorted((score - random, baseline - random))
    return math.copysign(100 * (better / worse - 1), score - baseline) if worse > 0 else math.nan

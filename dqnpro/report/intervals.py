"""90% confidence intervals that stay honest with few seeds. tools/interval_coverage.py measures their coverage.

`games` is a list with an array for each game, whose last axis is the seeds. Earlier axes are computed in parallel.
An estimate is an array of [value, low, high], whose ends are NaN where there is no interval.
"""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import scipy.stats

Games = Sequence[np.ndarray]
Statistic = Callable[[Games], np.ndarray]

ENOUGH_SEEDS = 3  # on one game
RESAMPLES = 2000
Z = scipy.stats.norm.ppf(0.95)


def has_enough_seeds(counts: Sequence[int]) -> bool:
    """Whether games with these numbers of seeds get an interval: two seeds on each, or three on a single game."""
    return min(counts) >= (ENOUGH_SEEDS if len(counts) == 1 else 2)


def without_interval(value: np.ndarray) -> np.ndarray:
    return np.stack([value, math.nan * value, math.nan * value])


def resampled(game: np.ndarray, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """Seeds drawn with replacement, as [..., resample, seed].

    Such draws have only (n - 1) / n of the seeds' variance. Adding noise as large as the standard error restores the
    rest, which is known as a smoothed bootstrap.
    """
    seeds = game.shape[-1]
    error = (game - game[..., :1]).std(-1, ddof=1) / math.sqrt(seeds)  # the subtraction makes it exactly 0 for ties
    draws = np.take(game, rng.integers(seeds, size=(seeds, resamples)), axis=-1)
    draws += error[..., None, None] * rng.standard_normal((seeds, resamples)).astype(game.dtype)
    return draws.swapaxes(-1, -2)  # NumPy is several times faster at a mean over seeds that are stored far apart


def degrees_of_freedom(replicates: np.ndarray, draws: Games) -> np.ndarray:
    """Satterthwaite's, from the part of the statistic's variance that each game's mean explains.

    A game that the statistic ignores, as the IQM ignores an outlier, explains nothing and so does not count.
    """
    centred = replicates - replicates.mean(-1, keepdims=True)
    total, squares = 0.0, 0.0
    for game in draws:
        means = game.mean(-1)
        means -= means[..., :1].copy()  # so that a game whose seeds tie has a spread of exactly 0
        means -= means.mean(-1, keepdims=True)
        spread = np.sum(means**2, -1)
        explained = np.sum(centred * means, -1) ** 2 / np.where(spread > 0, spread, np.inf)
        total += explained
        squares += explained**2 / (game.shape[-1] - 1)
    return total**2 / np.where(squares > 0, squares, np.nan)


def bootstrap(statistic: Statistic, games: Games, resamples: int = RESAMPLES) -> np.ndarray:
    """The statistic, with an interval from resampling the seeds within each game.

    Each end is Student's t times the replicates' standard deviation away, or further if their tail on that side is
    longer than a normal one. There is no interval if the replicates are all equal, as when all seeds tie.
    """
    value = statistic(games)
    if not has_enough_seeds([game.shape[-1] for game in games]):
        return without_interval(value)
    rng = np.random.default_rng(0)
    draws = [resampled(game, resamples, rng) for game in games]
    replicates = statistic(draws)
    has_spread = np.ptp(replicates, axis=-1) > 0
    t = np.where(has_spread, scipy.stats.t.ppf(0.95, degrees_of_freedom(replicates, draws)), np.nan)
    deviation = replicates.std(-1)
    low, high = np.quantile(replicates, [0.05, 0.95], axis=-1)
    below, above = np.maximum(deviation, (value - low) / Z), np.maximum(deviation, (high - value) / Z)
    return np.stack([value, value - t * below, value + t * above])


def proportion(shares: Games, variances: Games, trials: Sequence[float]) -> np.ndarray:
    """The mean over games of a share from 0 to 1, given each game's share, its variance and its number of trials.

    A few runs often all agree, and then show no variance. So, much as Agresti and Coull do, one success and one
    failure are added to the count of successes. Its variance is raised by 2, and the interval never has zero width.
    """
    value, games = np.mean(shares, 0), len(trials)
    total = games**2 / sum(1 / count for count in trials)  # their sum, if every game has as many
    successes = total * value + 1
    margin = Z * np.sqrt((total / games) ** 2 * np.sum(variances, 0) + 2)
    return np.stack([value, (successes - margin) / (total + 2), (successes + margin) / (total + 2)]).clip(0, 1)


def mean_and_margin(seeds: np.ndarray, counted: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis: the mean, and half the width of Student's interval if there are enough seeds."""
    count = np.broadcast_to(counted, seeds.shape).sum(0)
    mean = seeds.sum(0, where=counted) / np.where(count, count, np.nan)
    freedom = np.where(count >= ENOUGH_SEEDS, count - 1, np.nan)
    variance = np.sum((seeds - mean) ** 2, 0, where=counted) / freedom
    return mean, scipy.stats.t.ppf(0.95, freedom) * np.sqrt(variance / count)


def difference(x: np.ndarray, y: np.ndarray) -> list[float]:
    """The difference between two means on one game, with Welch's interval."""
    value = x.mean() - y.mean()
    if min(len(x), len(y)) < ENOUGH_SEEDS:
        return [value, math.nan, math.nan]
    if np.ptp(x) == np.ptp(y) == 0:
        return [value, value, value]
    with warnings.catch_warnings(action="ignore"):  # SciPy warns about seeds that all reach a task's highest score
        return [value, *scipy.stats.ttest_ind(x, y, equal_var=False).confidence_interval(0.9)]

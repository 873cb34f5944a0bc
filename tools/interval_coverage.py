"""Simulates studies whose true statistics are known, and prints how often the report's 90% intervals hold them.

python tools/interval_coverage.py               # the tables of docs/statistics.md
python tools/interval_coverage.py --cells       # and a line for each simulated case
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats
import tyro

sys.path.insert(0, str(Path(__file__).parents[1]))
from dqnpro.report import stats
from dqnpro.report.intervals import Games

# A kind of scores maps standard normal noise, as [..., game, seed], to normalised scores.
Scores = Callable[[np.ndarray], np.ndarray]

SEEDS = (2, 3, 5, 10)
GAMES = (1, 2, 3, 5, 26, 57)
BATCH = 25  # studies that are simulated in one array
PERCENTILE = "plain percentile bootstrap"
NAMES = stats.AGGREGATES | {"atari5": "Atari-5", "profile": "Performance profile"}
NAMES |= {"improvement": "Probability of improvement", PERCENTILE: "The four aggregates, with rliable's intervals"}


def ranks(noise: np.ndarray) -> np.ndarray:
    """A column that places each game between 0 and 1."""
    games = noise.shape[-2]
    return (np.arange(games)[:, None] + 0.5) / games


def normal(noise: np.ndarray) -> np.ndarray:
    """The games' means are spread evenly from 0.2 to 1.4, and each has a standard deviation of 0.25."""
    return 0.2 + 1.2 * ranks(noise) + 0.25 * noise


def unequal(noise: np.ndarray) -> np.ndarray:
    """The games' means are log-normal, as on Atari, and each has a standard deviation of 30% of its mean."""
    return 0.8 * np.exp(0.9 * scipy.stats.norm.ppf(ranks(noise))) * (1 + 0.3 * noise)


def skewed(noise: np.ndarray) -> np.ndarray:
    """Like `unequal`, but a game's seeds are log-normal too, with a skewness of 2.9."""
    return unequal(0 * noise) * np.exp(0.7 * noise)


def outlying(noise: np.ndarray) -> np.ndarray:
    """Like `normal`, but the best of several games has a mean of 20 and a standard deviation of 6."""
    return np.where(ranks(noise) > max(0.5, 1 - 1 / noise.shape[-2]), 20 + 6 * noise, normal(noise))


def noisy(noise: np.ndarray) -> np.ndarray:
    """Like `normal`, but the middle game has ten times the standard deviation of the others."""
    games = noise.shape[-2]
    return normal(np.where(np.arange(games)[:, None] == games // 2, 4, 0.4) * noise)


def ties(noise: np.ndarray) -> np.ndarray:
    """Scores stop at 1, as CartPole's do at 500, and from 20% to 90% of a game's runs get there."""
    return np.minimum(1, 0.8 + 0.55 * ranks(noise) + 0.25 * noise)


NORMAL: list[Scores] = [normal, unequal]
HARD: dict[Scores, str] = {skewed: "skewed", outlying: "an outlying game", noisy: "a noisy game", ties: "ties"}


def rivals(games: int) -> list[tuple[np.ndarray | float, float]]:
    """How another method's noise is shifted and scaled: equal, worse, far worse, steadier, and better on some games."""
    return [(0, 1), (-1, 1), (-2, 1), (-0.5, 0.25), (np.linspace(-3, 3, games)[:, None], 1)]


def by_game(scores: np.ndarray) -> Games:
    return list(np.moveaxis(scores, -2, 0).astype(np.float32))  # which halves the time


def percentile_bootstrap(games: Games) -> np.ndarray:
    """As [statistic, (value, low, high), study]."""
    rng, seeds = np.random.default_rng(0), games[0].shape[-1]
    draws = [game[..., rng.integers(seeds, size=(500, seeds))] for game in games]
    replicates = stats.aggregate_values(draws)
    replicates[2] = scipy.stats.trim_mean(np.concatenate(draws, -1), 0.25, -1)
    return np.quantile(replicates, [0.5, 0.05, 0.95], axis=-1).swapaxes(0, 1)


def true_values(scores: Scores, games: int) -> tuple[list[float], np.ndarray]:
    """What endless seeds would give, in the order of `estimates`, and the thresholds of the profile."""
    quantiles = np.tile(scipy.stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000), (games, 1))
    population = scores(quantiles)
    thresholds = np.quantile(population, [0.1, 0.3, 0.5, 0.7, 0.9]) - 1e-9  # just under, so that ties count as above
    aggregates = list(stats.aggregate_values(list(population)))
    values = [*aggregates, *((population > x).mean() for x in thresholds)]
    for shift, scale in rivals(games):
        pairs = zip(population, scores(shift + scale * quantiles), strict=True)
        beaten = [np.searchsorted(y, x, side) for x, y in pairs for side in ("left", "right")]
        values.append(np.mean(beaten) / population.shape[-1])
    values += [stats.atari5_value(list(population))] if games == 5 else []
    return values + (aggregates if scores in NORMAL else []), thresholds


def estimates(
    scores: Scores, shape: tuple[int, int, int], thresholds: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Each statistic's name and [value, low, high], for a batch of [study, game, seed]."""
    games = by_game(scores(rng.standard_normal(shape)))
    yield from stats.aggregates(games).items()
    yield from (("profile", point) for point in np.moveaxis(stats.share_above(games, thresholds), -1, 0))
    for shift, scale in rivals(len(games)):
        yield "improvement", stats.improvement(games, by_game(scores(shift + scale * rng.standard_normal(shape))))
    if len(games) == 5:
        yield "atari5", stats.atari5(games)
    if scores in NORMAL:
        yield from ((PERCENTILE, estimate) for estimate in percentile_bootstrap(games))


def simulate(kinds: Sequence[Scores], games: Sequence[int], seeds: Sequence[int], studies: int) -> pd.DataFrame:
    """A row for each interval: the share of studies that give it, and the share of those where it holds the truth."""
    rows = []
    for scores, game_count in itertools.product(kinds, games):
        truths, thresholds = true_values(scores, game_count)
        for seed_count in seeds:
            rng, shape = np.random.default_rng([game_count, seed_count]), (BATCH, game_count, seed_count)
            batches = [list(estimates(scores, shape, thresholds, rng)) for _ in range(-(-studies // BATCH))]
            for truth, parts in zip(truths, zip(*batches, strict=True), strict=True):
                _, low, high = np.concatenate([estimate for _, estimate in parts], -1)
                given, held = np.isfinite(low), (low <= truth) & (truth <= high)
                coverage = held.sum() / given.sum() if given.any() else np.nan
                rows.append((scores.__name__, parts[0][0], game_count, seed_count, given.mean(), coverage))
    return pd.DataFrame(rows, columns=["scores", "statistic", "games", "seeds", "given", "coverage"])


def markdown(cells: pd.DataFrame, title: str, column: str, headings: dict[object, str]) -> str:
    """The lowest and the highest coverage of each statistic, under each value of this column."""
    lines = [[title, *headings.values()], ["---"] * (1 + len(headings))]
    for statistic, name in NAMES.items():
        own = cells[cells.statistic == statistic]
        percents = [100 * own.coverage[own[column] == value] for value in headings]
        if any(map(len, percents)):
            lines.append([name, *(f"{x.min():.0f}–{x.max():.0f}%" for x in percents)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(studies: int = 1000, cells: bool = False) -> None:
    table = simulate([*NORMAL, *HARD], GAMES, SEEDS, studies)
    is_normal = table.scores.isin([scores.__name__ for scores in NORMAL])
    print(markdown(table[is_normal], "normal scores", "seeds", {n: f"{n} seeds" for n in SEEDS}), end="\n\n")
    print(markdown(table[~is_normal], "other scores", "scores", {kind.__name__: x for kind, x in HARD.items()}))
    if cells:
        print("", table.to_string(index=False, float_format="{:.3f}".format), sep="\n")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

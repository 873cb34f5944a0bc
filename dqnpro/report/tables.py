"""The tables. Only runs that have a result are in them."""

import itertools
import math

import numpy as np
import pandas as pd

from dqnpro.games import ATARI5_WEIGHTS
from dqnpro.report import stats
from dqnpro.report.methods import Method, by_protocol, comparisons, having
from dqnpro.report.runs import Run


def bounded(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_low", "_high")]


def summary_table(methods: list[Method]) -> pd.DataFrame:
    rows = []
    for method in methods:
        games = {task: x for task, x in method.by_task(lambda run: run.normalised).items() if np.isfinite(x).all()}
        row: dict[str, object] = {"method": method.name, "games": len(games)}
        row |= {"chosen": method.choice, "trials": method.tuning.trials or ""}
        row["protocol"] = f"published, beside {method.protocol}" if method.is_published else method.protocol
        row |= {"runs": sum(map(Run.has_result, method.runs)), "diverged": sum(run.diverged for run in method.runs)}
        if games:
            values = stats.estimate(stats.aggregates, list(games.values()), n_resamples=5000, batch=None)
            row |= zip(bounded(*stats.AGGREGATES), values.T.flat, strict=True)
        if games.keys() >= ATARI5_WEIGHTS.keys():
            row |= zip(bounded("atari5"), stats.estimate(stats.atari5, [games[x] for x in ATARI5_WEIGHTS]), strict=True)
        rows.append(row)
    columns = ["method", "games", "runs", "diverged", *bounded(*stats.AGGREGATES), "protocol", *bounded("atari5")]
    return pd.DataFrame(rows, columns=[*columns, "chosen", "trials"])


def scores_table(methods: list[Method]) -> pd.DataFrame:
    rows = []
    for method in methods:
        for task, scores in method.by_task().items():
            spread = scores.std(ddof=1) if len(scores) > 1 else math.nan
            diverged = sum(run.diverged for run in method.runs if run.task == task)
            runs = None if method.is_published and len(scores) == 1 else len(scores)  # it may be a mean of many
            rows.append((method.name, task, scores.mean(), spread, runs, diverged))
    table = pd.DataFrame(rows, columns=["method", "game", "score", "sd", "runs", "diverged"])
    return table.astype({"runs": "Int64"}).drop_duplicates(["method", "game"])  # published ones, for each protocol


def choices(methods: list[Method]) -> list[str]:
    return [f"{x.name}: {x.choice}, chosen from {x.tuning.trials} trials." for x in methods if x.choice]


def chance(method: Method, over: Method) -> np.ndarray:
    """[value, low, high] of the probability of improvement. A diverged run loses to any other."""
    if method.name > over.name:  # so that the two directions share their resamples
        return 1 - chance(over, method)[[0, 2, 1]]
    x, y = (side.by_task(lambda run: -math.inf if run.diverged else run.score) for side in (method, over))
    return stats.estimate(stats.improvement, [side[task] for task in x if task in y for side in (x, y)], batch=None)


def improvement_table(methods: list[Method]) -> pd.DataFrame:
    rows = []
    for comparable in by_protocol(having(methods, Run.has_result)).values():
        chances = {(x, y): chance(x, y) for x, y in itertools.combinations(comparable, 2) if x.tasks & y.tasks}
        chances |= {(y, x): 1 - values[[0, 2, 1]] for (x, y), values in chances.items()}
        in_order = [pair for pair in itertools.permutations(comparable, 2) if pair in chances]
        rows += [(x.name, y.name, *chances[x, y]) for x, y in in_order]
    return pd.DataFrame(rows, columns=["method", "over", *bounded("probability")])


def gain_table(methods: list[Method]) -> pd.DataFrame:
    """The Pro paper's measure: for each agent with the pull, or for every method if the user chose a baseline."""
    rows = []
    for method, over in comparisons(having(methods, Run.is_normalised)):
        if method.algorithm.pull or over.is_baseline:
            x, y = method.by_task(), over.by_task()
            random = {run.task: run.random for run in method.runs}
            for game in sorted(x.keys() & y.keys()):
                rows.append((method.name, over.name, game, stats.gain(x[game].mean(), y[game].mean(), random[game])))
    return pd.DataFrame(rows, columns=["method", "over", "game", "gain_percent"])


def difference_table(methods: list[Method]) -> pd.DataFrame:
    rows = []
    for method, over in comparisons(methods):
        x, y = method.by_task(), over.by_task()
        rows += [(method.name, over.name, task, *stats.difference(x[task], y[task])) for task in x if task in y]
    return pd.DataFrame(rows, columns=["method", "over", "game", *bounded("difference")])

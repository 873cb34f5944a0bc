"""The tables of the CSV files. A run without a result is in no statistic, but the tables count it."""

import itertools
import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dqnpro.games import ATARI5_WEIGHTS
from dqnpro.report import intervals, stats
from dqnpro.report.methods.baselines import Comparison, comparisons
from dqnpro.report.methods.method import Method, by_protocol, by_scale, by_task, on_scale, with_results
from dqnpro.report.methods.search import Trial
from dqnpro.runs.references import HUMAN
from dqnpro.runs.run import Run

COUNTS = ["unfinished", "hit_step_limit", "training_hit_step_limit"]


def bounded(*names: str) -> list[str]:
    """The columns of each estimate: its value, and the ends of its interval."""
    return [name + end for name in names for end in ("", "_low", "_high")]


def unfinished(runs: Sequence[Run]) -> int:
    return sum(run.state != "finished" and not run.has_result() for run in runs)


def counts(runs: Sequence[Run]) -> dict[str, int]:
    """The runs with and without a result, and the episodes that our step limit truncated."""
    scored = [run for run in runs if run.has_result()]
    return {
        "runs": len(scored),
        "diverged": sum(run.diverged for run in runs),
        "unfinished": unfinished(runs),
        "hit_step_limit": sum(run.hit_step_limit for run in scored),
        "training_hit_step_limit": sum(run.training_hit_step_limit for run in scored),
    }


def iqm(method: Method) -> np.ndarray:
    return stats.iqm(list(by_task(method.runs, lambda run: run.normalised).values()), intervals.RESAMPLES)


def raw_mean(method: Method) -> np.ndarray:
    """[value, low, high] on a single task."""
    mean, margin = intervals.mean_and_margin(np.array([run.score for run in method.runs]))
    return np.array([mean, mean - margin, mean + margin])


def summary_row(method: Method, scale: str) -> dict[str, Any]:
    """The method must have only tasks of this scale."""
    games = by_task(method.runs, lambda run: run.normalised) if scale else {}
    row: dict[str, Any] = {"method": method.name, "scale": scale, "games": len(games)} | counts(method.all_runs)
    row |= {"chosen": method.choice, "trials": method.tuning.trials or ""}
    row["protocol"] = f"published, beside {method.protocol}" if method.is_published else method.protocol
    estimates = stats.aggregates(list(games.values())) if games else {}
    if scale == HUMAN and games.keys() >= ATARI5_WEIGHTS.keys():
        estimates["atari5"] = stats.atari5([games[game] for game in ATARI5_WEIGHTS])
    for name, estimate in estimates.items():
        row |= zip(bounded(name), estimate, strict=True)
    return row


def summary_table(methods: list[Method]) -> pd.DataFrame:
    """A row for each method and scale. A method without any reference scores has one row, with no aggregates."""
    rows = []
    for method in methods:
        scales = by_scale([method]) or {"": [method]}
        rows += [summary_row(narrowed, scale) for scale, (narrowed,) in scales.items()]
    columns = ["method", "games", "runs", "diverged", *bounded(*stats.AGGREGATES), "protocol", *bounded("atari5")]
    return pd.DataFrame(rows, columns=[*columns, "chosen", "trials", "scale", *COUNTS])


def scores_table(methods: list[Method]) -> pd.DataFrame:
    rows = []
    for method in methods:
        for task, runs in method.tasks.items():
            scores = pd.Series(by_task(runs).get(task, []), dtype=float)
            row = {"method": method.name, "game": task, "score": scores.mean(skipna=False)}
            row |= {"sd": scores.std(skipna=False)} | counts(runs) | {"protocol": method.protocol}
            if method.is_published and len(scores) == 1:
                row["runs"] = None  # it may be a mean of many
            rows.append(row)
    table = pd.DataFrame(rows, columns=["method", "game", "score", "sd", "runs", "diverged", *COUNTS, "protocol"])
    # A published method comes once for each protocol.
    return table.astype({"runs": "Int64"}).drop_duplicates(["method", "game"])


def unfinished_on(tasks: Container[str], *methods: Method) -> int:
    return unfinished([run for method in methods for run in method.unscored if run.task in tasks])


def chance(method: Method, over: Method) -> np.ndarray:
    """[value, low, high] of the probability of improvement. A diverged run loses to any other."""
    ours, theirs = (by_task(side.runs, lambda run: -math.inf if run.diverged else run.score) for side in (method, over))
    shared = sorted(ours.keys() & theirs.keys())
    return stats.improvement([ours[task] for task in shared], [theirs[task] for task in shared])


def chances_table(pairs: Sequence[Comparison]) -> pd.DataFrame:
    rows = [(x.name, y.name, *chance(x, y), unfinished_on(x.tasks.keys() & y.tasks, x, y)) for x, y in pairs]
    return pd.DataFrame(rows, columns=["method", "over", *bounded("probability"), "unfinished"])


def improvement_table(methods: list[Method]) -> pd.DataFrame:
    pairs = [pair for own in by_protocol(with_results(methods)).values() for pair in itertools.permutations(own, 2)]
    return chances_table([(method, over) for method, over in pairs if method.tasks.keys() & over.tasks])


def gain_table(methods: list[Method]) -> pd.DataFrame:
    """The Pro paper's measure on Atari: for each Pro algorithm, or for every method if the user chose baselines."""
    rows = []
    for method, over in comparisons(on_scale(methods, HUMAN)):
        if method.algorithm.pull or over.baseline_for:
            x, y = by_task(method.runs), by_task(over.runs)
            random = {run.task: run.random for run in method.runs}
            for game in sorted(x.keys() & y.keys()):
                rows.append((method.name, over.name, game, stats.gain(x[game].mean(), y[game].mean(), random[game])))
    return pd.DataFrame(rows, columns=["method", "over", "game", "gain_percent"])


def difference_table(methods: list[Method]) -> pd.DataFrame:
    rows = []
    for method, over in comparisons(methods):
        x, y = by_task(method.runs), by_task(over.runs)
        for task in sorted(x.keys() & y.keys()):
            estimate = intervals.difference(x[task], y[task])
            rows.append((method.name, over.name, task, *estimate, unfinished_on({task}, method, over)))
    return pd.DataFrame(rows, columns=["method", "over", "game", *bounded("difference"), "unfinished"])


def search_table(trials: list[Trial]) -> pd.DataFrame:
    rows = [
        {"search": x.tuning.search, "method": x.method, "trial": x.tuning.trial, "state": x.state, "runs": len(x.runs)}
        | {"score": x.score, "chosen": x.tuning.role == "chosen", "games": " ".join(x.games)}
        for x in trials
    ]
    return pd.DataFrame(rows).join(pd.DataFrame([x.values for x in trials], dtype=object).add_prefix("config/"))

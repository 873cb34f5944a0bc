"""The manual's tables, each from a study's stored results."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import four_rooms_fr as maze
from dqnpro.errors import BadInput
from dqnpro.report.intervals import difference, mean_and_margin
from dqnpro.report.methods.method import Method, counted, having, on_tasks, runs_of, tasks_of
from dqnpro.report.methods.naming import methods_of
from dqnpro.report.methods.search import trials_of
from dqnpro.report.tables.results import bounded, chance, summary_table
from dqnpro.report.tables.typeset import decimals
from dqnpro.runs.algorithms import PERIOD, describe
from dqnpro.runs.csv_pair import pair_of, read_pair
from dqnpro.runs.run import DIAGNOSTICS, RETURNS, SYNC_DISTANCE, Run, grouped

Measure = Callable[[Run], float]
note = partial(print, "note:", file=sys.stderr)


def stored_runs(folder: Path) -> list[Run]:
    return [run for path in sorted(folder.rglob("runs.csv")) for run in read_pair(pair_of(path), note)]


def scored(runs: list[Run]) -> list[Method]:
    runs = [run for run in runs if run.tuning.is_scored]
    methods = having(methods_of(runs, pool_code=False, note=note), Run.has_result)
    if not methods:
        raise BadInput("there is no runs.csv with results, at any depth")
    return methods


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |".replace(" -", " −").replace("(-", "(−") for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def final_score(run: Run) -> float:
    return run.score


def mean_of(metric: str, last: float = 1) -> Measure:
    """The mean of a run's curve, over this last share of its steps and never before learning starts."""

    def measure(run: Run) -> float:
        if run.diverged or metric not in run.curves:
            return np.nan
        steps, values = run.curves[metric]
        return values[steps > max(run.flags["learning_starts"], (1 - last) * run.last_step)].mean()

    return measure


DISTANCE, LATE_RETURN = mean_of(SYNC_DISTANCE), mean_of(RETURNS["training"], last=0.1)
MEASURES = {f"`{name}`": mean_of(f"diagnostics/{name}") for name in DIAGNOSTICS}


def values_of(measure: Measure, runs: list[Run]) -> np.ndarray:
    return np.array([measure(run) for run in runs])


def with_margin(seeds: np.ndarray, digits: int) -> str:
    """As in the report, a mean is "none" if one of its runs diverged on a task that has no reference scores."""
    mean, margin = mean_and_margin(seeds)
    return "none" if np.isnan(mean) else f"{mean:z.{digits}f}" + (f" ± {margin:.{digits}f}" if margin >= 0 else "")


def lead_over(baseline: np.ndarray, seeds: np.ndarray, digits: int) -> str:
    value, low, high = difference(seeds, baseline)
    interval = f" ({low:+z.{digits}f} to {high:+z.{digits}f})" if np.isfinite(low) else ""
    return "none" if np.isnan(value) else f"{value:+z.{digits}f}{interval}"


def compared(algorithms: dict[str, list[Run]], measure: Measure, digits: int) -> dict[str, str]:
    """A row's cells by their headings: DQN's mean, and each other algorithm's difference from it."""
    seeds = {algorithm: values_of(measure, runs) for algorithm, runs in algorithms.items()}
    means = ["DQN"] if "DQN" in algorithms else algorithms
    cells = {algorithm: counted(with_margin(seeds[algorithm], digits), algorithms[algorithm]) for algorithm in means}
    for algorithm, baseline in [*((algorithm, "DQN") for algorithm in algorithms), ("FR with the pull", "FR")]:
        if algorithm != baseline and {algorithm, baseline} <= algorithms.keys():
            lead = lead_over(seeds[baseline], seeds[algorithm], digits)
            cells[f"{algorithm} minus {baseline}"] = counted(lead, algorithms[algorithm])
    return cells


def from_rows(title: str, rows: dict[str, dict[str, str]]) -> str:
    headings = list(dict.fromkeys(heading for cells in rows.values() for heading in cells))
    return markdown([title, *headings], ([name, *(cells.get(x, "") for x in headings)] for name, cells in rows.items()))


def comparison(folder: Path) -> str:
    """Final scores, with a row for each task and for each T that was not tuned."""
    methods = scored(stored_runs(folder))
    digits = decimals(np.nanmax([0, *(abs(run.score) for run in runs_of(methods))]))
    periods = grouped(methods, lambda method: 0 if method.tuning.flags else method.runs[0].flags[PERIOD])
    rows, counts = {}, set()
    for task in tasks_of(methods):
        for period, peers in sorted(periods.items()):
            names = {method.without(PERIOD).name.removesuffix(" (tuned)"): method for method in peers}
            algorithms = {name: runs_of(on_tasks([x], [task])) for name, x in names.items() if task in x.tasks}
            cells = compared(algorithms, final_score, digits)
            if period and {"DQN", "DQNPro"} <= algorithms.keys():
                ratio = values_of(DISTANCE, algorithms["DQNPro"]).mean() / values_of(DISTANCE, algorithms["DQN"]).mean()
                cells["DQNPro's distance"] = with_margin(np.array([ratio]), 2)
            rows[f"{task}, T = {period:,}" if len(periods) > 1 else task] = cells
            counts |= set(map(len, algorithms.values()))
    return from_rows(f"final score, {' to '.join(map(str, sorted({min(counts), max(counts)})))} seeds", rows)


def estimate_cell(estimate: Iterable[float]) -> str:
    return "{:z.2f} ({:z.2f} to {:z.2f})".format(*estimate)


def aggregates(folder: Path) -> str:
    """The report's IQM and mean over tasks, and each method's probability of improvement over DQN."""
    methods, rows = scored(stored_runs(folder)), []
    (dqn,) = (method for method in methods if method.algorithm.name == "DQN")
    summary = summary_table(methods)
    for method, (_, row) in zip(methods, summary.iterrows(), strict=True):
        cells = [estimate_cell(row[bounded(name)]) for name in ("iqm", "mean")]
        beats_dqn = "" if method is dqn else estimate_cell(chance(method, dqn))
        rows.append([method.name.removesuffix(" (tuned)"), *cells, beats_dqn])
    return markdown([f"{summary.scale[0]} final score", "IQM", "mean", "probability of beating DQN"], rows)


def trials(folder: Path) -> str:
    """What each search chose, and how its trials' scores are spread. A diverged trial scores 0."""
    runs, rows = stored_runs(folder), []
    tried = trials_of([run for run in runs if not run.tuning.is_scored], scored(runs), note)
    for name, own in grouped(tried, lambda trial: trial.method.removesuffix(" (tuned)")).items():
        (chosen,) = (trial for trial in own if trial.tuning.role == "chosen")
        quantiles = np.quantile(np.nan_to_num([trial.score for trial in own]), [1, 0.75, 0.5, 0.25, 0])
        rows.append([name, describe(chosen.values), *(f"{x:.2f}" for x in quantiles)])
    return markdown(["trials", "chosen", "best", "upper quartile", "median", "lower quartile", "worst"], rows)


def diagnostics(folder: Path) -> str:
    algorithms, rows = {method.name: method.runs for method in scored(stored_runs(folder))}, {}
    for name, measure in (MEASURES | {"final score": final_score}).items():
        rows[name] = compared(algorithms, measure, decimals(abs(values_of(measure, algorithms["DQN"]).mean())))
    return from_rows("measure", rows)


def single_runs(folder: Path) -> str:
    """A row for each method of a study with one seed."""
    measures = {"final score": (final_score, 1), "late return": (LATE_RETURN, 1), "distance": (DISTANCE, 2)}
    measures |= {name: (measure, 3 if name == "`action_gap`" else 2) for name, measure in MEASURES.items()}
    rows = {
        method.name: {name: with_margin(values_of(x, method.runs), digits) for name, (x, digits) in measures.items()}
        for method in scored(stored_runs(folder))
    }
    return from_rows("one seed", rows)


def spreads(folder: Path) -> str:
    """The mean and the standard deviation over seeds, as CleanRL gives them."""
    tasks = grouped(runs_of(scored(stored_runs(folder))), lambda run: run.task)
    rows = {}
    for name, measure in {"late return": LATE_RETURN, "final score": final_score}.items():
        seeds = {task: values_of(measure, runs) for task, runs in tasks.items()}
        rows[name] = {task: f"{x.mean():.0f} ± {x.std(ddof=1):.0f}" for task, x in seeds.items()}
    return from_rows("our DQN", rows)


def with_interval(seeds: pd.Series, is_difference: bool = False) -> str:
    widest = maze.RETURNS[1] - maze.RETURNS[0]
    estimate = maze.mean_estimate(seeds.to_numpy(), (-widest, widest) if is_difference else maze.RETURNS)
    return "{:{s}z.2f} ({:{s}z.2f} to {:{s}z.2f})".format(*estimate, s="+" if is_difference else "")


def four_rooms(folder: Path) -> str:
    """The return of each method's best setting, and FR's lead over the better of DQL and TN, seed by seed."""
    results = maze.read_results(folder / "results.csv")
    if {run.method for run in results} != maze.NAMES.keys():
        raise BadInput("there is no results.csv with all four methods")
    runs = pd.DataFrame(
        run._asdict() | {"setting": maze.label(run), "score": score} for run, (score, _) in results.items()
    )
    rows = []
    for (gamma, epsilon), task in runs.groupby(["gamma", "epsilon"]):
        scores = task.pivot(index="seed", columns="setting", values="score").dropna()  # the seeds that all have run
        best = {method: scores[own.setting.unique()].mean().idxmax() for method, own in task.groupby("method")}
        cells = [
            f"{with_interval(scores[best[method]])}<br>{best[method].partition(', ')[2]}".removesuffix("<br>")
            for method in ("dql", "tn", "pro", "fr")
        ]
        rival = scores[[best["dql"], best["tn"]]].mean().idxmax()
        rows.append([f"{gamma:g}, {epsilon:g}", *cells, with_interval(scores[best["fr"]] - scores[rival], True)])
    return markdown(["γ, ε", "DQL", "TN", "Pro", "FR", "FR's lead"], rows)

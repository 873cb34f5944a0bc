"""Prints the manual's tables for a study, from its stored results.

python tools/evidence.py docs/data/small-period   # pairs of runs.csv and curves.csv, from dqn_gym.py's runs
python tools/evidence.py docs/data/four-rooms     # a results.csv of four_rooms_fr.py
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

sys.path.insert(0, str(Path(__file__).parents[1]))
import four_rooms_fr as maze
from dqnpro.errors import BadInput
from dqnpro.report.agents import PERIOD
from dqnpro.report.methods import Method, counted, grouped, having, runs_of, tasks_of
from dqnpro.report.naming import methods_of
from dqnpro.report.runs import SYNC_DISTANCE, Run
from dqnpro.report.stats import difference, mean_and_margin
from dqnpro.report.stored import pair_of, read_pair
from dqnpro.report.typeset import decimals


def read_study(folder: Path) -> list[Method]:
    note = partial(print, "note:", file=sys.stderr)
    runs = [run for path in sorted(folder.rglob("runs.csv")) for run in read_pair(pair_of(path), note)]
    runs = [run for run in runs if run.tuning.is_scored]
    return having(methods_of(runs, pool_code=False, note=note), Run.has_result)


def sync_distance(run: Run) -> float:
    return run.curves[SYNC_DISTANCE].values.mean() if SYNC_DISTANCE in run.curves and not run.diverged else np.nan


def with_margin(seeds: np.ndarray, digits: int) -> str:
    mean, margin = mean_and_margin(seeds)
    return f"{mean:.{digits}f}" + (f" ± {margin:.{digits}f}" if np.isfinite(margin) else "")


def lead_over(baseline: np.ndarray, seeds: np.ndarray, digits: int) -> str:
    value, low, high = difference(seeds, baseline)
    return f"{value:+z.{digits}f}" + (f" ({low:+z.{digits}f} to {high:+z.{digits}f})" if np.isfinite(low) else "")


def tables(methods: list[Method]) -> str:
    """As in the report, a mean is "none" if one of its runs diverged and the score of random play is unknown."""
    digits = decimals(np.nanmax([0, *(abs(run.score) for run in runs_of(methods))]))
    agents = {method.without(PERIOD).name for method in methods}
    leads = {"DQN": agents - {"DQN"}, "FR": agents & {"FR with the pull"}}
    leads = {baseline: others for baseline, others in leads.items() if others}
    lines = []
    for task in tasks_of(methods):
        header = [task, "seeds", "final score", *(f"minus {name}'s" for name in leads), "distance between syncs"]
        lines += [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
        periods = grouped((x for x in methods if task in x.tasks), lambda method: method.runs[0].flags[PERIOD])
        for period, peers in sorted(periods.items()):
            scores = {method.without(PERIOD).name: method.by_task()[task] for method in peers}
            for method, (agent, seeds) in zip(peers, scores.items(), strict=True):
                runs = [run for run in method.runs if run.task == task]
                cells = [f"{agent}, T = {period}" if len(periods) > 1 else agent, counted(str(len(runs)), runs)]
                cells.append(with_margin(seeds, digits))
                for baseline, others in leads.items():
                    is_compared = agent in others and baseline in scores
                    cells.append(lead_over(scores[baseline], seeds, digits) if is_compared else "")
                cells.append(with_margin(np.array([sync_distance(run) for run in runs]), 2))
                cells = ["none" if cell in ("nan", "+nan") else cell for cell in cells]
                lines.append(f"| {' | '.join(cells)} |".replace("-", "−"))
        lines.append("")
    return "\n".join(lines)


def with_interval(seeds: pd.Series, sign: str = "") -> str:
    return "{:{s}z.2f} ({:{s}z.2f} to {:{s}z.2f})".format(*maze.estimate(seeds.to_numpy(), np.mean), s=sign)


def four_rooms_table(results: maze.Results) -> str:
    """The return of each method's best setting, and FR's lead over the better of DQL and TN, seed by seed."""
    runs = pd.DataFrame(
        run._asdict() | {"setting": maze.label(run), "score": score} for run, (score, _) in results.items()
    )
    lines = ["| γ, ε | DQL | TN | Pro | FR | FR's lead |", "|---|---|---|---|---|---|"]
    for (gamma, epsilon), task in runs.groupby(["gamma", "epsilon"]):
        scores = task.pivot(index="seed", columns="setting", values="score").dropna()  # the seeds that all have run
        best = {method: scores[rows.setting.unique()].mean().idxmax() for method, rows in task.groupby("method")}
        cells = [
            f"{with_interval(scores[best[method]])}<br>{best[method].partition(', ')[2]}".removesuffix("<br>")
            for method in ("dql", "tn", "pro", "fr")
        ]
        rival = scores[[best["dql"], best["tn"]]].mean().idxmax()
        lead = with_interval(scores[best["fr"]] - scores[rival], "+")
        lines.append(f"| {gamma:g}, {epsilon:g} | {' | '.join(cells)} | {lead} |".replace("-", "−"))
    return "\n".join(lines)


def study_tables(folder: Path) -> str:
    results = maze.read_results(folder / "results.csv") if (folder / "results.csv").exists() else {}
    if {run.method for run in results} == maze.NAMES.keys():
        return four_rooms_table(results)
    if methods := read_study(folder):
        return tables(methods)
    raise BadInput(f"{folder} has no results.csv with all four methods, and no runs.csv with results at any depth")


def main(folder: Path, /) -> None:
    try:
        print(study_tables(folder))
    except (BadInput, maze.BadInput) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

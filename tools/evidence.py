"""Prints the manual's tables for a study, from its stored results.

python tools/evidence.py docs/data/small-period   # pairs of runs.csv and curves.csv, from dqn_gym.py's runs
python tools/evidence.py docs/data/four-rooms     # a results.csv of four_rooms_fr.py
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

sys.path.insert(0, str(Path(__file__).parents[1]))
import four_rooms_fr as maze
from plot_results import difference, mean_and_margin


def read_study(folder: Path) -> pd.DataFrame:
    """The finished runs, each with its agent, its period and its mean distance between syncs."""
    runs, curves = (pd.concat(map(pd.read_csv, sorted(folder.rglob(name)))) for name in ("runs.csv", "curves.csv"))
    distance = curves[curves.metric == "charts/target_update_norm"].groupby("run").value.mean()
    runs = runs[runs.state == "finished"].join(distance.rename("distance"), on="run")
    return runs.assign(agent=runs.method.str.partition(" T=")[0], period=runs["config/target_network_frequency"])


def with_margin(seeds: pd.Series, digits: int) -> str:
    mean, margin = mean_and_margin(seeds.to_numpy())
    return f"{mean:.{digits}f}" + (f" ± {margin:.{digits}f}" if np.isfinite(margin) else "")


def lead_over(baseline: pd.Series, seeds: pd.Series, digits: int) -> str:
    value, low, high = difference(seeds.to_numpy(), baseline.to_numpy())
    return f"{value:+z.{digits}f}" + (f" ({low:+z.{digits}f} to {high:+z.{digits}f})" if np.isfinite(low) else "")


def tables(runs: pd.DataFrame) -> str:
    digits = 1 if runs.score.abs().max() < 100 else 0
    baselines = {"DQN": set(runs.agent) - {"DQN"}, "FR": set(runs.agent) & {"FR with the pull"}}
    leads = {f"minus {name}'s": (name, agents) for name, agents in baselines.items() if agents}
    lines = []
    for game, of_game in runs.groupby("game"):
        header = [game, "seeds", "final score", *leads, "distance between syncs"]
        lines += [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
        for (period, agent), seeds in of_game.groupby(["period", "agent"]):
            peers = of_game[of_game.period == period]
            cells = [f"{agent}, T = {period}" if runs.period.nunique() > 1 else agent, str(len(seeds))]
            cells.append(with_margin(seeds.score, digits))
            for name, agents in leads.values():
                cells.append(
                    lead_over(peers.score[peers.agent == name], seeds.score, digits) if agent in agents else ""
                )
            cells.append(with_margin(seeds.distance, 2))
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


def main(folder: Path, /) -> None:
    results = maze.read_results(folder / "results.csv") if (folder / "results.csv").exists() else {}
    if {run.method for run in results} == maze.NAMES.keys():
        print(four_rooms_table(results))
    elif any(folder.rglob("runs.csv")):
        print(tables(read_study(folder)))
    else:
        print(
            f"error: {folder} has no results.csv with all four methods, and no runs.csv at any depth", file=sys.stderr
        )
        sys.exit(2)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

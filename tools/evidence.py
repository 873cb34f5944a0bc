"""Prints the tables of docs/learning.md for a study of dqn_gym.py, from its pairs of runs.csv and curves.csv.

python tools/evidence.py docs/data/small-period
"""

import sys
from pathlib import Path

import pandas as pd
import tyro

sys.path.insert(0, str(Path(__file__).parents[1]))
from plot_results import difference, mean_and_margin


def read_study(folder: Path) -> pd.DataFrame:
    """The finished runs, each with its agent, its period and its mean distance between syncs."""
    runs, curves = (pd.concat(map(pd.read_csv, sorted(folder.rglob(name)))) for name in ("runs.csv", "curves.csv"))
    distance = curves[curves.metric == "charts/target_update_norm"].groupby("run").value.mean()
    runs = runs[runs.state == "finished"].join(distance.rename("distance"), on="run")
    return runs.assign(agent=runs.method.str.partition(" T=")[0], period=runs["config/target_network_frequency"])


def with_margin(seeds: pd.Series, digits: int) -> str:
    mean, margin = mean_and_margin(seeds.to_numpy())
    return f"{mean:.{digits}f} ± {margin:.{digits}f}"


def tables(runs: pd.DataFrame) -> str:
    lines = []
    for game, of_game in runs.groupby("game"):
        lines += [f"| {game} | seeds | final score | minus DQN's | distance between syncs |", "|---|---|---|---|---|"]
        for (period, agent), seeds in of_game.groupby(["period", "agent"]):
            dqn = of_game[(of_game.period == period) & (of_game.agent == "DQN")]
            value, low, high = difference(seeds.score.to_numpy(), dqn.score.to_numpy())
            lead = f"{value:+z.0f} ({low:+z.0f} to {high:+z.0f})"
            cells = [with_margin(seeds.score, 0), "" if agent == "DQN" else lead, with_margin(seeds.distance, 2)]
            lines.append(f"| {agent}, T = {period} | {len(seeds)} | {' | '.join(cells)} |".replace("-", "−"))
        lines.append("")
    return "\n".join(lines)


def main(folder: Path, /) -> None:
    if not any(folder.rglob("runs.csv")):
        print(f"error: there is no runs.csv under {folder}", file=sys.stderr)
        sys.exit(2)
    print(tables(read_study(folder)))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

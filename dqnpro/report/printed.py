"""What a report prints in the terminal."""

import math
from typing import Any

import pandas as pd

from dqnpro.report import typeset
from dqnpro.runs.references import HUMAN, MEANINGS
from dqnpro.terminal import print_table

HEADINGS = {"iqm": "IQM", "mean": "mean", "median": "median", "optimality_gap": "optimality gap", "atari5": "Atari-5"}


def with_interval(row: Any, name: str, decimals: int = 2) -> str:
    value, low, high = (getattr(row, name + end) for end in ("", "_low", "_high"))
    if math.isnan(value):
        return "none"
    return f"{value:z.{decimals}f}" + (f" [{low:z.{decimals}f}, {high:z.{decimals}f}]" if high >= low else "")


def run_count(row: Any) -> str:
    caveats = typeset.caveats(row)
    return f"{row.runs} ({', '.join(caveats)})" if caveats else str(row.runs)


def print_summary(summary: pd.DataFrame, scale: str, score_name: str) -> None:
    print(f"{scale[0].upper()}{scale[1:]} {score_name}: {MEANINGS[scale]}.")
    names = [name for name in HEADINGS if summary[name].notna().any()]
    decimals = 2 if summary.iqm.abs().max() >= 0.1 else 3
    rows = [
        [row.method, str(row.games), run_count(row), *(with_interval(row, name, decimals) for name in names)]
        for row in summary.itertuples()
    ]
    print_table(["method"], ["games", "runs", *(HEADINGS[name] for name in names)], rows)
    print()


def print_scores(scores: pd.DataFrame, score_name: str) -> None:
    print(typeset.title(score_name))
    grid = typeset.laid_out(scores, typeset.plain_cell, str)
    if scores.method.nunique() >= scores.game.nunique():
        grid = typeset.transposed(grid)
    print_table(grid[0][:1], grid[0][1:], grid[1:])
    print()


def print_chances(chances: pd.DataFrame) -> None:
    print("Probability that a run beats a run of the baseline on the same game.")
    rows = [[row.method, row.over, with_interval(row, "probability")] for row in chances.itertuples()]
    print_table(["method", "baseline"], ["probability"], rows)
    print()


def print_trials(trials: pd.DataFrame) -> None:
    cells = trials.drop(columns="search").map(lambda x: f"{x:.4g}" if isinstance(x, float) else str(x))
    print_table(["method"], cells.columns[1:], cells.replace("nan", "").to_numpy().tolist())
    print()


def print_report(tables: dict[str, pd.DataFrame], compared: list[tuple[str, str]], score_name: str) -> None:
    """The aggregates, the raw scores and the comparisons. A search that has no test runs yet shows its trials."""
    summary, scores, improvement = tables["summary"], tables["scores"], tables["improvement"]
    normalised = summary[summary.scale != ""]
    for scale, rows in normalised.groupby("scale", sort=False):
        print_summary(rows, scale, score_name)
    # Atari has up to 57 games, whose raw scores are easier to read in scores.md.
    if len(scores) and (scores.game.nunique() <= 5 or (summary.scale != HUMAN).any()):
        print_scores(scores, score_name)
    if compared:
        print_chances(improvement.set_index(["method", "over"]).loc[compared].reset_index())
    if scores.empty and len(tables["search"]):
        print_trials(tables["search"])
    if normalised.mean_low.notna().any() or (compared and improvement.probability_low.notna().any()):
        print("Brackets hold 90% confidence intervals.")
    for line in typeset.key_to_truncation(scores):
        print(line)

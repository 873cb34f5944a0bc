"""The tables that people read, made from those of results.py."""

import math
from typing import Any

import pandas as pd

from dqnpro.report.tables.results import bounded
from dqnpro.report.tables.typeset import Grid, Result, decimals, with_interval
from dqnpro.runs.references import DEFAULT_TIME_LIMIT, MEANINGS

HEADINGS = {"iqm": "IQM", "mean": "mean", "median": "median", "optimality_gap": "optimality gap", "atari5": "Atari-5"}


def caveats(row: Any, *first: str) -> str:
    """What a reader must know about the runs behind a row of a table, in brackets."""
    episodes = "1 episode" if row.hit_step_limit == 1 else f"{row.hit_step_limit} episodes"
    words = [*first, *(f"{getattr(row, state)} {state}" for state in ("diverged", "unfinished") if getattr(row, state))]
    words += [f"{episodes} truncated"] if row.hit_step_limit else []
    return f"({', '.join(words)})" if words else ""


def key_to_truncation(table: pd.DataFrame) -> list[str]:
    limit = f"the default limit of {DEFAULT_TIME_LIMIT:,} steps"
    return [f"Truncated episodes reached {limit}."] if table.hit_step_limit.any() else []


def scores_grid(scores: pd.DataFrame, score_name: str, is_narrow: bool = False) -> Grid:
    """A row for each game and a column for each method. A narrow table gives a shared number of seeds only once."""
    is_shared = is_narrow and scores.runs.nunique() == 1
    cells: dict[tuple[str, str], str | Result] = {}
    for row in scores.itertuples():
        value = " ± ".join(f"{x:.{decimals(row.score, row.sd)}f}" for x in (row.score, row.sd) if not math.isnan(x))
        remark = caveats(row) if is_shared or pd.isna(row.runs) else caveats(row, f"n={row.runs}")
        cells[row.game, row.method] = Result(value, remark=remark)
    methods = list(scores.method.unique())
    rows = [[game, *(cells.get((game, method), "") for method in methods)] for game in sorted(set(scores.game))]
    spread = "s.d." if is_narrow else "standard deviation"
    title = f"Raw {score_name}: mean ± {spread} over {scores.runs.max() if is_shared else 'n'} seeds."
    return Grid(title, [["game", *methods], *rows], key_to_truncation(scores))


def aggregates_grid(summary: pd.DataFrame, scale: str, score_name: str) -> Grid:
    names = [name for name in HEADINGS if summary[name].notna().any()]
    digits = 2 if summary.iqm.abs().max() >= 0.1 else 3
    rows: list[list[str | Result]] = [["method", "games", "runs", *(HEADINGS[name] for name in names)]]
    for _, row in summary.iterrows():
        estimates = [with_interval(row[bounded(name)], digits) for name in names]
        rows.append([row.method, str(row.games), Result(str(row.runs), remark=caveats(row)), *estimates])
    return Grid(f"{scale[0].upper()}{scale[1:]} {score_name}: {MEANINGS[scale]}.", rows)


def chances_grid(chances: pd.DataFrame) -> Grid:
    rows = [[method, over, with_interval(estimate)] for method, over, *estimate, _ in chances.itertuples(index=False)]
    title = "Probability that a run beats a run of the baseline on the same game."
    return Grid(title, [["method", "baseline", "probability"], *rows], name_columns=2)


def trials_grid(trials: pd.DataFrame) -> Grid:
    cells = trials.drop(columns="search").map(lambda x: f"{x:.4g}" if isinstance(x, float) else str(x))
    return Grid("The trials so far.", [list(cells.columns), *cells.replace("nan", "").to_numpy().tolist()])

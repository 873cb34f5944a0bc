"""The tables that people read, made from those of results.py."""

import math
from typing import Any

import pandas as pd

from dqnpro.report.methods.baselines import comparisons
from dqnpro.report.methods.method import Method, covering, games_in
from dqnpro.report.tables.results import bounded, chance, iqm
from dqnpro.report.tables.typeset import Grid, Result, best_of, decimals, with_best, with_interval
from dqnpro.runs.references import DEFAULT_TIME_LIMIT, MEANINGS
from dqnpro.runs.run import grouped

HEADINGS = {"iqm": "IQM", "mean": "mean", "median": "median", "optimality_gap": "optimality gap", "atari5": "Atari-5"}
BRACKETS = "Brackets hold 90% confidence intervals."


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
    for rivals in grouped(scores.itertuples(), lambda row: (row.game, row.protocol)).values():
        best = best_of([row.score for row in rivals])
        for row in rivals:
            numbers = [f"{x:.{decimals(row.score, row.sd)}f}" for x in (row.score, row.sd) if not math.isnan(x)]
            remark = caveats(row) if is_shared or pd.isna(row.runs) else caveats(row, f"n={row.runs}")
            cells[row.game, row.method] = Result(" ± ".join(numbers), "", remark, row.score == best)
    methods = list(scores.method.unique())
    rows = [[game, *(cells.get((game, method), "") for method in methods)] for game in sorted(set(scores.game))]
    spread = "s.d." if is_narrow else "standard deviation"
    title = f"Raw {score_name}: mean ± {spread} over {scores.runs.max() if is_shared else 'n'} seeds."
    return Grid(title, [["game", *methods], *rows], key_to_truncation(scores))


def aggregates_grid(summary: pd.DataFrame, scale: str, score_name: str) -> Grid:
    names = [name for name in HEADINGS if summary[name].notna().any()] if summary.games.max() > 1 else ["iqm"]
    digits = 2 if summary.iqm.abs().max() >= 0.1 else 3
    rows: list[list[str | Result]] = [["method", "games", "runs", *(HEADINGS[name] for name in names)]]
    for _, row in summary.iterrows():
        estimates = [with_interval(row[bounded(name)], digits) for name in names]
        rows.append([row.method, str(row.games), Result(str(row.runs), remark=caveats(row)), *estimates])
    return Grid(f"{scale[0].upper()}{scale[1:]} {score_name}: {MEANINGS[scale]}.", rows)


def main_grid(methods: list[Method], score_name: str) -> Grid:
    """The IQM, and a column for each baseline. The methods have results, one protocol, and one scale or none."""
    scale = methods[0].runs[0].scale
    columns = {"IQM": with_best({method.name: iqm(method) for method in methods})} if scale else {}
    compared = comparisons([method for method in methods if not method.is_published])
    for title, pairs in grouped(compared, lambda pair: pair[1].title).items():
        # Where each method meets its own variant of a baseline, such as DQN at its own T, the variants share a column.
        is_matched = len({method.name for method, _ in pairs}) == len(pairs) and len({x.name for _, x in pairs}) > 1
        for name, own in ({f"its {title}": pairs} if is_matched else grouped(pairs, lambda x: x[1].name)).items():
            columns[f"P(> {name})"] = with_best({method.name: chance(method, over) for method, over in own})
    names = {method.name: shown.counted_name for method, shown in zip(methods, covering(methods), strict=True)}
    rows = [[shown, *(column.get(name, "") for column in columns.values())] for name, shown in names.items()]
    title = f"{scale or 'raw'} {score_name} on {games_in(methods)}."
    return Grid(title[0].upper() + title[1:], [["method", *columns], *rows], [BRACKETS])


def ablation_grid(cells: pd.DataFrame) -> Grid:
    name, measure = cells.iloc[0][["method", "measure"]]
    estimates = {x: (x.score, x.score_low, x.score_high) for x in cells.itertuples()}
    results = with_best(estimates, decimals(cells.score.abs().max()))
    texts = {(x.row, x.column): result._replace(remark=caveats(x)) for x, result in results.items()}
    columns = max((list(own.column) for _, own in cells.groupby("row")), key=len)  # a full row has them in order
    columns = list(dict.fromkeys([*columns, *cells.column]))
    rows = [[row, *(texts.get((row, column), "") for column in columns)] for row in cells.row.unique()]
    return Grid(f"{measure[0].upper()}{measure[1:]}.", [[name, *columns], *rows], [BRACKETS])


def chances_grid(chances: pd.DataFrame) -> Grid:
    rows = [[method, over, with_interval(estimate)] for method, over, *estimate, _ in chances.itertuples(index=False)]
    title = "Probability that a run beats a run of the baseline on the same game."
    return Grid(title, [["method", "baseline", "probability"], *rows], name_columns=2)


def trials_grid(trials: pd.DataFrame) -> Grid:
    cells = trials.drop(columns="search").map(lambda x: f"{x:.4g}" if isinstance(x, float) else str(x))
    return Grid("The trials so far.", [list(cells.columns), *cells.replace("nan", "").to_numpy().tolist()])

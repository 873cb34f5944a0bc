"""The figures of a search."""

import re
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from dqnpro.report.figures.layout import Drawings, Look, Panels, looks, numbered, pages, text_size
from dqnpro.report.search import Trial
from dqnpro.runs.algorithms import BLACK, SYMBOLS
from dqnpro.runs.run import grouped


def draw_trials(trials: list[Trial], flag: str, columns: int, width: float | None) -> Figure:
    """A panel for each search, with a point for each trial. Other flags vary too, so no line joins the points."""
    panels = Panels(sorted({trial.tuning.search for trial in trials}), width, columns)
    ring: Look = {"marker": "o", "ms": 11 * text_size(), "mfc": "none", "linestyle": ""}
    lines = grouped(trials, lambda trial: trial.method)
    for (name, own), look in zip(lines.items(), looks([x[0].runs[0].algorithm for x in lines.values()]), strict=True):
        for search, here in grouped(own, lambda trial: trial.tuning.search).items():
            axes = panels.axes[search]
            x, y = [trial.values[flag] for trial in here], [trial.score for trial in here]
            panels.legend[name] = axes.plot(x, y, look["marker"], color=look["color"], ms=5 * text_size())[0]
            for chosen in (trial for trial in here if trial.tuning.role == "chosen"):
                axes.plot(chosen.values[flag], chosen.score, color=look["color"], **ring)
            if diverged := [trial.values[flag] for trial in here if trial.state == "diverged"]:
                panels.mark_divergence(search, diverged, look["color"])
    if any(trial.tuning.role == "chosen" for trial in trials):
        panels.legend["chosen"] = Line2D([], [], color=BLACK, **ring)
    for search, here in grouped(trials, lambda trial: trial.tuning.search).items():
        axes, games = panels.axes[search], sorted({run.game for trial in here for run in trial.runs})
        title = games[0] if len(games) == 1 else f"{len(games)} games, each from the worst trial (0) to the best (1)"
        panels.set_title(search, title if len(panels.axes) == 1 else f"{Path(search).name}: {title}")
        axes.margins(0.08)
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:g}")
    return panels.finish(SYMBOLS.get(flag, flag), "score on the tuning seeds")


def trial_drawings(trials: list[Trial], width: float | None) -> Drawings:
    ended = [trial for trial in trials if trial.state != "unfinished"]
    for flag in sorted({flag for trial in ended for flag in trial.values}):
        searched = [trial for trial in ended if flag in trial.values]
        names, searches = list(dict.fromkeys(x.method for x in searched)), sorted({x.tuning.search for x in searched})
        draws = []
        for page in pages(names, searches, width):
            if some := [x for x in searched if x.method in page.names and x.tuning.search in page.titles]:
                draws.append(partial(draw_trials, some, flag, page.columns))
        yield from numbered("search_" + re.sub(r"\W", "_", flag), draws)

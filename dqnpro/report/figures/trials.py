"""The figures of a search."""

from functools import partial

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from dqnpro.report.figures.layout import BLACK, Drawings, Look, Page, Panels, numbered, pages, text_size
from dqnpro.report.methods.method import Method
from dqnpro.report.methods.search import Trial
from dqnpro.runs.algorithms import SYMBOLS
from dqnpro.runs.run import grouped


def draw_trials(page: Page, by_title: dict[str, list[Trial]], flag: str, width: float | None) -> Figure:
    """A panel for each search, with a point for each trial. Other flags vary too, so no line joins the points."""
    panels = Panels(page.titles, width, page.columns)
    ring: Look = {"marker": "o", "ms": 11 * text_size(), "mfc": "none", "linestyle": ""}
    for title, axes in panels.axes.items():
        for name, _, look in page.with_looks():
            own = [trial for trial in by_title[title] if trial.method == name]
            x, y = [trial.values[flag] for trial in own], [trial.score for trial in own]
            panels.legend[name] = axes.plot(x, y, look["marker"], color=look["color"], ms=5 * text_size())[0]
            for chosen in (trial for trial in own if trial.tuning.role == "chosen"):
                axes.plot(chosen.values[flag], chosen.score, color=look["color"], **ring)
            if diverged := [trial.values[flag] for trial in own if trial.state == "diverged"]:
                panels.mark_divergence(title, diverged, look["color"])
        axes.margins(0.08)
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter("{x:g}")
    if any(trial.tuning.role == "chosen" for title in page.titles for trial in by_title[title]):
        panels.legend["chosen"] = Line2D([], [], color=BLACK, **ring)
    return panels.finish(SYMBOLS.get(flag, flag), "score on the tuning seeds")


def title_of(trial: Trial, with_folder: bool) -> str:
    games = trial.games
    title = games[0] if len(games) == 1 else f"{len(games)} games, each from the worst trial (0) to the best (1)"
    return f"{trial.tuning.search}: {title}" if with_folder else title


def trial_drawings(trials: list[Trial], width: float | None) -> Drawings:
    ended = [trial for trial in trials if trial.state != "unfinished"]
    several = len({trial.tuning.search for trial in ended}) > 1
    for flag in sorted({flag for trial in ended for flag in trial.values}):
        searched = [trial for trial in ended if flag in trial.values]
        by_title = grouped(searched, partial(title_of, with_folder=several))
        lines = {x.method: Method(x.runs, x.runs[0].algorithm, {}, "", x.method, shown={}) for x in searched}
        parts = pages(lines, list(by_title), width)
        yield from numbered(f"search_{flag}", (partial(draw_trials, page, by_title, flag) for page in parts))

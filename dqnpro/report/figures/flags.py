"""Figures of a final value against any flag that varies."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np
from matplotlib.figure import Figure

from dqnpro.report import intervals
from dqnpro.report.figures.layout import GREY, Draw, Drawings, Look, Page, Panels, each_scale, numbered, pages
from dqnpro.report.methods.method import Method, by_task, games_in, having, runs_of, varied_flags, with_results
from dqnpro.runs.algorithms import PERIOD, describe
from dqnpro.runs.references import HUMAN
from dqnpro.runs.run import Run, grouped

Measure = Callable[[Run], float]
FINAL_Q: Measure = attrgetter("final_q")
PANEL_FLAGS = ("gamma", "end_e")  # as in the FR paper, their values get panels of their own, and not lines


def tick_label(value: float) -> str:
    """Thousands are shortened, so that four periods fit under a narrow panel."""
    return f"{value / 1000:.6g}k" if 1000 <= value < math.inf else f"{value:.6g}".replace("inf", "∞")


def values_of(runs: list[Run], flag: str) -> set[float]:
    """The flag's numeric values, if it is a setting of any of these runs. DQN has no c, though its script may."""
    values = {run.value_of(flag) for run in runs} if any(flag in run.settings for run in runs) else set()
    return {value for value in values if type(value) in (int, float)}


def plot_line(panels: Panels, title: str, name: str, points: dict[float, list[Run]], of: Measure, look: Look) -> None:
    """At each x, the mean over games of the means over seeds. Scores on one game get an interval."""
    means, margins = np.full((2, len(points)), math.nan)
    for i, runs in enumerate(points.values()):
        if games := [intervals.mean_and_margin(seeds) for seeds in by_task(runs, of).values()]:
            means[i] = np.mean([mean for mean, _ in games])
            margins[i] = games[0][1] if len(games) == 1 and of is not FINAL_Q else math.nan
    panels.plot(title, name, list(points), means, **look)
    if np.isfinite(margins).any():
        panels.bars(title, list(points), [means - margins, means + margins], look["color"])
    if hit := [x for x, runs in points.items() if any(run.diverged for run in runs)]:
        panels.mark_divergence(title, hit, look["color"])


def scale_for_q(panels: Panels, title: str, run: Run) -> None:
    axes, gamma = panels.axes[title], run.settings.get("gamma", 1)
    axes.set_yscale("symlog", linthresh=1)  # a log axis that can show the negative values of games such as Pong
    axes.update_datalim([(0, 0)])  # or the axis may have only one labelled tick
    axes.autoscale(axis="y")  # its margins were those of the linear axis
    if "sticky_actions" in run.settings and gamma < 1:  # Atari's rewards are clipped, which bounds Q
        panels.legend["1/(1 − γ)"] = axes.axhline(1 / (1 - gamma), color=GREY, linewidth=2.5, alpha=0.5)


def draw_against(
    page: Page, titles: dict[Run, str], flag: str, ticks: list[float], of: Measure, ylabel: str, width: float | None
) -> Figure:
    """`titles` gives each run's panel. A method that lacks the flag, or has only one value of it, is a level line."""
    are_means = len({(title, run.task) for run, title in titles.items()}) > len(set(titles.values()))
    panels = Panels(page.titles, width, page.columns, sharey=are_means)
    for k, (name, line, look) in enumerate(page.with_looks()):
        places = np.arange(len(ticks)) + 0.2 * ((k + 0.5) / len(page.lines) - 0.5)  # so that no bar hides another
        is_level = len(values_of(line.runs, flag)) < 2
        look |= {"marker": ""} if is_level else {}
        on_page = [run for run in line.runs if titles[run] in panels.axes]
        for title, runs in grouped(on_page, lambda run: titles[run]).items():
            at = grouped(runs, lambda run: run.value_of(flag))
            points = {place: at[tick] for place, tick in zip(places, ticks, strict=True) if tick in at}
            plot_line(panels, title, name, dict.fromkeys(places[[0, -1]], runs) if is_level else points, of, look)
    for title, axes in panels.axes.items():
        axes.set(xticks=range(len(ticks)), xticklabels=map(tick_label, ticks), xlim=(-0.2, len(ticks) - 0.8))
        if of is FINAL_Q:
            scale_for_q(panels, title, next(run for run in titles if titles[run] == title))
    has_bars = any(axes.collections for axes in panels.axes.values())
    caption = " (mean and 90% interval over seeds)" if has_bars else ""
    return panels.finish(page.methods[0].symbols.get(flag, flag) + caption, ylabel)


def against(
    methods: list[Method], flag: str, of: Measure, ylabel: str, by_game: bool, width: float | None
) -> Iterator[Draw]:
    """A panel for each (γ, ε) but for the flag itself, and also for each game if `by_game`."""
    joined = grouped((method.without(flag, *PANEL_FLAGS) for method in methods), lambda method: method.name).values()
    lines = [replace(own[0], runs=[run for method in own for run in method.all_runs], unscored=()) for own in joined]
    runs = runs_of(lines)
    ticks = sorted({x for line in lines if len(values_of(line.runs, flag)) > 1 for x in values_of(line.runs, flag)})
    apart = [other for other in PANEL_FLAGS if other != flag and len(values_of(runs, other)) > 1]
    conditions = {run: describe({other: run.value_of(other) for other in apart}) for run in runs}
    mean = "" if apart else f"Mean over {games_in(methods)}"
    titles = {run: ", ".join(filter(None, [run.task if by_game else mean, conditions[run]])) for run in runs}
    columns = len(set(conditions.values())) if by_game else len(values_of(runs, "end_e"))
    named = {line.counted_name: line for line in lines}
    for page in pages(named, sorted(set(titles.values())), width, columns if apart else 0) if ticks else ():
        yield partial(draw_against, page, titles, flag, ticks, of, ylabel)


def period_drawings(methods: list[Method], score_name: str, width: float | None) -> Drawings:
    """The FR paper's figures. Its scale of scores depends on the other methods, so it is only for Atari."""
    games = grouped((run for run in runs_of(methods) if run.scale == HUMAN), lambda run: run.task)
    best = {game: max(run.score - run.random for run in runs) for game, runs in games.items()}
    if some := having(methods, lambda run: best.get(run.task, 0) > 0):
        ylabel = f"{score_name} (0: random, 1: best run)"
        draws = against(some, PERIOD, lambda run: (run.score - run.random) / best[run.task], ylabel, False, width)
        yield from numbered("score_against_period", draws)
    if any(math.isfinite(run.final_q) for run in runs_of(methods)):
        yield from numbered("q_against_period", against(methods, PERIOD, FINAL_Q, "final mean Q", False, width))
        yield from numbered("q_against_period_by_game", against(methods, PERIOD, FINAL_Q, "final mean Q", True, width))


def flag_drawings(methods: list[Method], score_name: str, width: float | None) -> Drawings:
    methods = with_results(methods)
    for flag in varied_flags(methods):
        name, by_game = ("period", "_by_game") if flag == PERIOD else (flag, "")
        raw = against(methods, flag, attrgetter("score"), f"raw {score_name}", True, width)
        yield from numbered(f"score_against_{name}{by_game}", raw)
        for suffix, scale, some in each_scale(methods):
            if flag == PERIOD or any(len(method.tasks) > 1 for method in some):
                means = against(some, flag, attrgetter("normalised"), f"mean {scale} {score_name}", False, width)
                yield from numbered(f"normalised_against_{name}{suffix}", means)
        if flag == PERIOD:
            yield from period_drawings(methods, score_name, width)

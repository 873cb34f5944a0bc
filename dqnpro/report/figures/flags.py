"""Figures of a final value against a flag."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dqnpro.report import stats
from dqnpro.report.agents import PERIOD, SYMBOLS
from dqnpro.report.figures.layout import GREY, Drawings, Look, Panels, looks
from dqnpro.report.methods import Method, counted, grouped, having, runs_of
from dqnpro.report.runs import ENDED, Run

Measure = tuple[str, Callable[[Run], float]]  # with its label
SCORE: Measure = "final score", attrgetter("score")
Q: Measure = "final mean Q", attrgetter("final_q")


def condition(method: Method) -> tuple[float, float]:
    return method.settings.get("gamma", math.nan), method.settings.get("end_e", math.nan)


def value_of(method: Method, flag: str) -> float | None:
    value = method.settings.get(flag)
    applies = flag != PERIOD or method.agent.base != "polyak"  # Polyak's T is no period of a lag
    return value if isinstance(value, int | float) and applies else None


def share_of(best: dict[str, float], run: Run) -> float:
    return (run.score - run.random) / best[run.task]


def plot_line(panels: Panels, title: str, name: str, points: dict[float, Method], measure: Measure, look: Look) -> bool:
    """At each x, the mean over games of the means over seeds. Says whether there are intervals, which need one game."""
    x, means, margins = sorted(points), list[Any](), list[Any]()
    for method in map(points.__getitem__, x):
        games = [stats.mean_and_margin(seeds) for seeds in method.by_task(measure[1]).values()]
        means.append(np.mean([mean for mean, _ in games] or math.nan))
        margins.append(games[0][1] if len(games) == 1 and measure[0] != Q[0] else math.nan)
    panels.plot(title, name, x, means, **look)
    if has_intervals := bool(np.isfinite(margins).any()):
        panels.bars(title, x, [np.subtract(means, margins), np.add(means, margins)], look["color"])
    if hit := [place for place in x if any(run.diverged for run in points[place].runs)]:
        panels.mark_divergence(title, hit, look["color"])
    return has_intervals


def draw_against(methods: list[Method], flag: str, measure: Measure, per_game: bool, width: float | None) -> Figure:
    """A measure against a flag, with a panel for each (γ, ε). An agent without the flag is a level line."""
    ticks = sorted({value for method in methods if (value := value_of(method, flag)) is not None})
    conditions = set(map(condition, methods))
    contents: dict[str, list[Method]] = {}
    for method in methods:
        where = "γ={:g}, ε={:g}".format(*condition(method))
        for game, runs in grouped(method.runs, lambda run: run.task if per_game else "").items():
            title = f"{game}, {where}" if game and len(conditions) > 1 else game or where
            contents.setdefault(title, []).append(replace(method.without(flag, "gamma", "end_e"), runs=runs))
    columns = len(conditions) if per_game else len({epsilon for _, epsilon in conditions})
    panels = Panels(sorted(contents), width, columns if len(conditions) > 1 else 0, sharey=not per_game)

    lines = grouped((method.without(flag, "gamma", "end_e") for method in methods), lambda method: method.name)
    caption = ""
    for k, (line, look) in enumerate(zip(lines, looks([own[0].agent for own in lines.values()]), strict=True)):
        name = counted(line, runs_of(lines[line]))
        shift = 0.2 * ((k + 0.5) / len(lines) - 0.5)  # so that the lines' bars do not hide one another
        for title, here in contents.items():
            values = {method: value_of(method, flag) for method in here if method.name == line}
            points = {ticks.index(value) + shift: method for method, value in values.items() if value is not None}
            if points and plot_line(panels, title, name, points, measure, look):
                caption = " (mean and 90% interval over seeds)"
            for level in (method for method, value in values.items() if value is None):
                plot_line(
                    panels, title, name, {shift: level, len(ticks) - 1 + shift: level}, measure, look | {"marker": ""}
                )

    for title, (method, *_) in contents.items():
        axes, (gamma, _) = panels.axes[title], condition(method)
        axes.set_xticks(
            range(len(ticks)), ["∞" if x == math.inf else f"{x:.3g}" if x < 100 else f"{x:g}" for x in ticks]
        )
        axes.set_xlim(-0.2, len(ticks) - 0.8)
        if measure[0] == Q[0]:
            axes.set_yscale("symlog", linthresh=1)  # a log axis that can show the negative values of games such as Pong
            axes.autoscale(axis="y")  # its margins were those of the linear axis
            if "sticky_actions" in method.settings and gamma < 1:  # Atari's rewards are clipped, which bounds Q
                panels.legend["1/(1 − γ)"] = axes.axhline(1 / (1 - gamma), color=GREY, linewidth=2.5, alpha=0.5)
    return panels.finish(SYMBOLS.get(flag, flag) + caption, measure[0])


def varies(methods: list[Method], flag: str) -> bool:
    lines = grouped(methods, lambda method: method.without(flag).name).values()
    return any(len({value_of(method, flag) for method in line} - {None}) > 1 for line in lines)


def flag_drawings(methods: list[Method]) -> Drawings:
    methods = having(methods, lambda run: run.state in ENDED)
    pro = {method.agent.baseline: method for method in methods if method.agent.pull}
    as_pro = [  # an agent without the pull is its Pro agent at c = ∞
        replace(
            x, agent=pro[x.agent].agent, title=pro[x.agent].title, renamed="", settings=x.settings | {"c": math.inf}
        )
        if x.agent in pro
        else x
        for x in methods
    ]
    for flag, some in (("c", as_pro), ("kappa", methods)):
        if len({value_of(method, flag) for method in some} - {None, math.inf}) > 1 and varies(some, flag):
            yield f"score_against_{flag}", partial(draw_against, some, flag, SCORE, True)
    if varies(methods, PERIOD):
        games = grouped(runs_of(having(methods, Run.is_normalised)), lambda run: run.task)
        best = {game: max(run.score - run.random for run in runs) for game, runs in games.items()}
        if scalable := having(methods, lambda run: best.get(run.task, 0) > 0):
            scaled = "final score (0: random, 1: best run)", partial(share_of, best)
            yield "score_against_period", partial(draw_against, scalable, PERIOD, scaled, False)
        yield "q_against_period", partial(draw_against, methods, PERIOD, Q, False)
        yield "score_against_period_by_game", partial(draw_against, methods, PERIOD, SCORE, True)
        yield "q_against_period_by_game", partial(draw_against, methods, PERIOD, Q, True)

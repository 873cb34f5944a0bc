"""Figures of a final value against a flag."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dqnpro.report import intervals
from dqnpro.report.figures.layout import (
    GREY,
    Draw,
    Drawings,
    Look,
    Page,
    Panels,
    numbered,
    pages,
    scale_suffix,
    with_looks,
)
from dqnpro.report.methods import Method, by_scale, counted, having, on_scale, runs_of, with_results
from dqnpro.runs.algorithms import PERIOD, SYMBOLS
from dqnpro.runs.references import HUMAN
from dqnpro.runs.run import Run, grouped


class Measure(NamedTuple):
    label: str
    of: Callable[[Run], float]


Q = Measure("final mean Q", attrgetter("final_q"))


def condition(method: Method) -> tuple[float, float]:
    return method.settings.get("gamma", math.nan), method.settings.get("end_e", math.nan)


def value_of(method: Method, flag: str) -> float | None:
    value = method.settings.get(flag)
    applies = flag != PERIOD or method.algorithm.base != "polyak"  # Polyak's lag is set by τ, and not by T
    return value if isinstance(value, int | float) and applies else None


def share_of(best: dict[str, float], run: Run) -> float:
    return (run.score - run.random) / best[run.task]


def plot_line(panels: Panels, title: str, name: str, points: dict[float, Method], measure: Measure, look: Look) -> None:
    """At each x, the mean over games of the means over seeds. Scores on one game get an interval."""
    x = sorted(points)
    means, margins = np.full((2, len(x)), math.nan)
    for i, place in enumerate(x):
        if games := [intervals.mean_and_margin(seeds) for seeds in points[place].by_task(measure.of).values()]:
            means[i] = np.mean([mean for mean, _ in games])
            margins[i] = games[0][1] if len(games) == 1 and measure.label != Q.label else math.nan
    panels.plot(title, name, x, means, **look)
    if np.isfinite(margins).any():
        panels.bars(title, x, [means - margins, means + margins], look["color"])
    if hit := [place for place in x if any(run.diverged for run in points[place].runs)]:
        panels.mark_divergence(title, hit, look["color"])


def scale_for_q(panels: Panels, title: str, method: Method) -> None:
    axes, (gamma, _) = panels.axes[title], condition(method)
    axes.set_yscale("symlog", linthresh=1)  # a log axis that can show the negative values of games such as Pong
    axes.update_datalim([(0, 0)])  # or the axis may have only one labelled tick
    axes.autoscale(axis="y")  # its margins were those of the linear axis
    if "sticky_actions" in method.settings and gamma < 1:  # Atari's rewards are clipped, which bounds Q
        panels.legend["1/(1 − γ)"] = axes.axhline(1 / (1 - gamma), color=GREY, linewidth=2.5, alpha=0.5)


def tick_label(value: float) -> str:
    """Thousands are shortened, so that four periods fit under a narrow panel."""
    if value == math.inf:
        return "∞"
    return f"{value / 1000:.6g}k" if value >= 1000 else f"{value:.3g}"


def by_panel(methods: list[Method], per_game: bool) -> dict[str, list[Method]]:
    """The methods under the title of each panel: one for each (γ, ε), and also for each game if `per_game`."""
    several_conditions = len(set(map(condition, methods))) > 1
    contents: dict[str, list[Method]] = {}
    for method in methods:
        where = "γ={:g}, ε={:g}".format(*condition(method))
        for game, runs in grouped(method.runs, lambda run: run.task if per_game else "").items():
            title = f"{game}, {where}" if game and several_conditions else game or where
            contents.setdefault(title, []).append(replace(method, runs=runs))
    return contents


def line_label(methods: list[Method]) -> str:
    return counted(methods[0].name, [run for method in methods for run in method.all_runs])


def against(methods: list[Method], flag: str, measure: Measure, per_game: bool, width: float | None) -> Iterator[Draw]:
    methods = [method.without(flag, "gamma", "end_e") for method in methods]  # so each has the name of its line
    conditions = set(map(condition, methods))
    columns = len(conditions) if per_game else len({epsilon for _, epsilon in conditions})
    labels = [line_label(line) for line in grouped(methods, lambda method: method.name).values()]
    for page in pages(labels, sorted(by_panel(methods, per_game)), width, columns if len(conditions) > 1 else 0):
        yield partial(draw_against, methods, flag, measure, per_game, page)


def draw_against(
    methods: list[Method], flag: str, measure: Measure, per_game: bool, page: Page, width: float | None
) -> Figure:
    """A measure against a flag. An algorithm that does not have the flag is a level line."""
    ticks = sorted({value for method in methods if (value := value_of(method, flag)) is not None})
    contents = {title: here for title, here in by_panel(methods, per_game).items() if title in page.titles}
    panels = Panels(page.titles, width, page.columns, sharey=not per_game)

    lines = {name: own for name, own in grouped(methods, lambda x: x.name).items() if line_label(own) in page.names}
    for k, (line, look) in enumerate(with_looks([own[0] for own in lines.values()])):
        name = line_label(lines[line.name])
        places = np.arange(len(ticks)) + 0.2 * ((k + 0.5) / len(lines) - 0.5)  # so that bars do not hide one another
        for title, here in contents.items():
            values = {method: value_of(method, flag) for method in here if method.name == line.name}
            if points := {places[ticks.index(x)]: method for method, x in values.items() if x is not None}:
                plot_line(panels, title, name, points, measure, look)
            for level in (method for method, x in values.items() if x is None):
                plot_line(panels, title, name, {places[0]: level, places[-1]: level}, measure, look | {"marker": ""})

    for title, axes in panels.axes.items():
        axes.set(xticks=range(len(ticks)), xticklabels=map(tick_label, ticks), xlim=(-0.2, len(ticks) - 0.8))
        if measure.label == Q.label:
            scale_for_q(panels, title, contents[title][0])
    has_bars = any(axes.collections for axes in panels.axes.values())
    caption = " (mean and 90% interval over seeds)" if has_bars else ""
    return panels.finish(SYMBOLS.get(flag, flag) + caption, measure.label)


def as_pro(method: Method, methods: list[Method]) -> Method:
    """Treats DQN as DQNPro at c = ∞, if DQNPro is among the methods, and likewise the other Pro algorithms."""
    for pro in methods:
        if pro.algorithm.pull and pro.algorithm.baseline == method.algorithm:
            settings = method.settings | {"c": math.inf}
            return replace(method, algorithm=pro.algorithm, title=pro.title, renamed="", settings=settings)
    return method


def varies(methods: list[Method], flag: str) -> bool:
    lines = grouped(methods, lambda method: method.without(flag).name).values()
    return any(len({value_of(method, flag) for method in line} - {None}) > 1 for line in lines)


def period_drawings(methods: list[Method], score_name: str, width: float | None) -> Drawings:
    """The figures that average over games."""
    for scale, some in (scales := by_scale(methods)).items():
        normalised = Measure(f"mean {scale} {score_name}", attrgetter("normalised"))
        name = "normalised_against_period" + scale_suffix(scale, scales)
        yield from numbered(name, against(some, PERIOD, normalised, False, width))
    # The FR paper's own figure. It is the only one whose scale depends on the other methods, so it is only for Atari.
    games = grouped(runs_of(on_scale(methods, HUMAN)), lambda run: run.task)
    best = {game: max(run.score - run.random for run in runs) for game, runs in games.items()}
    if scalable := having(methods, lambda run: best.get(run.task, 0) > 0):
        scaled = Measure(f"{score_name} (0: random, 1: best run)", partial(share_of, best))
        yield from numbered("score_against_period", against(scalable, PERIOD, scaled, False, width))


def flag_drawings(methods: list[Method], score_name: str, width: float | None) -> Drawings:
    methods, raw = with_results(methods), Measure(f"raw {score_name}", attrgetter("score"))
    for flag, some in (("c", [as_pro(method, methods) for method in methods]), ("kappa", methods)):
        if len({value_of(method, flag) for method in some} - {None, math.inf}) > 1 and varies(some, flag):
            yield from numbered(f"score_against_{flag}", against(some, flag, raw, True, width))
    if varies(methods, PERIOD):
        yield from period_drawings(methods, score_name, width)
        yield from numbered("score_against_period_by_game", against(methods, PERIOD, raw, True, width))
        if any(math.isfinite(run.final_q) for run in runs_of(methods)):
            yield from numbered("q_against_period", against(methods, PERIOD, Q, False, width))
            yield from numbered("q_against_period_by_game", against(methods, PERIOD, Q, True, width))

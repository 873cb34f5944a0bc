"""Figures of final scores."""

import itertools
import math
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dqnpro.report import stats, tables
from dqnpro.report.algorithms import BLUE, RED, SKY
from dqnpro.report.figures.curves import bootstrap_caption, covering, games_in
from dqnpro.report.figures.layout import GREY, Drawings, Panels, text_size, text_width, with_looks, wrapped
from dqnpro.report.methods import Method, comparisons, counted, having, runs_of
from dqnpro.report.runs import Run

SEVERAL_SEEDS = "with 90% intervals where every game has several seeds"


def draw_intervals(panels: dict[str, pd.DataFrame], xlabel: str, level: float | None, width: float | None) -> Figure:
    """A panel for each table, whose rows are indexed by name and whose columns are a value, its low and its high."""
    names = list(dict.fromkeys(name for table in panels.values() for name in table.index))
    name_room = min(max(map(text_width, names)), 0.4 * width if width else math.inf)
    labels = [wrapped(name, name_room) for name in names]
    rows = math.ceil(len(panels) / (max(1, int((width - name_room) / 0.9)) if width else 4))
    columns = math.ceil(len(panels) / rows)
    width = width or max(2.5 * columns, 5) + name_room
    line_height = 0.1 + 0.15 * max(text.count("\n") + 1 for text in labels)
    figure = Figure((width, (0.5 + rows * (0.7 + line_height * len(names))) * text_size()), layout="constrained")
    for i, (title, table) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, i + 1)
        value, low, high = table.reindex(names).to_numpy(float).T
        axes.hlines(range(len(names)), low, high, SKY, linewidth=8 * text_size())
        axes.plot(value, range(len(names)), "k|", ms=12 * text_size(), mew=2 * text_size())
        if level is not None:
            axes.axvline(level, color=GREY, linewidth=0.8)
        axes.set_yticks(range(len(names)), labels if i % columns == 0 else [""] * len(names))
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_title(wrapped(title, (width - name_room) / columns), fontsize="medium")
        axes.xaxis.set_major_locator(MaxNLocator(3 if (width - name_room) / columns > 2 else 2))
        axes.tick_params("x", labelsize="small")
        axes.grid(axis="x", alpha=0.3)
    figure.supxlabel(wrapped(xlabel, width - 0.2), fontsize="medium")
    return figure


def draw_aggregates(methods: list[Method], width: float | None) -> Figure:
    summary = tables.summary_table(methods).set_axis([counted(covering(x, methods), x.runs) for x in methods])
    panels = {title: summary[tables.bounded(name)] for name, title in stats.AGGREGATES.items()}
    return draw_intervals(panels, f"human-normalised score on {games_in(methods)}, {SEVERAL_SEEDS}", None, width)


def draw_profiles(methods: list[Method], width: float | None) -> Figure:
    """The share of runs above each human-normalised score, where every game has the same weight."""
    title = f"Performance profiles, {games_in(methods)}"
    panels = Panels([title], width)
    scores = [run.normalised for run in runs_of(methods)]
    thresholds = np.linspace(np.clip(min(scores), -1, 0), np.clip(max(scores), 0.01, 8), 161)  # a few are huge
    for method, look in with_looks(methods):
        above = [game > thresholds[:, None] for game in method.by_task(lambda run: run.normalised).values()]
        value, *bounds = stats.estimate(stats.mean_of_means, above)
        panels.plot(title, counted(covering(method, methods), method.runs), thresholds, value, bounds, **look)
    panels.axes[title].set(ylim=(-0.03, 1.03), yticks=[0, 0.25, 0.5, 0.75, 1])
    return panels.finish(f"human-normalised score ({bootstrap_caption(methods)})", "share of runs above it")


def draw_improvement(methods: list[Method], width: float | None) -> Figure:
    table, n = tables.improvement_table(methods), len(methods)
    names = [counted(method.name, method.runs) for method in methods]
    name_room = min(max(map(text_width, names)), 0.25 * width if width else math.inf)
    names = [wrapped(name, name_room) for name in names]
    size = (width, 0.8 * width + 0.3) if width else (2.5 + 0.7 * n + name_room, 1.8 + 0.5 * n + name_room)
    figure = Figure(size, layout="constrained")
    axes, chances = figure.subplots(), np.full((n, n), np.nan)
    place = {method.name: i for i, method in enumerate(methods)}
    font_size = min(7.5 * text_size(), 12 * (size[0] - name_room - 0.2) / n)  # an interval must fit in its cell
    for method, over, chance, low, high in table.itertuples(index=False):
        chances[place[method], place[over]] = chance
        text = f"{chance:.2f}" + (f"\n{low:.2f}–{high:.2f}" if high >= low else "")
        colour = "white" if abs(chance - 0.5) > 0.3 else "black"
        axes.text(place[over], place[method], text, ha="center", va="center", color=colour, fontsize=font_size)
    image = axes.imshow(chances, cmap="RdBu", vmin=0, vmax=1, aspect="auto")
    if not width:  # in print, the cells need the room
        figure.colorbar(image, shrink=0.7)
    axes.set_xticks(range(n), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(n), names)
    caption = "P(row improves on column)" + (", with 90% intervals" if table.probability_low.notna().any() else "")
    figure.supxlabel(wrapped(caption, size[0] - 0.2), fontsize="medium")
    return figure


def versus(table: pd.DataFrame, methods: list[Method]) -> pd.DataFrame:
    """The table, with each row's method and baseline as its index."""
    names = {method.name: counted(method.name, method.runs) for method in methods}
    return table.set_axis([f"{names[row.method]} over {names[row.over]}" for row in table.itertuples()])


def draw_over_baseline(methods: list[Method], width: float | None) -> Figure:
    rows = [(method.name, over.name, *tables.chance(method, over)) for method, over in comparisons(methods)]
    table = versus(pd.DataFrame(rows, columns=["method", "over", *tables.bounded("chance")]), methods)
    return draw_intervals({"Probability of improvement": table[tables.bounded("chance")]}, SEVERAL_SEEDS, 0.5, width)


def draw_differences(methods: list[Method], width: float | None) -> Figure:
    table = versus(tables.difference_table(methods), methods)
    panels = {task: rows[tables.bounded("difference")] for task, rows in table.groupby("game")}
    caption = f"difference in mean final score, with 90% intervals from {stats.ENOUGH_SEEDS} seeds up"
    return draw_intervals(panels, caption, 0, width)


def draw_gains(methods: list[Method], width: float | None) -> Figure:
    table = versus(tables.gain_table(methods), methods)
    pairs = table.groupby(level=0, sort=False)
    height = (2.1 if width else 3.6) * len(pairs)
    width = width or max(7, 0.2 * table.game.nunique() + 1.5)
    figure = Figure((width, height), layout="constrained")
    for axes, (title, games) in zip(figure.subplots(len(pairs), squeeze=False).flat, pairs, strict=True):
        shown, apart = games.dropna().sort_values("gain_percent"), games.game[games.gain_percent.isna()]
        axes.bar(shown.game, shown.gain_percent, color=np.where(shown.gain_percent > 0, BLUE, RED))
        axes.axhline(0, color="black", linewidth=0.8)
        limit = max([10, *shown.gain_percent.abs() * 2])
        axes.set_yscale("symlog", linthresh=1)
        axes.set(ylabel="gain, %", ylim=(-limit, limit))
        axes.set_title(wrapped(title, width - 0.6), fontsize="medium")
        axes.tick_params("y", labelsize="small")
        bar_points = 72 * (width - 0.7) / max(1, len(shown))
        axes.set_xticks(range(len(shown)), shown.game, rotation=90, fontsize=min(8 * text_size(), bar_points))
        if len(apart):
            remark = f"The worse one does not beat random on: {', '.join(apart)}"
            axes.set_xlabel(wrapped(remark, width - 0.2), fontsize="small")
    return figure


def comparison_drawings(methods: list[Method]) -> Drawings:
    methods = having(methods, Run.has_result)
    if any(x.tasks & y.tasks for x, y in itertools.combinations(methods, 2)):
        yield "improvement", partial(draw_improvement, methods)
    if comparisons(methods):
        yield "improvement_over_baseline", partial(draw_over_baseline, methods)
    if len(tables.gain_table(methods)):
        yield "gain", partial(draw_gains, methods)
    if comparisons(without_gain := having(methods, lambda run: not run.is_normalised())):
        yield "difference", partial(draw_differences, without_gain)

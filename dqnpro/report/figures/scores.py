"""Figures of normalised scores over games, and the layout of every figure of intervals."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dqnpro.report import stats
from dqnpro.report.figures import layout
from dqnpro.report.figures.layout import Draw, Drawings, Page, Panels, numbered, text_size, text_width, wrapped
from dqnpro.report.methods.method import Method, by_task, covering, games_in, runs_of
from dqnpro.report.tables.results import bounded, summary_table

Estimates = dict[str, pd.DataFrame]  # for each panel: a value, its low and its high, indexed by name


def arrangement(names: Sequence[str], titles: Sequence[str], width: float | None) -> tuple[float, int, float, float]:
    """For panels with these names down their side: the room for a name, the columns, the width and the height."""
    name_room = min(max(map(text_width, names)), 0.4 * width if width else 5)
    narrowest = max(0.9, *(text_width(word) + 0.12 for title in titles for word in title.split()))
    rows = math.ceil(len(titles) / (max(1, int((width - name_room) / narrowest)) if width else 4))
    columns = math.ceil(len(titles) / rows)
    line_height = 0.1 + 0.15 * max(wrapped(name, name_room).count("\n") + 1 for name in names)
    height = (0.7 + rows * (0.7 + line_height * len(names))) * text_size()
    return name_room, columns, width or max(2.5 * columns, 5) + name_room, height


def fits(names: Sequence[str], titles: Sequence[str], width: float | None) -> bool:
    *_, width, height = arrangement(names, titles, width)
    return height <= layout.page_height(width)


def draw_intervals(panels: Estimates, xlabel: str, level: float | None, width: float | None) -> Figure:
    names = list(next(iter(panels.values())).index)
    name_room, columns, width, height = arrangement(names, list(panels), width)
    figure = Figure((width, min(height, layout.page_height(width))), layout="constrained")
    for i, (title, table) in enumerate(panels.items()):
        axes = figure.add_subplot(math.ceil(len(panels) / columns), columns, i + 1)
        value, low, high = table.to_numpy(float).T
        axes.hlines(range(len(names)), low, high, layout.SKY, linewidth=8 * text_size())
        axes.plot(value, range(len(names)), "k|", ms=12 * text_size(), mew=2 * text_size())
        if level is not None:
            axes.axvline(level, color=layout.GREY, linewidth=0.8)
        axes.set_yticks(range(len(names)), ["" if i % columns else wrapped(name, name_room) for name in names])
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_title(wrapped(title, (width - name_room) / columns), fontsize="medium")
        axes.xaxis.set_major_locator(MaxNLocator(3 if (width - name_room) / columns > 2 else 2))
        axes.tick_params("x", labelsize="small")
        axes.grid(axis="x", alpha=0.3)
    figure.supxlabel(wrapped(xlabel, width - 0.2), fontsize="medium")
    return figure


def interval_draws(panels: Estimates, xlabel: str, level: float | None, width: float | None) -> Iterator[Draw]:
    """Splits the rows until four panels fit a page, and then the panels."""
    names = list(dict.fromkeys(name for table in panels.values() for name in table.index))
    has_intervals = any(table.iloc[:, 1].notna().any() for table in panels.values())
    xlabel += " (90% intervals)" if has_intervals else " (too few seeds for intervals)"
    for some in layout.split(names, partial(fits, titles=list(panels)[:4], width=width)):
        for titles in layout.split(list(panels), partial(fits, some, width=width)):
            yield partial(draw_intervals, {title: panels[title].reindex(some) for title in titles}, xlabel, level)


def draw_profiles(page: Page, score_name: str, width: float | None) -> Figure:
    panels, (title,) = Panels(page.titles, width), page.titles
    scores = [run.normalised for run in runs_of(page.methods)]
    thresholds = np.linspace(np.clip(min(scores), -1, 0), np.clip(max(scores), 0.01, 8), 161)  # a few are huge
    for name, method, look in page.with_looks():
        value, *bounds = stats.share_above(list(by_task(method.runs, lambda run: run.normalised).values()), thresholds)
        panels.plot(title, name, thresholds, value, bounds, **look)
    panels.axes[title].set(ylim=(-0.03, 1.03), yticks=[0, 0.25, 0.5, 0.75, 1])
    return panels.finish(f"{score_name} ({layout.interval_caption(page.methods)})", "share of runs above it")


def aggregate_drawings(methods: list[Method], score_name: str, width: float | None) -> Drawings:
    """The aggregates and the performance profiles."""
    for suffix, scale, some in layout.each_scale(methods):
        lines, games = {method.counted_name: method for method in covering(some)}, games_in(some)
        rows, what = summary_table(some).set_axis(list(lines)), f"{scale} {score_name}"
        names = stats.AGGREGATES if rows.games.max() > 1 else ["iqm"]
        panels = {stats.AGGREGATES[name]: rows[bounded(name)] for name in names}
        yield from numbered(f"aggregates{suffix}", interval_draws(panels, f"{what} on {games}", None, width))
        parts = layout.pages(lines, [f"Performance profiles, {games}"], width)
        yield from numbered(f"performance_profiles{suffix}", (partial(draw_profiles, page, what) for page in parts))

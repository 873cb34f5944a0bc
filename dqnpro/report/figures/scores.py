"""Figures of normalised scores over games, and the layout of every figure of intervals."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dqnpro.report import stats, tables
from dqnpro.report.figures.curves import covering, games_in, in_legends, interval_caption
from dqnpro.report.figures.layout import (
    GREY,
    Drawings,
    Panels,
    numbered,
    page_height,
    split,
    text_size,
    text_width,
    with_looks,
    wrapped,
)
from dqnpro.report.methods import Method, counted, runs_of
from dqnpro.runs.algorithms import SKY


class Ranges(NamedTuple):
    """The layout of a figure of intervals, whose panels all have the same names down their side."""

    labels: list[str]
    name_room: float
    columns: int
    width: float
    height: float

    @classmethod
    def of(cls, names: Sequence[str], titles: Sequence[str], width: float | None) -> "Ranges":
        name_room = min(max(map(text_width, names)), 0.4 * width if width else 5)
        labels = [wrapped(name, name_room) for name in names]
        narrowest = max(0.9, *(text_width(word) + 0.12 for title in titles for word in title.split()))
        rows = math.ceil(len(titles) / (max(1, int((width - name_room) / narrowest)) if width else 4))
        columns = math.ceil(len(titles) / rows)
        line_height = 0.1 + 0.15 * max(text.count("\n") + 1 for text in labels)
        height = (0.7 + rows * (0.7 + line_height * len(names))) * text_size()
        return cls(labels, name_room, columns, width or max(2.5 * columns, 5) + name_room, height)

    def fits(self) -> bool:
        return self.height <= page_height(self.width)


def draw_intervals(panels: dict[str, pd.DataFrame], xlabel: str, level: float | None, width: float | None) -> Figure:
    """A panel for each table, whose rows are indexed by name and whose columns are a value, its low and its high."""
    names = list(dict.fromkeys(name for table in panels.values() for name in table.index))
    labels, name_room, columns, width, height = Ranges.of(names, list(panels), width)
    figure, rows = (
        Figure((width, min(height, page_height(width))), layout="constrained"),
        math.ceil(len(panels) / columns),
    )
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


def rows_by_page(names: Sequence[str], titles: Sequence[str], width: float | None) -> list[Sequence[str]]:
    return split(names, lambda some: Ranges.of(some, titles, width).fits())


def panels_by_page(names: Sequence[str], titles: Sequence[str], width: float | None) -> list[Sequence[str]]:
    return split(titles, lambda some: Ranges.of(names, some, width).fits())


def draw_aggregates(methods: dict[str, Method], xlabel: str, width: float | None) -> Figure:
    summary = tables.summary_table(list(methods.values())).set_axis(list(methods))
    panels = {title: summary[tables.bounded(name)] for name, title in stats.AGGREGATES.items()}
    return draw_intervals(panels, xlabel, None, width)


def draw_profiles(methods: list[Method], score_name: str, width: float | None) -> Figure:
    title = f"Performance profiles, {games_in(methods)}"
    panels = Panels([title], width)
    scores = [run.normalised for run in runs_of(methods)]
    thresholds = np.linspace(np.clip(min(scores), -1, 0), np.clip(max(scores), 0.01, 8), 161)  # a few are huge
    for method, look in with_looks(methods):
        value, *bounds = stats.share_above(list(method.by_task(lambda run: run.normalised).values()), thresholds)
        panels.plot(title, counted(covering(method, methods), method.all_runs), thresholds, value, bounds, **look)
    panels.axes[title].set(ylim=(-0.03, 1.03), yticks=[0, 0.25, 0.5, 0.75, 1])
    return panels.finish(f"{score_name} ({interval_caption(methods)})", "share of runs above it")


def aggregate_drawings(methods: list[Method], score_name: str, suffix: str, width: float | None) -> Drawings:
    """The methods must have results, all on the scale that `score_name` begins with."""
    labelled = {counted(covering(method, methods), method.all_runs): method for method in methods}
    xlabel = f"{score_name} on {games_in(methods)} ({interval_caption(methods)})"
    parts = rows_by_page(list(labelled), list(stats.AGGREGATES.values()), width)
    return numbered(
        f"aggregates{suffix}", (partial(draw_aggregates, {x: labelled[x] for x in part}, xlabel) for part in parts)
    )


def profile_drawings(methods: list[Method], score_name: str, suffix: str, width: float | None) -> Drawings:
    draws = (partial(draw_profiles, some, score_name) for some in in_legends(methods, width))
    return numbered(f"performance_profiles{suffix}", draws)

"""What the figures share. Lengths are in inches, and a figure that is given no width takes what it needs."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dqnpro.report.algorithms import BLACK, Algorithm
from dqnpro.report.methods import Method

Draw = Callable[[float | None], Figure]  # takes the width
Drawings = Iterator[tuple[str, Draw]]  # each under its file's name
Look = dict[str, Any]
GREY = "#777777"
DIVERGED = "a run diverged"


def text_size() -> float:
    """1 on the screen, and less in print. The room for text is in proportion."""
    return matplotlib.rcParams["font.size"] / 10


def text_width(text: str) -> float:
    return 0.075 * text_size() * len(text)


def wrapped(text: str, room: float) -> str:
    lines = textwrap.fill(text, max(8, round(room / text_width("n"))))
    return lines.replace("$", r"\$")  # or Matplotlib reads it as mathematics


def looks(algorithms: Sequence[Algorithm]) -> list[Look]:
    """A line has its algorithm's colour in every report, in a lighter or darker shade if another line has it too."""
    colours = [algorithm.colour for algorithm in algorithms]
    result = []
    for k, colour in enumerate(colours):
        place, alike = colours[:k].count(colour), colours.count(colour)
        towards = 1 if place % 2 or colour == BLACK else 0  # white or black
        amount = 0.5 * (place / alike if colour == BLACK else math.ceil(place / 2) / max(1, alike // 2))
        shade = to_hex(tuple((1 - amount) * np.array(to_rgb(colour)) + amount * towards))
        result.append({"color": shade, "linestyle": ("-", "--", "-.", ":")[k % 4], "marker": "os^Dv"[k % 5]})
    return result


def with_looks(methods: Sequence[Method]) -> Iterator[tuple[Method, Look]]:
    return zip(methods, looks([method.algorithm for method in methods]), strict=True)


def most_columns(width: float) -> int:
    return max(1, int(width / 1.5))


class Panels:
    """A figure of titled panels with one legend."""

    def __init__(self, titles: Sequence[str], width: float | None, columns: int = 0, sharey: bool = False) -> None:
        columns = columns or (len(titles) if len(titles) <= 4 else math.ceil(len(titles) ** 0.5))
        self.columns = min(columns, most_columns(width)) if width else columns
        self.rows = math.ceil(len(titles) / self.columns)
        self.width = width or max(3.3 * self.columns + 0.6, 7)
        self.figure = Figure(layout="constrained")
        self.legend: dict[str, Artist] = {}
        self.axes: dict[str, Axes] = {}
        grid = self.figure.add_gridspec(self.rows, self.columns)
        for i, title in enumerate(titles):
            shared = self.axes.get(titles[0]) if sharey else None
            axes = self.axes[title] = self.figure.add_subplot(grid[i], sharey=shared)
            self.set_title(title, title)
            axes.tick_params(labelsize="small")
            axes.yaxis.set_major_locator(MaxNLocator(4))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_label_coords(0, 0)  # or Matplotlib measures every tick, to place a label that is empty

    def set_title(self, title: str, text: str) -> None:
        self.axes[title].set_title(wrapped(text, self.width / self.columns - 0.3), fontsize="medium", y=1)

    def plot(self, title: str, name: str, x: Any, y: Any, bounds: Any = None, **look: Any) -> None:
        """A few points get a bar each for their bounds, since a band between them would show what was not measured."""
        axes, every = self.axes[title], 1 if len(x) <= 12 else len(x) // 5
        marks = (len(axes.lines) % every, every)  # so that the marks of two lines do not hide one another
        (line,) = axes.plot(x, y, linewidth=1.3 * text_size(), ms=3.5 * text_size(), markevery=marks, **look)
        self.legend[name] = line
        if bounds is not None and len(x) > 3:
            axes.fill_between(x, *bounds, color=look["color"], alpha=0.15, linewidth=0)
        elif bounds is not None:
            self.bars(title, x, bounds, look["color"])

    def bars(self, title: str, x: Any, bounds: Any, colour: str) -> None:
        self.axes[title].vlines(x, *bounds, color=colour, alpha=0.35, linewidth=2.5 * text_size())

    def mark_divergence(self, title: str, x: Any, colour: str) -> None:
        """On the panel's floor, since a mean may be missing there."""
        axes = self.axes[title]
        axes.plot(x, [0.04] * len(x), "x", color=colour, transform=axes.get_xaxis_transform(), scaley=False)
        self.legend[DIVERGED] = Line2D([], [], color=BLACK, marker="x", linestyle="")

    def finish(self, xlabel: str, ylabel: str) -> Figure:
        legend = dict(sorted(self.legend.items(), key=lambda entry: entry[0] == DIVERGED))
        names = [wrapped(name, self.width - 0.25) for name in legend]
        longest = max(map(text_width, names), default=0)
        per_row = max(1, min(4, int(self.width / (0.7 * text_size() + 0.9 * longest))))
        xlabel = wrapped(xlabel, self.width - 0.2)
        lines_below = 1 + math.ceil(len(names) / per_row) + "".join([xlabel, *names]).count("\n")
        panel = min(2.7 if self.rows == 1 else 1.9, 0.55 * self.width / self.columns + 0.1) + 0.55 * text_size()
        height = self.rows * panel + (0.15 + 0.2 * lines_below) * text_size()
        self.figure.set_size_inches(self.width, height)
        middle = 1 - self.rows * panel / height / 2
        self.figure.supylabel(wrapped(ylabel, self.rows * panel), y=middle, fontsize="medium", multialignment="center")
        style: Look = {"frameon": False, "fontsize": 9 * text_size(), "handlelength": 3, "columnspacing": 1}
        # The label of x is the legend's title, since the layout would put a figure's own label on top of the legend.
        self.figure.legend(legend.values(), names, loc="outside lower center", ncols=per_row, title=xlabel, **style)
        return self.figure

"""What the figures share. Lengths are in inches, and a figure that is given no width takes what it needs."""

import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from typing import Any, NamedTuple, TypeVar

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dqnpro.report.methods import Method
from dqnpro.runs.algorithms import BLACK, Algorithm

Draw = Callable[[float | None], Figure]  # takes the width
Drawings = Iterator[tuple[str, Draw]]  # each under its file's name
Look = dict[str, Any]
T = TypeVar("T")
PAGE_WIDTH, PAGE_HEIGHT = 6.75, 8.5
GREY = "#777777"
DIVERGED = "a run diverged"


def text_size() -> float:
    """The size of text relative to 10 points. The room that is left for text is in proportion to it."""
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


def numbered(name: str, draws: Iterable[Draw]) -> Drawings:
    """The parts of a figure that did not fit one page, as NAME, NAME_2 and so on."""
    for i, draw in enumerate(draws, 1):
        yield (f"{name}_{i}" if i > 1 else name), draw


def scale_suffix(scale: str, scales: Sized) -> str:
    """The end of a figure's name, such as `_human`, if the report has several scales."""
    return "_" + scale.partition("-")[0].lower() if len(scales) > 1 else ""


def page_height(width: float) -> float:
    """A paper's page, with room for a caption. A figure that is wider than a page will be scaled down as a whole."""
    return PAGE_HEIGHT * max(1, width / PAGE_WIDTH)


def split(items: Sequence[T], fits: Callable[[Sequence[T]], bool], step: int = 1) -> list[Sequence[T]]:
    """The fewest parts of about equal length that each fit. Only a multiple of `step` items goes before a cut."""
    for count in range(1, len(items) + 1):
        length = step * math.ceil(len(items) / count / step)
        parts = [items[start : start + length] for start in range(0, len(items), length)]
        if length == step or all(map(fits, parts)):
            return parts
    return []


def most_columns(width: float) -> int:
    return max(1, int(width / 1.5))


def columns_for(panels: int, width: float | None, wanted: int = 0) -> int:
    columns = wanted or (panels if panels <= 4 else math.ceil(panels**0.5))
    return min(columns, most_columns(width)) if width else columns


def width_for(columns: int, width: float | None) -> float:
    return width or max(3.3 * columns + 0.6, 7)


def legend_layout(names: Iterable[str], width: float) -> tuple[list[str], int, float]:
    """The names as they are wrapped, how many stand side by side, and their height."""
    texts = [wrapped(name, width - 0.35) for name in names]
    longest = max(map(text_width, texts), default=0)
    per_row = max(1, min(4, int(width / (0.7 * text_size() + 0.9 * longest))))
    lines = math.ceil(len(texts) / per_row) + "".join(texts).count("\n")
    return texts, per_row, 0.2 * lines * text_size()


class Page(NamedTuple):
    """The part of a figure of panels that goes on one page."""

    names: Sequence[str]  # of its lines
    titles: Sequence[str]  # of its panels
    columns: int


def pages(names: Sequence[str], titles: Sequence[str], width: float | None, columns: int = 0) -> Iterator[Page]:
    """Splits the lines until their legend takes at most half a page, and then the panels until they fit beside it."""
    columns = columns_for(len(titles), width, columns)
    width = width_for(columns, width)
    height = page_height(width)
    title_lines = max(wrapped(title, width / columns - 0.3).count("\n") + 1 for title in titles)
    smallest_row = (0.95 + 0.17 * title_lines) * text_size()
    for some in split(names, lambda part: legend_layout(part, width)[2] <= height / 2):
        rows = int((height - legend_layout(some, width)[2] - 0.6 * text_size()) / smallest_row)
        for part in split(titles, partial(has_at_most, rows * columns), step=columns):
            yield Page(some, part, columns)


def has_at_most(count: int, items: Sequence[object]) -> bool:
    return len(items) <= count


class Panels:
    """A figure of titled panels with one legend."""

    def __init__(self, titles: Sequence[str], width: float | None, columns: int = 0, sharey: bool = False) -> None:
        self.columns = columns_for(len(titles), width, columns)
        self.rows = math.ceil(len(titles) / self.columns)
        self.width = width_for(self.columns, width)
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
        """Up to three points get error bars, since a band between them would suggest values that nobody measured."""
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
        """Puts a cross at the bottom of the panel, since the line may have no value at this x."""
        axes = self.axes[title]
        axes.plot(x, [0.04] * len(x), "x", color=colour, transform=axes.get_xaxis_transform(), scaley=False)
        self.legend[DIVERGED] = Line2D([], [], color=BLACK, marker="x", linestyle="")

    def finish(self, xlabel: str, ylabel: str) -> Figure:
        legend = dict(sorted(self.legend.items(), key=lambda entry: entry[0] == DIVERGED))
        names, per_row, names_height = legend_layout(legend, self.width)
        xlabel = wrapped(xlabel, self.width - 0.2)
        below = names_height + (0.35 + 0.2 * xlabel.count("\n")) * text_size()
        panel = min(2.7 if self.rows == 1 else 1.9, 0.55 * self.width / self.columns + 0.1) + 0.55 * text_size()
        height = min(self.rows * panel + below, page_height(self.width))
        panel = (height - below) / self.rows
        self.figure.set_size_inches(self.width, height)
        middle = 1 - self.rows * panel / height / 2
        self.figure.supylabel(wrapped(ylabel, self.rows * panel), y=middle, fontsize="medium", multialignment="center")
        style: Look = {"frameon": False, "fontsize": 9 * text_size(), "handlelength": 3, "columnspacing": 1}
        # The label of x is the legend's title, since the layout would put a figure's own label on top of the legend.
        self.figure.legend(legend.values(), names, loc="outside lower center", ncols=per_row, title=xlabel, **style)
        return self.figure

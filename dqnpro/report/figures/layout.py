"""What the figures share. Lengths are in inches, and a figure that is given no width takes what it needs."""

import math
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from dqnpro.report import intervals
from dqnpro.report.methods.method import Method, by_scale, with_results

Draw = Callable[[float | None], Figure]  # takes the width
Drawings = Iterator[tuple[str, Draw]]  # each under its file's name
Look = dict[str, Any]
T = TypeVar("T")
PAGE_WIDTH, PAGE_HEIGHT = 6.75, 8.5
MOST_LINES = 20  # in one figure
# Seven of Okabe and Ito's colours, and three more that colour-blind readers can tell apart from them just as well.
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
COLOURS = [BLACK, "#785EF0", ORANGE, SKY, PINK, "#7F3C00", "#DDCC77", GREEN, RED, BLUE]
USUAL_COLOURS = {"DQN": BLUE, "DQNPro": RED, "FR": GREEN, "FR with the pull": PINK}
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


def looks(methods: Sequence[Method]) -> list[Look]:
    """The first line of each of the papers' algorithms has its usual colour, and any other line the least used one."""
    names = [method.algorithm.name for method in methods]
    colours = {names.index(name): colour for name, colour in USUAL_COLOURS.items() if name in names}
    for k in range(len(names)):
        colours.setdefault(k, min(COLOURS, key=list(colours.values()).count))
    dashes, markers = ("-", "--", "-.", ":"), "os^Dv"
    return [{"color": colours[k], "linestyle": dashes[k % 4], "marker": markers[k % 5]} for k in range(len(names))]


def numbered(name: str, draws: Iterable[Draw]) -> Drawings:
    """The parts of a figure that did not fit one page, as NAME, NAME_2 and so on."""
    for i, draw in enumerate(draws, 1):
        yield re.sub(r"\W", "_", f"{name}_{i}" if i > 1 else name), draw


def each_scale(methods: list[Method]) -> Iterator[tuple[str, str, list[Method]]]:
    """The end of a figure's name, such as `_human` among several scales; the scale; and the results on it."""
    scales = by_scale(methods)
    for scale, some in scales.items():
        if scored := with_results(some):
            yield "_" + scale.partition("-")[0].lower() if len(scales) > 1 else "", scale, scored


def interval_caption(methods: list[Method]) -> str:
    counts = [list(map(len, method.tasks.values())) for method in methods]
    return "90% intervals" if any(map(intervals.has_enough_seeds, counts)) else "too few seeds for intervals"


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


def grid_for(panels: int, width: float | None, columns: int) -> tuple[int, float]:
    """The number of columns and the figure's width, where either may be left open."""
    columns = columns or (panels if panels <= 4 else math.ceil(panels**0.5))
    return (min(columns, most_columns(width)), width) if width else (columns, max(3.3 * columns + 0.6, 7))


def legend_layout(names: Iterable[str], width: float) -> tuple[list[str], int, float]:
    """The names as they are wrapped, how many stand side by side, and their height."""
    texts = [wrapped(name, width - 0.35) for name in names]
    longest = max(map(text_width, texts), default=0)
    per_row = max(1, min(4, int(width / (0.7 * text_size() + 0.9 * longest))))
    lines = math.ceil(len(texts) / per_row) + "".join(texts).count("\n")
    return texts, per_row, 0.2 * lines * text_size()


class Page(NamedTuple):
    """The part of a figure of panels that goes on one page."""

    lines: dict[str, Method]  # by their names in the legend
    titles: Sequence[str]  # of its panels
    columns: int

    @property
    def methods(self) -> list[Method]:
        return list(self.lines.values())

    def with_looks(self) -> Iterator[tuple[str, Method, Look]]:
        return zip(self.lines, self.methods, looks(self.methods), strict=True)


def pages(lines: dict[str, Method], titles: Sequence[str], width: float | None, columns: int = 0) -> Iterator[Page]:
    """Splits the lines until their legend takes at most half a page, and then the panels until they fit beside it."""
    columns, width = grid_for(len(titles), width, columns)
    height = page_height(width)
    title_lines = max(wrapped(title, width / columns - 0.3).count("\n") + 1 for title in titles)
    smallest_row = (0.95 + 0.17 * title_lines) * text_size()
    for names in split(list(lines), lambda x: len(x) <= MOST_LINES and legend_layout(x, width)[2] <= height / 2):
        rows = int((height - legend_layout(names, width)[2] - 0.6 * text_size()) / smallest_row)
        for part in chunks(titles, rows * columns, step=columns):
            yield Page({name: lines[name] for name in names}, part, columns)


def chunks(items: Sequence[T], most: int, step: int = 1) -> list[Sequence[T]]:
    return split(items, lambda part: len(part) <= most, step)


class Panels:
    """A figure of titled panels with one legend."""

    def __init__(self, titles: Sequence[str], width: float | None, columns: int = 0, sharey: bool = False) -> None:
        self.columns, self.width = grid_for(len(titles), width, columns)
        self.rows = math.ceil(len(titles) / self.columns)
        self.figure = Figure(layout="constrained")
        self.legend: dict[str, Artist] = {}
        self.axes: dict[str, Axes] = {}
        grid = self.figure.add_gridspec(self.rows, self.columns)
        for i, title in enumerate(titles):
            shared = self.axes.get(titles[0]) if sharey else None
            axes = self.axes[title] = self.figure.add_subplot(grid[i], sharey=shared)
            axes.set_title(wrapped(title, self.width / self.columns - 0.3), fontsize="medium", y=1)
            axes.tick_params(labelsize="small")
            axes.yaxis.set_major_locator(MaxNLocator(4))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_label_coords(0, 0)  # or Matplotlib measures every tick, to place a label that is empty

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

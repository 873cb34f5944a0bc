"""Figures that compare methods with one another."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dqnpro.report.figures import layout
from dqnpro.report.figures.layout import Draw, Drawings, chunks, numbered, page_height, text_size, wrapped
from dqnpro.report.figures.scores import interval_draws
from dqnpro.report.methods.baselines import comparisons
from dqnpro.report.methods.method import Method, having, with_results
from dqnpro.report.tables import results
from dqnpro.report.tables.ablation import ablations
from dqnpro.report.tables.grids import BRACKETS, ablation_grid
from dqnpro.report.tables.typeset import Grid, Result, with_interval
from dqnpro.runs.references import HUMAN

SMALLEST_FONT = 4.5  # points
Gains = tuple[str, pd.DataFrame, float]  # a panel's title, its rows of the table, and the largest gain on its axis


def draw_heat_map(grid: Grid, colours: layout.Look, width: float | None) -> Figure:
    """A table whose cells are coloured by their values. Their text is as much as fits."""
    (title, *columns), *rows = (list(map(str, row)) for row in grid.rows)
    name_room = min(max(layout.text_width(name) for name, *_ in rows), 0.35 * width if width else 5)
    names = [wrapped(name, name_room) for name, *_ in rows]
    lines = max(name.count("\n") + 1 for name in names)
    height = (0.9 + len(rows) * max(0.45, 0.05 + 0.17 * lines)) * text_size()
    size = (width, min(height, page_height(width))) if width else (2.5 + 0.9 * len(columns) + name_room, 0.4 + height)
    figure = Figure(size, layout="constrained")
    axes, cell_points = figure.subplots(), 72 * (size[0] - name_room - 0.2) / len(columns)
    values = np.array([[float(getattr(cell, "value", "") or "nan") for cell in row[1:]] for row in grid.rows[1:]])
    image = axes.imshow(values, aspect="auto", **colours)
    cells = {(j, i): x for i, row in enumerate(grid.rows[1:]) for j, x in enumerate(row[1:]) if isinstance(x, Result)}
    for parts in (3, 1):  # with intervals and remarks, or else only the values
        texts = {place: "\n".join(filter(None, [x.value, x.interval, x.remark][:parts])) for place, x in cells.items()}
        longest = max(map(len, "\n".join(texts.values()).splitlines()), default=0)
        font_size = min(8 * text_size(), cell_points / (0.55 * longest + 0.5))
        if font_size >= SMALLEST_FONT:
            break
    for (j, i), text in texts.items() if font_size >= SMALLEST_FONT else ():
        is_dark = np.dot(image.to_rgba(values[i, j]), [0.3, 0.6, 0.1, 0]) < 0.5 and np.isfinite(values[i, j])
        axes.text(j, i, text, ha="center", va="center", color="white" if is_dark else "black", fontsize=font_size)
    if not width or font_size < SMALLEST_FONT:  # in print, cells with numbers need the room
        figure.colorbar(image, shrink=0.7)
    label_size = min(10 * text_size(), cell_points / (0.65 * max(map(len, columns)) + 0.9))
    axes.set_xticks(range(len(columns)), [wrapped(name, 9) for name in columns], fontsize=label_size)
    axes.set_yticks(range(len(rows)), names, fontsize=min(10 * text_size(), 60 * (size[1] - 0.7) / len(rows) / lines))
    axes.set_title(wrapped(title, size[0] - name_room), fontsize="medium")
    caption = grid.title + (f" {BRACKETS}" if any("[" in text.get_text() for text in axes.texts) else "")
    figure.supxlabel(wrapped(caption, size[0] - 0.2), fontsize="medium")
    return figure


def every_pair_grid(table: pd.DataFrame, methods: list[Method], score_name: str) -> Grid:
    """The columns have only the methods' numbers."""
    cells = {(method, over): with_interval(estimate) for method, over, *estimate, _ in table.itertuples(index=False)}
    numbers = {str(i): method for i, method in enumerate(methods, 1)}
    rows = [[f"{i}. {x.counted_name}", *(cells.get((x.name, y.name), "") for y in methods)] for i, x in numbers.items()]
    return Grid(f"P(row beats column) in {score_name}.", [["", *numbers], *rows])


def versus(table: pd.DataFrame, methods: list[Method]) -> pd.DataFrame:
    """The table, with each row's method and baseline as its index."""
    labels = {method.name: method.counted_name for method in methods}
    return table.set_axis([f"{labels[row.method]} over {labels[row.over]}" for row in table.itertuples()])


def gain_draws(methods: list[Method], score_name: str, width: float | None) -> Iterator[Draw]:
    table = versus(results.gain_table(methods), methods)
    size = (width, 2.1) if width else (max(7, 0.2 * table.game.nunique() + 1.5), 3.6)  # of a panel
    # In a narrow figure, the names of 57 games would be too small to read side by side.
    games_in_panel = int(72 * (width - 0.7) / SMALLEST_FONT) if width else len(table)
    panels = []
    for title, games in table.groupby(level=0, sort=False):
        ranked = games.sort_values("gain_percent")
        limit = max([10, *ranked.gain_percent.dropna().abs() * 2])
        for i, part in enumerate(chunks(range(len(ranked)), games_in_panel)):
            panels.append((f"{title}, continued" if i else title, ranked.iloc[list(part)], limit))
    for some in chunks(panels, int(page_height(size[0]) / size[1])):
        if any(games.gain_percent.notna().any() for _, games, _ in some):
            yield partial(draw_gains, some, score_name, size)


def draw_gains(panels: Sequence[Gains], score_name: str, size: tuple[float, float], _: float | None) -> Figure:
    width, height = size[0], size[1] * len(panels)
    figure = Figure((width, height), layout="constrained")
    for axes, (title, games, limit) in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        shown, apart = games.dropna(), games.game[games.gain_percent.isna()]
        axes.bar(shown.game, shown.gain_percent, color=np.where(shown.gain_percent > 0, layout.BLUE, layout.RED))
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_yscale("symlog", linthresh=1)
        axes.set_ylim(-limit, limit)
        axes.set_title(wrapped(title, width - 0.6), fontsize="medium")
        axes.tick_params("y", labelsize="small")
        bar_points = 72 * (width - 0.7) / max(1, len(shown))
        axes.set_xticks(range(len(shown)), shown.game, rotation=90, fontsize=min(8 * text_size(), bar_points))
        if len(apart):
            remark = f"The worse one does not beat random on: {', '.join(apart)}"
            axes.set_xlabel(wrapped(remark, width - 0.2), fontsize="small")
    figure.supylabel(wrapped(f"gain in {score_name}, %", height), fontsize="medium", multialignment="center")
    return figure


def comparison_drawings(methods: list[Method], score_name: str, width: float | None) -> Drawings:
    methods = with_results(methods)
    every_pair = results.improvement_table(methods)
    if len(every_pair):
        colours = {"cmap": "RdBu", "vmin": 0, "vmax": 1}
        yield "improvement", partial(draw_heat_map, every_pair_grid(every_pair, methods, score_name), colours)
    two_way = map(ablation_grid, ablations(methods, score_name))
    yield from numbered("ablation", (partial(draw_heat_map, grid, {"cmap": "cividis"}) for grid in two_way))
    chances = versus(results.chances_table(comparisons(methods)), methods)
    panels = {"Probability of improvement": chances[results.bounded("probability")]}
    xlabel = f"probability of a higher {score_name}"
    yield from numbered("improvement_over_baseline", interval_draws(panels, xlabel, 0.5, width))
    yield from numbered("gain", gain_draws(methods, score_name, width))
    differences = versus(results.difference_table(having(methods, lambda run: run.scale != HUMAN)), methods)
    known = differences.dropna(subset="difference")
    panels = {game: rows[results.bounded("difference")] for game, rows in known.groupby("game")}
    yield from numbered("difference", interval_draws(panels, f"difference in mean raw {score_name}", 0, width))

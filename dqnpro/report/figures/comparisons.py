"""Figures that compare methods with one another."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dqnpro.report.figures import layout
from dqnpro.report.figures.layout import Draw, Drawings, has_at_most, numbered, page_height, split, text_size, wrapped
from dqnpro.report.figures.scores import interval_draws
from dqnpro.report.methods.baselines import comparisons
from dqnpro.report.methods.method import Method, having, with_results
from dqnpro.report.tables import results
from dqnpro.runs.references import HUMAN

SMALLEST_FONT = 4.5  # points
Gains = tuple[str, pd.DataFrame, float]  # a panel's title, its rows of the table, and the largest gain on its axis


def draw_improvement(table: pd.DataFrame, methods: list[Method], score_name: str, width: float | None) -> Figure:
    n = len(methods)
    names = [f"{i}. {method.counted_name}" for i, method in enumerate(methods, 1)]  # the columns have only the numbers
    name_room = min(max(map(layout.text_width, names)), 0.35 * width if width else 5)
    names = [wrapped(name, name_room) for name in names]
    lines = max(name.count("\n") + 1 for name in names)
    height = (0.9 + n * max(0.45, 0.05 + 0.17 * lines)) * text_size()
    size = (width, min(height, page_height(width))) if width else (2.5 + 0.7 * n + name_room, 1.3 + 0.5 * n)
    figure = Figure(size, layout="constrained")
    axes, chances = figure.subplots(), np.full((n, n), np.nan)
    place = {method.name: i for i, method in enumerate(methods)}
    cell_points = 72 * (size[0] - name_room - 0.2) / n
    has_intervals = cell_points >= 6 * SMALLEST_FONT and table.probability_low.notna().any()
    font_size = min(7.5 * text_size(), cell_points / (6 if has_intervals else 2.6))
    for method, over, chance, low, high, _ in table.itertuples(index=False):
        chances[place[method], place[over]] = chance
        text = f"{chance:.2f}" + (f"\n{low:.2f}–{high:.2f}" if has_intervals and high >= low else "")
        colour = "white" if abs(chance - 0.5) > 0.3 else "black"
        if font_size >= SMALLEST_FONT:
            axes.text(place[over], place[method], text, ha="center", va="center", color=colour, fontsize=font_size)
    image = axes.imshow(chances, cmap="RdBu", vmin=0, vmax=1, aspect="auto")
    if not width or font_size < SMALLEST_FONT:  # in print, cells with numbers need the room
        figure.colorbar(image, shrink=0.7)
    axes.set_xticks(range(n), [str(i + 1) for i in range(n)], fontsize=min(10 * text_size(), cell_points / 2.2))
    axes.set_yticks(range(n), names, fontsize=min(10 * text_size(), 72 * (size[1] - 0.7) / n / lines / 1.2))
    caption = f"P(row beats column) in {score_name}" + (", with 90% intervals" if has_intervals else "")
    figure.supxlabel(wrapped(caption, size[0] - 0.2), fontsize="medium")
    return figure


def versus(table: pd.DataFrame, methods: list[Method]) -> pd.DataFrame:
    """The table, with each row's method and baseline as its index."""
    labels = {method.name: method.counted_name for method in methods}
    return table.set_axis([f"{labels[row.method]} over {labels[row.over]}" for row in table.itertuples()])


def caption(what: str, table: pd.DataFrame) -> str:
    has_intervals = table.filter(like="_low").notna().any(axis=None)
    return f"{what} (90% intervals)" if has_intervals else f"{what} (too few seeds for intervals)"


def gain_draws(methods: list[Method], score_name: str, width: float | None) -> Iterator[Draw]:
    table = versus(results.gain_table(methods), methods)
    size = (width, 2.1) if width else (max(7, 0.2 * table.game.nunique() + 1.5), 3.6)  # of a panel
    # In a narrow figure, the names of 57 games would be too small to read side by side.
    games_in_panel = int(72 * (width - 0.7) / SMALLEST_FONT) if width else len(table)
    panels = []
    for title, games in table.groupby(level=0, sort=False):
        ranked = games.sort_values("gain_percent")
        limit = max([10, *ranked.gain_percent.dropna().abs() * 2])
        for i, part in enumerate(split(range(len(ranked)), partial(has_at_most, games_in_panel))):
            panels.append((f"{title}, continued" if i else title, ranked.iloc[list(part)], limit))
    for some in split(panels, partial(has_at_most, int(page_height(size[0]) / size[1]))):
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
    if len(every_pair := results.improvement_table(methods)):
        yield "improvement", partial(draw_improvement, every_pair, methods, score_name)
    chances = versus(results.chances_table(comparisons(methods)), methods)
    panels = {"Probability of improvement": chances[results.bounded("probability")]}
    xlabel = caption(f"probability of a higher {score_name}", chances)
    yield from numbered("improvement_over_baseline", interval_draws(panels, xlabel, 0.5, width))
    yield from numbered("gain", gain_draws(methods, score_name, width))
    differences = versus(results.difference_table(having(methods, lambda run: run.scale != HUMAN)), methods)
    panels = {game: rows[results.bounded("difference")] for game, rows in differences.groupby("game")}
    xlabel = caption(f"difference in mean raw {score_name}", differences)
    yield from numbered("difference", interval_draws(panels, xlabel, 0, width))

"""Figures that compare methods with one another."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dqnpro.report import tables
from dqnpro.report.baselines import comparisons
from dqnpro.report.figures.layout import (
    Draw,
    Drawings,
    has_at_most,
    numbered,
    page_height,
    split,
    text_size,
    text_width,
    wrapped,
)
from dqnpro.report.figures.scores import draw_intervals, panels_by_page, rows_by_page
from dqnpro.report.methods import Method, having, scale_of, with_results
from dqnpro.runs.algorithms import BLUE, RED
from dqnpro.runs.references import HUMAN

SMALLEST_FONT = 4.5  # points


def draw_improvement(methods: list[Method], score_name: str, width: float | None) -> Figure:
    table, n = tables.improvement_table(methods), len(methods)
    names = [f"{i}. {method.label}" for i, method in enumerate(methods, 1)]  # the columns have only the numbers
    name_room = min(max(map(text_width, names)), 0.35 * width if width else 5)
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
    labels = {method.name: method.label for method in methods}
    return table.set_axis([f"{labels[row.method]} over {labels[row.over]}" for row in table.itertuples()])


def caption(what: str, table: pd.DataFrame) -> str:
    has_intervals = table.filter(like="_low").notna().any(axis=None)
    return f"{what} (90% intervals)" if has_intervals else f"{what} (too few seeds for intervals)"


def over_baseline_draws(methods: list[Method], score_name: str, width: float | None) -> Iterator[Draw]:
    rows = [(method.name, over.name, *tables.chance(method, over)) for method, over in comparisons(methods)]
    columns = tables.bounded("chance")
    table = versus(pd.DataFrame(rows, columns=["method", "over", *columns]), methods)[columns]
    title = "Probability of improvement"
    for names in rows_by_page(list(table.index), [title], width):
        panel = {title: table.loc[list(names)]}
        yield partial(draw_intervals, panel, caption(f"probability of a higher {score_name}", table), 0.5)


def difference_draws(methods: list[Method], score_name: str, width: float | None) -> Iterator[Draw]:
    table = versus(tables.difference_table(methods), methods)
    xlabel = caption(f"difference in mean raw {score_name}", table)
    for names in rows_by_page(list(table.index.unique()), ["one game"], width):
        panels = {game: rows[tables.bounded("difference")] for game, rows in table.loc[list(names)].groupby("game")}
        for games in panels_by_page(names, list(panels), width):
            yield partial(draw_intervals, {game: panels[game] for game in games}, xlabel, 0)


def gain_draws(methods: list[Method], score_name: str, width: float | None) -> Iterator[Draw]:
    table = versus(tables.gain_table(methods), methods)
    panel_height = 2.1 if width else 3.6
    room = int(page_height(width or gains_width(table)) / panel_height)
    # In a narrow figure, the names of 57 games would be too small to read side by side.
    games_in_panel = int(72 * (width - 0.7) / SMALLEST_FONT) if width else len(table)
    panels = []
    for title, games in table.groupby(level=0, sort=False):
        ranked = games.sort_values("gain_percent")
        limit = max([10, *ranked.gain_percent.dropna().abs() * 2])
        for i, part in enumerate(split(range(len(ranked)), partial(has_at_most, games_in_panel))):
            panels.append((f"{title}, continued" if i else title, ranked.iloc[list(part)], limit))
    for some in split(panels, partial(has_at_most, room)):
        yield partial(draw_gains, some, score_name, panel_height * len(some), gains_width(table))


def gains_width(table: pd.DataFrame) -> float:
    return max(7, 0.2 * table.game.nunique() + 1.5)


def draw_gains(
    panels: Sequence[tuple[str, pd.DataFrame, float]],
    score_name: str,
    height: float,
    usual_width: float,
    width: float | None,
) -> Figure:
    """A panel is its title, its rows of the table of gains, and the largest gain on its axis."""
    width = width or usual_width
    figure = Figure((width, height), layout="constrained")
    for axes, (title, games, limit) in zip(figure.subplots(len(panels), squeeze=False).flat, panels, strict=True):
        shown, apart = games.dropna(), games.game[games.gain_percent.isna()]
        axes.bar(shown.game, shown.gain_percent, color=np.where(shown.gain_percent > 0, BLUE, RED))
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
    if any(x.tasks & y.tasks for x, y in itertools.combinations(methods, 2)):
        yield "improvement", partial(draw_improvement, methods, score_name)
    yield from numbered("improvement_over_baseline", over_baseline_draws(methods, score_name, width))
    yield from numbered("gain", gain_draws(methods, score_name, width))
    without_gain = having(methods, lambda run: scale_of(run) != HUMAN)
    yield from numbered("difference", difference_draws(without_gain, score_name, width))

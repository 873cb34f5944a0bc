"""Figures against steps."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqnpro.report import intervals, stats
from dqnpro.report.figures import layout
from dqnpro.report.figures.layout import Draw, Drawings, Look, Page, Panels, numbered, pages
from dqnpro.report.methods.method import Method, counted, having, on_tasks, runs_of, tasks_of
from dqnpro.report.published.dopamine import ITERATION, Dopamine, Iterations, comparable, mean_over_games, scalable
from dqnpro.runs.run import DIAGNOSTICS, RETURNS, SYNC_DISTANCE, Curve, Run, aligned
from dqnpro.terminal import Note


def furthest(methods: list[Method]) -> int:
    """The end of the axis of steps: the runs' length, or how far they have got if none has reached it."""
    runs = runs_of(methods)
    return max(run.last_step if run.state == "unfinished" else run.flags["total_timesteps"] for run in runs)


def over_steps(panels: Panels, methods: list[Method], caption: str, ylabel: str) -> Figure:
    end = 1.02 * furthest(methods)  # with room for a mark on the last step
    for axes in panels.axes.values():
        axes.set_xlim(0, end)
        ticks = MaxNLocator(4 if panels.width / panels.columns > 2 else 3, steps=[1, 2, 2.5, 5, 10])
        axes.xaxis.set(major_locator=ticks, major_formatter=EngFormatter(sep=""))
    return panels.finish(f"agent steps ({caption})", ylabel)


def plot_dopamine(panels: Panels, title: str, curves: Iterations, steps: int) -> None:
    """Each value is a mean over an iteration, so it is drawn as a level across it."""
    for (name, whole), dashes in zip(curves.items(), (":", "-.", "--"), strict=True):
        curve = whole.iloc[: math.ceil(steps / ITERATION)]
        edges = np.add.outer(curve.index.to_numpy(), [0, 1]).ravel() * ITERATION
        panels.plot(title, f"Dopamine's {name}, training", edges, curve.repeat(2), color=layout.GREY, linestyle=dashes)


def counts_in_mean(runs: list[Run], values: np.ndarray) -> np.ndarray:
    """A run counts as far as it has got. A diverged one counts throughout, so that no curve shows only survivors."""
    return np.isfinite(values) | [[run.diverged] for run in runs]


def plot_seeds(panels: Panels, title: str, name: str, runs: list[Run], metric: str, seeds: int, look: Look) -> None:
    """The mean over these runs, with the band that suits a figure of up to this many seeds."""
    steps, values = aligned(runs, metric)
    mean, margin = intervals.mean_and_margin(values, counts_in_mean(runs, values))
    bounds = [mean - margin, mean + margin]
    if seeds < intervals.ENOUGH_SEEDS:
        bounds = [np.where(np.isnan(mean), np.nan, extreme.reduce(values)) for extreme in (np.fmin, np.fmax)]
    if steps.size:
        panels.plot(title, name, steps, mean, bounds, **look)
    if ends := [run.curves.get(metric, Curve()).steps.max(initial=0) for run in runs if run.diverged]:
        panels.mark_divergence(title, ends, look["color"])


def draw_curves(
    page: Page, shown: dict[str, tuple[str, str]], ylabel: str, dopamine: Dopamine, width: float | None
) -> Figure:
    """Each method's mean over seeds. `shown` gives each title's task and metric, where no metric means the returns."""
    panels = Panels(page.titles, width, page.columns)
    seeds = max(len(runs) for method in page.methods for runs in method.tasks.values())
    for name, method, look in page.with_looks():
        for title in page.titles:
            task, metric = shown[title]
            if not metric:
                panels.legend.setdefault(name, Line2D([], [], ms=3.5, **look))  # even if it has no curve yet
            if task in method.tasks:
                plot_seeds(panels, title, name, method.tasks[task], metric or RETURNS[method.returns], seeds, look)
    for game in sorted(dopamine.keys() & panels.axes.keys()):
        plot_dopamine(panels, game, dopamine[game], furthest(page.methods))
    band = "90% interval" if seeds >= intervals.ENOUGH_SEEDS else "range"
    return over_steps(panels, page.methods, f"mean and {band} over seeds" if seeds > 1 else "one seed", ylabel)


def draw_iqm_curves(page: Page, ylabel: str, width: float | None) -> Figure:
    panels = Panels(page.titles, width)
    for name, method, look in page.with_looks():
        steps, values = aligned(method.runs, RETURNS[method.returns])
        known = np.isfinite(values).all(0)
        normalised = np.transpose([run.normalise(row[known]) for run, row in zip(method.runs, values, strict=True)])
        if known.any():
            games = [normalised[:, [run.task == task for run in method.runs]] for task in method.tasks]
            value, *bounds = stats.iqm([game.astype(np.float32) for game in games], resamples=1000)  # for 50 bins
            panels.plot(page.titles[0], name, steps[known], value, bounds, **look)
    return over_steps(panels, page.methods, layout.interval_caption(page.methods), ylabel)


def draw_beside_rainbow(page: Page, dopamine: Dopamine, width: float | None) -> Figure:
    """The mean over the games of `dopamine`, which every method has."""
    panels, (title,) = Panels(page.titles, width), page.titles
    for name, method, look in page.with_looks():
        steps, values = aligned(method.runs, RETURNS[method.returns])
        counts, means = counts_in_mean(method.runs, values), {}
        for game in dopamine:
            means[game], _ = intervals.mean_and_margin(values, counts & [[run.task == game] for run in method.runs])
        panels.plot(title, name, steps, mean_over_games(means, dopamine), **look)
    agents = next(iter(dopamine.values()))
    theirs = {name: mean_over_games({game: own[name] for game, own in dopamine.items()}, dopamine) for name in agents}
    plot_dopamine(panels, title, theirs, furthest(page.methods))
    return over_steps(panels, page.methods, "mean over seeds", "return (0: random, 1: Rainbow's best)")


def with_returns(methods: list[Method]) -> dict[str, Method]:
    return {counted(f"{method.name}, {method.returns}", method.all_runs): method for method in methods}


def metric_draws(
    lines: dict[str, Method], metric: str, ylabel: str, dopamine: Dopamine, width: float | None
) -> Iterator[Draw]:
    """A panel for each task, unless no run has measured this metric."""
    if any((metric or RETURNS[run.returns]) in run.curves for run in runs_of(lines.values())):
        shown = {task: (task, metric) for task in tasks_of(lines.values())}
        for page in pages(lines, list(shown), width):
            yield partial(draw_curves, page, shown, ylabel, dopamine)


def diagnostics_draws(lines: dict[str, Method], width: float | None) -> Iterator[Draw]:
    """A row for each measure, and a column for each task that fits. The panels of a single task fill a grid."""
    runs, room = runs_of(lines.values()), layout.most_columns(width) if width else 6
    measures = [name for name in DIAGNOSTICS if any(f"diagnostics/{name}" in run.curves for run in runs)]
    tasks = sorted({run.task for run in runs for name in measures if f"diagnostics/{name}" in run.curves})
    for some in (tasks[i : i + room] for i in range(0, len(tasks), room)):
        shown = {f"{name}, {task}": (task, f"diagnostics/{name}") for name, task in itertools.product(measures, some)}
        for page in pages(lines, list(shown), width, len(some) if len(some) > 1 else 0):
            yield partial(draw_curves, page, shown, "", {})


def curve_drawings(
    methods: list[Method], metrics: Sequence[str], dopamine: Dopamine, width: float | None, note: Note
) -> Drawings:
    dopamine, lines = comparable(dopamine, methods[0], note), {method.counted_name: method for method in methods}
    yield from numbered("learning_curves", metric_draws(with_returns(methods), "", "raw return", dopamine, width))
    yield from numbered("sync_distance", metric_draws(lines, SYNC_DISTANCE, "target update, ‖Δθ‖₂", {}, width))
    for metric in metrics:
        yield from numbered(f"metric_{metric}", metric_draws(lines, metric, metric, {}, width))
    yield from numbered("diagnostics", diagnostics_draws(lines, width))
    for suffix, scale, some in layout.each_scale(methods):
        if having(some, lambda run: RETURNS[run.returns] in run.curves):
            parts = pages(with_returns(layout.covering(some)), [f"Interquartile mean, {layout.games_in(some)}"], width)
            yield from numbered(f"iqm_curves{suffix}", (partial(draw_iqm_curves, x, f"{scale} return") for x in parts))
    if games := dopamine and scalable(dopamine, methods, note):
        title = f"Mean over {', '.join(games) if len(games) <= 6 else f'{len(games)} games'}"
        parts = pages(with_returns(on_tasks(methods, games)), [title], width)
        yield from numbered("beside_rainbow", (partial(draw_beside_rainbow, page, games) for page in parts))

"""Figures against steps."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqnpro.report import intervals, stats
from dqnpro.report.dopamine import ITERATION, Dopamine, Iterations, scaled_to_rainbow
from dqnpro.report.figures.layout import GREY, Draw, Drawings, Look, Panels, most_columns, numbered, pages, with_looks
from dqnpro.report.methods import Method, counted, having, on_tasks, runs_of, tasks_of, with_results
from dqnpro.runs.run import DIAGNOSTICS, RETURNS, SYNC_DISTANCE, Curve, Run, aligned, grouped


def metric_figure(metric: str) -> str:
    return "metric_" + re.sub(r"\W", "_", metric)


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
        panels.plot(title, f"Dopamine's {name}, training", edges, curve.repeat(2), color=GREY, linestyle=dashes)


def counts_in_mean(runs: list[Run], values: np.ndarray) -> np.ndarray:
    """A run counts as far as it has got. A diverged one counts throughout, so that no curve shows only survivors."""
    return np.isfinite(values) | [[run.diverged] for run in runs]


def most_seeds(methods: list[Method]) -> int:
    return max(len(runs) for method in methods for runs in grouped(method.runs, lambda run: run.task).values())


def band_caption(seeds: int) -> str:
    band = "90% interval" if seeds >= intervals.ENOUGH_SEEDS else "range"
    return f"mean and {band} over seeds" if seeds > 1 else "one seed"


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


def curve_label(method: Method, metric: str | None) -> str:
    return method.label if metric else counted(f"{method.name}, {method.returns}", method.runs)


def draw_curves(
    methods: list[Method], metric: str | None, dopamine: Dopamine, columns: int, width: float | None
) -> Figure:
    """A panel for each task, with each method's mean of the metric, or else of its returns."""
    panels, seeds = Panels(tasks_of(methods), width, columns), most_seeds(methods)
    for method, look in with_looks(methods):
        name = curve_label(method, metric)
        if not metric:
            panels.legend[name] = Line2D([], [], ms=3.5, **look)  # listed even if it has no curve yet
        for task, runs in grouped(method.runs, lambda run: run.task).items():
            plot_seeds(panels, task, name, runs, metric or RETURNS[method.returns], seeds, look)
    for game in sorted(dopamine.keys() & panels.axes.keys()):
        plot_dopamine(panels, game, dopamine[game], furthest(methods))
    ylabel = "size of a target update, ‖Δθ‖₂" if metric == SYNC_DISTANCE else metric or "raw return"
    return over_steps(panels, methods, band_caption(seeds), ylabel)


def draw_diagnostics(methods: list[Method], width: float | None) -> Figure:
    """A row for each measure, and a column for each task. The panels of a single task fill a grid."""
    tasks, seeds = tasks_of(methods), most_seeds(methods)
    measures = [x for x in DIAGNOSTICS if any(f"diagnostics/{x}" in run.curves for run in runs_of(methods))]
    titles = [f"{measure}, {task}" for measure in measures for task in tasks]
    panels = Panels(titles, width, len(tasks) if len(tasks) > 1 else 0)
    for method, look in with_looks(methods):
        name = method.label
        for measure, (task, runs) in itertools.product(measures, grouped(method.runs, lambda run: run.task).items()):
            plot_seeds(panels, f"{measure}, {task}", name, runs, f"diagnostics/{measure}", seeds, look)
    return over_steps(panels, methods, band_caption(seeds), "")


def in_legends(methods: list[Method], width: float | None) -> list[list[Method]]:
    """The methods, in groups that are small enough for one legend."""
    labelled = {curve_label(method, None): method for method in methods}
    return [[labelled[name] for name in page.names] for page in pages(list(labelled), [""], width)]


def diagnostics_drawings(methods: list[Method], width: float | None) -> Drawings:
    """Tasks that do not fit side by side go on in a further figure."""
    draws, room = [], most_columns(width) if width else 6
    for some in in_legends(methods, width):
        measured = having(some, lambda run: any(metric.startswith("diagnostics/") for metric in run.curves))
        tasks = tasks_of(measured)
        draws += [partial(draw_diagnostics, on_tasks(some, tasks[i : i + room])) for i in range(0, len(tasks), room)]
    return numbered("diagnostics", draws)


def games_in(methods: list[Method]) -> str:
    count = len(tasks_of(methods))
    return "1 game" if count == 1 else f"{count} games"


def covering(method: Method, methods: list[Method]) -> str:
    """Where the methods were not all run on the same games, each name says on how many."""
    return method.name if all(x.tasks == method.tasks for x in methods) else f"{method.name} ({games_in([method])})"


def interval_caption(methods: list[Method]) -> str:
    counts = [[len(seeds) for seeds in method.by_task().values()] for method in methods]
    return "90% intervals" if any(map(intervals.has_enough_seeds, counts)) else "too few seeds for intervals"


def draw_iqm_curves(methods: list[Method], scale: str, width: float | None) -> Figure:
    title = f"Interquartile mean, {games_in(methods)}"
    panels = Panels([title], width)
    for method, look in with_looks(methods):
        steps, values = aligned(method.runs, RETURNS[method.returns])
        low, high = np.transpose([run.low_and_high for run in method.runs])
        known = np.isfinite(values).all(0)
        normalised = (values.T[known] - low) / (high - low)  # [bin, run]
        if known.any():
            games = [normalised[:, [run.task == task for run in method.runs]] for task in sorted(method.tasks)]
            value, *bounds = stats.iqm([game.astype(np.float32) for game in games], resamples=1000)  # for 50 bins
            name = counted(f"{covering(method, methods)}, {method.returns}", method.all_runs)
            panels.plot(title, name, steps[known], value, bounds, **look)
    return over_steps(panels, methods, interval_caption(methods), f"{scale} return")


def iqm_drawings(methods: list[Method], scale: str, suffix: str, width: float | None) -> Drawings:
    methods = with_results(methods)
    if any(RETURNS[run.returns] in run.curves for run in runs_of(methods)):
        yield from numbered(
            f"iqm_curves{suffix}", (partial(draw_iqm_curves, x, scale) for x in in_legends(methods, width))
        )


def draw_beside_rainbow(methods: list[Method], dopamine: Dopamine, width: float | None) -> Figure:
    """The mean over the games of `dopamine`, which every method has."""
    title = f"Mean over {', '.join(dopamine) if len(dopamine) <= 6 else games_in(methods)}"
    panels = Panels([title], width)
    for method, look in with_looks(methods):
        steps, values = aligned(method.runs, RETURNS[method.returns])
        counts, means = counts_in_mean(method.runs, values), []
        for game in dopamine:
            mean, _ = intervals.mean_and_margin(values, counts & [[run.task == game] for run in method.runs])
            means.append(scaled_to_rainbow(mean, game, dopamine))
        panels.plot(title, counted(f"{method.name}, {method.returns}", method.runs), steps, np.mean(means, 0), **look)
    scaled = [(name, scaled_to_rainbow(x, game, dopamine)) for game in dopamine for name, x in dopamine[game].items()]
    theirs = {name: sum(x for _, x in own) / len(own) for name, own in grouped(scaled, lambda item: item[0]).items()}
    plot_dopamine(panels, title, theirs, furthest(methods))
    return over_steps(panels, methods, "mean over seeds", "return (0: random, 1: Rainbow's best)")


def paged_curves(methods: list[Method], metric: str | None, dopamine: Dopamine, width: float | None) -> Iterator[Draw]:
    labelled = {curve_label(method, metric): method for method in methods}
    for page in pages(list(labelled), tasks_of(methods), width):
        if some := on_tasks([labelled[name] for name in page.names], page.titles):
            yield partial(draw_curves, some, metric, dopamine, page.columns)


def curve_drawings(methods: list[Method], metrics: Sequence[str], dopamine: Dopamine, width: float | None) -> Drawings:
    yield from numbered("learning_curves", paged_curves(methods, None, dopamine, width))
    for name, metric in [("sync_distance", SYNC_DISTANCE), *((metric_figure(x), x) for x in metrics)]:
        if any(metric in run.curves for run in runs_of(methods)):
            yield from numbered(name, paged_curves(methods, metric, {}, width))

"""Figures against steps or time."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from dqnpro.report import intervals, stats
from dqnpro.report.figures import layout
from dqnpro.report.figures.layout import Draw, Drawings, Page, Panels, numbered, pages
from dqnpro.report.methods.method import Method, counted, covering, games_in, having, on_tasks, runs_of, tasks_of
from dqnpro.report.published.dopamine import ITERATION, Dopamine, Iterations, comparable, mean_over_games, scalable
from dqnpro.runs.run import CLOCK, DIAGNOSTICS, RETURNS, SYNC_DISTANCE, Curve, Run, aligned
from dqnpro.terminal import Note


def furthest(methods: list[Method]) -> int:
    """The end of the axis of steps: the runs' length, or how far they have got if none has reached it."""
    runs = runs_of(methods)
    return max(run.last_step if run.state == "unfinished" else run.flags["total_timesteps"] for run in runs)


class XAxis(NamedTuple):
    label: str = "agent steps"
    unit: int = 0  # in seconds, if it shows time

    def place(self, runs: list[Run], steps: np.ndarray) -> np.ndarray:
        """The steps, or the time to reach each at the mean pace of the runs that have got that far."""
        if not self.unit:
            return steps
        clocks = [np.insert(run.curves.get(CLOCK, Curve()), 0, 0, axis=1) for run in runs]  # from 0 seconds at step 0
        laps = np.diff([np.interp(steps, at, seconds, right=math.nan) for at, seconds in clocks], prepend=0)
        return np.cumsum(intervals.mean_and_margin(laps, np.isfinite(laps))[0]) / self.unit

    def finish(self, panels: Panels, methods: list[Method], caption: str, ylabel: str) -> Figure:
        end = None if self.unit else 1.02 * furthest(methods)  # with room for a mark on the last step
        for axes in panels.axes.values():
            axes.set_xlim(0, end)
            ticks = MaxNLocator(4 if panels.width / panels.columns > 2 else 3, steps=[1, 2, 2.5, 5, 10])
            axes.xaxis.set(major_locator=ticks, major_formatter="{x:g}" if self.unit else EngFormatter(sep=""))
        return panels.finish(f"{self.label} ({caption})", ylabel)


def time_axis(methods: list[Method]) -> XAxis:
    is_long = any(run.train_seconds > 7200 for run in runs_of(methods))
    return XAxis("training hours", 3600) if is_long else XAxis("training seconds", 1)


def spans_decades(runs: list[Run], metric: str) -> bool:
    """Whether a metric is never negative, and its positive values span more than two decades."""
    values = np.concatenate([np.empty(0), *(run.curves[metric].values for run in runs if metric in run.curves)])
    positive = values[values > 0]
    return positive.size > 0 and positive.max() > 100 * positive.min() and not (values < 0).any()


def plot_dopamine(panels: Panels, title: str, curves: Iterations, steps: int) -> None:
    """Each value is a mean over an iteration, so it is drawn as a level across it, in the range of the seeds."""
    for (name, whole), dashes in zip(curves.items(), (":", "-.", "--"), strict=True):
        curve = whole.iloc[: math.ceil(steps / ITERATION)]
        edges = np.add.outer(curve.index.to_numpy(), [0, 1]).ravel() * ITERATION
        mean, *bounds = curve.to_numpy().repeat(2, axis=0).T
        panels.plot(
            title, f"Dopamine's {name}, training", edges, mean, bounds or None, color=layout.GREY, linestyle=dashes
        )


def counts_in_mean(runs: list[Run], values: np.ndarray) -> np.ndarray:
    """A run counts as far as it has got. A diverged one counts throughout, so that no curve shows only survivors."""
    return np.isfinite(values) | [[run.diverged] for run in runs]


def mean_over_seeds(runs: list[Run], values: np.ndarray, seeds: int, is_log: bool) -> tuple[np.ndarray, list]:
    """With the band that suits a figure of up to this many seeds."""
    mean, margin = intervals.mean_and_margin(values, counts_in_mean(runs, values))
    if seeds < intervals.ENOUGH_SEEDS:
        return mean, [np.where(np.isnan(mean), np.nan, extreme.reduce(values)) for extreme in (np.fmin, np.fmax)]
    if is_log:  # the interval of the mean's logarithm, by the delta method, since the plain one may reach below 0
        return mean, [mean * np.exp(sign * margin / np.where(mean > 0, mean, np.nan)) for sign in (-1, 1)]
    return mean, [mean - margin, mean + margin]


def draw_curves(
    page: Page, shown: dict[str, tuple[str, str]], x: XAxis, ylabel: str, dopamine: Dopamine, width: float | None
) -> Figure:
    """Each method's mean over seeds. `shown` gives each title's task and metric, where no metric means the returns."""
    panels = Panels(page.titles, width, page.columns)
    seeds = max(len(runs) for method in page.methods for runs in method.tasks.values())
    for title, axes in panels.axes.items():
        task, metric = shown[title]
        is_log = spans_decades([run for method in page.methods for run in method.tasks.get(task, [])], metric)
        for name, method, look in page.with_looks():
            runs, own = method.tasks.get(task, []), metric or RETURNS[method.returns]
            if not metric:
                panels.legend.setdefault(name, Line2D([], [], ms=3.5, **look))  # even if it has no curve yet
            if any(own in run.curves for run in runs):
                steps, values = aligned(runs, own)
                panels.plot(title, name, x.place(runs, steps), *mean_over_seeds(runs, values, seeds, is_log), **look)
            for run in (run for run in runs if run.diverged):
                end = x.place([run], run.curves.get(CLOCK if x.unit else own, Curve()).steps).max(initial=0)
                panels.mark_divergence(title, [end], look["color"])
        if is_log:
            axes.set_yscale("log")
        elif task in dopamine:
            plot_dopamine(panels, title, dopamine[task], furthest(page.methods))
    band = "90% interval" if seeds >= intervals.ENOUGH_SEEDS else "range"
    return x.finish(panels, page.methods, f"mean and {band} over seeds" if seeds > 1 else "one seed", ylabel)


def draw_iqm_curves(page: Page, x: XAxis, ylabel: str, width: float | None) -> Figure:
    panels = Panels(page.titles, width)
    for name, method, look in page.with_looks():
        steps, values = aligned(method.runs, RETURNS[method.returns])
        known = np.isfinite(values).all(0)
        normalised = np.transpose([run.normalise(row[known]) for run, row in zip(method.runs, values, strict=True)])
        if known.any():
            games = [normalised[:, [run.task == task for run in method.runs]] for task in method.tasks]
            resamples = np.clip(500_000 // len(method.runs), 200, 1000)  # each holds every run's whole curve
            value, *bounds = stats.iqm([game.astype(np.float32) for game in games], resamples)
            panels.plot(page.titles[0], name, x.place(method.runs, steps[known]), value, bounds, **look)
    return x.finish(panels, page.methods, layout.interval_caption(page.methods), ylabel)


def draw_beside_rainbow(page: Page, dopamine: Dopamine, ylabel: str, width: float | None) -> Figure:
    """The mean over the games of `dopamine`, which every method has."""
    panels, (title,) = Panels(page.titles, width), page.titles
    for name, method, look in page.with_looks():
        steps, values = aligned(method.runs, RETURNS[method.returns])
        counts, means = counts_in_mean(method.runs, values), {}
        for game in dopamine:
            means[game], _ = intervals.mean_and_margin(values, counts & [[run.task == game] for run in method.runs])
        panels.plot(title, name, steps, mean_over_games(means, dopamine), **look)
    agents = next(iter(dopamine.values()))
    theirs = {name: mean_over_games({x: dopamine[x][name][["mean"]] for x in dopamine}, dopamine) for name in agents}
    plot_dopamine(panels, title, theirs, furthest(page.methods))
    return XAxis().finish(panels, page.methods, "mean over seeds", f"{ylabel} (0: random, 1: Rainbow's best)")


def of_returns(methods: list[Method], scale: str) -> tuple[dict[str, Method], str]:
    """The lines, and the label of y, which names the kind of return. If the kinds differ, each line names its own."""
    if len({method.returns for method in methods}) > 1:
        return {counted(f"{x.name}, {x.returns}", x.all_runs): x for x in methods}, f"{scale} return"
    return {method.counted_name: method for method in methods}, f"{scale} {methods[0].returns} return"


def metric_draws(
    lines: dict[str, Method], ylabel: str, metric: str, x: XAxis, dopamine: Dopamine, width: float | None
) -> Iterator[Draw]:
    """A panel for each task on which the metric was measured."""
    measured = having(lines.values(), lambda run: (metric or RETURNS[run.returns]) in run.curves)
    shown = {task: (task, metric) for task in tasks_of(measured)}
    for page in pages(lines, list(shown), width) if shown else ():
        yield partial(draw_curves, page, shown, x, ylabel, dopamine)


def diagnostics_draws(lines: dict[str, Method], x: XAxis, width: float | None) -> Iterator[Draw]:
    """A row for each measure, and a column for each task that fits. The panels of a single task fill a grid."""
    runs, room = runs_of(lines.values()), layout.most_columns(width) if width else 6
    measures = [name for name in DIAGNOSTICS if any(f"diagnostics/{name}" in run.curves for run in runs)]
    tasks = sorted({run.task for run in runs for name in measures if f"diagnostics/{name}" in run.curves})
    for some in layout.chunks(tasks, room):
        shown = {f"{name}, {task}": (task, f"diagnostics/{name}") for name, task in itertools.product(measures, some)}
        for page in pages(lines, list(shown), width, len(some) if len(some) > 1 else 0):
            yield partial(draw_curves, page, shown, x, "", {})


def curve_drawings(
    methods: list[Method], metrics: dict[str, str], dopamine: Dopamine, by_time: bool, width: float | None, note: Note
) -> Drawings:
    dopamine, x = comparable(dopamine, methods, note), time_axis(methods) if by_time else XAxis()
    yield from numbered("learning_curves", metric_draws(*of_returns(methods, "raw"), "", x, dopamine, width))
    lines = {method.counted_name: method for method in methods}
    yield from numbered("sync_distance", metric_draws(lines, "target update, ‖Δθ‖₂", SYNC_DISTANCE, x, {}, width))
    for metric, label in metrics.items():
        yield from numbered(f"metric_{metric}", metric_draws(lines, label, metric, x, {}, width))
    yield from numbered("diagnostics", diagnostics_draws(lines, x, width))
    for suffix, scale, some in layout.each_scale(methods):
        if having(some, lambda run: RETURNS[run.returns] in run.curves):
            lines, ylabel = of_returns(covering(some), scale)
            parts = pages(lines, [f"Interquartile mean, {games_in(some)}"], width)
            yield from numbered(f"iqm_curves{suffix}", (partial(draw_iqm_curves, page, x, ylabel) for page in parts))
    if games := dopamine and scalable(dopamine, methods, note):
        title = f"Mean over {', '.join(games) if len(games) <= 6 else f'{len(games)} games'}"
        lines, ylabel = of_returns(on_tasks(methods, games), "scaled")
        draws = (partial(draw_beside_rainbow, page, games, ylabel) for page in pages(lines, [title], width))
        yield from numbered("beside_rainbow", draws)

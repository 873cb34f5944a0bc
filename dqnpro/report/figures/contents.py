"""Which figures a report's methods allow, and their files."""

import pickle
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg

from dqnpro.report import at_step
from dqnpro.report.dopamine import Dopamine, has_its_protocol, scalable
from dqnpro.report.figures.comparisons import comparison_drawings
from dqnpro.report.figures.curves import (
    curve_drawings,
    diagnostics_drawings,
    draw_beside_rainbow,
    in_legends,
    iqm_drawings,
)
from dqnpro.report.figures.flags import condition, flag_drawings
from dqnpro.report.figures.layout import Draw, Drawings, numbered, scale_suffix
from dqnpro.report.figures.scores import aggregate_drawings, profile_drawings
from dqnpro.report.figures.trials import trial_drawings
from dqnpro.report.methods import Method, by_protocol, by_scale, on_tasks, with_results
from dqnpro.report.search import Trial
from dqnpro.runs.run import grouped
from dqnpro.terminal import Note

MOST_LINES = 20  # beyond this, each pair of γ and ε gets figures of its own
PRINT_FONT_SIZE = 8  # points


class Contents(NamedTuple):
    methods: list[Method]  # with their runs as they are, for the curves
    scored: list[Method]  # the same, but under --at their runs are scored at that step
    aggregated: list[Method]  # those and the published ones, on the games that aggregates and profiles use
    trials: list[Trial]
    metrics: Sequence[str]
    dopamine: Dopamine
    width: float | None
    at: int | None

    @property
    def score_name(self) -> str:
        return at_step.score_name(self.at)


def style(width: float | None) -> AbstractContextManager:
    """Text is sized for print if the width is given. Fonts are TrueType, since some venues refuse Type 3."""
    return matplotlib.rc_context({"font.size": PRINT_FONT_SIZE if width else 10, "pdf.fonttype": 42})


def uncrowded(methods: list[Method]) -> dict[str, list[Method]]:
    """The groups of methods that share a figure, each under the suffix of its figures' names."""
    conditions = grouped((method for method in methods if not method.is_published), condition)
    if len(methods) <= MOST_LINES or len(conditions) == 1:
        return {"": methods}
    published = [method for method in methods if method.is_published]
    return {
        f"_gamma{gamma:g}_epsilon{epsilon:g}": [method.without("gamma", "end_e") for method in some] + published
        for (gamma, epsilon), some in conditions.items()
    }


def suffixed(drawings: Drawings, suffix: str) -> Drawings:
    return ((name + suffix, draw) for name, draw in drawings)


def drawings_of_curves(methods: list[Method], contents: Contents, note: Note) -> Drawings:
    dopamine, width = contents.dopamine, contents.width
    if dopamine and not has_its_protocol(methods[0]):
        note(f"Dopamine's curves are not comparable with {methods[0].protocol}, and are left out there")
        dopamine = {}
    for suffix, some in uncrowded(methods).items():
        yield from suffixed(curve_drawings(some, contents.metrics, dopamine, width), suffix)
        yield from suffixed(diagnostics_drawings(some, width), suffix)
        for scale, on_scale in (scales := by_scale(some)).items():
            yield from iqm_drawings(on_scale, scale, scale_suffix(scale, scales) + suffix, width)
    if dopamine and (games := scalable(dopamine, methods, note)):
        parts = in_legends(on_tasks(methods, games), width)
        yield from numbered("beside_rainbow", (partial(draw_beside_rainbow, some, games) for some in parts))


def drawings_of_scores(scored: list[Method], aggregated: list[Method], contents: Contents) -> Drawings:
    width = contents.width
    for suffix, some in uncrowded(scored).items():
        yield from suffixed(comparison_drawings(some, contents.score_name, width), suffix)
    for scale, on_scale in (scales := by_scale(aggregated)).items():
        if methods := with_results(on_scale):
            score_name, ending = f"{scale} {contents.score_name}", scale_suffix(scale, scales)
            yield from aggregate_drawings(methods, score_name, ending, width)
            for suffix, some in uncrowded(methods).items():
                yield from profile_drawings(some, score_name, ending + suffix, width)
    yield from flag_drawings(scored, contents.score_name, width)


def drawings(contents: Contents, note: Note) -> dict[str, Draw]:
    """A function that draws each figure, under the figure's name."""
    protocols, scored, aggregated = map(by_protocol, (contents.methods, contents.scored, contents.aggregated))
    found: dict[str, Draw] = {}
    with style(contents.width):  # the size of the text decides what fits a page
        for i, (protocol, methods) in enumerate(protocols.items(), 1):
            suffix = f"_protocol{i}" if len(protocols) > 1 else ""
            if suffix:
                note(f"the figures named *{suffix} show {protocol}")
            found.update(suffixed(drawings_of_curves(methods, contents, note), suffix))
            found.update(suffixed(drawings_of_scores(scored[protocol], aggregated.get(protocol, []), contents), suffix))
        found.update(trial_drawings(contents.trials, contents.width))
    return found


def save(path: Path, pickled_draw: bytes, width: float | None) -> set[str]:
    """Writes the PNG and the PDF, and returns Matplotlib's complaints, such as a letter that its font lacks."""
    with style(width), warnings.catch_warnings(record=True) as complaints:
        figure = pickle.loads(pickled_draw)(width)
        inches = figure.get_figwidth()
        figure.set_dpi(max(120, 800 // inches) if inches < 15 else 80)
        # Laying out 57 panels takes seconds. Left to savefig, it would be done for each file, with an extra drawing.
        FigureCanvasAgg(figure)
        figure.get_layout_engine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(f"{path}.png", dpi=figure.dpi)
        figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})  # so that the same data give the same file
    return {str(complaint.message) for complaint in complaints}

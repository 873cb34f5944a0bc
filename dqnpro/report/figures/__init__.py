"""Which figures a report's methods allow, and their files."""

import pickle
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib

from dqnpro.report.dopamine import Dopamine, has_its_protocol, scalable
from dqnpro.report.figures.curves import curve_drawings, diagnostics_drawings, draw_beside_rainbow
from dqnpro.report.figures.flags import condition, flag_drawings
from dqnpro.report.figures.layout import Drawings
from dqnpro.report.figures.scores import comparison_drawings, draw_aggregates, draw_profiles
from dqnpro.report.figures.trials import trial_drawings
from dqnpro.report.folders import Note
from dqnpro.report.methods import Method, by_protocol, grouped, having, on_tasks
from dqnpro.report.runs import Run
from dqnpro.report.search import Trial

MOST_LINES = 20  # beyond this, each pair of γ and ε gets figures of its own
PRINT_FONT_SIZE = 8  # points


class Contents(NamedTuple):
    methods: list[Method]
    aggregated: list[Method]  # with the published ones, on the games that aggregates and profiles use
    trials: list[Trial]
    metrics: Sequence[str]
    dopamine: Dopamine
    width: float | None


def uncrowded(methods: list[Method]) -> dict[str, list[Method]]:
    """The methods that share a figure, by the end of its name."""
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


def protocol_drawings(contents: Contents, protocol: str, note: Note) -> Drawings:
    methods, dopamine = by_protocol(contents.methods)[protocol], contents.dopamine
    if dopamine and not has_its_protocol(methods[0]):
        note(f"Dopamine's curves are not comparable with {protocol}, and are left out there")
        dopamine = {}
    for suffix, some in uncrowded(methods).items():
        yield from suffixed(curve_drawings(some, contents.metrics, dopamine), suffix)
        yield from suffixed(diagnostics_drawings(some, contents.width), suffix)
        yield from suffixed(comparison_drawings(some), suffix)
    if normalised := by_protocol(having(contents.aggregated, Run.is_normalised)).get(protocol):
        yield "aggregates", partial(draw_aggregates, normalised)
        for suffix, some in uncrowded(normalised).items():
            yield f"performance_profiles{suffix}", partial(draw_profiles, some)
    if dopamine and (games := scalable(dopamine, methods, note)):
        yield "beside_rainbow", partial(draw_beside_rainbow, on_tasks(methods, games), games)
    yield from flag_drawings(methods)


def drawings(contents: Contents, note: Note) -> Drawings:
    protocols = by_protocol(contents.methods)
    for i, protocol in enumerate(protocols, 1):
        suffix = f"_protocol{i}" if len(protocols) > 1 else ""
        if suffix:
            note(f"the figures named *{suffix} show {protocol}")
        yield from suffixed(protocol_drawings(contents, protocol, note), suffix)
    yield from trial_drawings(contents.trials)


def save(path: Path, pickled_draw: bytes, width: float | None) -> set[str]:
    """Writes the PNG and the PDF, and returns Matplotlib's complaints, such as a letter that its font lacks."""
    style: Any = {"font.size": PRINT_FONT_SIZE if width else 10, "pdf.fonttype": 42}  # some venues refuse Type 3 fonts
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as complaints:
        figure = pickle.loads(pickled_draw)(width)
        inches = figure.get_figwidth()
        figure.savefig(f"{path}.png", dpi=max(120, 800 // inches) if inches < 15 else 80)
        figure.set_layout_engine(None)  # it is laid out now, which takes seconds for 57 panels
        figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})  # so that the same data give the same file
    return {str(complaint.message) for complaint in complaints}

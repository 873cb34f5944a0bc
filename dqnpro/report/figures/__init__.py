"""Which figures a report's methods allow, and their files."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib

from dqnpro.report.dopamine import Dopamine, has_its_protocol, scalable
from dqnpro.report.figures.curves import curve_drawings, draw_beside_rainbow
from dqnpro.report.figures.flags import condition, flag_drawings
from dqnpro.report.figures.layout import Draw, Drawings
from dqnpro.report.figures.scores import comparison_drawings, draw_aggregates, draw_profiles
from dqnpro.report.folders import Note
from dqnpro.report.methods import Method, by_protocol, grouped, having
from dqnpro.report.runs import Run

MOST_LINES = 20  # beyond this, each pair of γ and ε gets figures of its own
PRINT_FONT_SIZE = 8  # points


def method_drawings(methods: list[Method], metrics: Sequence[str], dopamine: Dopamine) -> Drawings:
    """The figures that have a line or a row for each method."""
    yield from curve_drawings(methods, metrics, dopamine)
    yield from comparison_drawings(methods)
    if normalised := having(methods, Run.is_normalised):
        yield "performance_profiles", partial(draw_profiles, normalised)


def protocol_drawings(methods: list[Method], metrics: Sequence[str], dopamine: Dopamine, note: Note) -> Drawings:
    if dopamine and not has_its_protocol(methods[0]):
        note(f"Dopamine's curves are not comparable with {methods[0].protocol}, and are left out there")
        dopamine = {}
    conditions = grouped(methods, condition)
    if len(methods) > MOST_LINES and len(conditions) > 1:
        for (gamma, epsilon), some in conditions.items():
            for name, draw in method_drawings([x.without("gamma", "end_e") for x in some], metrics, dopamine):
                yield f"{name}_gamma{gamma:g}_epsilon{epsilon:g}", draw
    else:
        yield from method_drawings(methods, metrics, dopamine)
    if normalised := having(methods, Run.is_normalised):
        yield "aggregates", partial(draw_aggregates, normalised)
    if dopamine and (games := scalable(dopamine, methods, note)):
        yield "beside_rainbow", partial(draw_beside_rainbow, having(methods, lambda run: run.task in games), games)
    yield from flag_drawings(methods)


def drawings(methods: list[Method], metrics: Sequence[str], dopamine: Dopamine, note: Note) -> Drawings:
    protocols = by_protocol(methods)
    for i, (protocol, comparable) in enumerate(protocols.items(), 1):
        suffix = f"_protocol{i}" if len(protocols) > 1 else ""
        if suffix:
            note(f"the figures named *{suffix} show {protocol}")
        for name, draw in protocol_drawings(comparable, metrics, dopamine, note):
            yield name + suffix, draw


def save(path: Path, draw: Draw, width: float | None) -> set[str]:
    """Writes the PNG and the PDF, and returns Matplotlib's complaints, such as a letter that its font lacks."""
    style: Any = {"font.size": PRINT_FONT_SIZE if width else 10, "pdf.fonttype": 42}  # some venues refuse Type 3 fonts
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as complaints:
        figure = draw(width)
        inches = figure.get_figwidth()
        figure.savefig(f"{path}.png", dpi=max(120, 800 // inches) if inches < 15 else 80)
        figure.set_layout_engine(None)  # it is laid out now, which takes seconds for 57 panels
        figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})  # so that the same data give the same file
    return {str(complaint.message) for complaint in complaints}

"""Which figures a report's methods allow, and their files."""

import warnings
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.layout_engine import ConstrainedLayoutEngine
from tqdm import tqdm

from dqnpro.report.contents import Contents
from dqnpro.report.figures.comparisons import comparison_drawings
from dqnpro.report.figures.curves import curve_drawings
from dqnpro.report.figures.flags import flag_drawings
from dqnpro.report.figures.layout import Draw
from dqnpro.report.figures.scores import aggregate_drawings
from dqnpro.report.figures.trials import trial_drawings
from dqnpro.report.inputs import Workers
from dqnpro.report.methods.method import by_protocol
from dqnpro.report.published.dopamine import Dopamine
from dqnpro.terminal import Note

PRINT_FONT_SIZE = 8  # points
IN_WORKER: dict[str, Draw] = {}  # a worker inherits the drawings, since sending them would copy every run for each


def style(width: float | None) -> AbstractContextManager:
    """Text is sized for print if the width is given. Fonts are TrueType, since some venues refuse Type 3."""
    return matplotlib.rc_context({"font.size": PRINT_FONT_SIZE if width else 10, "pdf.fonttype": 42})


def drawings(
    contents: Contents, metrics: dict[str, str], dopamine: Dopamine, by_time: bool, width: float | None, note: Note
) -> dict[str, Draw]:
    """A function that draws each figure, under the figure's name. `metrics` gives each metric's label."""
    protocols, scored, aggregated = map(by_protocol, (contents.methods, contents.scored, contents.aggregated))
    with style(width):  # the size of the text decides what fits a page
        found = dict(trial_drawings(contents.trials, width))
        for i, (protocol, methods) in enumerate(protocols.items(), 1):
            suffix = f"_protocol{i}" if len(protocols) > 1 else ""
            if suffix:
                note(f"the figures named *{suffix} show {protocol}")
            own = [
                *curve_drawings(methods, metrics, dopamine, by_time, width, note),
                *aggregate_drawings(aggregated.get(protocol, []), contents.score_name, width),
                *comparison_drawings(scored[protocol], contents.score_name, width),
                *flag_drawings(scored[protocol], contents.score_name, width),
            ]
            found |= {name + suffix: draw for name, draw in own}
    return found


def save(name: str, out: Path, width: float | None) -> set[str]:
    """Writes the PNG and the PDF, and returns Matplotlib's complaints, such as a letter that its font lacks."""
    with style(width), warnings.catch_warnings(record=True) as complaints:
        figure = IN_WORKER[name](width)
        inches = figure.get_figwidth()
        figure.set_dpi(max(120, 800 // inches) if inches < 15 else 80)
        # Laying out 57 panels takes seconds. Left to savefig, it would be done for each file, with an extra drawing.
        FigureCanvasAgg(figure)
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(out / f"{name}.png", dpi=figure.dpi)
        figure.savefig(out / f"{name}.pdf", metadata={"CreationDate": None})  # so that the same data give the same file
    return {str(complaint.message) for complaint in complaints}


def save_all(draws: dict[str, Draw], out: Path, width: float | None, note: Note) -> None:
    with Workers(initializer=IN_WORKER.update, initargs=(draws,)) as pool:
        saved = tqdm(pool.map(partial(save, out=out, width=width), draws), "drawing", len(draws), disable=None)
        for complaint in sorted(set().union(*saved)):
            note(f"in the figures: {complaint}")

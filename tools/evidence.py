"""Prints the tables of docs/learning.md and docs/four-rooms.md from docs/data, and redraws the figures of learning.md.

python tools/evidence.py --dopamine DIR           # every study; only the first figure needs Dopamine's curves
python tools/evidence.py docs/data/small-period   # the tables of one, or of your own runs.csv or results.csv
"""

import io
import shutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import tyro

sys.path.insert(0, str(Path(__file__).parents[1]))
import study_tables as tables
from dopamine_table import beside_dopamine, names_in

import four_rooms_fr as maze
from dqnpro.commands import report as cli
from dqnpro.errors import BadInput

DATA, FIGURES = (Path(__file__).resolve().parents[1] / "docs" / name for name in ("data", "figures"))
TABLES: dict[str, list[Callable[[Path], str]]] = {
    "dopamine": [beside_dopamine],
    "pong": [tables.single_runs],
    "small-tuned": [tables.comparison, tables.aggregates, tables.trials],
    "small-period": [tables.comparison],
    "small-minatar": [tables.comparison, tables.aggregates],
    "diagnostics": [tables.diagnostics],
    "classic": [tables.spreads],
    "four-rooms": [tables.four_rooms],
}
# For each study, the report's figures that the page shows, and their names there.
PICTURES = {
    "dopamine": {"learning_curves": "dopamine"},
    "pong": {"learning_curves": "pong_curves"},
    "small-tuned": {"search_learning_rate": "tuned_learning_rate", "search_target_network_frequency": "tuned_period"}
    | {"search_c": "tuned_c", "search_kappa": "tuned_kappa"},
    "small-period": {"score_against_period_by_game": "small_period"},
    "small-minatar": {"learning_curves": "minatar", "performance_profiles": "minatar_profiles"},
    "diagnostics": {"diagnostics": "diagnostics"},
}


def tables_of(folder: Path) -> list[str]:
    usual = [tables.four_rooms if (folder / "results.csv").exists() else tables.comparison]
    return [table(folder) for table in (TABLES.get(folder.name, usual) if folder.resolve().parent == DATA else usual)]


def draw(study: str, args: cli.Args) -> None:
    with TemporaryDirectory() as out, redirect_stdout(io.StringIO()):
        cli.report(replace(args, out=Path(out)))
        for figure, name in PICTURES[study].items():
            shutil.copyfile(Path(out, f"{figure}.png"), FIGURES / f"{name}.png")


def main(folder: Path | None = None, /, dopamine: Path | None = None) -> None:
    for study in [folder] if folder else [DATA / name for name in TABLES]:
        try:
            print(f"{study.name}:", *tables_of(study), "", sep="\n\n", end="")
        except (BadInput, maze.BadInput) as error:
            print(f"error: {study}: {error}", file=sys.stderr)
            sys.exit(2)
        if not folder and study.name in PICTURES.keys() - {"dopamine"}:
            draw(study.name, cli.Args((study,)))
    if dopamine:
        draw("dopamine", cli.Args((DATA / "dopamine",), dopamine=dopamine, rename=names_in(DATA / "dopamine")))


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)

"""Writes the tables and the notes, and deletes an earlier report's figures. It never replaces a user's own file."""

import zlib
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from dqnpro.errors import BadInput
from dqnpro.report import tables, typeset
from dqnpro.report.figures.contents import Contents
from dqnpro.report.methods import Method
from dqnpro.report.search import search_table
from dqnpro.runs.sheets import write_csv
from dqnpro.terminal import Note

# Every file that a report may write, but for its figures. notes.txt, runs.csv and curves.csv are never lost either:
# write_notes and write_pair leave them or move them aside.
TABLES = """summary.csv scores.csv scores.md scores.tex improvement.csv gain.csv difference.csv search.csv
    compute.txt report-notes.txt""".split()


def listed_figures(out: Path) -> list[str]:
    listing = out / ".figures"
    return listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []


def files_of(figures: Iterable[str]) -> list[str]:
    return [f"{name}.{suffix}" for name in figures for suffix in ("png", "pdf")]


def replaceable(out: Path, files: list[str]) -> list[str]:
    """Those of the files that an earlier report in this folder wrote."""
    if (out / ".figures").exists():
        return TABLES + files_of(listed_figures(out))
    # Version 0.1 kept no list of its figures, and `cp figures/*` leaves the list behind.
    summary = out / "summary.csv"
    return files if summary.is_file() and b"optimality_gap_low" in summary.read_bytes() else []


def check_overwrites(out: Path, figures: Iterable[str], inputs: dict[str, Path | None]) -> None:
    """Refuses a report that would replace one of its inputs (given by flag), or a file that no report wrote."""
    files = TABLES + files_of(figures)
    for path in (out / file for file in [*files, "runs.csv", "curves.csv"]):
        for flag, given in inputs.items():
            if given and path.exists() and path.samefile(given):
                raise BadInput(
                    f"the report would overwrite {given}, the file of {flag}; rename it, or choose another --out"
                )
    ours = replaceable(out, files)
    if theirs := [str(out / file) for file in files if (out / file).exists() and file not in ours]:
        remedy = "move what you want to keep, or choose another --out"
        raise BadInput(f"the report would overwrite {', '.join(theirs)}, which no earlier report wrote; {remedy}")


def replace_figures(out: Path, names: list[str]) -> None:
    """Deletes the figures that an earlier report listed in this folder, and lists the new ones."""
    earlier = listed_figures(out)
    for path in [*out.glob("*.png"), *out.glob("*.pdf")]:
        if path.stem in earlier:
            path.unlink()
    (out / ".figures").write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


def write_notes(out: Path, notes: list[str]) -> None:
    """A notes.txt is the report's to replace only if it is empty, or has the checksum that a report left beside it."""
    path, record = out / "notes.txt", out / ".notes"
    earlier = path.read_bytes() if path.exists() else b""
    if earlier and not (record.exists() and record.read_text() == str(zlib.crc32(earlier))):
        path = out / "report-notes.txt"
        notes.append(f"{out / 'notes.txt'} may be your own, so it stays, and these notes are in {path}")
    path.write_text("".join(f"{text}\n" for text in notes), encoding="utf-8", errors="backslashreplace")
    record.write_text(str(zlib.crc32(path.read_bytes())))


def make_tables(contents: Contents, published: list[Method]) -> dict[str, pd.DataFrame]:
    """Each CSV file's table, by its name."""
    made = {
        "summary": tables.summary_table(contents.aggregated),
        "scores": tables.scores_table(contents.scored + published),
        "improvement": tables.improvement_table(contents.scored),
        "gain": tables.gain_table(contents.scored),
        "difference": tables.difference_table(contents.scored),
    }
    if contents.at:
        made = {name: table.assign(training_return_at=contents.at) for name, table in made.items()}
    return made | {"search": search_table(contents.trials)}


def write_tables(made: dict[str, pd.DataFrame], score_name: str, remarks: list[str], out: Path, note: Note) -> None:
    for name, table in made.items():
        write_csv(table, out / f"{name}.csv")
    (out / "scores.md").write_text(typeset.markdown(made["scores"], score_name, remarks), encoding="utf-8")
    (out / "scores.tex").write_text(tex := typeset.latex(made["scores"], score_name, remarks), encoding="utf-8")
    if letters := "".join(sorted(letter for letter in set(tex) if not letter.isascii())):
        note(f"scores.tex holds {letters}, which may need XeLaTeX and a font that has them; or use --rename")


def write_compute(statement: str, out: Path) -> None:
    """Without a statement the file is empty, so that none of an earlier report is left."""
    (out / "compute.txt").write_text(statement and f"{statement}\n", encoding="utf-8")

"""Writes the tables and the notes, and clears away an earlier report's figures. A user's own files stay."""

import zlib
from pathlib import Path

from dqnpro.report import tables, typeset
from dqnpro.report.figures import Contents
from dqnpro.report.folders import Note
from dqnpro.report.methods import Method
from dqnpro.report.search import search_table
from dqnpro.report.sheets import write_csv
from dqnpro.report.stats import AGGREGATES


def replace_figures(out: Path, names: list[str]) -> None:
    """Deletes the figures that an earlier report listed in this folder, and lists the new ones."""
    listing = out / ".figures"
    earlier = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    for path in [*out.glob("*.png"), *out.glob("*.pdf")]:
        if path.stem in earlier:
            path.unlink()
    listing.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


def write_notes(out: Path, notes: list[str]) -> None:
    """A notes.txt is the report's to replace only if it is empty, or has the checksum that a report left beside it."""
    path, record = out / "notes.txt", out / ".notes"
    earlier = path.read_bytes() if path.exists() else b""
    if earlier and not (record.exists() and record.read_text() == str(zlib.crc32(earlier))):
        path = out / "report-notes.txt"
        notes.append(f"{out / 'notes.txt'} may be your own, so it stays, and these notes are in {path}")
    path.write_text("".join(f"{text}\n" for text in notes), encoding="utf-8", errors="backslashreplace")
    record.write_text(str(zlib.crc32(path.read_bytes())))


def write_tables(contents: Contents, published: list[Method], out: Path, note: Note) -> str:
    """Returns what to print: the human-normalised scores, or else the raw ones, or else the trials."""
    methods, choices = contents.methods, tables.choices(contents.methods)
    summary, scores = tables.summary_table(contents.aggregated), tables.scores_table(methods + published)
    write_csv(summary, out / "summary.csv")
    write_csv(scores, out / "scores.csv")
    write_csv(tables.improvement_table(methods), out / "improvement.csv")
    write_csv(tables.gain_table(methods), out / "gain.csv")
    write_csv(tables.difference_table(methods), out / "difference.csv")
    write_csv(trials := search_table(contents.trials), out / "search.csv")
    (out / "scores.md").write_text(typeset.markdown(scores, choices), encoding="utf-8")
    (out / "scores.tex").write_text(tex := typeset.latex(scores, choices), encoding="utf-8")
    if letters := "".join(sorted(letter for letter in set(tex) if not letter.isascii())):
        note(f"scores.tex holds {letters}, which may need XeLaTeX and a font that has them; or use --rename")

    shown = summary[["method", "games", "runs", "diverged", *AGGREGATES, "atari5"]].dropna(axis="columns", how="all")
    if not summary.games.any():
        shown = scores if len(scores) else trials if len(trials) else shown
    text = shown.to_string(index=False, na_rep="", float_format=lambda x: f"{x:.{max(3, typeset.decimals(x))}f}")
    return "\n".join([text.replace("<NA>", "    "), *choices])

"""The folder --out, in which a report replaces or deletes only the files that an earlier report recorded as its own.

.files      their names
.notes      the checksum of the notes, since people write a notes.txt of their own
.figures    in place of .files, versions 0.2 to 0.4 listed their figures here
"""

import re
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

from dqnpro.errors import BadInput

# The tables of versions 0.2 to 0.4, and how those begin that not all of them wrote.
UNLISTED = dict.fromkeys(["summary.csv", "improvement.csv", "gain.csv", "difference.csv"], b"")
UNLISTED |= dict.fromkeys(["scores.csv", "scores.md", "scores.tex", "report-notes.txt"], b"")
UNLISTED |= {"search.csv": b"search,method,trial,", "compute.txt": rb"\Z|[\d,]+ runs? took [\d.,e-]+ CPU hours"}


def content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def files_of(figures: Iterable[str]) -> list[str]:
    return [f"{name}.{suffix}" for name in figures for suffix in ("png", "pdf")]


def earlier_files(out: Path) -> set[str]:
    """The names of the files in this folder that the last report wrote."""
    names = set(content(out / ".files").decode().splitlines()) - {"notes.txt"}
    if (out / ".figures").exists():
        names.update(files_of(content(out / ".figures").decode().splitlines()))
        names.update(name for name, start in UNLISTED.items() if re.match(start, content(out / name)))
    notes = content(out / "notes.txt")
    if not notes or content(out / ".notes").decode() == str(zlib.crc32(notes)):
        names.add("notes.txt")
    return names & {path.name for path in out.glob("*")}


def clear(out: Path, files: Collection[str], inputs: dict[str, Path | None]) -> None:
    """Deletes the earlier report's files and lists the new ones. `inputs` holds the file that each flag names."""
    earlier = earlier_files(out)
    replaced = [out / name for name in sorted({*files, *earlier, "runs.csv", "curves.csv"}) if (out / name).exists()]
    for flag, given in inputs.items():
        if given and any(map(given.samefile, replaced)):
            raise BadInput(f"the report would replace {given}, the file of {flag}; rename it, or choose another --out")
    if theirs := [str(path) for path in replaced if path.name in files and path.name not in earlier]:
        remedy = "move what you want to keep, or choose another --out"
        raise BadInput(f"the report would overwrite {', '.join(theirs)}, which no earlier report recorded; {remedy}")
    out.mkdir(parents=True, exist_ok=True)
    for name in [*earlier, ".figures"]:
        (out / name).unlink(missing_ok=True)
    (out / ".files").write_text("".join(f"{name}\n" for name in files), encoding="utf-8")


def notes_file(out: Path) -> str:
    return "report-notes.txt" if (out / "notes.txt").exists() and "notes.txt" not in earlier_files(out) else "notes.txt"


def write_notes(path: Path, notes: list[str]) -> None:
    if path.name != "notes.txt":
        notes.append(f"{path.with_name('notes.txt')} may be your own, so it stays, and these notes are in {path}")
    if notes:
        path.write_text("".join(f"{text}\n" for text in notes), encoding="utf-8", errors="backslashreplace")
        path.with_name(".notes").write_text(str(zlib.crc32(path.read_bytes())))

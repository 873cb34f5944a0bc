"""Reads a text file that a user saved, whatever encoding the editor or spreadsheet chose."""

from pathlib import Path

from charset_normalizer import from_bytes

from dqnpro.errors import BadInput

# A short file fits many encodings, and a table is too unlike prose for the library to rank them.
# So only those that editors and spreadsheets write are considered, the strictest first.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    """The file's text, without a byte order mark. Its line endings are left as they are."""
    matches = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    if not matches:
        raise BadInput(f"{path} is not a text file; save it as text in UTF-8")
    return str(min(matches, key=lambda match: ENCODINGS.index(match.encoding)))

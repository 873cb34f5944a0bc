"""Reads the text that users save, and writes files whole or not at all."""

import json
import os
from pathlib import Path

from charset_normalizer import from_bytes

from dqnpro.errors import BadInput

# A short file fits many encodings, and a table is too unlike prose for the library to rank them.
# So only those that editors and spreadsheets write are considered, the strictest first.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    """The file's text, in whatever encoding an editor or a spreadsheet chose, without a byte order mark."""
    matches = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    if not matches:
        raise BadInput(f"{path} is not a text file; save it as text in UTF-8")
    return str(min(matches, key=lambda match: ENCODINGS.index(match.encoding)))


def write_file(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, and a signal or a full disk leaves no draft behind."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.partial")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    write_file(path, f"{json.dumps(content, indent=2)}\n".encode())

"""Results and messages. Paths are written as their own bytes, and a sweep goes on if its output is closed."""

import contextlib
import os
import shlex
from pathlib import Path


def say(*lines: str, descriptor: int = 2) -> None:
    with contextlib.suppress(OSError), open(descriptor, "wb", closefd=False) as stream:
        stream.write(os.fsencode("".join(f"{line}\n" for line in lines)))


def show(*results: str) -> None:
    say(*results, descriptor=1)


def shown(path: Path) -> str:
    """A path for a command that the user may paste."""
    return shlex.quote(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))

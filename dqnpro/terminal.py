"""Messages, results, tables, times and sizes, as the commands print them."""

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

Note = Callable[[str], None]  # takes a remark for the user


def say(*lines: str, descriptor: int = 2) -> None:
    """Prints messages. Paths are written as their own bytes, and a sweep goes on if its output is closed."""
    with suppress(OSError), open(descriptor, "wb", closefd=False) as stream:
        stream.write(os.fsencode("".join(f"{line}\n" for line in lines)))


def show(*results: str) -> None:
    say(*results, descriptor=1)


def shown(path: Path) -> str:
    """A path for a command that the user may paste."""
    return shlex.quote(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))


def print_table(labels: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The columns `labels` come first, and `figures` are aligned to the right. No cell is cut short or wrapped."""
    table = Table(*labels, *(Column(name, justify="right") for name in figures), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(width=10_000, markup=False, emoji=False, highlight=False).print(table)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.{int(seconds < 600)}f} min"
    return f"{seconds / 3600:,.{int(seconds < 360_000)}f} h"


def size(count: float) -> str:
    """Of memory or disk, from bytes."""
    return f"{count / 1e6:.{int(count < 1e7)}f} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"

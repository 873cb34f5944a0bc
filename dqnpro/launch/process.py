"""What a run's own process does: it executes the kept script as Python would, and records what that costs."""

import atexit
import gc
import io
import multiprocessing.util
import os
import runpy
import sys
from contextlib import suppress
from pathlib import Path

from dqnpro.runs.compute import recording


def execute(argv: list[str], folder: Path, log: int, runs_per_card: int) -> None:
    """`log` is the descriptor of the run's log. The lock on it lasts as long as this process."""
    os.setsid()  # so that neither Ctrl-C nor the launcher's death reaches the run
    for ours, standard in [(os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)]:
        os.dup2(ours, standard)
    sys.argv, sys.stdout, sys.stderr = argv, sys.__stdout__, sys.__stderr__
    atexit._clear()  # those are the launcher's
    atexit.register(multiprocessing.util._exit_function)  # type: ignore[attr-defined]
    try:
        with recording(folder, runs_per_card):
            runpy.run_path(argv[0], run_name="__main__")
    finally:  # a fork ends without Python's shutdown, on which a script's exit handlers and open files rely
        atexit._run_exitfuncs()
        for file in gc.get_objects():
            if issubclass(type(file), io.IOBase):
                with suppress(OSError, ValueError):
                    file.flush()

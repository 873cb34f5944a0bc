"""Runs a stored copy of a script as if it were at the script's own path: python -P frozen.py COPY SCRIPT FLAG...

The run does not see later edits, and still finds the modules and files beside its script. This imports nothing of ours.
"""

import importlib.util
import linecache
import sys
import traceback
import types
from pathlib import Path


def run(copy: Path, script: Path) -> None:
    source = copy.read_bytes()
    # Every agent, back to the first release, reads its own path to keep script.py in the run's folder.
    read_bytes, is_file = Path.read_bytes, Path.is_file
    Path.read_bytes = lambda self: source if self == script else read_bytes(self)  # type: ignore[method-assign]
    Path.is_file = lambda self, **options: self == script or is_file(self, **options)  # type: ignore[method-assign]
    # Tracebacks and `inspect` take their lines from this cache, which keeps an entry that has no time.
    lines = [f"{line}\n" for line in importlib.util.decode_source(source).split("\n")]
    linecache.cache[str(script)] = (len(source), None, lines, str(script))
    sys.excepthook = traceback.print_exception  # Python's own hook reads the file

    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = str(script)
    sys.path.insert(0, str(script.parent))
    exec(compile(source, script, "exec"), vars(module))


if __name__ == "__main__":
    _, stored, *sys.argv = sys.argv
    run(Path(stored), Path(sys.argv[0]))

"""Loads an agent in a process of its own, and calls functions on it there."""

import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, TypeVar

from dqnpro.errors import BadInput
from dqnpro.scripts.processes import fork

AGENT_NAMES = ("Args", "parse_args", "checked", "find_game", "flags_as_json", "FREE_FLAGS")
INHERITED: set[str] = set()  # in a child: the modules that were imported before its script
Result = TypeVar("Result")


class Crashed(BadInput):
    """The script failed. The message says how, and where."""


class Refused(Crashed):
    """The script raised its BadInput."""


class Child:
    """A process that computes function(the script's module, *arguments). `pipe` is readable once it has an answer.

    It has one thread unless `variables` says otherwise, since rounding depends on the count.
    """

    def __init__(self, path: Path, cwd: str = ".", original: Path | None = None, **variables: str) -> None:
        self.path, self.source = path, path.read_bytes()
        self.output = ""  # what the script printed during the latest call
        self.pipe, theirs = multiprocessing.Pipe()
        os.register_at_fork(after_in_child=self.pipe.close)  # the child ends when ours, the only copy, is closed
        Finalize(self, self.pipe.close, exitpriority=0)  # or multiprocessing would wait for the child at exit
        variables = {"OMP_NUM_THREADS": "1"} | variables
        with theirs:
            self.process = fork(lambda: serve(theirs, path, self.source), path, original or path, cwd, variables)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.pipe.send((function, arguments))

    def answer(self) -> Any:
        try:
            answer, self.output = self.pipe.recv()
        except (EOFError, ConnectionError):
            raise Crashed(f"the process of {self.path.name} was killed or crashed") from None
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def warnings(self) -> list[str]:
        return [line for line in self.output.splitlines() if line.startswith("warning: ")]

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def serve(pipe: Connection, path: Path, source: bytes) -> None:
    """The child's side. The script's own exceptions become ours, because the parent could not unpickle them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends this process
    INHERITED.update(sys.modules)
    module = None
    with suppress(EOFError, ConnectionError), tempfile.TemporaryFile("w+", errors="surrogateescape") as output:
        sys.stdout = sys.stderr = output  # a real file, as sys.stdout.reconfigure() and faulthandler need
        while True:
            function, arguments = pipe.recv()
            try:
                module = module or load(path, source)
                answer = function(module, *arguments)
            except BadInput as error:
                answer = error
            except getattr(module, "Stopped", KeyboardInterrupt):
                answer = KeyboardInterrupt()
            except getattr(module, "BadInput", ValueError) as error:
                answer = Refused(str(error))
            except (Exception, SystemExit) as error:
                answer = Crashed(describe(error, path))
            output.seek(0)
            pipe.send((answer, output.read()))
            output.seek(0)
            output.truncate()


def load(path: Path, source: bytes) -> types.ModuleType:
    module = sys.modules["__script__"] = types.ModuleType("__script__")
    module.__file__ = str(path)
    try:
        code = compile(source, path, "exec")
        if b"__main__" in source:  # without that guard, importing it might train
            exec(code, vars(module))
    except (Exception, SystemExit) as error:
        raise Crashed(f"cannot load {path} ({describe(error, path)})") from error
    for name in AGENT_NAMES:
        if name not in vars(module):
            lacking = name if b"__main__" in source else '`if __name__ == "__main__"`'
            raise Crashed(f"{path} is not a copy of an agent: it lacks {lacking}")
    return module


def describe(error: BaseException, script: Path) -> str:
    """The error in one line, with the last line of the script that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(script)]
    place = f" (at {script.name}:{lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {error}{place}"

"""Runs an agent's code in a process of its own, where nothing is left over from an earlier run."""

import functools
import io
import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from multiprocessing import forkserver, util
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock

from dqnpro.scripts.script import ROOT, load_script

# These take seconds to import, so a server imports them once and every child is a fork of that server.
LIBRARIES = ["torch._dynamo", "stable_baselines3", "ale_py", "cv2", "pydantic.type_adapter", "tyro", "filelock"]
CONTEXT = multiprocessing.get_context("forkserver")
LONGEST_TMPDIR = 64  # the server's socket goes there, and the whole path of a socket may have only about 100 bytes
Result = TypeVar("Result")


class Crashed(Exception):
    """The child failed. The message says how, and where in the script."""


class Refused(Crashed):
    """The script raised its BadInput."""


def start_server() -> None:
    """Start the server, which imports the libraries in the background."""
    os.environ["OMP_NUM_THREADS"] = "1"  # rounding depends on the count, and each core may have a process of its own
    CONTEXT.set_forkserver_preload([__name__, *LIBRARIES])
    if len(os.fsencode(tempfile.gettempdir())) > LONGEST_TMPDIR:
        with mock.patch.object(tempfile, "tempdir", "/tmp"):
            util.get_temp_dir()  # multiprocessing keeps this folder, and removes it at exit
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # children inherit this; on Ctrl-C, we end them ourselves
    try:
        with chdir(ROOT):  # the server imports from its current folder first, which must not be another checkout
            forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)


@functools.cache
def wait_for_server() -> None:
    """Wait with an empty job. A real one would still start after we had been stopped, with nobody to end it."""
    process = CONTEXT.Process()
    process.start()
    process.join()


class Child:
    """A process that computes function(the script's module, *arguments). `pipe` is readable once it has finished."""

    def __init__(self, function: Callable[..., Any], script: Path, *arguments: Any) -> None:
        wait_for_server()
        self.pipe, theirs = multiprocessing.Pipe(duplex=False)
        self.process = CONTEXT.Process(target=serve, args=(theirs, function, script, arguments))
        with theirs:  # with our copy closed, the pipe ends when the child does
            self.process.start()

    def result(self) -> tuple[Any, list[str]]:
        """The function's result, and the script's warnings. The rest of the script's output is dropped."""
        try:
            answer = self.pipe.recv()
        except EOFError:
            raise Crashed("its process was killed or crashed") from None
        self.process.join()
        if isinstance(answer, BaseException):
            raise answer
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def in_child(function: Callable[..., Result], script: Path, *arguments: Any) -> tuple[Result, list[str]]:
    with closing(Child(function, script, *arguments)) as child:
        return child.result()


def serve(pipe: Connection, function: Callable[..., Any], script: Path, arguments: tuple[Any, ...]) -> None:
    """The child's side. The script's own exceptions become ours, because the parent could not unpickle them."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as messages:
        module = load_script(script).module
        try:
            result = function(module, *arguments)
            pipe.send((result, [line for line in messages.getvalue().splitlines() if line.startswith("warning: ")]))
        except (module.Stopped, KeyboardInterrupt):
            pipe.send(KeyboardInterrupt())
        except module.BadInput as error:
            pipe.send(Refused(str(error)))
        except (Exception, SystemExit) as error:
            pipe.send(Crashed(describe(error, script)))


def describe(error: BaseException, script: Path) -> str:
    """The error in one line, with the last line of the script that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(script)]
    place = f" (at {script.name}:{lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {error}{place}"

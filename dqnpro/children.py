"""Runs an agent's code in a process of its own, where nothing is left over from an earlier run."""

import io
import multiprocessing
import os
import traceback
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from dqnpro.scripts import ROOT, load_script

# These take seconds to import, so a server does it once and every child is a fork of that server.
LIBRARIES = ["torch._dynamo", "stable_baselines3", "ale_py", "cv2", "pydantic.type_adapter", "tyro", "filelock"]
CONTEXT = multiprocessing.get_context("forkserver")
Result = TypeVar("Result")


class Crashed(Exception):
    """The child failed. The message says how, and where in the script."""


class Refused(Crashed):
    """The script raised its BadInput."""


def start_server() -> None:
    """The server imports from its own folder first, so that must be ours, and not a run's or another checkout's."""
    os.environ["OMP_NUM_THREADS"] = "1"  # rounding depends on the count, and each core may have a process of its own
    CONTEXT.set_forkserver_preload([__name__, *LIBRARIES])
    with chdir(ROOT):
        forkserver.ensure_running()


def in_child(function: Callable[..., Result], script: Path, *arguments: Any) -> tuple[Result, list[str]]:
    """function(the script's module, *arguments), and the script's warnings. The rest of its output is dropped."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = CONTEXT.Process(target=serve, args=(theirs, function, script, arguments))
    with theirs:  # with our copy closed, the pipe ends when the child does
        child.start()
    try:
        answer = ours.recv()
    except EOFError:
        raise Crashed("its process was killed or crashed") from None
    except KeyboardInterrupt:
        child.kill()
        raise
    finally:
        child.join()
        ours.close()
    if isinstance(answer, BaseException):
        raise answer
    return answer


def serve(pipe: Connection, function: Callable[..., Any], script: Path, arguments: tuple[Any, ...]) -> None:
    """The script's own exceptions become ours, which the parent can unpickle."""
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
            lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == str(script)]
            place = f" (at {script.name}:{lines[-1]})" if lines else ""
            pipe.send(Crashed(f"{type(error).__name__}: {error}{place}"))

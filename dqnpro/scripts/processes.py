"""The one way to start an agent's code: in a fork of this process.

This process imports the slow libraries once. It never executes a script and never touches a GPU, so a fork begins much
as a new interpreter would after those imports.
"""

import functools
import gc
import importlib
import multiprocessing
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from tqdm import tqdm

# If a script imports one of these packages, its runs would each take a while to import these modules.
LIBRARIES = """torch._dynamo torch.utils.serialization gymnasium.envs.classic_control stable_baselines3 ale_py cv2
    pydantic.dataclasses tyro._backends._tyro_backend filelock tqdm""".split()
STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)

tqdm.set_lock(threading.RLock())  # its own is a semaphore, which Python 3.14 warns of unless a process ends in full


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def signals_held() -> Iterator[Any]:
    """A stop signal waits until the end of the block. Yields the mask that was in force."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def import_for_forking(name: str) -> Any:
    """Imports a module without starting threads or opening a GPU, since neither survives a fork."""
    if name in sys.modules:
        return sys.modules[name]
    # torch reads these as it is imported. Threads that spin while they wait are slow on a busy machine.
    as_agents_set = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "2000"}
    for_forking = {"OMP_NUM_THREADS": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    gc.disable()  # an import makes many objects and little garbage
    try:
        with mock.patch.dict(os.environ, as_agents_set | dict(os.environ) | for_forking), signals_held():
            return importlib.import_module(name)  # torch would swallow a Ctrl-C that came while it imports numpy
    finally:
        gc.freeze()  # so that no fork's collector copies their memory
        gc.enable()


@functools.cache
def import_libraries_of(script: Path) -> None:
    with suppress(OSError, ImportError):  # the script's own process will report it
        imported = re.findall(r"(?m)^(?:import|from) (\w+)", script.read_text(errors="replace"))
        for library in LIBRARIES:
            if library.partition(".")[0] in imported:
                import_for_forking(library)


def forget_shadowed_libraries() -> None:
    """The user's own copy of a library, beside the script, takes the place of the installed one."""
    for package in {library.partition(".")[0] for library in LIBRARIES} & sys.modules.keys():
        spec = PathFinder.find_spec(package)
        if spec and spec.origin and not os.path.samefile(spec.origin, str(sys.modules[package].__file__)):
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]


def torch_threads(script: Path) -> int:
    """The count that torch would read if the script imported it anew, which the script may set before that."""
    header = script.read_text(errors="replace").partition("\nimport torch")[0]
    variables = os.environ | dict(re.findall(r"(?m)^os\.environ\[.(\w+).\] *= *.(\d+)", header))
    return int((variables.get("MKL_NUM_THREADS") or variables["OMP_NUM_THREADS"]).split(",")[0])


class KeptFirst(NamedTuple):
    """Finds a module among the kept code, even after the script has put the original's folder first in sys.path."""

    folder: str

    def find_spec(self, name: str, package_path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.folder, *sys.path]) if package_path is None else None


def fork(work: Callable[[], object], script: Path, original: Path, cwd: str, variables: dict[str, str]) -> BaseProcess:
    """Starts a process that is set up as `python SCRIPT` would be in `cwd`, with these environment variables.

    If the script is a kept copy, any module that was not kept with it is found beside its `original`.
    """
    import_libraries_of(script)

    def set_up_and_work() -> None:
        for signum in STOP_SIGNALS:
            if callable(signal.getsignal(signum)):
                signal.signal(signum, signal.default_int_handler if signum == signal.SIGINT else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        multiprocessing.set_start_method(None, force=True)  # the script may choose its own
        os.chdir(cwd)
        os.environ.update(variables)
        sys.path[:0] = [str(script.parent), str(original.parent)]
        tqdm.set_lock(threading.RLock())  # another thread may have held the launcher's
        forget_shadowed_libraries()
        if script != original:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), KeptFirst(str(script.parent)))
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(torch_threads(script))
            torch.default_generator.seed()  # as in a new interpreter, what is not seeded differs each time
            importlib.import_module("numpy.random").seed()
        work()

    process = multiprocessing.get_context("fork").Process(target=set_up_and_work)
    with signals_held() as mask:  # until the fork has dropped our handlers
        process.start()
    return process

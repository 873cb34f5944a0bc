"""Ratios of speeds on a machine whose speed drifts: each rival is a process, and they take short turns."""

import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple

import torch

ROOT = Path(__file__).resolve().parents[2]
WARM_UP = 200  # steps
Report = dict[str, float]  # a turn's "seconds", the process's "peak" memory in bytes, and what the job has added up


class Rival(NamedTuple):
    job: Callable[["Meter"], Any]  # calls the meter's step() before each of its steps
    first: str = "torch"  # the module to import first: an agent sets torch's threads up only if it comes before torch
    threads: dict[str, str] = {}  # environment variables; an empty one is unset
    root: Path = ROOT


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Meter:
    """A rival's end of the pipe. Its first report is of the start-up, and its last comes if the job returns."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.steps_left, self.began = pipe, 0, clock()
        self.totals: Report = defaultdict(float)

    def step(self, *_: Any) -> bool:
        """Waits if the turn is over. It can also be Stable-Baselines3's callback."""
        if self.steps_left == 0:
            self.report()
            self.steps_left = self.pipe.recv()
            self.began = clock()
        self.steps_left -= 1
        return True

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        began = clock()
        yield
        self.totals[part] += clock() - began

    def report(self) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        self.pipe.send({**self.totals, "seconds": clock() - self.began, "peak": peak})
        self.totals.clear()


def serve(pipe: Connection) -> None:
    torch.set_flush_denormal(True)  # as the agents' main does, and for the peers too
    job = pipe.recv()
    job(meter := Meter(pipe))
    meter.report()


def launch(rival: Rival, pipe: Connection, log: Path) -> Any:
    inherited = {"OMP_WAIT_POLICY": "", "GOMP_SPINCOUNT": ""}  # importing an agent has set them in this process
    env = {name: x for name, x in (os.environ | inherited | rival.threads).items() if x}
    code = f"import sys; sys.path[:0] = sys.argv[1:]; import {rival.first}, bench.turns as turns"
    code += f"; turns.serve(turns.Connection({pipe.fileno()}))"
    words: list[Path | str] = [sys.executable, "-c", code, rival.root.absolute(), ROOT / "tools"]
    with log.open("w") as file:
        return subprocess.Popen(words, stdout=file, stderr=file, pass_fds=[pipe.fileno()], cwd=log.parent, env=env)


class Runner:
    """A rival's process, which works in a folder of its own. Both last until the stack is closed."""

    def __init__(self, stack: ExitStack, rival: Rival) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = stack.enter_context(launch(rival, theirs, self.folder / "log"))
        stack.callback(self.process.kill)
        self.pipe.send(rival.job)

    def report(self) -> Report:
        try:
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError(f"a rival has ended:\n{(self.folder / 'log').read_text()[-3000:]}") from None

    def run(self, steps: int) -> Report:
        self.pipe.send(steps)
        return self.report()


def started(stack: ExitStack, rivals: dict[str, Rival]) -> dict[str, Runner]:
    runners = {name: Runner(stack, rival) for name, rival in rivals.items()}
    for runner in runners.values():
        runner.report()
    for runner in runners.values():
        runner.run(WARM_UP)
    return runners


def take_turns(runners: dict[str, Runner], steps: int, turn: int) -> dict[str, Report]:
    """Each rival's peak memory, and its totals divided by its steps, which are rounded up to whole turns."""
    turns = math.ceil(steps / turn)
    means: dict[str, Report] = {name: defaultdict(float) for name in runners}
    for name in turns * list(runners):
        time.sleep(0.02)  # until the last rival's threads have stopped spinning
        report = runners[name].run(turn)
        means[name]["peak"] = report.pop("peak")
        for key, total in report.items():
            means[name][key] += total / (turns * turn)
    return means

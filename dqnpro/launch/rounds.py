"""Runs the pilots in rounds. Each round keeps all workers busy, as the study will, in a folder that is then deleted."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.launch.local import Workers
from dqnpro.launch.pilot import SECONDS, Pilot
from dqnpro.launch.resources import Resources
from dqnpro.scripts.script import ROOT
from dqnpro.study.jobs import Job
from dqnpro.terminal import say


class Timed(NamedTuple):
    pilot: Pilot
    overhead: float  # the seconds that its process took to start and to exit


def environment_for(slot: int, resources: Resources, at_once: int) -> dict[str, str]:
    """A pilot gets the threads and the card of a real run. A Slurm task gives each run one thread."""
    share = 1 if resources.slurm else Workers([], at_once, resources.gpus, resources.environment).share
    environment = resources.environment | {"WANDB_MODE": "disabled"}
    environment["OMP_NUM_THREADS"] = environment.get("OMP_NUM_THREADS") or str(share)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), str(ROOT)]))
    if resources.gpus:
        environment["CUDA_VISIBLE_DEVICES"] = resources.gpus[slot % len(resources.gpus)]
    return environment


def start(job: Job, folder: Path, environment: dict[str, str], on_gpu: bool) -> subprocess.Popen[bytes]:
    folder.mkdir()
    _, *script_and_flags = job._replace(folder=folder / "run").commands(on_gpu)[-1]
    command = [sys.executable, "-P", "-m", "dqnpro.launch.pilot", str(folder), json.dumps(SECONDS), *script_and_flags]
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(command, cwd=job.cwd, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def run_round(jobs: list[Job], resources: Resources) -> list[Timed]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dqnpro-estimate-")))
        folders = [scratch / str(slot) for slot in range(len(jobs))]
        began, processes = time.time(), []
        for slot, (job, folder) in enumerate(zip(jobs, folders, strict=True)):
            environment = environment_for(slot, resources, len(jobs))
            processes.append(stack.enter_context(start(job, folder, environment, bool(resources.gpus))))
            stack.callback(processes[-1].kill)  # if another fails, or at Ctrl-C

        ended: dict[int, float] = {}
        while len(ended) < len(jobs):
            time.sleep(0.05)
            if all((folder / "ready").exists() for folder in folders):
                (scratch / "go").touch()
            for slot, process in enumerate(processes):
                if slot not in ended and process.poll() is not None:
                    ended[slot] = time.time()
                    check_result(jobs[slot], folders[slot])
        pilots = [Pilot(**json.loads((folder / "result.json").read_bytes())) for folder in folders]
    return [Timed(x, x.first_step_at - began + ended[slot] - x.ended_at) for slot, x in enumerate(pilots)]


def check_result(job: Job, folder: Path) -> None:
    if not (folder / "result.json").exists():
        last_line = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
        raise BadInput(f"the pilot of {job.method} on {job.game} failed: {last_line.removeprefix('error: ')}")


def time_pilots(jobs: list[Job], resources: Resources, at_once: int) -> list[Timed]:
    """A timing for each job. The last round is filled up with repeats, whose timings are dropped."""
    rounds = math.ceil(len(jobs) / at_once)
    timings: list[Timed] = []
    for i in range(rounds):
        say(f"timing the methods, {at_once} at a time: round {i + 1} of {rounds}")
        timings += run_round([jobs[(i * at_once + slot) % len(jobs)] for slot in range(at_once)], resources)
    return timings[: len(jobs)]

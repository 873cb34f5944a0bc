"""Submits jobs as Slurm arrays, and is the task that runs on a node."""

import math
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.files import write_file
from dqnpro.launch.local import Workers
from dqnpro.launch.resources import Resources, share_of_cores
from dqnpro.runs.folder import RunFolder
from dqnpro.study.jobs import Job
from dqnpro.study.queue import clear_failures, list_tasks, read_list, squeue, write_list
from dqnpro.terminal import say, show

PACKAGE = Path(__file__).parents[1]  # a task runs it by its path, so that it need not be installed
WARNING_SECONDS = 90  # a task stops this long before its time limit


def sbatch_command(runs: int, out: Path, resources: Resources) -> list[str]:
    """The user's options come last, and so override ours. sbatch refuses CPUs both by task and by GPU."""
    cap = f"%{resources.max_tasks}" if resources.max_tasks else ""
    return [
        "sbatch",
        "--parsable",
        f"--job-name={out.name}",
        f"--array=0-{math.ceil(runs / resources.workers) - 1}{cap}",
        *([] if resources.asked.cpus_per_gpu else [f"--cpus-per-task={resources.workers}"]),
        f"--output={str(out).replace('%', '%%')}/launches/slurm-%A_%a.log",
        *("--open-mode=append", "--requeue", f"--signal=B:USR1@{WARNING_SECONDS}"),
        *resources.sbatch,
    ]


def submit_array(jobs: list[Job], out: Path, resources: Resources, sharers: int, arrays: list[str]) -> str:
    """Adds the new array's id to `arrays`, or returns sbatch's reason for refusing it."""
    path = write_list(out, jobs)
    task = [sys.executable, str(PACKAGE), "sweep", "--task", str(path), str(resources.workers), str(sharers)]
    script = os.fsencode(f"#!/bin/sh\nexec {shlex.join(task)}\n")
    command = sbatch_command(len(jobs), out, resources)
    if arrays and resources.max_tasks:  # Slurm's cap is for one array, so they take turns
        command.insert(1, f"--dependency=afterany:{arrays[-1]}")
    result = subprocess.run(command, input=script, capture_output=True)
    said = os.fsdecode(result.stderr).splitlines()
    if result.returncode:
        path.unlink()
        return "\n".join(said) or f"sbatch ended with status {result.returncode}"
    say(*said)
    answer = re.search(r"^(\d+)(?:;(\S+))?$", os.fsdecode(result.stdout), re.MULTILINE)
    if not answer:
        raise BadInput("sbatch printed no job id, so its tasks cannot be followed; do not give it --quiet")
    write_file(Path(f"{path}.job"), f"{answer[1]} {resources.workers} {answer[2] or ''}\n".encode())
    arrays.append(answer[1])
    clear_failures(jobs)
    show(f"submitted job {answer[1]}: {len(jobs)} runs")
    return ""


def submit(jobs: list[Job], out: Path, resources: Resources, sharers: int) -> int:
    """An array that is refused is tried at half its size, until it fits MaxArraySize and any cap on submitted jobs."""
    list_tasks()  # one quick error if Slurm is out of reach
    tasks, arrays = len(jobs), list[str]()
    while jobs:
        part = jobs[: tasks * resources.workers]
        refusal = submit_array(part, out, resources, sharers, arrays)
        if not refusal:
            jobs = jobs[len(part) :]
            continue
        tasks = math.ceil(len(part) / resources.workers) // 2
        if not tasks:
            advice = "The same command submits what is left, and more --workers make fewer tasks"
            say(refusal, f"error: sbatch refused the last {len(jobs)} runs. {advice}")
            return 1
    return 0


def run_task(path: str, size: str, sharers: str) -> int:
    """One task of an array. It requeues itself when it is warned of its time limit, or is pre-empted."""
    index = int(os.environ["SLURM_ARRAY_TASK_ID"])
    jobs = read_list(Path(path), slice(index * int(size), (index + 1) * int(size)))
    if not jobs:
        raise BadInput(f"this task's runs are not in {path}; --out must be visible from the nodes")
    cards = (os.environ.get("CUDA_VISIBLE_DEVICES") or "0").split(",") if os.environ.get("SLURM_JOB_GPUS") else []
    workers = Workers(jobs, Path(path), share_of_cores(int(sharers)), cards)
    workers.run(len(jobs))
    if all(RunFolder(job.folder).ending(job.total) for job in jobs):
        return 0

    task = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{index}"
    was_warned = workers.signal in (signal.SIGUSR1, signal.SIGUSR2)
    wanted = was_warned or re.search(r"\d", squeue(f"--jobs={task}", "--Format=PreemptTime"))
    if wanted and subprocess.call(["scontrol", "requeue", task]):
        time.sleep(10)  # a busy controller times out
        subprocess.call(["scontrol", "requeue", task])
    return 1

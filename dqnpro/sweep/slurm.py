"""Submits jobs as Slurm arrays, finds what is queued, and is the task that runs on a node."""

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
from dqnpro.sweep.local import Workers
from dqnpro.sweep.options import Options
from dqnpro.sweep.output import say, show
from dqnpro.sweep.state import ENDED, Job, clear_failures, look_at, read_list, write_list


def list_tasks(*clusters: str) -> set[str]:
    """Every task in the queue, as JOB_INDEX."""
    command = ["squeue", "--noheader", "--all", "--array", "--format=%F_%K", *(f"--clusters={x}" for x in clusters)]
    try:
        return set(subprocess.check_output(command, text=True).split())
    except (OSError, subprocess.CalledProcessError) as error:
        raise BadInput(f"cannot ask Slurm what is queued ({error})") from error


def queued_on_slurm(out: Path) -> list[Job]:
    """Beside a submitted list, LIST.job has the id of its array, the runs to a task, and any cluster's name."""
    submitted = {path.with_suffix(""): path.read_text().split() for path in sorted(out.glob("launches/*.runs.job"))}
    queues = {cluster: list_tasks(*cluster) for cluster in {tuple(words[2:]) for words in submitted.values()}}
    jobs = []
    for path, (array, size, *cluster) in submitted.items():
        if tasks := {task for task in queues[tuple(cluster)] if task.startswith(f"{array}_")}:
            jobs += [job for i, job in enumerate(read_list(path)) if f"{array}_{i // int(size)}" in tasks]
    return jobs


def submit_array(jobs: list[Job], sharers: int, options: Options) -> str:
    """Returns sbatch's reason if it refuses, and otherwise nothing."""
    path = write_list(options.out, jobs)
    task = [sys.executable, str(Path(__file__).parent), "--task", str(path), str(options.workers), str(sharers)]
    command = [
        "sbatch",
        "--parsable",
        f"--job-name={options.sweep or 'sweep'}",
        f"--array=0-{math.ceil(len(jobs) / options.workers) - 1}",
        f"--cpus-per-task={options.workers}",
        f"--output={str(path.parent).replace('%', '%%')}/slurm-%A_%a.log",
        *("--open-mode=append", "--requeue", "--signal=B:USR1@90"),
        *options.sbatch,
    ]
    script = os.fsencode(f"#!/bin/sh\nexec {shlex.join(task)}\n")
    result = subprocess.run(command, input=script, capture_output=True, env=options.environment)
    said = os.fsdecode(result.stderr).splitlines()
    if result.returncode:
        path.unlink()
        return "\n".join(said) or f"sbatch ended with status {result.returncode}"
    say(*said)
    if not (answer := re.search(r"^(\d+)(?:;(\S+))?$", os.fsdecode(result.stdout), re.MULTILINE)):
        raise BadInput("sbatch printed no job id, so its tasks cannot be followed; do not give it --quiet")
    Path(f"{path}.job").write_text(f"{answer[1]} {options.workers} {answer[2] or ''}\n")
    clear_failures(jobs)
    show(f"submitted job {answer[1]}: {len(jobs)} runs")
    return ""


def submit(jobs: list[Job], sharers: int, options: Options) -> int:
    """An array that is refused is tried at half its size, which meets MaxArraySize and a cap on submitted jobs."""
    list_tasks()  # one quick error if Slurm is out of reach
    tasks = len(jobs)
    while jobs:
        part = jobs[: tasks * options.workers]
        if not (refusal := submit_array(part, sharers, options)):
            jobs = jobs[len(part) :]
        elif (tasks := math.ceil(len(part) / options.workers) // 2) == 0:
            advice = "The same command submits what is left; more --workers make fewer tasks"
            say(refusal, f"error: sbatch refused the last {len(jobs)} runs. {advice}")
            return 1
    return 0


def run_task(path: str, size: str, sharers: str) -> int:
    """One task of an array. It requeues itself when warned of its time limit, or when pre-empted."""
    environment = dict(os.environ)
    index = int(environment["SLURM_ARRAY_TASK_ID"])
    jobs = [job for i, job in enumerate(read_list(Path(path))) if i // int(size) == index]
    if not jobs:
        raise BadInput(f"this task's runs are not in {path}; --out must be visible from the nodes")
    cards = (environment.get("CUDA_VISIBLE_DEVICES") or "0").split(",") if environment.get("SLURM_JOB_GPUS") else []
    workers = Workers(jobs, int(sharers), cards, environment)
    workers.run(len(jobs))
    if all(look_at(Path(job.folder), job.total).state in ENDED for job in jobs):
        return 0

    task = f"{environment['SLURM_ARRAY_JOB_ID']}_{index}"
    preempted = subprocess.run(["squeue", "--noheader", f"--jobs={task}", "--Format=PreemptTime"], capture_output=True)
    wanted = workers.signal in (signal.SIGUSR1, signal.SIGUSR2) or re.search(rb"\d", preempted.stdout)
    if wanted and subprocess.call(["scontrol", "requeue", task]):
        time.sleep(10)  # a busy controller times out
        subprocess.call(["scontrol", "requeue", task])
    return 1

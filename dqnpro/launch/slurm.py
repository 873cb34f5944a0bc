"""Submits jobs as Slurm arrays, and is the task that runs on a node."""

import argparse
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.files import write_file
from dqnpro.launch.local import Workers
from dqnpro.launch.resources import Resources
from dqnpro.runs.folder import RunFolder
from dqnpro.study.jobs import Job
from dqnpro.study.queue import clear_failures, list_tasks, read_list, squeue, write_list
from dqnpro.terminal import say, show


def asked_for(resources: Resources) -> argparse.Namespace:
    """The user's options for sbatch that bear on ours."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for names in ("--mem", "--mem-per-cpu", "--mem-per-gpu", "--cpus-per-gpu", "--cpus-per-task -c", "--gres"):
        parser.add_argument(*names.split(), nargs="?")
    parser.add_argument("--gpus", "-G", "--gpus-per-node", "--gpus-per-task", nargs="?")
    return parser.parse_known_args(resources.sbatch)[0]


def memory_of_task(resources: Resources) -> int | None:
    """The bytes that each task asks for, if its options say."""
    asked = asked_for(resources)
    gres = [entry for entry in (asked.gres or "").split(",") if entry.startswith("gpu")]
    counts = [entry.rpartition(":")[2] for entry in ([asked.gpus] if asked.gpus else gres)]
    gpus = sum(int(count) if count.isdecimal() else 1 for count in counts)
    with suppress(ValueError):  # sbatch will say what is wrong
        cpus = gpus * int(asked.cpus_per_gpu) if asked.cpus_per_gpu else int(asked.cpus_per_task or resources.workers)
        for text, count in ((asked.mem, 1), (asked.mem_per_cpu, cpus), (asked.mem_per_gpu, gpus)):
            if size := re.fullmatch(r"(\d+)([KMGT]?)B?", (text or "").upper()):
                return int(size[1]) * 1024 ** " KMGT".index(size[2] or "M") * count or None  # 0 is the whole node
    return None


def sbatch_command(runs: int, out: Path, resources: Resources) -> list[str]:
    """The user's options come last, and so override ours. sbatch refuses CPUs both by task and by GPU."""
    return [
        "sbatch",
        "--parsable",
        f"--job-name={out.name}",
        f"--array=0-{math.ceil(runs / resources.workers) - 1}",
        *([] if asked_for(resources).cpus_per_gpu else [f"--cpus-per-task={resources.workers}"]),
        f"--output={str(out).replace('%', '%%')}/launches/slurm-%A_%a.log",
        *("--open-mode=append", "--requeue", "--signal=B:USR1@90"),
        *resources.sbatch,
    ]


def submit_array(jobs: list[Job], out: Path, resources: Resources, sharers: int) -> str:
    """Returns sbatch's reason if it refuses, and otherwise nothing."""
    path = write_list(out, jobs)
    task = [
        sys.executable,
        str(Path(__file__).parents[1]),
        "sweep",
        "--task",
        str(path),
        str(resources.workers),
        str(sharers),
    ]
    script = os.fsencode(f"#!/bin/sh\nexec {shlex.join(task)}\n")
    command = sbatch_command(len(jobs), out, resources)
    result = subprocess.run(command, input=script, capture_output=True, env=resources.environment)
    said = os.fsdecode(result.stderr).splitlines()
    if result.returncode:
        path.unlink()
        return "\n".join(said) or f"sbatch ended with status {result.returncode}"
    say(*said)
    if not (answer := re.search(r"^(\d+)(?:;(\S+))?$", os.fsdecode(result.stdout), re.MULTILINE)):
        raise BadInput("sbatch printed no job id, so its tasks cannot be followed; do not give it --quiet")
    write_file(Path(f"{path}.job"), f"{answer[1]} {resources.workers} {answer[2] or ''}\n".encode())
    clear_failures(jobs)
    show(f"submitted job {answer[1]}: {len(jobs)} runs")
    return ""


def submit(jobs: list[Job], out: Path, resources: Resources, sharers: int) -> int:
    """An array that is refused is tried at half its size, until it fits MaxArraySize and any cap on submitted jobs."""
    list_tasks()  # one quick error if Slurm is out of reach
    tasks = len(jobs)
    while jobs:
        part = jobs[: tasks * resources.workers]
        if not (refusal := submit_array(part, out, resources, sharers)):
            jobs = jobs[len(part) :]
        elif (tasks := math.ceil(len(part) / resources.workers) // 2) == 0:
            advice = "The same command submits what is left, and more --workers make fewer tasks"
            say(refusal, f"error: sbatch refused the last {len(jobs)} runs. {advice}")
            return 1
    return 0


def run_task(path: str, size: str, sharers: str) -> int:
    """One task of an array. It requeues itself when it is warned of its time limit, or is pre-empted."""
    environment = dict(os.environ)
    index = int(environment["SLURM_ARRAY_TASK_ID"])
    jobs = [job for i, job in enumerate(read_list(Path(path))) if i // int(size) == index]
    if not jobs:
        raise BadInput(f"this task's runs are not in {path}; --out must be visible from the nodes")
    cards = (environment.get("CUDA_VISIBLE_DEVICES") or "0").split(",") if environment.get("SLURM_JOB_GPUS") else []
    workers = Workers(jobs, int(sharers), cards, environment)
    workers.run(len(jobs))
    if all(RunFolder(job.folder).ending(job.total) for job in jobs):
        return 0

    task = f"{environment['SLURM_ARRAY_JOB_ID']}_{index}"
    was_warned = workers.signal in (signal.SIGUSR1, signal.SIGUSR2)
    wanted = was_warned or re.search(r"\d", squeue(f"--jobs={task}", "--Format=PreemptTime"))
    if wanted and subprocess.call(["scontrol", "requeue", task]):
        time.sleep(10)  # a busy controller times out
        subprocess.call(["scontrol", "requeue", task])
    return 1

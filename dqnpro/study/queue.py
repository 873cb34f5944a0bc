"""Which runs are queued. Each launch keeps a list of its jobs, where other commands can read it.

OUT/launches/TIME-ID.runs        a job on each line; a local launch keeps it locked, and removes it at its end
OUT/launches/TIME-ID.runs.job    for Slurm: the id of the array, the runs in a task, and any cluster's name
"""

import fcntl
import json
import os
import secrets
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter

from dqnpro.errors import BadInput
from dqnpro.files import write_file
from dqnpro.runs.folder import is_locked
from dqnpro.study.jobs import Job
from dqnpro.terminal import say


def lock(file: IO[Any], seconds: float = 2) -> bool:
    """Whether the lock was taken. Whoever looks at a run's state holds it for a moment, so one try is not enough."""
    for _ in range(int(10 * seconds)):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0.1)
        except OSError as error:
            reason = f"{file.name}: {error.strerror}"
            raise BadInput(f"--out must be on a file system that supports flock ({reason})") from error
    return False


@contextmanager
def study_lock(out: Path) -> Iterator[None]:
    """Held while a study is changed. Taking it also shows, before any job is submitted, that flock works here."""
    (out / "launches").mkdir(parents=True, exist_ok=True)
    with (out / "launches" / ".lock").open("ab") as file:
        if not lock(file, seconds=60):
            raise BadInput(f"another command is changing the study in {out}; try again")
        yield


def write_list(out: Path, jobs: list[Job]) -> Path:
    path = out / "launches" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}.runs"
    lines = [json.dumps(job._asdict() | {"code": vars(job.code)}, default=str) + "\n" for job in jobs]
    write_file(path, "".join(lines).encode())
    return path


def read_list(path: Path, lines: slice = slice(None)) -> list[Job]:
    """A local launch removes its list when it ends. The tasks of a list from before version 0.4 can no longer run."""
    with suppress(FileNotFoundError, ValueError):
        return TypeAdapter(list[Job]).validate_python([json.loads(x) for x in path.read_bytes().splitlines()[lines]])
    return []


def squeue(*options: str) -> str:
    """The user's SQUEUE_ variables are left out, since they would hide tasks."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        return subprocess.check_output(["squeue", "--noheader", *options], text=True, env=environment)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BadInput(f"cannot ask Slurm what is queued ({error})") from error


def list_tasks(*clusters: str) -> set[str]:
    """Every task in Slurm's queue, as JOB_INDEX."""
    return set(squeue("--all", "--array", "--format=%F_%K", *(f"--clusters={x}" for x in clusters)).split())


def queued_on_slurm(out: Path) -> list[Job]:
    submitted = {path.with_suffix(""): path.read_text().split() for path in sorted(out.glob("launches/*.runs.job"))}
    queues = {cluster: list_tasks(*cluster) for cluster in {tuple(words[2:]) for words in submitted.values()}}
    jobs = []
    for path, (array, size, *cluster) in submitted.items():
        tasks = {task for task in queues[tuple(cluster)] if task.startswith(f"{array}_")}
        if tasks:
            jobs += [job for i, job in enumerate(read_list(path)) if f"{array}_{i // int(size)}" in tasks]
    return jobs


def find_queued(out: Path, must_ask_slurm: bool = False) -> dict[Path, Job]:
    """The job of each run in a launch that is under way, by its folder."""
    alive = filter(is_locked, out.glob("launches/*.runs"))
    jobs = [job for path in alive for job in read_list(path)]
    try:
        jobs += queued_on_slurm(out)
    except BadInput as error:
        if must_ask_slurm:  # runs could be submitted twice
            raise
        say(f"note: {error}, so no run counts as queued there")
    return {job.folder: job for job in jobs}


def clear_failures(jobs: list[Job]) -> None:
    """These runs are queued again, and no longer count as failed."""
    for job in jobs:
        (job.folder / "failed").unlink(missing_ok=True)

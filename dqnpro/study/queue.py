"""Which runs are queued. Each launch keeps a list of its jobs in OUT/launches, where other commands can read it."""

import fcntl
import json
import os
import secrets
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from dqnpro.errors import BadInput
from dqnpro.files import write_file
from dqnpro.runs.folder import is_locked
from dqnpro.scripts.script import short_name
from dqnpro.study.jobs import Job
from dqnpro.study.model import Code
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


def write_list(out: Path, jobs: list[Job]) -> Path:
    path = out / "launches" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}.runs"
    lines = [json.dumps(job._asdict() | {"code": vars(job.code)}, default=str) + "\n" for job in jobs]
    write_file(path, "".join(lines).encode())
    return path


def read_list(path: Path) -> Iterator[Job]:
    with suppress(FileNotFoundError):  # a local launch removes its list when it ends
        for line in map(os.fsdecode, path.read_bytes().splitlines()):
            row: Any = json.loads(line) if line.startswith("{") else {"command": shlex.split(line.split("\t")[1])}
            if "command" in row:  # releases before 0.4 kept only the command
                _, script, *flags, _, game, _, seed, _, folder = row["command"]
                yield Job(Path(folder), Code(short_name(Path(script)), script), tuple(flags), game, int(seed))
            else:
                row |= {"folder": Path(row["folder"]), "code": Code(**row["code"]), "flags": tuple(row["flags"])}
                yield Job(**row | {"copy": row["copy"] and Path(row["copy"])})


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
    """Beside a submitted list, LIST.job has the id of its array, the runs in a task, and any cluster's name."""
    submitted = {path.with_suffix(""): path.read_text().split() for path in sorted(out.glob("launches/*.runs.job"))}
    queues = {cluster: list_tasks(*cluster) for cluster in {tuple(words[2:]) for words in submitted.values()}}
    jobs = []
    for path, (array, size, *cluster) in submitted.items():
        if tasks := {task for task in queues[tuple(cluster)] if task.startswith(f"{array}_")}:
            jobs += [job for i, job in enumerate(read_list(path)) if f"{array}_{i // int(size)}" in tasks]
    return jobs


def find_queued(out: Path, must_ask_slurm: bool = False) -> dict[Path, Job]:
    """The job of each run in a launch that is under way, by its folder."""
    alive = filter(is_locked, out.glob("launches/*.runs"))  # a local launch keeps its list locked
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

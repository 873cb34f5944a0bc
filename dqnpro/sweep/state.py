"""The one account of a run's state, from its folder, its locks and the launches that are under way."""

import contextlib
import fcntl
import functools
import json
import os
import re
import secrets
import shlex
import time
from collections import Counter
from collections.abc import Collection, Container, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from dqnpro.errors import BadInput

STATES = ("finished", "diverged", "running", "queued", "stopped", "failed", "new")
ENDED = ("finished", "diverged")
TO_LAUNCH = ("stopped", "failed", "new")
ID_AND_PLACE = re.compile(rb'"run_(?:id|dir)": "[^"\\]*(?:\\.[^"\\]*)*"')


class Job(NamedTuple):
    """All that a worker needs of a run, so that a Slurm task loads no script."""

    folder: str
    command: list[str]
    on_gpu: list[list[str]]  # the commands to run in turn instead, if it is given a GPU
    total: int | None


class Folder(NamedTuple):
    """A run's folder, as it was when read."""

    path: Path
    config_text: bytes  # without the run's id and place; the seed is null if it is the one in the folder's name
    files: frozenset[str]
    state: str

    @property
    def config(self) -> dict[str, Any]:
        return parse_config(self.config_text)

    def progress(self) -> str:
        """How far the log has got. Only its end is read, and a line that is half written does not count."""
        steps = []
        with contextlib.suppress(FileNotFoundError), (self.path / "metrics.jsonl").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 65536))
            steps = re.findall(rb'"global_step": ?(\d+)[,}]', file.read())
        step = int(steps[-1]) if steps else 0
        total = self.config.get("total_timesteps")
        return f"step {step:,} of {total:,} ({100 * step // total}%)" if total else f"step {step:,}"


@functools.cache
def parse_config(text: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):  # the agent will say what is wrong with it
        return {}


def look_at(path: Path, total: int | None, queued: Container[str] = ()) -> Folder:
    """The folder of a run that is to have `total` steps. `queued` has the folders of the launches under way."""
    # The config comes first: a run that is being made longer moves its model away, and then changes its total.
    text, files = b"", frozenset[str]()
    with contextlib.suppress(OSError), open(f"{path}/config.json", "rb", buffering=0) as file:
        text = file.read()
    with contextlib.suppress(FileNotFoundError):
        files = frozenset(os.listdir(path))
    # Without what is each run's own, all seeds have one text, which is parsed and judged once.
    seed = os.fsencode(path.name.rpartition("__")[2])
    text = ID_AND_PLACE.sub(b'"run_id": ""', text).replace(b'"seed": %b,' % seed, b'"seed": null,', 1)
    stored = parse_config(text).get("total_timesteps")
    is_short = total is not None and isinstance(stored, int) and stored < total

    if "model.pt" in files and not is_short:
        state = "finished"
    elif "diverged" in files:
        state = "diverged"
    elif any(is_locked(path / name) for name in files & {"log", ".lock"}):  # a worker's lock, and an agent's own
        state = "running"
    elif "failed" in files:
        state = "failed"
    elif str(path) in queued:
        state = "queued"
    else:
        state = "stopped" if files & {"log", "config.json"} else "new"
    return Folder(path, text, files, state)


def try_lock(file: IO[Any], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise BadInput(f"--out must be on a file system that supports flock ({file.name}: {error.strerror})") from error
    return True


def is_locked(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return not try_lock(file, fcntl.LOCK_SH)
    return False


def write_list(out: Path, jobs: list[Job]) -> Path:
    """A launch keeps its jobs in OUT/launches, a line each. Other commands read there what is queued."""
    path = out / "launches" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}.runs"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(job._asdict()) + "\n" for job in jobs))
    return path


def read_list(path: Path) -> Iterator[Job]:
    with contextlib.suppress(FileNotFoundError):  # a local launch removes its list when it ends
        for line in map(os.fsdecode, path.read_bytes().splitlines()):
            if line.startswith("{"):
                yield Job(**json.loads(line))
            else:  # as versions up to 0.2 wrote it
                folder, command, *_ = line.split("\t")
                yield Job(folder, shlex.split(command), [], None)


def clear_failures(jobs: list[Job]) -> None:
    """These runs are queued again, and no longer count as failed."""
    for job in jobs:
        Path(job.folder, "failed").unlink(missing_ok=True)


def tally(folders: Collection[Folder]) -> str:
    count = Counter(folder.state for folder in folders)
    return ", ".join([f"{len(folders)} runs", *(f"{count[state]} {state}" for state in STATES)])


def summary(folders: Collection[Folder]) -> list[str]:
    """The count of each state, the runs that need a look, and how far the running ones have got."""
    lines = [tally(folders)]
    lines += [f"{folder.state}: {folder.path}/log" for folder in folders if folder.state in ("failed", "diverged")]
    lines += [f"running: {folder.path}, {folder.progress()}" for folder in folders if folder.state == "running"]
    if shorter := sum("model.pt" in folder.files and folder.state not in ENDED for folder in folders):
        lines.append(f"note: {shorter} finished at fewer steps than are asked for, and count as unfinished")
    return lines

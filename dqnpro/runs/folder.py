"""The one reader of a run's folder: its config, state, progress, scores and code version.

    METHOD/label.json          the name that a study file gave the method
    METHOD/GAME__SEED/
        config.json, metrics.jsonl, script.py, checkpoint.pt, model.pt, diverged    from the agent
        log, threads, code.jsonl, compute.jsonl, failed                             from the launcher

It reads no more than it is asked for, since a sweep may have 16,000 runs.
"""

import fcntl
import json
import math
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from dqnpro.errors import BadInput
from dqnpro.runs.versions import SAME_CODE, same_code, version

Config = dict[str, Any]
LogRow = dict[str, Any]  # one line of metrics.jsonl

FORMAT = 1
STATES = ("finished", "diverged", "running", "queued", "stopped", "failed", "new")
ENDED = ("finished", "diverged")
TO_LAUNCH = ("stopped", "failed", "new")
SCORE = "eval/episodic_return"
HIT_STEP_LIMIT = "hit_step_limit"  # under charts/ or eval/: the agent's own default limit truncated this episode
NEEDED = {"algorithm": str, "env_id": str, "seed": int, "total_timesteps": int}  # every agent's config has these
TAIL_BYTES = 65536
SCRIPT = "__main__"  # the script's key in code.jsonl


class Log(NamedTuple):
    """The whole lines of metrics.jsonl, unparsed, since a sweep logs gigabytes."""

    lines: list[str]
    torn: bool  # a last line was half written, and is left out

    def rows(self, metric: str, at_most: int | None = None) -> list[LogRow]:
        """The rows that have this metric, evenly thinned if there are too many."""
        key = json.dumps(metric)
        found = [line for line in self.lines if key in line]
        found = found[:: 1 + len(found) // at_most] if at_most else found
        return [row for row in json.loads(f"[{','.join(found)}]") if metric in row]

    def latest_rows(self, metric: str) -> Iterator[LogRow]:
        """The rows that have this metric, from the last one backwards. Each is parsed only when it is asked for."""
        key = json.dumps(metric)
        for line in reversed(self.lines):
            row = json.loads(line) if key in line else {}
            if metric in row:
                yield row

    def latest(self, metric: str) -> Iterator[Any]:
        """The values of a metric, from the last one backwards. A value that was not finite is None."""
        return (row[metric] for row in self.latest_rows(metric))

    @property
    def step(self) -> int:
        return int(next(self.latest("global_step"), 0))


class RunFolder:
    """A run's folder, with the config and the list of files that it had when this was made. It need not exist."""

    def __init__(self, path: Path) -> None:
        self.path, self.config_bytes, self.files = path, b"", frozenset[str]()
        self.error = ""  # why it cannot be read
        # The config comes first: a run that is being made longer moves its model away, and then changes its total.
        with suppress(OSError), open(f"{path}/config.json", "rb", buffering=0) as file:
            self.config_bytes = file.read()
        try:
            self.files = frozenset(os.listdir(path))
        except OSError as error:
            self.error = "" if isinstance(error, FileNotFoundError) else str(error.strerror)

    @cached_property
    def config(self) -> Config:
        """Empty if there is no config.json, or if it holds no JSON object. Any script may have written it."""
        with suppress(ValueError):
            config = json.loads(self.config_bytes)
            return config if isinstance(config, dict) else {}
        return {}

    def checked_config(self) -> Config:
        """The config, which must be one that an agent wrote."""
        if self.config.get("format", FORMAT) != FORMAT:
            found = self.config["format"]
            raise BadInput(f"{self.path / 'config.json'} has format {found}, and this version reads format {FORMAT}")
        if "format" not in self.config or not all(isinstance(self.config.get(x), kind) for x, kind in NEEDED.items()):
            raise BadInput(f"{self.path / 'config.json'} is missing, or is not a run's config")
        return self.config

    @property
    def total(self) -> int | None:
        """The number of steps that the run was last launched with, if it says."""
        total = self.config.get("total_timesteps")
        return total if isinstance(total, int) else None

    def ending(self, total: int | None = None) -> str | None:
        """One of ENDED, or None. A run that finished at fewer steps than `total` has not ended."""
        if "diverged" in self.files:  # even beside a model: the agent, too, refuses to go on from there
            return "diverged"
        is_long_enough = total is None or self.total is None or self.total >= total
        return "finished" if is_long_enough and ("model.pt" in self.files or self.was_copied_without_model()) else None

    def was_copied_without_model(self) -> bool:
        """Whether the log holds the final scores, and no checkpoint says that the agent has work left."""
        if "checkpoint.pt" in self.files or self.total is None:
            return False
        last_metric = SCORE if self.config.get("eval_episodes", 1) else "charts/SPS"
        with suppress(OSError, ValueError, KeyError):
            return next(self.log(TAIL_BYTES).latest_rows(last_metric), {}).get("global_step") == self.total
        return False

    def state(self, total: int | None = None, queued: bool = False) -> str:
        """One of STATES, or "unreadable". `queued` says that a launch under way has this run on its list."""
        if self.error:
            return "unreadable"
        if ending := self.ending(total):
            return ending
        if any(is_locked(self.path / name) for name in self.files & {"log", ".lock"}):  # the launcher's, the agent's
            return "running"
        if "failed" in self.files:
            return "failed"
        if queued:
            return "queued"
        return "stopped" if self.files & {"log", "config.json"} else "new"

    def log(self, tail_bytes: int | None = None) -> Log:
        """All of metrics.jsonl, or only the lines in its last bytes."""
        if "metrics.jsonl" not in self.files:
            return Log([], False)
        with open(f"{self.path}/metrics.jsonl", "rb") as file:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - tail_bytes)) if tail_bytes else 0
            lines = file.read().decode(errors="replace").splitlines()[1 if start else 0 :]
        torn = bool(lines) and not lines[-1].rstrip().endswith("}")
        return Log(lines[:-1] if torn else lines, torn)

    def step(self) -> int:
        """How far the log has got, or 0 if it does not say. Any script may have written it."""
        with suppress(OSError, ValueError, TypeError):
            return self.log(TAIL_BYTES).step
        return 0

    def final_score(self) -> float | None:
        """The mean return of the evaluation at the run's last step, if it has had one. It is NaN if one return was."""
        rows = self.log().rows(SCORE)
        last = self.total or max((row["global_step"] for row in rows), default=0)
        scores = [math.nan if row[SCORE] is None else row[SCORE] for row in rows if row["global_step"] == last]
        return fmean(scores) if scores else None

    def scripts(self) -> list[Path]:
        """The copies of its code, oldest first: script.py, and each script-STEP.py that took over at that step."""
        steps = {name: name.removeprefix("script-").removesuffix(".py") for name in self.files}
        later = [name for name, step in steps.items() if name == f"script-{step}.py" and step.isdecimal()]
        names = [*self.files & {"script.py"}, *sorted(later, key=lambda name: int(steps[name]))]
        return [self.path / name for name in names]

    def versions(self) -> list[str]:
        """The versions of its code that it has run under, oldest first. See dqnpro.runs.versions.

        The agent keeps only its script. Where that imports the user's modules, the launcher's record covers those.
        """
        recorded = [code[SCRIPT] for code in self.launched_code()]
        versions = []
        for path in self.scripts():
            own = version(path.read_bytes())
            versions += [both for both in recorded if both.startswith(f"{own}.")] or [own]
        # A script may import an agent and change it. The run then has a copy of that agent, and none of the script.
        is_wrapped = any("." in both for both in recorded) and set(recorded).isdisjoint(versions)
        return list(dict.fromkeys(recorded if is_wrapped or not versions else versions))

    def launched_code(self) -> list[dict[str, str]]:
        """For each launch, the version of the script's code under SCRIPT, and of the environment's under its module."""
        return self.records("code.jsonl")

    def records(self, name: str) -> list[dict[str, Any]]:
        """The lines of one of the launcher's files. A line that a kill tore is skipped."""
        records = []
        for line in (self.path / name).read_bytes().splitlines() if name in self.files else []:
            with suppress(ValueError):
                records.append(json.loads(line))
        return records

    def label(self) -> dict[str, Any] | None:
        """Its method's `label` in the study file, and the `flags` that the file's line varies."""
        with suppress(OSError, ValueError):
            return json.loads((self.path.parent / "label.json").read_bytes())
        return None

    def same_code(self) -> set[str]:
        """The versions that launches of its sweep declared the same as one of its own."""
        sweeps = [folder for folder in self.path.resolve().parents[:3] if (folder / SAME_CODE).exists()]
        groups = same_code(sweeps[0]) if sweeps else []
        return {same for group in groups if group.intersection(self.versions()) for same in group}

    def threads(self) -> int | None:
        """The thread count that it trained with. The launcher's file is newer than the config if a run began again."""
        text = (self.path / "threads").read_text().strip() if "threads" in self.files else ""
        return int(text) if text.isdecimal() else self.config.get("threads")


def is_locked(path: Path) -> bool:
    """Whether a live process holds this file. On a file system without flock, none can."""
    with suppress(OSError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def folders_in(root: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[tuple[Path, list[str]]]:
    """Each folder at any depth, with its files' names. Links are followed, and no folder is entered twice."""
    seen = set()
    for folder, inner, files in os.walk(root, onerror=on_error, followlinks=True):
        status = os.stat(folder)
        if (status.st_dev, status.st_ino) in seen:
            inner.clear()
            continue
        seen.add((status.st_dev, status.st_ino))
        inner[:] = sorted(name for name in inner if not is_kept_code(name, inner + files))
        yield Path(folder), files


def is_kept_code(name: str, neighbours: Collection[str]) -> bool:
    """The code that a launch kept holds no run, and may have links to the user's other folders."""
    return name == "code" and not {"launches", "study.json", "config.json"}.isdisjoint(neighbours)


def find_runs(root: Path) -> list[Path]:
    return [folder for folder, files in folders_in(root) if "config.json" in files]

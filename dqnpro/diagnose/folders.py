"""Finds the runs that are left to measure, gives each to its agent in a child process, and stores the results."""

import errno
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dqnpro.diagnose.snapshots import measure_run
from dqnpro.errors import BadInput
from dqnpro.files import write_file
from dqnpro.runs.folder import RunFolder, find_runs
from dqnpro.scripts.children import Child, Crashed
from dqnpro.scripts.processes import available_cores
from dqnpro.scripts.script import load_script
from dqnpro.scripts.trust import named_scripts, script_for


def runs_in(folders: list[Path]) -> list[Path]:
    runs: dict[Path, Path] = {}  # by real path, so that a run that is named twice is measured once
    for folder in folders:
        found = [path for path in find_runs(folder) if "metrics.jsonl" in RunFolder(path).files]
        if not found:
            raise BadInput(f"{folder} is not a folder with runs in it")
        runs |= {path.resolve(): path for path in found}
    return list(runs.values())


def models_of(run: RunFolder) -> dict[int, Path]:
    """By step: the run's snapshots, or its model if it has none."""
    last_step = run.checked_config()["total_timesteps"]
    snapshots = {int(path.stem): path for path in run.path.glob("snapshots/*.pt") if path.stem.isdecimal()}
    snapshots = {step: path for step, path in snapshots.items() if step <= last_step}  # it may have been shortened
    if not snapshots and "model.pt" in run.files:
        return {last_step: run.path / "model.pt"}
    return snapshots


def measured_steps(run: Path) -> set[int]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return {json.loads(line)["global_step"] for line in (run / "diagnostics.jsonl").read_text().splitlines()}
    return set()


def start(path: Path, named: dict[str, Path]) -> Child | str:
    """The process that measures this run, or the reason why there is none."""
    try:
        run = RunFolder(path)
        models = models_of(run)
        if not models:
            return "without a snapshot or a model"
        if measured_steps(path) == models.keys():  # a new snapshot changes the probe states, and so every row
            return "done already"
        script = script_for(run.config["algorithm"], run.versions(), run.config["env_id"], named)
    except (BadInput, OSError) as error:
        return failed(path, error)
    child = Child(script)
    child.ask(measure_run, models)
    return child


def finish(path: Path, child: Child) -> str:
    try:
        with closing(child):
            rows = child.answer()
        write_file(path / "diagnostics.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())
    except (Crashed, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):  # every other run would fail too
            raise OSError(f"cannot write {path / 'diagnostics.jsonl'}: {error.strerror}") from error
        return failed(path, error)
    for warning in dict.fromkeys(child.warnings()):
        tqdm.write(f"{path}: {warning}", sys.stderr)
    return "measured"


def failed(path: Path, error: Exception) -> str:
    tqdm.write(f"{path}: error: {error}", sys.stderr)
    return "failed"


def outcomes_of(runs: list[Path], named: dict[str, Path], workers: int) -> Iterator[str]:
    """What became of each run. Whatever ends this early also ends the child processes."""
    active: dict[Any, tuple[Path, Child]] = {}  # by the child's pipe
    try:
        for path in tqdm(runs, unit="run", leave=False, disable=None):
            if len(active) == workers:
                yield finish(*active.pop(wait(list(active))[0]))
            started = start(path, named)
            if isinstance(started, Child):
                active[started.pipe] = path, started
            else:
                yield started
        yield from (finish(path, child) for path, child in active.values())
    finally:
        for _, child in active.values():
            child.close()


def diagnose(folders: list[Path], scripts: list[Path], workers: int | None) -> int:
    """Measure every run that can be measured, and return the exit status."""
    if workers is not None and workers < 1:
        raise BadInput("--workers must be at least 1")
    runs, named = runs_in(folders), named_scripts(scripts)
    for path in named.values():
        load_script(path).require("load_model")
    counts = Counter(outcomes_of(runs, named, workers or available_cores()))
    print("runs: " + ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())))
    return 1 if counts["failed"] else 0

"""Finds the runs that are left to measure, gives each to its agent, and stores the results."""

import contextlib
import json
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dqnpro.children import Crashed, in_child
from dqnpro.diagnose.snapshots import measure_run
from dqnpro.errors import BadInput
from dqnpro.scripts import ROOT, load_script
from dqnpro.versions import version

OURS = {path.stem: path for pattern in ("*_atari.py", "*_gym.py") for path in ROOT.glob(pattern)}
FIELDS = {"algorithm": str, "env_id": str, "total_timesteps": int}  # what is read here of a run's config


def find_runs(folders: list[Path]) -> list[Path]:
    runs: dict[Path, Path] = {}  # by real path, so that a run that is named twice is measured once
    for folder in folders:
        found = [path.parent for path in sorted(folder.glob("**/metrics.jsonl"))]
        found += [path.parent for path in sorted(folder.glob("*/metrics.jsonl"))]  # ** follows no links
        if not found:
            raise BadInput(f"{folder} is not a folder with runs in it")
        runs |= {run.resolve(): run for run in found}
    return list(runs.values())


def read_config(run: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        config = dict(json.loads((run / "config.json").read_bytes()))
        if all(isinstance(config.get(name), kind) for name, kind in FIELDS.items()):
            return config
    raise BadInput(f"{run / 'config.json'} is missing, or is not a run's config")


def named_scripts(paths: list[Path]) -> dict[str, Path]:
    """By the algorithm's name: that of the file, or for a copy in a run's folder, that of the run."""
    scripts = {}
    for path in map(Path.resolve, paths):
        if not hasattr(load_script(path).module, "load_model"):
            raise BadInput(f"--script {path} has no load_model; make its edits in a copy of one of today's agents")
        is_in_a_run = path.stem.split("-")[0] == "script" and path.with_name("config.json").exists()
        scripts[read_config(path.parent)["algorithm"] if is_in_a_run else path.stem] = path
    return scripts


def script_for(run: Path, config: dict[str, Any], named: dict[str, Path]) -> Path:
    """Our agent stands in only for a release of itself. A folder may come from anyone, so none of its code runs."""
    algorithm = config["algorithm"]
    if algorithm in named:
        return named[algorithm]
    if algorithm not in OURS:
        raise BadInput(f"it is a run of {algorithm}.py; name that file with --script")
    if {version(path.read_bytes()) for path in run.glob("script[.-]*py")} - {algorithm}:
        raise BadInput(f"it is a run of an edited {algorithm}.py; name that file, or ours, with --script")
    if package := config["env_id"].strip().rpartition(":")[0]:  # dqn_gym.py would import it from the current folder
        place = Path(*package.split(".")).resolve()
        is_in_a_run = any((folder / "metrics.jsonl").exists() for folder in (place, *place.parents))
        if is_in_a_run and (place.exists() or place.with_suffix(".py").exists()):
            raise BadInput(f"its environment's code is in a run's folder; --script {OURS[algorithm]} lets that run")
    return OURS[algorithm]


def models_of(run: Path, last_step: int) -> dict[int, Path]:
    """By step: the run's snapshots, or its model if it has none."""
    snapshots = {int(path.stem): path for path in run.glob("snapshots/*.pt") if path.stem.isdecimal()}
    snapshots = {step: path for step, path in snapshots.items() if step <= last_step}  # it may have been shortened
    if not snapshots and (run / "model.pt").exists():
        return {last_step: run / "model.pt"}
    return snapshots


def measured_steps(run: Path) -> set[int]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return {json.loads(line)["global_step"] for line in (run / "diagnostics.jsonl").read_text().splitlines()}
    return set()


def diagnose_run(run: Path, named: dict[str, Path]) -> str:
    """Returns what became of the run."""
    try:
        config = read_config(run)
        models = models_of(run, config["total_timesteps"])
        if not models:
            return "without a snapshot or a model"
        if measured_steps(run) == models.keys():  # a new snapshot changes the probe states, and so every row
            return "done already"
        rows, messages = in_child(measure_run, script_for(run, config, named), models)
        partial = run / f"diagnostics.{os.getpid()}.partial"
        partial.write_text("".join(json.dumps(row) + "\n" for row in rows))
        partial.replace(run / "diagnostics.jsonl")
    except (BadInput, Crashed, OSError) as error:
        tqdm.write(f"{run}: error: {error}", sys.stderr)
        return "failed"
    for message in dict.fromkeys(messages):
        tqdm.write(f"{run}: {message}", sys.stderr)
    return "measured"


def diagnose(folders: list[Path], scripts: list[Path], workers: int | None) -> int:
    """Measure every run that can be measured, and return the exit status."""
    if workers is not None and workers < 1:
        raise BadInput("--workers must be at least 1")
    runs, named = find_runs(folders), named_scripts(scripts)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()  # a job has only its share
    pool = ThreadPoolExecutor(workers or cores)  # each thread waits for a child process
    try:
        jobs = [pool.submit(diagnose_run, run, named) for run in runs]
        outcomes = Counter(job.result() for job in tqdm(as_completed(jobs), total=len(jobs), unit="run", leave=False))
    finally:
        pool.shutdown(cancel_futures=True)
    print("runs: " + ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))
    return 1 if outcomes["failed"] else 0

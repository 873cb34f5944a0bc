"""Whatever would make a run refuse to start is found before any run starts."""

import json
import os
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from dqnpro.errors import BadInput
from dqnpro.launch.edits import is_false_start
from dqnpro.launch.resources import Resources
from dqnpro.launch.slurm import memory_of_task
from dqnpro.runs.folder import RunFolder
from dqnpro.scripts.script import Script
from dqnpro.study.jobs import Job, Planned, run_name
from dqnpro.study.settings import args_of
from dqnpro.study.values import flag_values

Scripts = dict[str, Script]  # by short name
DECISIVE_FILES = {"config.json", "metrics.jsonl", "script.py", "checkpoint.pt", "model.pt", "diverged", "earlier"}


def other_runs(runs: list[Planned]) -> Iterator[tuple[Job, RunFolder]]:
    """The runs of other games and seeds in these methods' folders. A renamed copy of a run is not one."""
    planned = {run.job.folder for run in runs}
    by_game = {(run.job.folder.parent, run.job.game): run.job for run in runs}
    for parent, any_job in {parent: job for (parent, _), job in by_game.items()}.items():
        for name in sorted(os.listdir(parent)) if parent.is_dir() else []:
            if (path := parent / name) not in planned and path.is_dir():
                folder = RunFolder(path)
                game, seed = str(folder.config.get("env_id")), folder.config.get("seed", 0)
                if name == run_name(game, seed):
                    yield by_game.get((parent, game), any_job)._replace(folder=path, game=game, seed=seed), folder


def kind_of(job: Job, folder: RunFolder) -> object:
    """Equal for the stored runs of a method that differ only in game and seed, so that one check serves them all."""
    if "model.pt" not in folder.files and folder.total != job.total:
        return job.folder  # whether its length can change depends on how far it has got
    own = {"run_id": None, "run_dir": None, "env_id": None, "seed": None}
    is_in_place = (folder.config.get("env_id"), folder.config.get("seed")) == (job.game, job.seed)
    game = None if "--preset" in job.flags else job.game  # without a preset, the game may choose one
    return job.code.name, job.flags, game, is_in_place, folder.files & DECISIVE_FILES, json.dumps(folder.config | own)


def check_stored(runs: list[Planned], scripts: Scripts, with_others: bool = True) -> None:
    """Has each agent compare its flags with the runs that the folders hold."""
    kinds: dict[object, Job] = {}
    for job, folder in [*((run.job, run.folder) for run in runs), *(other_runs(runs) if with_others else [])]:
        if job.code.is_agent and folder.files & DECISIVE_FILES and not is_false_start(folder, job.code):
            kinds.setdefault(kind_of(job, folder), job)
    for job in kinds.values():
        with chdir(job.cwd):
            scripts[job.code.name].args(job.flags, job.game, seed=job.seed, run_dir=job.folder)


def settings(script: Script, job: Job) -> dict[str, Any]:
    """The flags that decide the run's result."""
    if script.is_agent:
        values = script.module.flags_as_json(args_of(script, job))
        return {name.replace("_", "-"): x for name, x in values.items() if name not in script.module.FREE_FLAGS}
    return {name: x for name, x in flag_values(job.flags).items() if name not in ("track", "wandb-group", "exp-name")}


def check_queued(runs: list[Planned], scripts: Scripts, queued: dict[Path, Job]) -> None:
    """Refuses other settings than those of a launch that is under way, whose runs may have no config yet."""
    under_way = [run.job for run in runs if run.state in ("queued", "running") and run.job.folder in queued]
    for (flags, _, _), job in {(queued[x.folder].flags, x.folder.parent, x.game): x for x in under_way}.items():
        if flags != job.flags:
            script = scripts[job.code.name]
            theirs, ours = settings(script, job._replace(flags=flags)), settings(script, job)
            if names := [name for name in theirs | ours if theirs.get(name) != ours.get(name)]:
                other = ", ".join(f"--{name} {theirs.get(name)} (not {ours.get(name)})" for name in names)
                raise BadInput(f"{job.folder} is queued or running with {other}; use its settings, or stop it first")


def check_launch(jobs: list[Job], scripts: Scripts, resources: Resources, trains_here: bool) -> None:
    """Has each agent check its flags on each game, and checks that the runs will fit in memory."""
    at_once = min(resources.workers, len(jobs))
    task_memory = memory_of_task(resources) if resources.slurm else None
    for job in {(job.folder.parent, job.game): job for job in jobs if job.code.is_agent}.values():
        script = scripts[job.code.name]
        args = args_of(script, job)
        if (trains_here or task_memory) and hasattr(script.module, "memory_needed"):
            with chdir(job.cwd):
                try:
                    needed = script.module.memory_needed(args)
                except ValueError as error:  # dqn_gym.py builds the environment to see its observations
                    raise BadInput(str(error)) from error
            if trains_here:
                check_memory(job, needed, script.module.memory_limit(), at_once)
            elif task_memory and at_once * needed > task_memory:
                sizes = f"{at_once * needed / 2**30:.1f} GiB, and its task asks for {task_memory / 2**30:.1f} GiB"
                advice = f"use --sbatch --mem={at_once * needed // 2**30 + 1}G, or fewer --workers"
                raise BadInput(f"{job.method}, with {at_once} runs in a task, may need {sizes}; {advice}")


def check_memory(job: Job, needed: int, limit: int, at_once: int) -> None:
    if needed > limit:
        sizes = f"needs {needed / 1e9:.1f} GB of memory, and {limit / 1e9:.1f} GB may be used here"
        raise BadInput(f"a run of {job.method} {sizes}; lower --buffer-size or --batch-size")
    if at_once > (fit := limit // needed):
        raise BadInput(f"--workers must be at most {fit} for the replay buffers to fit in {limit / 1e9:.0f} GB")

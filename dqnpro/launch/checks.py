"""Whatever would make a run refuse to start is found before any run starts."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from dqnpro.errors import BadInput
from dqnpro.launch.edits import is_false_start
from dqnpro.launch.resources import Resources
from dqnpro.runs.folder import RunFolder
from dqnpro.scripts.script import Script
from dqnpro.study.jobs import Job, Planned, run_name
from dqnpro.study.values import flag_values

ScriptOf = Callable[[Job], Script]
DECISIVE_FILES = {"config.json", "metrics.jsonl", "script.py", "checkpoint.pt", "model.pt", "diverged", "earlier"}


def other_runs(runs: list[Planned]) -> Iterator[tuple[Job, RunFolder]]:
    """The runs of other games and seeds in these methods' folders. A renamed copy of a run is not one."""
    planned = {run.job.folder for run in runs}
    by_game = {(run.job.folder.parent, run.job.game): run.job for run in runs}
    for parent, any_job in {parent: job for (parent, _), job in by_game.items()}.items():
        for name in sorted(os.listdir(parent)) if parent.is_dir() else []:
            path = parent / name
            if path not in planned:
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


def check_stored(runs: list[Planned], script_of: ScriptOf, with_others: bool) -> None:
    """Has each agent compare its flags with the runs that the folders hold."""
    kinds: dict[object, Job] = {}
    for job, folder in [*((run.job, run.folder) for run in runs), *(other_runs(runs) if with_others else [])]:
        if folder.files & DECISIVE_FILES and not is_false_start(folder, job):
            kinds.setdefault(kind_of(job, folder), job)
    for job in kinds.values():
        script_of(job).settings(job.flags, job.game, seed=job.seed, run_dir=job.folder)


def check_queued(runs: list[Planned], script_of: ScriptOf, queued: dict[Path, Job]) -> None:
    """Refuses other settings than those of a launch that is under way, whose runs may have no config yet."""
    under_way = [run.job for run in runs if run.state in ("queued", "running") and run.job.folder in queued]
    for (flags, _, _), job in {(queued[x.folder].flags, x.folder.parent, x.game): x for x in under_way}.items():
        if flags != job.flags:
            settings = script_of(job).settings
            theirs, ours = job._replace(flags=flags).ask(settings), job.ask(settings)
            other = [f"--{x.replace('_', '-')} {theirs[x]} (not {ours[x]})" for x in ours if theirs[x] != ours[x]]
            if other:
                advice = "use its settings, or stop it first"
                raise BadInput(f"{job.folder} is queued or running with {', '.join(other)}; {advice}")


def check_flags_and_memory(jobs: list[Job], script_of: ScriptOf, resources: Resources) -> None:
    """Has each agent check its flags on each game. Memory is judged only where the runs will train."""
    at_once = min(resources.workers, len(jobs))
    task_memory = resources.task_memory() if resources.slurm else None
    on_gpu = bool(resources.task_gpus() if resources.slurm else resources.gpus)
    for job in {(job.code.name, job.flags, job.game): job for job in jobs}.values():
        if not (task_memory or (resources.starts and not resources.slurm)):
            job.ask(script_of(job).settings)
            continue
        needed, limit = job._replace(flags=job.words(on_gpu)).ask(script_of(job).memory)
        if task_memory and at_once * needed > task_memory:
            sizes = f"{at_once * needed / 2**30:.1f} GiB, and its task asks for {task_memory / 2**30:.1f} GiB"
            advice = f"use --sbatch --mem={at_once * needed // 2**30 + 1}G, or fewer --workers"
            raise BadInput(f"{job.method}, with {at_once} runs in a task, may need {sizes}; {advice}")
        if not task_memory and needed > limit:
            sizes = f"needs {needed / 1e9:.1f} GB of memory, and {limit / 1e9:.1f} GB may be used here"
            raise BadInput(f"a run of {job.method} {sizes}; lower --buffer-size or --batch-size")
        if not task_memory and at_once * needed > limit:
            reason = f"for the replay buffers to fit in {limit / 1e9:.0f} GB"
            raise BadInput(f"--workers must be at most {limit // needed} {reason}")


def check_login(jobs: list[Job], script_of: ScriptOf) -> None:
    """Without a login a run would only warn, in a log that nobody reads."""
    for job in {job.flags: job for job in jobs if job.code.is_agent}.values():
        if flag_values(job.flags).get("track", "false").lower() != "false":
            return script_of(job).call(require_login)


def require_login(_: Any) -> None:
    import wandb  # in the script's process, since it is slow to import and may start threads

    try:
        wandb.login(verify=False)  # which asks no server, and does nothing if W&B is offline
    except wandb.Error as error:
        advice = "run `wandb login`, or set WANDB_MODE=offline and upload later"
        raise BadInput(f"--track needs a login to W&B; {advice}") from error

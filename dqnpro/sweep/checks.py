"""Whatever would make a run refuse to start is found before any run starts."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import Any

from dqnpro.errors import BadInput
from dqnpro.sweep.flags import flag_values
from dqnpro.sweep.grid import Run, checked_args
from dqnpro.sweep.state import Folder, Job, look_at

DECISIVE_FILES = {"config.json", "metrics.jsonl", "script.py", "checkpoint.pt", "model.pt", "diverged", "earlier"}


def other_runs(runs: Iterable[Run]) -> Iterator[tuple[Run, Folder]]:
    """The runs of other games and seeds in these methods' folders. A copy of a run under another name is not one."""
    planned = {(run.method.folder, run.path.name) for run in runs}
    for method in dict.fromkeys(run.method for run in runs):
        for name in sorted(os.listdir(method.folder)) if method.folder.is_dir() else []:
            seed = name.rpartition("__")[2]
            if (method.folder, name) not in planned and seed.isdecimal() and (method.folder / name).is_dir():
                folder = look_at(method.folder / name, None)
                run = Run(method, str(folder.config.get("env_id")), int(seed))
                if run.path == folder.path and folder.config.get("seed") is None:
                    yield run, folder


def kind_of(run: Run, folder: Folder) -> object:
    """Stored runs of one kind get one verdict from their agent. As a rule, they differ only in game and seed."""
    if "model.pt" not in folder.files and folder.config.get("total_timesteps") != run.total:
        return run.path  # whether its length can change depends on how far it has got
    config = folder.config_text.replace(f'"env_id": "{run.game}"'.encode(), b"")
    return run.method, run.typical_game, folder.files & DECISIVE_FILES, config


def check_stored(sweep: dict[Run, Folder]) -> None:
    """Have the agents judge what the folders hold. Asking about every run would take most of --status's time."""
    kinds: dict[object, Run] = {}
    for run, folder in [*sweep.items(), *other_runs(sweep)]:
        if run.method.script.is_agent and folder.files:
            kinds.setdefault(kind_of(run, folder), run)
    for run in kinds.values():
        run.method.script.module.checked(dataclasses.replace(run.args, seed=run.seed, run_dir=run.path))


def settings(run: Run, flags: tuple[str, ...]) -> dict[str, Any]:
    """What would decide the run's result under these flags."""
    script = run.method.script
    if script.is_agent:
        values = script.module.flags_as_json(checked_args(script, flags, run.game))
        return {name.replace("_", "-"): x for name, x in values.items() if name not in script.module.FREE_FLAGS}
    return {name: x for name, x in flag_values(flags).items() if name not in ("track", "wandb-group", "exp-name")}


def check_queued(sweep: dict[Run, Folder], queued: dict[str, Job]) -> None:
    """Refuse other settings than those of a launch that is under way, whose runs may have no config yet."""
    for run, folder in sweep.items():
        if folder.state in ("queued", "running") and (job := queued.get(str(run.path))):
            flags = tuple(job.command[2:-6])  # between the script and the three flags of each run
            if flags == run.method.flags:
                continue
            theirs, ours = settings(run, flags), settings(run, run.method.flags)
            if names := [name for name in theirs | ours if theirs.get(name) != ours.get(name)]:
                other = ", ".join(f"--{name} {theirs.get(name)} (not {ours.get(name)})" for name in names)
                raise BadInput(f"{run.path} is queued or running with {other}; use its settings, or stop it first")


def check_launch(runs: list[Run], workers_here: int) -> None:
    """Have the agents judge their flags on each game, and the memory of the runs that this machine is to hold."""
    for run in {(run.method, run.game): run for run in runs if run.method.script.is_agent}.values():
        args = run.args
        if workers_here and hasattr(module := run.method.script.module, "memory_needed"):
            check_memory(run, module.memory_needed(args), module.memory_limit(), min(workers_here, len(runs)))


def check_memory(run: Run, needed: int, limit: int, at_once: int) -> None:
    if needed > limit:
        sizes = f"needs {needed / 1e9:.1f} GB of memory, and {limit / 1e9:.1f} GB may be used here"
        raise BadInput(f"a run of {run.method.name} {sizes}; lower --buffer-size or --batch-size")
    if at_once > (fit := limit // needed):
        raise BadInput(f"--workers must be at most {fit} for these replays to fit in {limit / 1e9:.0f} GB")

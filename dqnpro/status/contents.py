"""Which runs a folder holds: those that its studies plan, those that are queued, and any others on disk."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from dqnpro.errors import BadInput
from dqnpro.runs.folder import ENDED, TO_LAUNCH, RunFolder, is_kept_code
from dqnpro.study.queue import find_queued
from dqnpro.study.record import read_study
from dqnpro.study.survey import Survey
from dqnpro.terminal import shown

SWEEP_FILES = {"study.json", "search.json", "launches"}
# These settings differ between the seeds of one method, or say nothing about it.
NOT_IN_A_NAME = {"env_id", "seed", "exp_name", "run_dir", "device", "track", "wandb_group", "total_timesteps"}


class ListedRun(NamedTuple):
    method: str
    game: str
    folder: RunFolder
    state: str
    total: int | None
    is_left_out: bool = False  # of its folder's study, as after --drop, so no launch of that study resumes it

    @property
    def goes_on(self) -> bool:
        return self.state not in ENDED and not (self.is_left_out and self.state in TO_LAUNCH)


def game_in(name: str) -> str | None:
    """A sweep calls a run's folder GAME__SEED. A run that was started by hand has more parts in its name."""
    game, _, seed = name.rpartition("__")
    return unquote(game) if game and seed.isdecimal() and game.count("__") < 2 else None


def name_from_config(folder: RunFolder) -> str:
    """For a run outside any sweep: its experiment, and the flags that were changed."""
    config = folder.config
    defaults = config.get("defaults", {})
    changed = [f"{x}={config.get(x)}" for x in defaults if config.get(x) != defaults[x] and x not in NOT_IN_A_NAME]
    return " ".join([str(config.get("exp_name") or config.get("algorithm") or folder.path.name), *changed])


def is_run(folder: RunFolder) -> bool:
    if "study.json" in folder.files:
        return False
    if game_in(folder.path.name) and folder.files & {"log", "config.json", "metrics.jsonl"}:
        return True
    return "config.json" in folder.files and "env_id" in folder.config


class Contents:
    """`lines` says how any search stands, and what could not be known."""

    def __init__(self, root: Path) -> None:
        self.root, self.workers = root, 1
        self.test_runs_to_come = 0  # those of a search that has not chosen yet
        self.entries: list[ListedRun] = []
        self.lines: list[str] = []
        self.studies: set[Path] = set()
        self.seen: set[str] = set()  # real paths, so that no link leads to a folder twice
        # The folder may be one method or one run of a study, which alone knows what is planned and queued there.
        above = [folder for folder in root.parents[:3] if (folder / "study.json").is_file()]
        if above:
            self.add_sweep(above[0])
        self.visit(str(root), above[0] if above else None)

    def visit(self, place: str, sweep: Path | None) -> None:
        if place in self.seen:
            return
        self.seen.add(place)
        folder = RunFolder(Path(place))
        if folder.error:
            self.lines.append(f"note: {shown(folder.path)} is left out ({folder.error})")
            return
        if is_run(folder):
            if game_in(folder.path.name) or sweep is None or folder.path == self.root:  # not Breakout__1.bak
                self.add_run(folder, sweep)
            return
        if folder.files & SWEEP_FILES:
            sweep = folder.path
            self.add_sweep(sweep)
        for inner in sorted(os.scandir(place), key=lambda inner: inner.name):
            if os.path.isdir(inner) and not (inner.name.startswith(".") or is_kept_code(inner.name, folder.files)):
                self.visit(os.path.realpath(inner) if inner.is_symlink() else inner.path, sweep)

    def label(self, method: str, sweep: Path) -> str:
        """If the folder holds several sweeps, a method's name says which one it is in."""
        return f"{sweep.relative_to(self.root)}/{method}" if self.root in sweep.parents else method

    def add_run(self, folder: RunFolder, sweep: Path | None, queued: bool = False) -> None:
        parent = folder.path.parent
        game = game_in(folder.path.name)
        if not game:
            method, game = name_from_config(folder), str(folder.config["env_id"])
        elif sweep and sweep in parent.parents:
            method = self.label(str(parent.relative_to(sweep)), sweep)
        else:
            method = str(parent.relative_to(self.root)) if self.root in parent.parents else parent.name
        is_left_out = sweep in self.studies  # the study's own runs were added with it
        if is_left_out:
            method += " (not in the study)"
        if "launches" in folder.files:  # `dqnpro resume` has launched it alone
            queued = queued or folder.path in find_queued(folder.path)
        self.entries.append(ListedRun(method, game, folder, folder.state(queued=queued), folder.total, is_left_out))

    def add_sweep(self, out: Path) -> None:
        queued = find_queued(out)
        try:
            self.add_study(out, set(queued))
        except BadInput as error:  # the runs on disk can still be shown
            self.lines.append(f"note: {error}")
        for path in queued:
            if str(path) not in self.seen and path.is_relative_to(self.root):
                self.seen.add(str(path))
                self.add_run(RunFolder(path), out, queued=True)

    def add_study(self, out: Path, queued: set[Path]) -> None:
        study = read_study(out)
        if not study:
            self.lines.append(f"note: {shown(out)} has no study.json, so runs that were never started are not counted")
            return
        survey = Survey(study, out, queued)
        self.studies.add(out)
        self.workers = study.workers
        self.lines += survey.search_lines()
        self.test_runs_to_come += len(survey.awaiting_choice())
        holds_all = out.is_relative_to(self.root)
        methods = {name: self.label(name, out) for name in {run.job.method for run in survey.runs}}
        searched = {method.name for method in survey.searched.values()}
        for job, folder, state in survey.runs:
            if holds_all or job.folder.is_relative_to(self.root):
                self.seen.add(str(job.folder))
                role = f" ({job.folder.parts[-3]})" if job.method in searched else ""  # trials or tuned
                self.entries.append(ListedRun(methods[job.method] + role, job.game, folder, state, job.total))

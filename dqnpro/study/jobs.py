"""From methods to their runs, each with its folder and its command."""

import sys
from collections.abc import Callable, Container
from pathlib import Path
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.runs.folder import TO_LAUNCH, RunFolder
from dqnpro.scripts.children import Result
from dqnpro.scripts.kept import Code
from dqnpro.study.model import MethodSpec
from dqnpro.study.values import escaped, flag_values, identity


class Job(NamedTuple):
    """All that is needed to start one run, so that a worker or a Slurm task loads no script."""

    folder: Path
    code: Code
    flags: tuple[str, ...]
    game: str
    seed: int
    copy: Path  # of the script, among the kept code
    total: int | None = None  # the steps that the run is to have
    method: str = ""
    cwd: str = "."
    threads: int | None = None  # without it, the run gets its share of the cores

    def words(self, on_gpu: bool) -> tuple[str, ...]:
        """A run that is given a GPU must use it, unless the user has chosen a device."""
        given = flag_values(self.flags)
        has_chosen = "device" in given or given.get("cuda", "").lower() == "false"
        return (*self.flags, "--device", "cuda") if on_gpu and self.code.is_agent and not has_chosen else self.flags

    def command(self, script: Path, on_gpu: bool) -> list[str]:
        own = ["--env-id", self.game, "--seed", str(self.seed), "--run-dir", str(self.folder)]
        return [sys.executable, str(script), *self.words(on_gpu), *own]

    def ask(self, question: Callable[..., Result]) -> Result:
        """Calls a method of Script. An agent may refuse a setting for new runs, and still go on with a stored one."""
        try:
            return question(self.flags, self.game)
        except BadInput:
            if not (self.folder / "config.json").exists():
                raise
        return question(self.flags, self.game, seed=self.seed, run_dir=self.folder)


class Planned(NamedTuple):
    """A job, and its run as it was when the folder was read."""

    job: Job
    folder: RunFolder
    state: str

    @classmethod
    def of(cls, job: Job, queued: Container[Path]) -> "Planned":
        folder = RunFolder(job.folder)
        return cls(job, folder, folder.state(job.total, job.folder in queued))


def left(runs: list[Planned]) -> list[Job]:
    return [run.job for run in runs if run.state in TO_LAUNCH]


def folder_of(method: MethodSpec, out: Path) -> Path:
    """The folder that this method already has, however its values were spelled then, or else a new one."""
    path = out / method.parent / method.name
    others = sorted(path.parent.iterdir()) if path.parent.is_dir() and not path.exists() else []
    return next((other for other in others if identity(other.name) == identity(path.name)), path)


def run_name(game: str, seed: int) -> str:
    return f"{escaped(game)}__{seed}"


def jobs_of(method: MethodSpec, code: Code, out: Path, name: str = "") -> list[Job]:
    """The runs of a method that has no ranges left. `name` is that of the searched method that it came from."""
    folder = folder_of(method, out)
    words = [word for flag in method.flags.values() for word in flag]
    if method.names_runs:  # W&B names a run after its experiment, and an agent takes 150 bytes for that
        exp_name = "__".join(folder.relative_to(out).parts)
        words += ["--exp-name", exp_name.encode(errors="replace")[:150].decode(errors="ignore")]
    flags, name, copy = (*words, *method.extra), name or method.name, code.copy_in(out)
    return [
        Job(folder / run_name(game, seed), code, flags, game, seed, copy, method.steps.get(game), name, method.cwd)
        for game, seeds in method.seeds.items()
        for seed in seeds
    ]


def in_launch_order(methods: list[list[Job]]) -> list[Job]:
    """Each run once: seed by seed and then game by game, so that a sweep that is cut short is balanced."""
    ranked: dict[Path, tuple[tuple[int, int], Job]] = {}
    for jobs in methods:
        seeds: dict[int, int] = {}
        games: dict[str, int] = {}
        for job in jobs:
            rank = seeds.setdefault(job.seed, len(seeds)), games.setdefault(job.game, len(games))
            ranked.setdefault(job.folder, (rank, job))
    return [job for _, job in sorted(ranked.values(), key=lambda entry: entry[0])]

"""From methods to their runs, each with its folder and its command."""

import sys
from pathlib import Path
from typing import NamedTuple

from dqnpro.runs.folder import RunFolder
from dqnpro.study.model import Code, MethodSpec
from dqnpro.study.values import escaped, flag_values, identity

GPU_PROBE = "import torch; torch.zeros(1, device='cuda').add(1).item()"
FROZEN = Path(__file__).parents[1] / "launch" / "frozen.py"


class Job(NamedTuple):
    """All that is needed to start one run, so that a worker or a Slurm task loads no script."""

    folder: Path
    code: Code
    flags: tuple[str, ...]
    game: str
    seed: int
    total: int | None = None  # the steps that the run is to have
    method: str = ""
    cwd: str = "."
    copy: Path | None = None  # the stored code to execute; without one, the script itself is run
    threads: int | None = None  # without it, the run gets its share of the cores

    def command(self) -> list[str]:
        script = ["-P", str(FROZEN), str(self.copy), self.code.path] if self.copy else [self.code.path]
        own = ["--env-id", self.game, "--seed", str(self.seed), "--run-dir", str(self.folder)]
        return [sys.executable, *script, *self.flags, *own]

    def commands(self, on_gpu: bool) -> list[list[str]]:
        """What to run, in turn. A run that is given a GPU must use it, unless the user has chosen a device."""
        given = flag_values(self.flags)
        if not on_gpu or "device" in given or given.get("cuda", "").lower() == "false" or self.code.device == "other":
            return [self.command()]
        if self.code.device == "flag":
            return [[*self.command(), "--device", "cuda"]]
        return [[sys.executable, "-c", GPU_PROBE], self.command()]


class Planned(NamedTuple):
    """A run of a study, as it was when its folder was read."""

    job: Job
    folder: RunFolder
    state: str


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
        Job(folder / run_name(game, seed), code, flags, game, seed, method.steps.get(game), name, method.cwd, copy)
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

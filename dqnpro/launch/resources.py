"""What runs are given: workers, cores, GPUs, and Slurm's options."""

import argparse
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from dqnpro.errors import BadInput
from dqnpro.scripts.processes import available_cores

SBATCH_OPTIONS = ["--array -a", "--time -t", "--cpus-per-task -c", "--cpus-per-gpu", "--gres"]
SBATCH_OPTIONS += ["--gpus -G --gpus-per-node --gpus-per-task", "--mem", "--mem-per-cpu", "--mem-per-gpu"]


@dataclass(frozen=True)
class Resources:
    workers: int = 1
    gpus: list[str] = field(default_factory=list)  # each as a value of CUDA_VISIBLE_DEVICES
    slurm: bool = False
    sbatch: list[str] = field(default_factory=list)
    max_tasks: int | None = None
    starts: bool = True  # false if the command only says what a launch would do

    @property
    def submits(self) -> bool:
        return self.slurm and self.starts

    @cached_property
    def asked(self) -> argparse.Namespace:
        """The user's options for sbatch that bear on ours."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for names in SBATCH_OPTIONS:
            parser.add_argument(*names.split(), nargs="?")
        return parser.parse_known_args(self.sbatch)[0]

    def threads(self, runs: int) -> int:
        """Each run's share of the cores. `runs` includes those that have ended, so a relaunch gives the same share."""
        return share_of_cores(min(self.workers, runs), self.task_cpus() if self.slurm else None)

    def task_gpus(self) -> int:
        gres = [entry for entry in (self.asked.gres or "").split(",") if entry.startswith("gpu")]
        counts = [entry.rpartition(":")[2] for entry in ([self.asked.gpus] if self.asked.gpus else gres)]
        return sum(int(count) if count.isdecimal() else 1 for count in counts)

    def task_cpus(self) -> int:
        with suppress(ValueError):  # sbatch will say what is wrong
            return self.task_gpus() * int(self.asked.cpus_per_gpu or 0) or int(self.asked.cpus_per_task or self.workers)
        return self.workers

    def task_memory(self) -> int | None:
        """The bytes that each Slurm task asks for, if its options say."""
        counts = {"mem": 1, "mem_per_cpu": self.task_cpus(), "mem_per_gpu": self.task_gpus()}
        for option, count in counts.items():
            size = re.fullmatch(r"(\d+)([KMGT]?)B?", (getattr(self.asked, option) or "").upper())
            if size:
                return int(size[1]) * 1024 ** " KMGT".index(size[2] or "M") * count or None  # 0 is the whole node
        return None

    def time_limit(self) -> float | None:
        """In seconds, from sbatch's --time: minutes, minutes:seconds, hours:minutes:seconds, or days-hours[:...]."""
        text = self.asked.time or os.environ.get("SBATCH_TIMELIMIT", "")
        parts = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text.strip())
        if not parts:
            return None
        numbers = list(map(int, parts[2].split(":")))
        units = (3600, 60, 1) if parts[1] or len(numbers) == 3 else (60, 1)
        return 86400 * int(parts[1] or 0) + sum(x * unit for x, unit in zip(numbers, units, strict=False)) or None


def share_of_cores(runs: int, cores: int | None = None) -> int:
    cores = cores or int(os.environ.get("SLURM_CPUS_PER_TASK") or available_cores())
    return min(max(1, cores // max(1, runs)), 4)  # the most that an agent takes by itself


def find_cards(gpus: list[str], listed: str | None) -> list[str]:
    """The cards that --gpus means. If $CUDA_VISIBLE_DEVICES is set, it may name its entries or their positions."""
    if listed is None:
        return gpus
    visible = listed.replace(",", " ").split()
    by_position = {str(position): card for position, card in enumerate(visible)}
    are_entries, are_positions = set(gpus) <= set(visible), set(gpus) <= by_position.keys()
    option, setting = f"--gpus {','.join(gpus)}", f"CUDA_VISIBLE_DEVICES={listed}"
    if not are_entries and not are_positions:
        raise BadInput(f"{option} is not among {setting}")
    cards = [by_position[gpu] for gpu in gpus] if are_positions else gpus
    if are_entries and set(cards) != set(gpus):
        meanings = f"card {','.join(gpus)} or, by position, card {','.join(cards)}"
        raise BadInput(f"under {setting}, {option} could mean {meanings}; unset that variable, and name the card")
    return cards

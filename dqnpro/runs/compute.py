"""What a run cost, and on which hardware. The launcher adds lines to the run's compute.jsonl as the run goes."""

import json
import platform
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dqnpro.runs.folder import RunFolder

FILE = "compute.jsonl"


class Compute(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # summed over threads
    gpu_seconds: float  # its share of a card, which other runs may have used at the same time
    hardware: tuple[str, ...]  # the models of its processors and GPUs


@cache
def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return f"{platform.machine()} processor"


@cache
def gpu_name(card: str) -> str:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", f"--id={card}"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.strip()
    return "unnamed GPU"


def record(folder: Path, wall_seconds: float, cpu_seconds: float, gpu: str | None, sharers: int) -> None:
    """`gpu` is the card that the run was given, and `sharers` the number of runs that use one card at a time."""
    device = RunFolder(folder).config.get("device")  # an agent takes a GPU by itself, and may refuse one too
    on_gpu = str(device).startswith("cuda") if device else gpu is not None
    hardware = (processor_name(), gpu_name(gpu or "0")) if on_gpu else (processor_name(),)
    seconds = (wall_seconds, cpu_seconds, wall_seconds / sharers if on_gpu else 0.0)
    wall, cpu, share = (round(x, 2) for x in seconds)
    with (folder / FILE).open("a") as file:
        print(json.dumps(Compute(wall, cpu, share, hardware)._asdict()), file=file)


def total(parts: Iterable[Compute]) -> Compute:
    parts = list(parts)
    return Compute(
        wall_seconds=sum(part.wall_seconds for part in parts),
        cpu_seconds=sum(part.cpu_seconds for part in parts),
        gpu_seconds=sum(part.gpu_seconds for part in parts),
        hardware=tuple(sorted({name for part in parts for name in part.hardware})),
    )


def recorded(folder: RunFolder) -> Compute | None:
    """The sum of a run's records, or None if the launcher recorded none. A line that a kill tore is skipped."""
    records = []
    for line in (folder.path / FILE).read_bytes().splitlines() if FILE in folder.files else []:
        with suppress(ValueError, TypeError):
            records.append(Compute(**json.loads(line)))
    return total(records) if records else None

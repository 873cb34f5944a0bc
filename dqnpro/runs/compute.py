"""What a run cost, and on which hardware. A launched run adds lines to its compute.jsonl, and they add up."""

import json
import os
import platform
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dqnpro.runs.folder import RunFolder

FILE = "compute.jsonl"
INTERVAL = 60.0  # seconds between records, or a tenth of the time so far if that is longer


class Compute(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # summed over threads
    gpu_seconds: float  # its share of a card, which other runs may have used at the same time
    hardware: tuple[str, ...]  # the models of its processors and GPUs


def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return f"{platform.machine()} processor"


def cards_in_use() -> list[str]:
    """The names of the GPUs on which this process has allocated memory."""
    cuda = sys.modules.get("torch.cuda")
    if not (cuda and cuda.is_initialized()):
        return []
    return [cuda.get_device_name(card) for card in range(cuda.device_count()) if cuda.max_memory_reserved(card)]


@contextmanager
def recording(folder: Path, runs_per_card: int) -> Iterator[None]:
    """Records the time of this process as it goes, so that little is lost if it is killed."""
    has_ended, began = threading.Event(), time.monotonic()

    def keep_recording() -> None:
        wall_before, cpu_before, is_last = 0.0, 0.0, False
        while not is_last:
            is_last = has_ended.wait(max(INTERVAL, wall_before / 10))
            wall, cpu, cards = time.monotonic() - began, sum(os.times()[:4]), cards_in_use()
            seconds = [wall - wall_before, cpu - cpu_before, (wall - wall_before) / runs_per_card * len(cards)]
            record = Compute._make([*(round(x, 2) for x in seconds), (processor_name(), *cards)])
            with suppress(OSError):  # a full disk is for the run to report
                file.write(f"{json.dumps(record._asdict())}\n".encode())
            wall_before, cpu_before = wall, cpu

    with (folder / FILE).open("ab", buffering=0) as file:
        recorder = threading.Thread(target=keep_recording)
        recorder.start()
        try:
            yield
        finally:
            has_ended.set()
            recorder.join()


def total(parts: Iterable[Compute]) -> Compute:
    parts = list(parts)
    return Compute(
        wall_seconds=sum(part.wall_seconds for part in parts),
        cpu_seconds=sum(part.cpu_seconds for part in parts),
        gpu_seconds=sum(part.gpu_seconds for part in parts),
        hardware=tuple(sorted({name for part in parts for name in part.hardware})),
    )


def recorded(folder: RunFolder) -> Compute | None:
    """The sum of a run's records, or None if it has none."""
    records = [Compute(**record) for record in folder.records(FILE) if record.keys() == set(Compute._fields)]
    return total(records) if records else None

"""Waits for a run's process, and records the time that it takes in the run's folder."""

import os
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from dqnpro.runs import compute

INTERVAL = 60.0  # seconds between records, or a tenth of the time so far if that is longer


def cpu_so_far(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")  # utime and stime


def wait_and_record(pid: int, folder: Path, card: str | None, runs_per_card: int) -> int:
    """Returns the exit code. Time is recorded as the run goes, so little is lost if the launcher or its node dies."""
    started, wall_recorded, cpu_recorded = time.monotonic(), 0.0, 0.0
    with ThreadPoolExecutor(1) as waiter:
        ending = waiter.submit(os.wait4, pid, 0)
        while True:
            has_ended = bool(wait([ending], max(INTERVAL, wall_recorded / 10)).done)
            with suppress(OSError):  # a full disk is for the run to report
                wall = time.monotonic() - started
                usage = ending.result()[2] if has_ended else None
                cpu = usage.ru_utime + usage.ru_stime if usage else cpu_so_far(pid)
                compute.record(folder, wall - wall_recorded, cpu - cpu_recorded, card, runs_per_card)
                wall_recorded, cpu_recorded = wall, cpu
            if has_ended:
                return os.waitstatus_to_exitcode(ending.result()[1])

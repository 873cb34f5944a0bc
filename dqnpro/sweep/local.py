"""Runs jobs on this machine, a few at a time, and stops them when a signal comes."""

import contextlib
import os
import signal
import subprocess
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from dqnpro.errors import BadInput
from dqnpro.sweep.options import Options
from dqnpro.sweep.output import say
from dqnpro.sweep.state import ENDED, Folder, Job, clear_failures, look_at, try_lock, write_list

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


class Workers:
    """`sharers` is the number of runs among which the cores are divided, and `cards` the GPUs to use in turn."""

    def __init__(self, jobs: list[Job], sharers: int, cards: list[str], environment: dict[str, str]) -> None:
        cores = int(environment.get("SLURM_CPUS_PER_TASK") or len(os.sched_getaffinity(0)))
        self.share = min(max(1, cores // sharers), 4)  # the most that an agent takes by itself
        self.cards = cards
        self.environment = {"WANDB_FINISH_TIMEOUT": "20"} | environment  # a stalled upload must not hold up a stop
        self.waiting = deque(jobs)
        self.size = len(jobs)
        self.outcomes: list[str] = []
        self.processes: set[int] = set()
        self.signal = 0  # the first that came

    def run(self, count: int) -> None:
        """A signal that was ignored at the start, as under nohup, stays ignored."""
        heeded = [signum for signum in STOP_SIGNALS if signal.getsignal(signum) != signal.SIG_IGN]
        handlers = {signum: signal.signal(signum, self.stop) for signum in heeded}
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(self.work, range(count)))
        for signum, handler in handlers.items():
            signal.signal(signum, handler)

    def stop(self, signum: int, _: object) -> None:
        self.signal = self.signal or signum
        say("stopping: the runs are writing checkpoints")
        for pid in self.processes.copy():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGTERM)

    def work(self, slot: int) -> None:
        card = {"CUDA_VISIBLE_DEVICES": self.cards[slot % len(self.cards)]} if self.cards else {}
        while not self.signal:
            try:
                job = self.waiting.popleft()
            except IndexError:
                return
            try:
                outcome = self.attempt(job, self.environment | card)
            except (BadInput, OSError) as error:
                outcome = f"failed: {error}"
                with contextlib.suppress(OSError), open(f"{job.folder}/log", "a") as log:
                    print(f"error: {error}", file=log)
                    Path(job.folder, "failed").touch()
            self.outcomes.append(outcome)
            say(f"[{len(self.outcomes)}/{self.size}] {outcome}")

    def attempt(self, job: Job, environment: dict[str, str]) -> str:
        """Run the job unless it has ended or another launch has it, and say how that went."""
        path = Path(job.folder)
        path.mkdir(parents=True, exist_ok=True)
        with (path / "log").open("ab") as log:  # the run inherits the lock, and so keeps it if the launcher is killed
            status = 0
            if wait_for_lock(log) and (folder := look_at(path, job.total)).state not in ENDED:
                clear_failures([job])
                environment = environment | {"OMP_NUM_THREADS": self.threads(folder)}
                for command in job.on_gpu if self.cards else [job.command]:
                    status = status or self.call(command, log, environment)
            if (state := look_at(path, job.total).state) in ENDED:
                return f"{state}: {path}"
            if status == 0 or status - 128 in STOP_SIGNALS:
                return f"not finished: {path}"
            (path / "failed").write_text(f"{status}\n")
            return f"failed with status {status}: {path}/log"

    def threads(self, folder: Folder) -> str:
        """A resumed run is exact only with the thread count that it began with, which its file `threads` keeps."""
        file, given = folder.path / "threads", self.environment.get("OMP_NUM_THREADS")
        count = given or self.share
        if "checkpoint.pt" in folder.files:
            kept = file.read_text().strip() if "threads" in folder.files else ""
            count = kept or folder.config.get("threads") or count
        file.write_text(f"{count}\n")
        return given or str(count)

    def call(self, command: list[str], log: IO[bytes], environment: dict[str, str]) -> int:
        """The exit status, as a shell gives it. The command has a session of its own, out of the terminal's reach."""
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, start_new_session=True
        )
        self.processes.add(process.pid)
        if self.signal:  # it came while the process was starting
            process.terminate()
        status = process.wait()
        self.processes.remove(process.pid)
        return status if status >= 0 else 128 - status


def wait_for_lock(log: IO[bytes]) -> bool:
    """Whoever looks at a run's state holds its lock for a moment, so one try is not enough."""
    for _ in range(20):
        if try_lock(log):
            return True
        time.sleep(0.1)
    return False


def launch(jobs: list[Job], sharers: int, options: Options) -> int:
    """Run the jobs, and return the signal that stopped them, or 0."""
    workers = Workers(jobs, sharers, options.gpus, options.environment)
    path = write_list(options.out, jobs)
    with contextlib.ExitStack() as stack:
        stack.callback(path.unlink)
        wait_for_lock(stack.enter_context(path.open("ab")))
        clear_failures(jobs)
        say(f"launching {len(jobs)}, {options.workers} at a time; each run's progress is in its log, in {options.out}")
        workers.run(min(options.workers, len(jobs)))
    return workers.signal

"""Runs jobs on this machine, a few at a time, and stops them when a signal comes."""

import contextlib
import math
import os
import signal
import subprocess
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

from dqnpro.errors import BadInput
from dqnpro.launch.meter import wait_and_record
from dqnpro.launch.resources import Resources
from dqnpro.runs.folder import RunFolder
from dqnpro.study.jobs import Job
from dqnpro.study.queue import clear_failures, lock, write_list
from dqnpro.terminal import say, shown

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


class Workers:
    """`sharers` is the number of runs among which the cores are divided, and `cards` the GPUs to use in turn."""

    quiet = False  # if set, nothing is printed as runs end

    def __init__(self, jobs: list[Job], sharers: int, cards: list[str], environment: dict[str, str]) -> None:
        cores = int(environment.get("SLURM_CPUS_PER_TASK") or len(os.sched_getaffinity(0)))
        self.share = min(max(1, cores // sharers), 4)  # the most that an agent takes by itself
        self.cards = cards
        self.environment = {"WANDB_FINISH_TIMEOUT": "20"} | environment  # a stalled upload must not hold up a stop
        self.waiting = deque(jobs)
        self.size = len(jobs)
        self.runs_per_card = 1
        self.outcomes: list[str] = []
        self.processes: set[int] = set()
        self.signal = 0  # the first that came

    def run(self, count: int) -> None:
        """Run `count` jobs at a time. A signal that was ignored at the start, as under nohup, stays ignored."""
        self.runs_per_card = math.ceil(count / max(1, len(self.cards)))
        heeded = [signum for signum in STOP_SIGNALS if signal.getsignal(signum) != signal.SIG_IGN]
        handlers = {signum: signal.signal(signum, self.stop) for signum in heeded}
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(self.work, range(count)))
        for signum, handler in handlers.items():
            signal.signal(signum, handler)

    def stop(self, signum: int = signal.SIGTERM, _: object = None) -> None:
        self.signal = self.signal or signum
        if not self.quiet:
            say("stopping: the runs are writing checkpoints")
        for pid in self.processes.copy():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGTERM)

    def work(self, slot: int) -> None:
        card = self.cards[slot % len(self.cards)] if self.cards else None
        while not self.signal:
            try:
                job = self.waiting.popleft()
            except IndexError:
                return
            try:
                outcome = self.attempt(job, card)
            except (BadInput, OSError) as error:
                outcome = f"failed: {job.folder}: {error}"
                with contextlib.suppress(OSError):
                    (job.folder / "failed").touch()
                    with (job.folder / "log").open("a") as log:
                        print(f"error: {error}", file=log)
            self.outcomes.append(outcome)
            if not self.quiet:
                say(f"[{len(self.outcomes)}/{self.size}] {outcome}")

    def attempt(self, job: Job, card: str | None) -> str:
        """Run the job unless it has ended or another launch has it, and say how that went."""
        job.folder.mkdir(parents=True, exist_ok=True)
        # The run inherits the lock on its log, and so keeps it if the launcher is killed.
        with (job.folder / "log").open("ab") as log:
            status = 0
            if lock(log) and not (folder := RunFolder(job.folder)).ending(job.total):
                clear_failures([job])
                environment = self.environment | {"OMP_NUM_THREADS": self.threads(job, folder)}
                environment |= {"CUDA_VISIBLE_DEVICES": card} if card else {}
                for command in job.commands(on_gpu=bool(card)):
                    status = status or self.call(command, job, card, log, environment)
            if ending := RunFolder(job.folder).ending(job.total):
                return f"{ending}: {job.folder}"
            if status == 0 or status - 128 in STOP_SIGNALS:
                return f"not finished: {job.folder}"
            (job.folder / "failed").write_text(f"{status}\n")
            return f"failed with status {status}: {job.folder}/log"

    def threads(self, job: Job, folder: RunFolder) -> str:
        """A resumed run is exact only with the thread count that it began with, which its file `threads` keeps."""
        given = job.threads or self.environment.get("OMP_NUM_THREADS")
        kept = folder.threads() if "checkpoint.pt" in folder.files else None
        (folder.path / "threads").write_text(f"{kept or given or self.share}\n")
        return str(given or kept or self.share)

    def call(self, command: list[str], job: Job, card: str | None, log: IO[bytes], env: dict[str, str]) -> int:
        """The exit status, as a shell gives it. The command has a session of its own, which Ctrl-C does not reach."""
        process = subprocess.Popen(
            command, cwd=job.cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, start_new_session=True
        )
        self.processes.add(process.pid)
        if self.signal:  # it came while the process was starting
            os.kill(process.pid, signal.SIGTERM)
        status = process.returncode = wait_and_record(process.pid, job.folder, card, self.runs_per_card)
        self.processes.remove(process.pid)
        return status if status >= 0 else 128 - status


def launch(jobs: list[Job], out: Path, resources: Resources, sharers: int = 0) -> int:
    """Run the jobs, and return the signal that stopped them, or 0."""
    count = min(resources.workers, len(jobs))
    workers = Workers(jobs, sharers or count, resources.gpus, resources.environment)
    path = write_list(out, jobs)
    with contextlib.ExitStack() as stack:
        stack.callback(path.unlink)
        lock(stack.enter_context(path.open("ab")))
        clear_failures(jobs)
        say(f"launching {len(jobs)}, {count} at a time; `dqnpro status {shown(out)}` shows their progress")
        workers.run(count)
    return workers.signal

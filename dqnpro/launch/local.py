"""Runs jobs on this machine, a few at a time, and stops them when a signal comes."""

import json
import math
import os
import signal
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.launch.process import execute
from dqnpro.launch.resources import Resources
from dqnpro.runs.folder import RunFolder
from dqnpro.scripts.processes import STOP_SIGNALS, fork
from dqnpro.study.jobs import Job
from dqnpro.study.queue import clear_failures, lock, write_list
from dqnpro.terminal import say, shown


def threads_for(job: Job, folder: RunFolder, share: int) -> str:
    """A resumed run is exact only with the thread count that it began with."""
    began_with = folder.threads() if "checkpoint.pt" in folder.files else None
    return str(job.threads or os.environ.get("OMP_NUM_THREADS") or began_with or share)


class Workers:
    """`listed` is the file that lists the jobs, `share` a run's threads, and `cards` the GPUs to use in turn."""

    def __init__(self, jobs: list[Job], listed: Path, share: int, cards: list[str]) -> None:
        self.jobs, self.listed, self.share, self.cards = jobs, listed, share, cards
        self.active: dict[int, tuple[Job, BaseProcess]] = {}  # by worker
        self.ended = 0
        self.signal = 0  # the first that came

    def run(self, count: int) -> None:
        """Runs `count` jobs at a time. A signal that was ignored at the start, as under nohup, stays ignored."""
        heeded = [signum for signum in STOP_SIGNALS if signal.getsignal(signum) != signal.SIG_IGN]
        handlers = {signum: signal.signal(signum, self.stop) for signum in heeded}
        for job in self.jobs:
            self.wait_until_at_most(count - 1)
            if self.signal or not self.listed.exists():
                break
            try:
                self.start(job, count)
            except (BadInput, OSError) as error:
                with suppress(OSError), (job.folder / "log").open("a") as log:
                    print(f"error: {error}", file=log)
                self.conclude(job, 2)
        self.wait_until_at_most(0)
        for signum, handler in handlers.items():
            signal.signal(signum, handler)
        if not self.listed.exists():
            raise BadInput(f"{self.listed.parents[1]} has been moved or deleted; give `dqnpro resume` its new place")

    def stop(self, signum: int, _: object) -> None:
        self.signal = self.signal or signum
        say("stopping: the runs are writing checkpoints")
        for _, process in list(self.active.values()):
            assert process.pid
            try:
                os.killpg(process.pid, signal.SIGTERM)
            except ProcessLookupError:  # it has no session of its own yet
                process.terminate()

    def start(self, job: Job, count: int) -> None:
        """Starts the job, unless it has ended or another launch has it."""
        job.folder.mkdir(parents=True, exist_ok=True)
        with (job.folder / "log").open("ab") as log:
            if not lock(log) or RunFolder(job.folder).ending(job.total):
                return self.conclude(job, 0)
            clear_failures([job])
            variables = {"OMP_NUM_THREADS": self.prepare(job, RunFolder(job.folder))}
            worker = min(set(range(count)) - self.active.keys())
            if self.cards:
                variables["CUDA_VISIBLE_DEVICES"] = self.cards[worker % len(self.cards)]
            _, *argv = job.command(job.copy, on_gpu=bool(self.cards))
            arguments = argv, job.folder, log.fileno(), math.ceil(count / max(1, len(self.cards)))
            process = fork(lambda: execute(*arguments), job.copy, Path(job.code.path), job.cwd, variables)
        self.active[worker] = job, process
        if self.signal:  # it came while the process was starting
            process.terminate()

    def prepare(self, job: Job, folder: RunFolder) -> str:
        """Notes the run's code and threads in its folder, and returns the threads."""
        if job.code.versions(job.game) not in folder.launched_code():
            with (job.folder / "code.jsonl").open("a") as file:
                print(json.dumps(job.code.versions(job.game)), file=file)
        threads = threads_for(job, folder, self.share)
        began_with = folder.threads() if "checkpoint.pt" in folder.files else None
        (job.folder / "threads").write_text(f"{began_with or threads}\n")
        return threads

    def wait_until_at_most(self, count: int) -> None:
        while len(self.active) > count:
            wait([process.sentinel for _, process in self.active.values()], 1)  # a run's own child may hold it open
            for worker, (job, process) in list(self.active.items()):
                if process.exitcode is not None:
                    del self.active[worker]
                    self.conclude(job, process.exitcode if process.exitcode >= 0 else 128 - process.exitcode)

    def conclude(self, job: Job, status: int) -> None:
        """`status` is the run's exit status, as a shell gives it."""
        outcome = f"{RunFolder(job.folder).ending(job.total) or 'not finished'}: {job.folder}"
        if outcome.startswith("not") and status and status - 128 not in STOP_SIGNALS:
            outcome = f"failed with status {status}: {job.folder}/log"
            with suppress(OSError):
                (job.folder / "failed").write_text(f"{status}\n")
        self.ended += 1
        say(f"[{self.ended}/{len(self.jobs)}] {outcome}")


def launch(jobs: list[Job], out: Path, resources: Resources, share: int) -> int:
    """Runs the jobs, and returns the signal that stopped them, or 0."""
    count = min(resources.workers, len(jobs))
    listed = write_list(out, jobs)
    workers = Workers(jobs, listed, share, resources.gpus)
    with listed.open("ab") as file, ExitStack() as stack:
        stack.callback(listed.unlink, missing_ok=True)
        lock(file)
        os.register_at_fork(after_in_child=file.close)  # the list is queued only as long as the launcher lives
        clear_failures(jobs)
        say(f"launching {len(jobs)}, {count} at a time; `dqnpro status {shown(out)}` shows their progress")
        workers.run(count)
    return workers.signal

"""Runs jobs, for a sweep, a resume or a rerun alike: checks them, keeps their code, starts them and counts them."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dqnpro.launch import checks, local, slurm
from dqnpro.launch.edits import clear_false_starts, versions_to_pool
from dqnpro.launch.resources import Resources
from dqnpro.runs.folder import RunFolder
from dqnpro.runs.versions import declare_same
from dqnpro.scripts.kept import check_unchanged, keep
from dqnpro.scripts.script import Script, load_script
from dqnpro.study.jobs import Job, Planned, left
from dqnpro.study.queue import find_queued, study_lock
from dqnpro.terminal import say, show


@dataclass
class Launch:
    out: Path
    resources: Resources
    originals: dict[str, Script] = field(default_factory=dict)  # by name; a script that is not here was kept before
    pool_code: bool = False

    def __post_init__(self) -> None:
        self.queued = find_queued(self.out, must_ask_slurm=self.resources.submits)

    def plan(self, jobs: list[Job]) -> list[Planned]:
        return [Planned.of(job, self.queued) for job in jobs]

    def script_of(self, job: Job) -> Script:
        return self.originals.get(job.code.name) or load_script(job.copy, job.cwd, Path(job.code.path))

    def check(self, runs: list[Planned], later: Sequence[Job] = ()) -> list[set[str]]:
        """Raises BadInput if a run, or one of the jobs that come `later`, would refuse to start.

        Returns the groups of code versions that the launch would pool.
        """
        pooled = []
        for name, code in {run.job.code.name: run.job.code for run in runs}.items():
            if name in self.originals:
                pooled += versions_to_pool(code, runs, self.out, self.queued, self.pool_code)
            else:
                check_unchanged(code, self.out)
                keep(code, {}, self.out)  # its data files may have moved
        runs = [run for run in runs if run.job.code.is_agent]
        checks.check_stored(runs, self.script_of, with_others=bool(self.originals))
        checks.check_queued(runs, self.script_of, self.queued)
        checks.check_flags_and_memory([*left(runs), *later], self.script_of, self.resources)
        return pooled

    def print_commands(self, runs: list[Planned]) -> None:
        """Each trains as the launch would, so it has the thread count, on which the rounding depends."""
        jobs, share = left(runs), self.resources.threads(len(runs))
        if jobs and self.resources.slurm:
            say(shlex.join(slurm.sbatch_command(len(jobs), self.out, self.resources)))
        folders, lines = {run.job.folder: run.folder for run in runs}, []
        for job in jobs:
            threads = local.threads_for(job, folders[job.folder], share)
            setting = [] if threads == os.environ.get("OMP_NUM_THREADS") else ["env", f"OMP_NUM_THREADS={threads}"]
            lines.append(shlex.join(setting + job.command(self.script_of(job).path, bool(self.resources.gpus))))
        show(*lines)

    def start(self, runs: list[Planned], later: Sequence[Job] = (), record: Callable[[], None] | None = None) -> int:
        """Starts the runs that are left. `record` is called once nothing can be refused any more.

        Returns the exit status: 0 if all have ended or were submitted, 128 plus the signal that stopped them, or 1.
        """
        pooled, jobs = self.check(runs, later), left(runs)
        checks.check_login(jobs, self.script_of)
        with study_lock(self.out):
            for code in {run.job.code.name: run.job.code for run in runs}.values():
                if code.name in self.originals:
                    keep(code, self.originals[code.name].sources, self.out)
            for versions in pooled:
                declare_same(self.out, versions)
            if record:
                record()
        clear_false_starts(runs)
        if not jobs:
            return 0
        if self.resources.slurm:
            return slurm.submit(jobs, self.out, self.resources, sharers=min(self.resources.workers, len(runs)))
        signum = local.launch(jobs, self.out, self.resources, self.resources.threads(len(runs)))
        if signum:
            return 128 + signum
        return 0 if all(RunFolder(job.folder).ending(job.total) for job in jobs) else 1

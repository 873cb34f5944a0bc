"""One launch: look at a study's runs, check them, record the study, and start what is left."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.files import write_file, write_json
from dqnpro.launch import local, slurm
from dqnpro.launch.checks import Scripts, check_launch, check_queued, check_stored
from dqnpro.launch.edits import clear_false_starts, versions_to_pool
from dqnpro.launch.estimate import estimate
from dqnpro.launch.resources import Resources
from dqnpro.runs.versions import declare_same
from dqnpro.study.model import Study
from dqnpro.study.queue import find_queued, lock
from dqnpro.study.record import check_searches, merged, read_study, write_study
from dqnpro.study.search import check_extends
from dqnpro.study.survey import Survey
from dqnpro.terminal import say, show, shown


@contextmanager
def study_lock(out: Path) -> Iterator[None]:
    """Held while study.json is changed. Taking it also shows, before any job is submitted, that flock works here."""
    (out / "launches").mkdir(parents=True, exist_ok=True)
    with (out / "launches" / ".lock").open("ab") as file:
        if not lock(file, seconds=60):
            raise BadInput(f"another command is changing the study in {out}; try again")
        yield


def summary(survey: Survey) -> list[str]:
    """The count of each state, the runs that need a look, and how far the running ones have got."""
    lines = [survey.tally(), *survey.problems()]
    for job, folder, state in survey.runs:
        if state == "running":
            step, total = folder.step(), folder.total
            share = f" of {total:,} ({100 * step // total}%)" if total else ""
            lines.append(f"running: {job.folder}, step {step:,}{share}")
    return lines + survey.search_lines()


@dataclass
class Launch:
    study: Study  # what this command asks for, which may be only a part of the folder's study
    scripts: Scripts
    out: Path
    resources: Resources
    pool_code: bool = False

    def survey(self, submits: bool = False) -> Survey:
        self.stored = read_study(self.out)
        self.queued = find_queued(self.out, must_ask_slurm=submits)
        return Survey(merged(self.stored, self.study), self.out, self.queued, only=self.study.methods)

    def check(self, survey: Survey, trains_here: bool) -> list[set[str]]:
        """Raises BadInput if the launch cannot go ahead. Returns the versions of each script that it would pool."""
        earlier = self.stored.scripts if self.stored else {}
        pooled = [
            versions_to_pool(code, earlier.get(name), self.out, self.queued, self.pool_code)
            for name, code in self.study.scripts.items()
        ]
        check_searches(self.stored, self.study, self.out)
        if survey.trials:
            check_extends(survey.search_record(), self.out)
        check_stored(survey.runs, self.scripts)
        check_queued(survey.runs, self.scripts, self.queued)
        check_launch(survey.left(), self.scripts, self.resources, trains_here)
        check_launch(survey.awaiting_choice(), self.scripts, self.resources, trains_here)
        return list(filter(None, pooled))

    def record(self, pooled: list[set[str]]) -> None:
        with study_lock(self.out):
            for name, code in self.study.scripts.items():
                write_file(code.copy_in(self.out), self.scripts[name].source)
            for versions in pooled:
                declare_same(self.out, versions)
            study = merged(read_study(self.out), self.study)  # read again, since the checks take seconds
            write_study(self.out, replace(study, workers=self.resources.workers))

    def record_search(self, survey: Survey) -> None:
        if survey.trials:
            write_json(self.out / "search.json", survey.search_record())

    def dry_run(self) -> int:
        self.check(survey := self.survey(), trains_here=False)
        jobs = [job._replace(copy=None) for job in survey.left()]
        say(survey.tally(), *survey.search_lines())
        if jobs and self.resources.slurm:
            say(shlex.join(slurm.sbatch_command(len(jobs), self.out, self.resources)))
        show(*(" && ".join(map(shlex.join, job.commands(on_gpu=bool(self.resources.gpus)))) for job in jobs))
        return 0

    def estimate(self) -> int:
        self.check(survey := self.survey(), trains_here=not self.resources.slurm)
        if not (jobs := survey.left() + survey.awaiting_choice()):
            show(*summary(survey))
            return 0
        return estimate([job._replace(copy=None) for job in jobs], self.resources)

    def start(self) -> int:
        """The exit status: 0, or 1 if runs are left unfinished, or 128 plus the signal that stopped them."""
        survey = self.survey(submits=self.resources.slurm)
        self.record(self.check(survey, trains_here=not self.resources.slurm))
        self.record_search(survey)
        clear_false_starts(survey.runs)
        signum = 0
        while jobs := survey.left():
            say(survey.tally(), *survey.search_lines())
            sharers = min(self.resources.workers, len(survey.runs))  # so that a relaunch gives a run the same threads
            if self.resources.slurm:
                return slurm.submit(jobs, self.out, self.resources, sharers)
            signum = local.launch(jobs, self.out, self.resources, sharers)
            was_tuning, survey = not survey.chosen, self.survey()
            self.record_search(survey)
            if signum or not (was_tuning and survey.chosen):
                break
            check_stored(survey.runs, self.scripts)  # the search has chosen, and its test runs are next
        show(*summary(survey))
        if not (survey.left() or survey.holding_up() or (signum and survey.awaiting_choice())):
            return 0
        if signum:
            say(f"To go on, give the same command again, or `dqnpro resume {shown(self.out)}`.")
        return 128 + signum if signum else 1

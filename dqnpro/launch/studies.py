"""Launches a study: records it in its folder, and goes on from a search's trials to its test runs."""

import os
from dataclasses import replace

from dqnpro.files import write_json
from dqnpro.launch.launch import Launch
from dqnpro.study.jobs import left
from dqnpro.study.model import Study
from dqnpro.study.queue import find_queued
from dqnpro.study.record import check_searches, merged, read_study, write_study
from dqnpro.study.search import check_extends
from dqnpro.study.survey import Survey
from dqnpro.terminal import say, show, shown


def survey_of(study: Study, launch: Launch) -> Survey:
    """The runs of a command's study, which may be only a part of the folder's."""
    stored = read_study(launch.out)
    check_searches(stored, study, launch.out)
    survey = Survey(merged(stored, study), launch.out, launch.queued, only=study.methods)
    if survey.trials:
        check_extends(survey.search_record(), launch.out)
    return survey


def record(study: Study, launch: Launch, survey: Survey) -> None:
    both = merged(read_study(launch.out), study)  # read again, since the checks take seconds
    write_study(launch.out, replace(both, workers=launch.resources.workers))
    if survey.trials:
        survey.search_record().write(launch.out)
    labels = {method.name: method.label for method in study.methods if method.label is not None}
    for folder, name in {run.job.folder.parent: run.job.method for run in survey.runs}.items():
        if labels.get(name):
            write_json(folder / "label.json", labels[name])
        elif name in labels:
            (folder / "label.json").unlink(missing_ok=True)


def launch_study(study: Study, launch: Launch) -> int:
    """Returns the exit status."""

    def record_and_announce() -> None:
        record(study, launch, survey)
        if left(survey.runs):
            say(survey.tally(), *survey.search_lines())

    survey = survey_of(study, launch)
    while True:
        status = launch.start(survey.runs, survey.awaiting_choice(), record_and_announce)
        if not left(survey.runs):
            break
        if launch.resources.slurm:
            return status
        was_tuning, launch.queued = not survey.chosen, find_queued(launch.out)
        survey = survey_of(study, launch)
        if survey.trials:
            survey.search_record().write(launch.out)
        if status > 128 or not (was_tuning and survey.chosen):
            break
    show(*survey.summary())
    if status > 128 and (left(survey.runs) or survey.awaiting_choice()):
        say(f"To go on, give the same command again, or `dqnpro resume {shown(launch.out)}`.")
        return status
    is_unreadable = any(run.folder.error for run in survey.runs)
    return 1 if left(survey.runs) or survey.holding_up() or is_unreadable else 0


def runnable_here(study: Study) -> Study:
    """A copy of the folder on another machine may lack the working folders that its launches had."""
    missing = {method.cwd for method in study.methods if not os.path.isdir(method.cwd)}
    for cwd in sorted(missing):
        say(f"note: the study was launched from {cwd}, which does not exist here, so the current folder is used")
    return replace(study, methods=[replace(x, cwd=os.getcwd()) if x.cwd in missing else x for x in study.methods])

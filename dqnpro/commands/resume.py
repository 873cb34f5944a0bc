"""`dqnpro resume`: goes on with the study or the single run in a folder, using the code that is stored there."""

import argparse
import os
import sys
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.launch import local, slurm
from dqnpro.launch.checks import check_launch, check_stored
from dqnpro.launch.launch import Launch, study_lock
from dqnpro.launch.resources import Resources, add_options, parse
from dqnpro.runs.folder import TO_LAUNCH, RunFolder
from dqnpro.scripts.script import Script, load_script
from dqnpro.scripts.stored_flags import flag_words
from dqnpro.study.jobs import Job, Planned
from dqnpro.study.model import Study, code_of
from dqnpro.study.queue import find_queued
from dqnpro.study.record import read_study
from dqnpro.study.survey import Survey
from dqnpro.terminal import say, show, shown


def runnable_here(study: Study) -> Study:
    """A copy of the folder on another machine may lack the working folders that its launches had."""
    missing = {method.cwd for method in study.methods if not os.path.isdir(method.cwd)}
    for cwd in sorted(missing):
        say(f"note: the study was launched from {cwd}, which does not exist here, so the current folder is used")
    return replace(study, methods=[replace(x, cwd=os.getcwd()) if x.cwd in missing else x for x in study.methods])


def stored_scripts(study: Study, out: Path) -> dict[str, Script]:
    scripts = {}
    for name, cwd in {method.script: method.cwd for method in study.methods}.items():
        code = study.scripts[name]
        with chdir(cwd):
            scripts[name] = load_script(Path(code.path), code.copy_in(out))
        if code_of(scripts[name]).digest != code.digest:
            advice = "Restore it, and edit the script itself"
            raise BadInput(f"{code.copy_in(out)} has been changed since the study stored it. {advice}")
    return scripts


def resume_study(study: Study, out: Path, resources: Resources) -> int:
    study = runnable_here(study)
    scripts = stored_scripts(study, out)
    return Launch(replace(study, scripts={x: study.scripts[x] for x in scripts}), scripts, out, resources).start()


def job_in_study(path: Path) -> tuple[Job, Path] | None:
    """The job and the study's folder, if this is one of a study's runs. A search's runs lie one level deeper."""
    for out in path.parents[1:3]:
        if study := read_study(out):
            for run in Survey(runnable_here(study), out, queued=()).runs:
                if run.job.folder == path:
                    return run.job, out
    return None


def job_of_lone_run(folder: RunFolder) -> Job:
    """The run's latest code, with the flags of its config. It finds its modules in the current folder."""
    config = folder.checked_config()
    if not folder.scripts():
        raise BadInput(f"{folder.path} has no script.py, as after training in a notebook; resume it there")
    copy = folder.scripts()[-1]
    script = load_script(Path.cwd() / f"{Path(config['algorithm']).name}.py", copy)
    settings = {name: value for name, value in config.items() if name not in ("seed", "run_dir", "device")}
    if config.get("device") == "cpu":  # a GPU would round differently
        settings["device"] = "cpu"
    flags, game, seed = tuple(flag_words(script.module, settings)), config["env_id"], config["seed"]
    return Job(folder.path, code_of(script), flags, game, seed, folder.total, script.name, os.getcwd(), copy)


def resume_run(path: Path, resources: Resources) -> int:
    folder = RunFolder(path)
    job, out = job_in_study(path) or (None, path)
    total = job.total if job else None
    state = folder.state(total, queued=path in find_queued(out, must_ask_slurm=resources.slurm))
    if state not in TO_LAUNCH:
        show(f"{state}: {path}")
        return 0
    job = job or job_of_lone_run(folder)
    with chdir(job.cwd):
        scripts = {job.code.name: load_script(Path(job.code.path), job.copy)}
    check_stored([Planned(job, folder, state)], scripts, with_others=False)
    check_launch([job], scripts, resources, trains_here=not resources.slurm)
    if resources.slurm:
        with study_lock(out):
            return slurm.submit([job], out, resources, sharers=1)
    signum = local.launch([job], out, resources)
    after = RunFolder(path)
    score = after.final_score() if after.ending(total) == "finished" else None
    show(f"{after.state(total)}: {path}" + ("" if score is None else f", final score {score:.2f}"))
    return 0 if after.ending(total) else 128 + signum if signum else 1


def main(argv: list[str] | None = None) -> int:
    about = "Go on with a study or a single run. This executes the code that is stored in the folder."
    parser = argparse.ArgumentParser("dqnpro resume", description=about)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a study's --out, or a run's folder")
    add_options(parser)
    options = parse(parser, sys.argv[1:] if argv is None else argv)
    if options.extra:
        raise BadInput("resume takes no flags for the agents; to change one, launch the study with `dqnpro sweep`")
    resources, path = Resources.of(options), options.folder.resolve()
    with redirect_stdout(sys.stderr):  # what a script prints as it is imported is not a result
        if study := read_study(path):
            return resume_study(study, path, resources)
        if RunFolder(path).files & {"config.json", "log"}:
            return resume_run(path, resources)
    if not path.is_dir():
        raise BadInput(f"{options.folder} does not exist")
    advice = "A sweep from before version 0.4 has no study.json until you give its original command again"
    nearby = [*path.parents[:2], *sorted(path.iterdir())]  # it may be one method's folder, or runs/
    if studies := [shown(out) for out in nearby if os.path.isfile(out / "study.json")]:
        advice = f"Give the folder of a study: {', '.join(studies)}"
    raise BadInput(f"{options.folder} is neither a study's folder nor a run's. {advice}")

"""Goes on with a single run, with the code that its study kept or that its folder holds."""

import os
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.launch.launch import Launch
from dqnpro.launch.resources import Resources
from dqnpro.launch.studies import runnable_here
from dqnpro.runs.folder import SCRIPT, TO_LAUNCH, RunFolder
from dqnpro.scripts.kept import Code, digest_of, keep
from dqnpro.scripts.script import load_script
from dqnpro.study.jobs import Job
from dqnpro.study.record import read_study
from dqnpro.study.survey import Survey
from dqnpro.terminal import show


def job_in_study(path: Path) -> tuple[Job, Path] | None:
    """The job and the study's folder, if this is one of a study's runs. A search's runs lie one level deeper."""
    for out in path.parents[1:3]:
        study = read_study(out)
        for run in Survey(runnable_here(study), out, queued=()).runs if study else []:
            if run.job.folder == path:
                return run.job, out
    return None


def job_of_lone_run(folder: RunFolder) -> Job:
    """The run's latest code, with the flags of its config. It finds its modules in the current folder."""
    config = folder.checked_config()
    if not folder.scripts():
        raise BadInput(f"{folder.path} has no script.py, as after training in a notebook; resume it there")
    original = Path.cwd() / f"{Path(config['algorithm']).name}.py"
    sources = {original.name: folder.scripts()[-1].read_bytes()}
    code = Code(original.stem, str(original), digest_of(sources), folder.versions()[-1])
    keep(code, sources, folder.path)
    copy, game = code.copy_in(folder.path), config["env_id"]
    settings = {name: value for name, value in config.items() if name not in ("seed", "run_dir", "device")}
    if config.get("device") == "cpu":  # a GPU would round differently
        settings["device"] = "cpu"
    script = load_script(copy, original=original)
    for launched in folder.launched_code()[-1:]:
        has_modules = len(launched) > 1 or "." in launched[SCRIPT]
        if has_modules and launched != script.code([game]).versions(game):
            advice = "give the command that launched it again"
            raise BadInput(f"the modules in the current folder are not those that {folder.path} ran with; {advice}")
    flags = script.words(settings, game)
    return Job(folder.path, code, flags, game, config["seed"], copy, folder.total, code.name, os.getcwd())


def resume_run(path: Path, resources: Resources) -> int:
    job, out = job_in_study(path) or (None, path)
    launch, total, status = Launch(out, resources), job.total if job else None, 0
    if RunFolder(path).state(total, queued=path in launch.queued) in TO_LAUNCH:
        status = launch.start(launch.plan([job or job_of_lone_run(RunFolder(path))]))
        if resources.slurm:
            return status
    folder = RunFolder(path)
    score = folder.final_score() if folder.ending(total) == "finished" else None
    state = folder.state(total, queued=path in launch.queued)
    show(f"{state}: {path}" + ("" if score is None else f", final score {score:.2f}"))
    return status

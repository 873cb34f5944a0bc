"""Go on with a study or a single run. This executes the code that is stored in the folder."""

import argparse
import os
from pathlib import Path

from dqnpro.commands.options import add_resource_options, parse, resources_of
from dqnpro.errors import BadInput
from dqnpro.launch.launch import Launch
from dqnpro.launch.resume import resume_run
from dqnpro.launch.studies import launch_study, runnable_here
from dqnpro.runs.folder import RunFolder
from dqnpro.study.record import read_study
from dqnpro.terminal import shown


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("dqnpro resume", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a study's --out, or a run's folder")
    add_resource_options(parser)
    options = parse(parser, argv)
    if options.extra:
        raise BadInput("resume takes no flags for the agents; to change one, launch the study with `dqnpro sweep`")
    resources, path = resources_of(options), options.folder.resolve()
    if not path.is_dir():
        raise BadInput(f"{options.folder} does not exist")
    study = read_study(path)
    if study:
        return launch_study(runnable_here(study), Launch(path, resources))
    if RunFolder(path).files & {"config.json", "log"}:
        return resume_run(path, resources)
    advice = "A sweep from before version 0.4 has no study.json until you give its original command again"
    nearby = [*path.parents[:2], *sorted(path.iterdir())]  # it may be one method's folder, or runs/
    studies = [shown(out) for out in nearby if os.path.isfile(out / "study.json")]
    advice = f"Give the folder of a study: {', '.join(studies)}" if studies else advice
    raise BadInput(f"{options.folder} is neither a study's folder nor a run's. {advice}")

"""`dqnpro sweep`, which is also what benchmark.sh runs."""

import argparse
import functools
import re
from pathlib import Path

from dqnpro.commands import status
from dqnpro.commands.options import POOL_CODE, add_resource_options, not_empty, parse, resources_of
from dqnpro.errors import BadInput
from dqnpro.launch import slurm
from dqnpro.launch.drop import drop
from dqnpro.launch.estimate import estimate
from dqnpro.launch.launch import Launch
from dqnpro.launch.studies import launch_study, survey_of
from dqnpro.study.build import DEFAULT_ALGOS, SEARCH_DEFAULTS, Builder, Request
from dqnpro.study.jobs import left
from dqnpro.study.model import Study
from dqnpro.study.queue import find_queued
from dqnpro.study.record import merged, read_study
from dqnpro.study.study_file import StudyFile, find_study_file, named_sweeps
from dqnpro.study.survey import Survey
from dqnpro.study.values import SET_FOR_EACH_RUN, axis_of, read_range, split
from dqnpro.terminal import say, show, shown

LISTS = {
    "algos": "dqn, dqn_pro, ddqn_pro, dqn_fr, dqn_per, rainbow_pro, dqn_gym, or a script's path "
    "(default dqn,dqn_pro,dqn_fr)",
    "games": "Atari games, environment ids, or the suites atari57, atari26 and atari5 (default Breakout)",
    "seeds": "the seeds to run, as in 0,1,2 or 0-2 (default 0)",
    "c": "values of c, for the agents that have it",
    "kappa": "values of kappa, for the agents that have it",
    "period": "values of --target-network-frequency",
    "tune-seeds": f"the seeds on which a search runs its trials (default {SEARCH_DEFAULTS['tune-seeds']})",
    "tune-games": "the games on which it runs them (default --games)",
}


def make_parser() -> argparse.ArgumentParser:
    usage = "%(prog)s [SWEEP | FILE] [OPTION...] [-- FLAGS FOR EVERY RUN]"
    about = "Launch a study. Launching it again skips the runs that have ended or are under way, and resumes the rest."
    epilog = "./benchmark.sh is the same command, and runs the interpreter in $PYTHON (default python3)."
    parser = argparse.ArgumentParser("dqnpro sweep", usage, about, epilog)
    about = f"a study file, or {', '.join(named_sweeps())}"
    parser.add_argument("sweep", nargs="?", metavar="SWEEP | FILE", help=about)

    about = "Lists take commas, and a repeated option adds to its list. These narrow or override a sweep or a file."
    add = parser.add_argument_group("what to run", about).add_argument
    add_list = functools.partial(add, action="append", default=[], type=not_empty)
    for name, text in LISTS.items():
        add_list(f"--{name}", dest=name, metavar="LIST", help=text)
    add_list("--grid", type=flag_and_values, metavar="FLAG=LIST", help="values of any other flag")
    add_list("--search", type=flag_and_values, metavar="FLAG=LOW:HIGH", help="tune a flag, then test on --seeds")
    add("--trials", type=not_empty, metavar="N", help=f"trials for each method (default {SEARCH_DEFAULTS['trials']})")
    add("--preset", type=not_empty, help="the preset of every run (default pro, if the script has it)")
    add("--track", action="store_true", help="log to W&B, in one group")

    add = parser.add_argument_group("the study's folder").add_argument
    add("--out", type=not_empty, metavar="DIR", help="where the runs go (default runs/SWEEP)")
    add("--pool-code", action="store_true", help=POOL_CODE)
    add_resource_options(parser)

    add = parser.add_argument_group("instead of launching").add_mutually_exclusive_group().add_argument
    add("--dry-run", action="store_true", help="print the commands of the runs that are left")
    add("--estimate", action="store_true", help="time short runs, and print what the runs will cost")
    add("--status", action="store_true", help="count the runs in each state")
    add("--drop", type=not_empty, metavar="METHOD", help="remove a method, or all of a script's, from the study")
    return parser


def flag_and_values(text: str) -> tuple[str, str]:
    flag, _, values = text.partition("=")
    if not re.fullmatch(r"[^\W\d][\w-]*", flag) or not values.strip(", "):
        raise argparse.ArgumentTypeError(f"takes a flag and its values, as --help shows, not '{text}'")
    if axis_of(flag) in ("preset", "algos", *SET_FOR_EACH_RUN):
        raise argparse.ArgumentTypeError(f"cannot vary {flag}; see --help")
    return axis_of(flag), values


def read_request(options: argparse.Namespace) -> Request:
    """Lists of one name add up, and a range is one more value in its flag's list."""
    table = find_study_file(options.sweep) if options.sweep else StudyFile()
    given = {name: getattr(options, name) for name in ("preset", "trials") if getattr(options, name)}
    given |= {name: ", ".join(getattr(options, name)) for name in LISTS if getattr(options, name)}
    for _, text in options.search:
        read_range(text)
    for axis, values in options.search + options.grid:
        given[axis] = f"{given[axis]}, {values}" if axis in given else values
    out = Path(options.out or f"runs/{table.name or 'sweep'}").resolve()
    algos, searched = split(given.pop("algos", "")), [axis for axis, _ in options.search]
    return Request(table, out, algos, given, searched, options.extra, options.track)


def show_status(request: Request) -> int:
    """The state of the command's runs, or else of the folder's, so that it works while a script is being edited."""
    holds_runs = any(request.out.glob("*/"))
    try:
        if not (holds_runs and request.names_nothing):
            study = Builder(request).study()
            both = merged(read_study(request.out), study)
            show(*Survey(both, request.out, find_queued(request.out), only=study.methods).summary())
            return 0
    except BadInput as error:
        if not holds_runs:
            raise
        say(f"note: {error}", f"note: so this is the status of all that {request.out} holds")
    return status.main([str(request.out)])


def describe(study: Study, launch: Launch, options: argparse.Namespace) -> int:
    """--dry-run or --estimate."""
    survey = survey_of(study, launch)
    launch.check(survey.runs, survey.awaiting_choice())
    jobs = left(survey.runs) + survey.awaiting_choice()
    if options.dry_run:
        say(survey.tally(), *survey.search_lines())
        launch.print_commands(survey.runs)
    elif jobs:
        estimate(jobs, launch)
    else:
        show(*survey.summary())
    return 0


def main(argv: list[str]) -> int:
    if argv[:1] == ["--task"]:
        return slurm.run_task(*argv[1:])
    options = parse(make_parser(), argv or ["--help"])
    request = read_request(options)
    resources = resources_of(options, starts=not (options.status or options.dry_run))
    if options.drop:
        return drop(options.drop, request.out)
    if options.status:
        return show_status(request)
    stored = read_study(request.out)
    if stored and request.names_nothing and any(method.name not in DEFAULT_ALGOS for method in stored.methods):
        advice = f"use `dqnpro resume {shown(request.out)}`, or say what to add to it"
        raise BadInput(f"{request.out} holds a study, and this command would add the default sweep to it; {advice}")
    builder = Builder(request)
    study = builder.study()
    launch = Launch(request.out, resources, builder.scripts, options.pool_code)
    return describe(study, launch, options) if options.dry_run or options.estimate else launch_study(study, launch)

"""`dqnpro sweep`, which is also what benchmark.sh runs."""

import argparse
import contextlib
import sys
from pathlib import Path

from dqnpro.commands.sweep_options import make_parser, read_request
from dqnpro.errors import BadInput
from dqnpro.launch import slurm
from dqnpro.launch.drop import drop
from dqnpro.launch.launch import Launch, summary
from dqnpro.launch.resources import Resources, parse
from dqnpro.study.build import Builder, Request
from dqnpro.study.record import read_study
from dqnpro.study.study_file import named_sweeps
from dqnpro.terminal import say, show, shown


def plan(request: Request, options: argparse.Namespace) -> Launch:
    resources = Resources.of(options, here=not (options.status or options.dry_run))
    builder = Builder(request)
    with contextlib.redirect_stdout(sys.stderr):  # what a script prints as it is imported is not a result
        study = builder.study()
    say(*builder.notes)
    return Launch(study, builder.scripts, request.out, resources, options.pool_code)


def names_nothing(request: Request) -> bool:
    return not (request.table.name or request.algos or request.given or request.extra)


def folder_status(out: Path) -> int:
    from dqnpro.commands.status import main as status  # imported late, so that a Slurm task starts sooner

    return status([str(out)])


def show_status(request: Request, options: argparse.Namespace) -> int:
    """The state of the command's runs. It checks nothing, so that it works while a script is being edited."""
    holds_runs = any(request.out.glob("*/"))
    if holds_runs and names_nothing(request):
        return folder_status(request.out)
    try:
        show(*summary(plan(request, options).survey()))
    except BadInput as error:
        if not holds_runs:
            raise
        say(f"note: {error}", f"note: so this is the status of all that {request.out} holds")
        return folder_status(request.out)
    return 0


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if words[:1] == ["--task"]:
        return slurm.run_task(*words[1:])
    sweeps = named_sweeps()
    options = parse(make_parser(list(sweeps)), words or ["--help"])
    request = read_request(options, sweeps)
    if options.drop:
        return drop(options.drop, request.out)
    if options.status:
        return show_status(request, options)
    stored = read_study(request.out)
    if stored and names_nothing(request) and {x.name for x in stored.methods} - {"dqn", "dqn_pro", "dqn_fr"}:
        advice = f"use `dqnpro resume {shown(request.out)}`, or say what to add to it"
        raise BadInput(f"{request.out} holds a study, and this command would add the default sweep to it; {advice}")
    launch = plan(request, options)
    if options.estimate:
        return launch.estimate()
    with contextlib.redirect_stdout(sys.stderr):
        return launch.dry_run() if options.dry_run else launch.start()

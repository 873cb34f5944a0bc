"""Trains stored runs again, with their settings and thread count, and compares the scores."""

import argparse
from pathlib import Path

from dqnpro.commands.options import POOL_CODE, add_resource_options, not_empty, parse, resources_of
from dqnpro.errors import BadInput
from dqnpro.launch.launch import Launch
from dqnpro.launch.rerun import compare, jobs_for
from dqnpro.launch.stored_runs import holds_any, narrowed, read_sources
from dqnpro.scripts.trust import named_scripts
from dqnpro.study.jobs import left
from dqnpro.terminal import say, shown


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dqnpro rerun", description=__doc__)
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a runs.csv, a run's folder, or a folder with runs at any depth")
    add("--out", type=Path, required=True, metavar="NEW", help="the folder for the new runs")
    add("--games", type=not_empty, action="append", default=[], metavar="LIST", help="only these games")
    add("--seeds", type=not_empty, action="append", default=[], metavar="LIST", help="only these seeds")
    about = "only this method, as runs.csv or its folder names it; repeatable"
    add("--method", type=not_empty, action="append", default=[], metavar="NAME", help=about)
    add("--script", type=Path, action="append", default=[], help="the agent for the runs with its name; repeatable")
    add("--dry-run", action="store_true", help="print the commands, and start nothing")
    add("--pool-code", action="store_true", help=POOL_CODE)
    add_resource_options(parser)
    return parser


def main(argv: list[str]) -> int:
    options = parse(make_parser(), argv)
    if options.extra:
        raise BadInput("a rerun has the stored settings, so no flags may follow --; --dry-run prints commands to edit")
    resources, out = resources_of(options, starts=not options.dry_run), options.out.resolve()
    sources = narrowed(read_sources(options.source), options.method, options.games, options.seeds)
    if (out / "study.json").exists() or holds_any(out, sources):
        raise BadInput(f"--out must be a new folder, and {options.out} holds a study or the stored runs themselves")
    launch = Launch(out, resources, pool_code=options.pool_code)
    runs = launch.plan(jobs_for(sources, named_scripts(options.script), launch))
    if options.dry_run:
        launch.check(runs)
        launch.print_commands(runs)
        return 0
    status = launch.start(runs)
    if len(left(runs)) < len(runs):
        say(f"{len(runs) - len(left(runs))} of these runs were in {shown(out)} already, and were not started again")
    if left(runs) and resources.slurm:
        say("Once the jobs have ended, the same command compares the scores.")
    elif status > 128:
        say("To go on, give the same command again.")
    else:
        compare(sources, launch.plan([run.job for run in runs]))
    return status

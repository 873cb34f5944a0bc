"""What benchmark.sh does: list a sweep's runs, look at their folders, check them, and launch what is left."""

import argparse
import contextlib
import shlex
import signal
import sys

from dqnpro.errors import BadInput
from dqnpro.sweep import local, slurm
from dqnpro.sweep.checks import check_launch, check_queued, check_stored
from dqnpro.sweep.grid import Method, Run, list_methods
from dqnpro.sweep.options import Options, parse_options
from dqnpro.sweep.output import say, show
from dqnpro.sweep.search import Search
from dqnpro.sweep.state import TO_LAUNCH, Folder, Job, is_locked, look_at, read_list, summary, tally


def find_queued(options: Options) -> dict[str, Job]:
    """The job of each run in a launch that is under way, by folder."""
    alive = filter(is_locked, options.out.glob("launches/*.runs"))  # a local launch keeps its list locked
    jobs = [job for path in alive for job in read_list(path)]
    try:
        jobs += slurm.queued_on_slurm(options.out)
    except BadInput as error:
        if options.mode == "slurm":  # runs could be submitted twice
            raise
        say(f"note: {error}, so no run counts as queued there")
    return {job.folder: job for job in jobs}


def survey(methods: list[Method], queued: dict[str, Job], options: Options) -> tuple[Search, dict[Run, Folder]]:
    """The folder of every run that is known by now. A search's test runs are known once its trials have ended."""
    search = Search(methods, options)
    sweep = {run: look_at(run.path, run.total, queued) for run in search.first_runs}
    search.choose(sweep)
    return search, sweep | {run: look_at(run.path, run.total, queued) for run in search.test_runs()}


def left_to_launch(sweep: dict[Run, Folder]) -> list[Run]:
    return [run for run, folder in sweep.items() if folder.state in TO_LAUNCH]


def run_sweep(options: Options) -> int:
    methods = list_methods(options)
    queued = find_queued(options)
    search, sweep = survey(methods, queued, options)
    left = left_to_launch(sweep)
    check_stored(sweep)
    check_queued(sweep, queued)
    if options.mode != "status":
        check_launch(left, workers_here=options.workers if options.mode == "local" else 0)
    if options.mode in ("local", "slurm"):
        search.save()

    if options.mode == "status" or (options.mode != "dry-run" and not left):
        show(*summary(sweep.values()), *search.summary())
        return 0
    say(tally(sweep.values()), *search.summary())
    jobs = [run.job() for run in left]
    if options.mode == "dry-run":
        show(*(" && ".join(map(shlex.join, job.on_gpu if options.gpus else [job.command])) for job in jobs))
        return 0
    sharers = min(options.workers, len(sweep))  # of the whole sweep, so that a relaunch gives a run the same share
    if options.mode == "slurm":
        return slurm.submit(jobs, sharers, options)
    signum = local.launch(jobs, sharers, options)
    return conclude(methods, options, signum, was_tuning=not search.chosen)


def conclude(methods: list[Method], options: Options, signum: int, was_tuning: bool) -> int:
    """After a local launch, go on to a search's test runs, or say how the sweep stands."""
    search, sweep = survey(methods, find_queued(options), options)
    search.save()
    if was_tuning and search.chosen and not signum:
        return run_sweep(options)
    show(*summary(sweep.values()), *search.summary())
    if not left_to_launch(sweep):
        return 0
    if signum:
        say("The same command resumes the sweep.")
    return 128 + signum if signum else 1


def main(argv: list[str]) -> int:
    try:
        if argv[:1] == ["--task"]:
            return slurm.run_task(*argv[1:])
        options = parse_options(argv)
        with contextlib.redirect_stdout(sys.stderr):  # what a script prints is no result
            return run_sweep(options)
    except (argparse.ArgumentError, OSError, ValueError) as error:  # a script's own BadInput is a ValueError too
        say(f"error: {error}")
        return 2
    except KeyboardInterrupt:  # before any run has started
        return 128 + signal.SIGINT

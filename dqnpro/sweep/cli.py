"""What benchmark.sh does: list a sweep's runs, look at their folders, check them, and launch what is left."""

import argparse
import contextlib
import shlex
import signal
import sys

from dqnpro.errors import BadInput
from dqnpro.sweep import local, slurm
from dqnpro.sweep.checks import check_memory, check_queued, check_stored
from dqnpro.sweep.grid import Run, list_methods, list_runs
from dqnpro.sweep.options import Options, parse_options
from dqnpro.sweep.output import say, show
from dqnpro.sweep.state import TO_LAUNCH, Job, is_locked, look_at, read_list, summary, tally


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


def run_sweep(options: Options) -> int:
    with contextlib.redirect_stdout(sys.stderr):  # what a script prints is no result
        runs = list_runs(list_methods(options))
        queued = find_queued(options)
        sweep = {run: look_at(run.path, run.total, queued) for run in runs}
        check_stored(sweep)
        check_queued(sweep, queued)
        left = [run for run, folder in sweep.items() if folder.state in TO_LAUNCH]
        if options.mode == "local":
            options.cards = local.find_cards(options)
            check_memory(left, options.workers)

    if options.mode == "dry-run":
        say(tally(sweep.values()))
        for job in map(Run.job, left):
            show(" && ".join(map(shlex.join, job.on_gpu if options.gpus else [job.command])))
        return 0
    if options.mode == "status" or not left:
        show(*summary(sweep.values()))
        return 0

    say(tally(sweep.values()))
    jobs = [run.job() for run in left]
    sharers = min(options.workers, len(sweep))  # of the whole sweep, so that a relaunch gives a run the same share
    if options.mode == "slurm":
        return slurm.submit(jobs, sharers, options)
    signum = local.launch(jobs, sharers, options)
    queued = find_queued(options)
    folders = [look_at(run.path, run.total, queued) for run in runs]
    show(*summary(folders))
    if not any(folder.state in TO_LAUNCH for folder in folders):
        return 0
    if signum:
        say("The same command resumes the sweep.")
    return 128 + signum if signum else 1


def main(argv: list[str]) -> int:
    try:
        if argv[:1] == ["--task"]:
            return slurm.run_task(*argv[1:])
        return run_sweep(parse_options(argv))
    except (argparse.ArgumentError, OSError, ValueError) as error:  # a script's own BadInput is a ValueError too
        say(f"error: {error}")
        return 2
    except KeyboardInterrupt:  # before any run has started
        return 128 + signal.SIGINT

"""The options that say how to run. `sweep`, `resume` and `rerun` share them."""

import argparse
import os
import re

from dqnpro.errors import BadInput
from dqnpro.launch.resources import Resources, find_cards
from dqnpro.study.values import split

POOL_CODE = "accept edited code, because the edit changes no result"


def not_empty(text: str) -> str:
    if not text.strip(", "):
        raise argparse.ArgumentTypeError("needs a value")
    return text


def add_resource_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to run").add_argument
    add("--workers", type=int, metavar="N", help="runs at once, or in each Slurm task (default 1, or one for each GPU)")
    add("--gpus", type=not_empty, action="append", default=[], metavar="LIST", help="GPUs to use, by number or UUID")
    add("--slurm", action="store_true", help="submit the runs as Slurm job arrays")
    about = "an option for sbatch, as in --sbatch --gres=gpu:1; repeatable"
    add("--sbatch", type=not_empty, action="append", default=[], metavar="OPTION", help=about)
    add("--max-tasks", type=int, metavar="N", help="the most Slurm tasks of this launch that may run at once")


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """The options, with the words after -- as `extra`. A mistake is one line."""
    own, words = [], iter(argv)
    for word in words:
        if word == "--":
            break
        own.append(f"--sbatch={next(words, '')}" if word == "--sbatch" else word)  # its value looks like an option
    parser.allow_abbrev = parser.exit_on_error = False
    try:
        options, unknown = parser.parse_known_args(own)
    except argparse.ArgumentError as error:
        raise BadInput(str(error)) from error
    if unknown:
        sweep_advice = "lists take commas, and flags for the agents go after --"
        raise BadInput(f"'{unknown[0]}' is not an option; {sweep_advice if 'algos' in options else 'see --help'}")
    options.extra = list(words)
    return options


def resources_of(options: argparse.Namespace, starts: bool = True) -> Resources:
    """If the command `starts` nothing, the GPUs are not compared with this machine's."""
    gpus = split(",".join(options.gpus))
    workers = (len(gpus) or 1) if options.workers is None else options.workers
    if not all(re.fullmatch(r"\d+|(GPU|MIG)-[\w/-]+", gpu) for gpu in gpus):
        raise BadInput(f"--gpus takes numbers or UUIDs, as `nvidia-smi -L` lists them, not '{','.join(gpus)}'")
    if gpus and options.slurm:
        raise BadInput("--gpus is for one machine; with --slurm use --sbatch --gres=gpu:1")
    if not 1 <= workers <= 9999:
        raise BadInput(f"--workers must be from 1 to 9999, not {workers}")
    if options.max_tasks is not None and not (options.slurm and options.max_tasks >= 1):
        raise BadInput("--max-tasks needs --slurm, and must be at least 1")
    if gpus and starts:
        gpus = find_cards(gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # as nvidia-smi; CUDA puts the fastest first
    resources = Resources(workers, gpus, options.slurm, options.sbatch, options.max_tasks, starts)
    if resources.asked.array:
        raise BadInput("the launcher sets sbatch's --array; to cap the tasks that run at once, use --max-tasks N")
    return resources

"""The command line, and benchmark.sh's table of named sweeps."""

import argparse
import functools
import os
import re
import shlex
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.sweep.flags import read_range, split

SET_FOR_EACH_RUN = ("env-id", "seed", "run-dir", "eval-model")
SEARCH_DEFAULTS = {"trials": "16", "tune-seeds": "100,101"}
LISTS = {
    "algos": "dqn, dqn_pro, ddqn_pro, dqn_fr, dqn_per, rainbow_pro, dqn_gym, or a script's path "
    "(default dqn,dqn_pro,dqn_fr)",
    "games": "games, or dqn_gym's environment ids; atari57, atari26 and atari5 are suites (default Breakout)",
    "seeds": "(default 0)",
    "c": "crosses the agents that have a c",
    "kappa": "crosses the agents that have a kappa",
    "period": "T, the agents' --target-network-frequency",
    "tune-seeds": f"the seeds on which a search chooses (default {SEARCH_DEFAULTS['tune-seeds']})",
    "tune-games": "the games on which it chooses (default --games)",
}


class Options(argparse.Namespace):
    """Each option by its name, and what `parse_options` makes of them."""

    mode: str  # local, slurm, dry-run or status
    given: dict[str, str]  # what to run: each list as it was typed, by its option or axis
    flags: list[str]  # the words after --
    table: list[list[str]]  # the named sweep's lines
    environment: dict[str, str]  # as the user has it, before any script is imported


def make_parser(sweeps: list[str]) -> argparse.ArgumentParser:
    usage = "benchmark.sh [SWEEP] [OPTION...] [-- FLAGS FOR EVERY RUN]"
    about = "$PYTHON is the interpreter (default python3)."
    parser = argparse.ArgumentParser(usage=usage, epilog=about, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("sweep", nargs="?", metavar="SWEEP", help=", ".join(sweeps))

    about = "Lists take commas, and repeated lists add up. With a named sweep, these narrow or override it."
    what = parser.add_argument_group("what to run", about)
    add_list = functools.partial(what.add_argument, action="append", default=[], type=not_empty)
    for name, text in LISTS.items():
        add_list(f"--{name}", dest=name, metavar="LIST", help=text)
    add_list("--grid", type=crossed, metavar="FLAG=LIST", help="crosses any other flag, for the agents that have it")
    add_list("--search", type=crossed, metavar="FLAG=LOW:HIGH", help="tunes a flag, and runs the best trial on --seeds")
    what.add_argument(
        "--trials", type=not_empty, metavar="N", help=f"for each method (default {SEARCH_DEFAULTS['trials']})"
    )
    what.add_argument("--preset", type=not_empty, help="for the whole sweep (default pro, where a script has it)")

    about = "Launching again skips the runs that have ended, are running or are queued, and resumes the rest."
    add = parser.add_argument_group("how to run it", about).add_argument
    add("--out", type=not_empty, metavar="DIR", help="where the run folders go (default runs/SWEEP)")
    add("--workers", type=int, metavar="N", help="runs at once, or to a Slurm task (default 1, or one for each GPU)")
    add("--gpus", type=not_empty, action="append", default=[], metavar="LIST", help="GPUs to spread the workers over")
    add("--slurm", action="store_true", help="submit job arrays")
    add("--sbatch", type=not_empty, action="append", default=[], metavar="OPTION", help="as in --sbatch --gres=gpu:1")
    add("--track", action="store_true", help="log to W&B, grouped by sweep")
    add("--dry-run", action="store_const", dest="mode", const="dry-run", help="only print the commands")
    add("--status", action="store_const", dest="mode", const="status", help="only show the runs' states and progress")
    return parser


def not_empty(text: str) -> str:
    if not text.strip(", "):
        raise argparse.ArgumentTypeError("needs a value")
    return text


def crossed(text: str) -> tuple[str, str]:
    flag, _, values = text.partition("=")
    if not re.fullmatch(r"[^\W\d][\w-]*", flag) or not values.strip(", "):
        raise argparse.ArgumentTypeError(f"takes a flag and its values, as --help shows, not '{text}'")
    axis = flag.replace("_", "-").replace("target-network-frequency", "period")
    if axis in ("preset", *SET_FOR_EACH_RUN):
        raise argparse.ArgumentTypeError(f"cannot cross {flag}; see --help")
    return axis, values


def read_table(text: str) -> dict[str, list[list[str]]]:
    """The lines of each named sweep, as words."""
    sweeps: dict[str, list[list[str]]] = {}
    for line in filter(None, (shlex.split(line, comments=True) for line in text.splitlines())):
        if line[0] == "sweep" and len(line) == 2:
            lines = sweeps[line[1]] = []
        elif sweeps and line[0] in ("runs", "every_run", "unless_given") and len(line) > 1:
            lines.append(line)
        else:
            raise BadInput(f"benchmark.sh: cannot read the table's line '{shlex.join(line)}'")
    return sweeps


def gather_lists(options: Options) -> dict[str, str]:
    """Lists of one name add up, and a range is one more value in its flag's list."""
    given = {name: text for name in ("preset", "trials") if (text := getattr(options, name))}
    given |= {name: ",".join(lists) for name in LISTS if (lists := getattr(options, name))}
    for _, text in options.search:
        read_range(text)
    for name, values in options.search + options.grid:
        given[name] = f"{given[name]},{values}" if name in given else values
    return given


def find_cards(gpus: list[str], listed: str | None) -> list[str]:
    """The cards that --gpus means. If $CUDA_VISIBLE_DEVICES lists some, they are its entries or else places in it."""
    visible = gpus if listed is None else listed.replace(",", " ").split()
    if set(gpus) <= set(visible):
        return gpus
    if beyond := [number for number in gpus if int(number) >= len(visible)]:
        raise BadInput(f"--gpus {beyond[0]} is not among CUDA_VISIBLE_DEVICES={listed}")
    return [visible[int(number)] for number in gpus]


def parse_options(argv: list[str]) -> Options:
    environment = dict(os.environ)
    sweeps = read_table(environment.pop("NAMED_SWEEPS", ""))
    own, words = [], iter(argv or ["--help"])
    for word in words:
        if word == "--":
            break
        own.append(f"--sbatch={next(words, '')}" if word == "--sbatch" else word)  # its value looks like an option
    options, unknown = make_parser(list(sweeps)).parse_known_args(own, Options())
    if unknown:
        raise BadInput(f"'{unknown[0]}' is no option; lists take commas, and flags for the agents go after --")
    if options.sweep not in (None, *sweeps):
        raise BadInput(f"there is no sweep '{options.sweep}'; there are {', '.join(sweeps)}")

    options.environment = environment
    options.table = sweeps.get(options.sweep, [])
    options.flags = list(words)
    options.mode = options.mode or ("slurm" if options.slurm else "local")
    options.out = Path(options.out or f"runs/{options.sweep or 'sweep'}").resolve()
    options.given = gather_lists(options)
    options.gpus = split(",".join(options.gpus))
    if options.workers is None:
        options.workers = len(options.gpus) or 1

    if not all(map(str.isdecimal, options.gpus)):
        raise BadInput(f"--gpus must be a list of numbers, not '{','.join(options.gpus)}'")
    if options.gpus and options.mode == "slurm":
        raise BadInput("--gpus is for one machine; with --slurm use --sbatch --gres=gpu:1")
    if not 1 <= options.workers <= 9999:
        raise BadInput(f"--workers must be from 1 to 9999, not {options.workers}")
    if options.mode == "local":
        options.gpus = find_cards(options.gpus, environment.get("CUDA_VISIBLE_DEVICES"))
    return options

"""The command line of `dqnpro sweep` and benchmark.sh."""

import argparse
import functools
import re
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.launch.resources import add_options, not_empty
from dqnpro.study.build import SEARCH_DEFAULTS, Request
from dqnpro.study.study_file import StudyFile, read_study_file
from dqnpro.study.values import SET_FOR_EACH_RUN, axis_of, read_range, split

LISTS = {
    "algos": "dqn, dqn_pro, ddqn_pro, dqn_fr, dqn_per, rainbow_pro, dqn_gym, or a script's path "
    "(default dqn,dqn_pro,dqn_fr)",
    "games": "Atari games, environment ids, or the suites atari57, atari26 and atari5 (default Breakout)",
    "seeds": "the seeds to run (default 0)",
    "c": "values of c, for the agents that have it",
    "kappa": "values of kappa, for the agents that have it",
    "period": "values of --target-network-frequency",
    "tune-seeds": f"the seeds on which a search runs its trials (default {SEARCH_DEFAULTS['tune-seeds']})",
    "tune-games": "the games on which it runs them (default --games)",
}


def make_parser(sweeps: list[str]) -> argparse.ArgumentParser:
    usage = "%(prog)s [SWEEP | FILE] [OPTION...] [-- FLAGS FOR EVERY RUN]"
    about = "Launch a study. Launching it again skips the runs that have ended or are under way, and resumes the rest."
    epilog = "./benchmark.sh is the same command, and runs the interpreter in $PYTHON (default python3)."
    parser = argparse.ArgumentParser("dqnpro sweep", usage, about, epilog)
    parser.add_argument("sweep", nargs="?", metavar="SWEEP | FILE", help=f"a study file, or {', '.join(sweeps)}")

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
    add("--pool-code", action="store_true", help="accept an edited script, because the edit changes no result")
    add_options(parser)

    add = parser.add_argument_group("instead of launching").add_mutually_exclusive_group().add_argument
    add("--dry-run", action="store_true", help="print the commands of the runs that are left")
    add("--estimate", action="store_true", help="time a short pilot, and print what the runs will cost")
    add("--status", action="store_true", help="count the runs in each state")
    add(
        "--drop",
        type=not_empty,
        metavar="METHOD",
        help="remove a method, or all of a script's, from the folder's study",
    )
    return parser


def flag_and_values(text: str) -> tuple[str, str]:
    flag, _, values = text.partition("=")
    if not re.fullmatch(r"[^\W\d][\w-]*", flag) or not values.strip(", "):
        raise argparse.ArgumentTypeError(f"takes a flag and its values, as --help shows, not '{text}'")
    if axis_of(flag) in ("preset", "algos", *SET_FOR_EACH_RUN):
        raise argparse.ArgumentTypeError(f"cannot vary {flag}; see --help")
    return axis_of(flag), values


def find_table(name: str | None, sweeps: dict[str, StudyFile]) -> StudyFile:
    if name is None or name in sweeps:
        return sweeps[name] if name else StudyFile()
    if Path(name).is_dir():
        raise BadInput(f"{name} is a folder; to go on with the study in it, use `dqnpro resume {name}`")
    if not Path(name).exists():
        raise BadInput(f"'{name}' is neither a file nor a named sweep ({', '.join(sweeps)})")
    return read_study_file(Path(name))


def read_request(options: argparse.Namespace, sweeps: dict[str, StudyFile]) -> Request:
    """Lists of one name add up, and a range is one more value in its flag's list."""
    table = find_table(options.sweep, sweeps)
    given = {name: text for name in ("preset", "trials") if (text := getattr(options, name))}
    given |= {name: ",".join(lists) for name in LISTS if (lists := getattr(options, name))}
    for _, text in options.search:
        read_range(text)
    for axis, values in options.search + options.grid:
        given[axis] = f"{given[axis]},{values}" if axis in given else values
    out = Path(options.out or f"runs/{table.name or 'sweep'}").resolve()
    algos, searched = split(given.pop("algos", "")), [axis for axis, _ in options.search]
    return Request(table, out, algos, given, searched, options.extra, options.track)

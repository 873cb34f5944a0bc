"""The command `dqnpro`, which also runs as `python -m dqnpro`."""

import argparse
import os
import signal
import sys
from pathlib import Path

from dqnpro import children
from dqnpro.check.claims import check
from dqnpro.diagnose.folders import diagnose
from dqnpro.errors import BadInput


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="dqnpro", description="Check an agent, or measure what it has learned.")
    commands = parser.add_subparsers(dest="command", required=True)

    about = "test in a few tiny runs that an agent repeats, resumes and plays exactly"
    add = commands.add_parser("check", help=about, description=about).add_argument
    add("script", metavar="SCRIPT", help="your agent's file, or one of ours by name, such as dqn_pro")
    add("flags", nargs=argparse.REMAINDER, metavar="-- FLAGS", help="the agent's own flags, such as --env-id Pong")

    about = "measure runs at their snapshots, and write diagnostics.jsonl in each run's folder"
    add = commands.add_parser("diagnose", help=about, description=about).add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help="a run, or a folder with runs at any depth")
    add("--script", action="append", default=[], type=Path, help="your agent, for the runs with its name; repeatable")
    add("--workers", type=int, metavar="N", help="runs to measure at once (default: one for each core)")
    return parser


def main(argv: list[str] | None = None) -> int:
    options = make_parser().parse_args(argv)
    os.environ["OMP_NUM_THREADS"] = "1"  # rounding depends on the count, and each core may have a process of its own
    children.start_server()
    try:
        if options.command == "check":
            return check(options.script, options.flags)
        return diagnose(options.folders, options.script, options.workers)
    except (BadInput, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())

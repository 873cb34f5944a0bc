"""The command line of `dqnpro diagnose`."""

import argparse
from pathlib import Path

from dqnpro.diagnose.folders import diagnose


def main(argv: list[str] | None = None) -> int:
    about = "Measure runs at their snapshots, and write diagnostics.jsonl in each run's folder."
    parser = argparse.ArgumentParser("dqnpro diagnose", description=about)
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="FOLDER", help="a run, or a folder with runs at any depth")
    add("--script", action="append", default=[], type=Path, help="your agent, for the runs with its name; repeatable")
    add("--workers", type=int, metavar="N", help="how many runs to measure at once (default: one for each core)")
    options = parser.parse_args(argv)
    return diagnose(options.folders, options.script, options.workers)

"""The command line of `dqnpro check`."""

import argparse

from dqnpro import children
from dqnpro.check.claims import check


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("dqnpro check", description="Test a changed agent in a few tiny runs.")
    parser.add_argument("script", metavar="SCRIPT", help="your agent's file, or one of ours by name, such as dqn_pro")
    parser.add_argument("flags", nargs=argparse.REMAINDER, metavar="-- FLAGS", help="the agent's own flags")
    options = parser.parse_args(argv)
    children.start_server()
    return check(options.script, options.flags)

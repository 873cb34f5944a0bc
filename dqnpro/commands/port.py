"""The command line of `dqnpro port`."""

import argparse
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.files import write_file
from dqnpro.runs.history import current
from dqnpro.scripts.carry import Copy, say_what_is_left
from dqnpro.terminal import show


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("dqnpro port", description="Make the edits of your copy to another of our agents.")
    parser.add_argument("file", type=Path, metavar="FILE", help="your changed copy, which is left as it is")
    parser.add_argument("--to", required=True, metavar="AGENT", help=f"one of {', '.join(current())}")
    parser.add_argument("--out", required=True, type=Path, metavar="NEW", help="the new file")
    options = parser.parse_args(argv)
    name = options.to.removesuffix(".py")
    agent = current().get(name) or current().get(f"{name}_atari")
    if agent is None:
        raise BadInput(f"--to {options.to} is not one of our agents: {', '.join(current())}")
    if options.out.exists():
        raise BadInput(f"{options.out} exists; delete it, or choose another --out")
    copy = Copy(options.file)
    write_file(options.out, copy.carried_to(agent))
    show(f"{options.file} is a copy of {copy.parent}.", f"{options.out} is {agent} with the same edits.")
    if "def prioritised_update" in agent.source and "def prioritised_update" not in copy.text:
        show("It samples in prioritised_update. If you changed how a batch is drawn or used, repeat that there.")
    return say_what_is_left(options.out)

"""The command line of `dqnpro check`."""

import argparse
import os
import shlex
from unittest import mock

from dqnpro.check.claims import CLAIMS
from dqnpro.check.verdicts import check
from dqnpro.scripts.script import find_script


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "dqnpro check",
        usage="%(prog)s SCRIPT [--waive CLAIM] [--same-as-parent='FLAGS'] [-- FLAGS]",
        description="Test a changed agent in a few tiny runs. FLAGS are the agent's own, such as --env-id Pong.",
        epilog="claims:\n" + "\n".join(f"  {name:13}{claim.text}" for name, claim in CLAIMS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("script", metavar="SCRIPT", help="your agent's file, or one of ours by name, such as dqn_pro")
    about = "skip a claim that your method breaks on purpose, or a flag that acts late; separate several with commas"
    parser.add_argument("--waive", action="append", default=[], metavar="CLAIM", help=about)
    about = "test the claim parent, with the flags that turn your edit off, such as '--lam 0'"
    parser.add_argument("--same-as-parent", type=shlex.split, metavar="FLAGS", help=about)
    split = words.index("--") if "--" in words else len(words)
    options, flags = parser.parse_known_args(words[:split])
    flags = ["--batch-size", "4", *flags, *words[split + 1 :]]
    waived = {name.lstrip("-").replace("_", "-") for name in ",".join(options.waive).replace(",", " ").split()}
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):  # loading a script may open a GPU too
        return 0 if check(find_script(options.script), flags, waived, options.same_as_parent) else 1

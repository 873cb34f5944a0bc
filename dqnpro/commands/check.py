"""The command line of `dqnpro check`, and what it prints."""

import argparse
import sys
import tempfile
import textwrap
from pathlib import Path

from dqnpro.check import watch
from dqnpro.check.claims import CLAIMS, Claim
from dqnpro.check.record import NotRun
from dqnpro.check.runs import STEPS, STOP, TINY, Runs
from dqnpro.errors import BadInput
from dqnpro.scripts import children
from dqnpro.scripts.script import Script, find_script

NAMES = ("train", "play", "Agent", "Replay", "BadInput", "Stopped", "epsilon_greedy", "is_cuda")  # what is used of it
INDENT = 9 * " "


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "dqnpro check",
        usage="%(prog)s SCRIPT [--waive CLAIM] [-- FLAGS]",
        description="Test a changed agent in a few tiny runs. FLAGS are the agent's own, such as --env-id Pong.",
        epilog="claims:\n" + "\n".join(f"  {name:13}{claim.text}" for name, claim in CLAIMS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("script", metavar="SCRIPT", help="your agent's file, or one of ours by name, such as dqn_pro")
    about = "skip a claim that your method breaks on purpose; separate several with commas"
    parser.add_argument("--waive", action="append", default=[], metavar="CLAIM", help=about)
    return parser


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    split = words.index("--") if "--" in words else len(words)
    options, flags = make_parser().parse_known_args(words[:split])
    waived = {name for names in options.waive for name in names.replace(",", " ").split()}
    if unknown := sorted(waived - CLAIMS.keys()):
        raise BadInput(f"--waive {unknown[0]}: there is no such claim; choose from {', '.join(CLAIMS)}")
    children.start_server()
    return check(find_script(options.script), ["--batch-size", "4", *flags, *words[split + 1 :]], waived)


def check(script: Script, flags: list[str], waived: set[str]) -> int:
    """Print each claim with its verdict, and return the exit status."""
    announce(script, flags)
    verdicts = []
    with tempfile.TemporaryDirectory(prefix="dqnpro-check-") as folder:
        runs = Runs(script.path, flags, Path(folder))
        for name, claim in CLAIMS.items():
            verdict, details = ("waived", []) if name in waived else test(name, claim, runs)
            verdicts.append(verdict)
            print(f"{verdict:9}{name:13}{claim.text}", flush=True)
            if name == "seed" and verdict != "ok" and not runs.cannot_train:
                details.append("The next five claims compare runs, so they cannot be tested without this one.")
            for detail in details:
                show(detail, INDENT)
    print()
    for note in runs.notes_on_the_agent():
        show(f"note: {note}")
    show(
        "A check this short cannot tell whether the agent learns, or whether its loss is the one that you meant. It "
        f"uses no GPU, and does not reach code that first runs after step {STEPS}, so shorten any period of your own "
        "with a flag after --."
    )
    return 1 if "FAILED" in verdicts else 0


def announce(script: Script, flags: list[str]) -> None:
    """Say what will be checked, or refuse it before anything runs."""
    if not (script.is_agent and all(hasattr(script.module, name) for name in NAMES)):
        raise BadInput(f"{script.path} is not a copy of an agent of version 0.2 or later, with {', '.join(NAMES)}")
    try:
        args = script.module.checked(watch.make_args(script.module, flags, TINY))
    except ValueError as error:
        raise BadInput(error) from error
    print(f"{script.path.name} on {args.env_id}: runs of {STEPS} steps on the CPU, some stopped after step {STOP}")
    given = [word.partition("=")[0] for word in flags if word.startswith("--")]
    if ignored := [flag for flag in given if flag[2:].replace("-", "_") in TINY]:
        print(f"note: the check uses its own values for {', '.join(ignored)}")


def test(name: str, claim: Claim, runs: Runs) -> tuple[str, list[str]]:
    """The claim's verdict, and the lines that explain it."""
    runs.notes.clear()
    try:
        faults = claim.test(runs)[:3]  # the rest usually follow from these
    except NotRun as reason:
        return "not run", [str(reason)] if reason.args else []
    except children.Crashed as crash:
        faults = [f"the run failed: {crash}"]
        if runs.cannot_train or name == "seed":  # an ordinary run failed, which has no usual cause
            return "FAILED", faults
    notes = list(dict.fromkeys(runs.notes))
    if not faults:
        return "ok", notes
    return "FAILED", [*faults, *notes, f"Usual cause: {claim.usual_cause}", f"If you mean it, pass --waive {name}."]


def show(text: str, indent: str = "") -> None:
    print(textwrap.fill(text, 120, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))

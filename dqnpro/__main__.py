"""The command `dqnpro`, which also runs as `python -m dqnpro`. It hands the work to one module for each command."""

import argparse
import io
import os
import signal
import sys
from contextlib import suppress

if not __package__:  # benchmark.sh and Slurm's tasks run this folder by its path, so that it need not be installed
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))

from dqnpro.errors import BadInput
from dqnpro.scripts.processes import import_for_forking
from dqnpro.scripts.script import close_scripts

# Only the chosen module is imported, because some of them import torch, which takes seconds.
COMMANDS = {
    "check": "test a changed agent for common mistakes, in a few tiny runs",
    "sweep": "launch the runs of a study, on this machine or with Slurm",
    "status": "show the progress and scores of the runs in a folder",
    "resume": "launch what is left of the study in a folder",
    "rerun": "repeat a stored run",
    "diagnose": "measure Q bias, churn and more at the snapshots of runs",
    "report": "turn runs into the tables and figures of a paper",
    "upgrade": "bring your changed copy of an agent to this release",
    "port": "make the edits of your copy to another of our agents",
}


def raise_terminated(*_: object) -> None:
    """SIGTERM is handled like Ctrl-C, so that `finally` and `with` blocks clean up."""
    raise KeyboardInterrupt(signal.SIGTERM)


def default_sigterm_in_worker() -> None:
    """A pool ends its forked workers with SIGTERM, so they must not inherit our handler."""
    if signal.getsignal(signal.SIGTERM) is raise_terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=default_sigterm_in_worker)


def make_parser() -> argparse.ArgumentParser:
    about = "Check an agent, run a study with it, and report the results."
    parser = argparse.ArgumentParser("dqnpro", description=about, epilog="`dqnpro COMMAND --help` lists its options.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    command = make_parser().parse_args(words[:1]).command
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names hold Greek letters, which not every terminal has
    previous_handler = signal.signal(signal.SIGTERM, raise_terminated)
    try:
        status = import_for_forking(f"dqnpro.commands.{command}").main(words[1:])
        sys.stdout.flush()  # so that a closed pipe is noticed here, and not when Python exits
        return status
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (BadInput, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        cause = signal.SIGTERM if signal.SIGTERM in stop.args else signal.SIGINT
        print(f"stopped by {cause.name}", file=sys.stderr)
        return 128 + cause
    finally:
        close_scripts()
        signal.signal(signal.SIGTERM, previous_handler)


def run() -> None:
    status = main()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # tearing torch down would only add a second


if __name__ == "__main__":
    run()

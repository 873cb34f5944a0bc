"""Our agents beside their peers and another release: speed, memory, and where the time goes.

Every rival is a new process, the rivals take turns, and only `study` counts start-up. Use a quiet machine.

    python tools/speed.py --parts peer step
    python tools/speed.py --release ../last-release
"""

import sys
from io import TextIOWrapper
from typing import cast

import torch
import tyro
from bench import costs, peers, releases, study
from bench.common import AGENTS, GYM, Args
from bench.turns import ROOT

OF_A_RELEASE = [releases.weights, releases.release, releases.host]
PARTS = [peers.peer, peers.agents, costs.step, costs.replay, costs.parallel, peers.small, peers.devices]
PARTS += [study.study, *OF_A_RELEASE]


def refuse(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def main(args: Args) -> None:
    if min(args.rounds, args.steps) < 1 or args.full_replay < 100:
        refuse("--rounds and --steps must be at least 1, and --full-replay at least 100")
    if args.release and not all((args.release / f"{name}.py").is_file() for name in (*AGENTS, GYM)):
        refuse(f"--release must be a checkout with all the agents, which {args.release} is not")
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}. Medians (ranges) of the rounds.\n")
    named = [part for part in PARTS if part.__name__ in args.parts]
    for part in named or (OF_A_RELEASE if args.release else PARTS):
        if part in (releases.weights, releases.release) and not args.release:
            print(f"The part {part.__name__} is skipped, since it needs --release.\n")
        else:
            part(args)


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))  # for the agents' settings, which the peers are given
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="replace", line_buffering=True)
    main(tyro.cli(Args, description=__doc__))

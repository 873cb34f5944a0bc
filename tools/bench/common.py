"""What the parts share: the options, our agents as rivals, rounds of turns, and tables."""

import os
import tomllib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from bench.turns import ROOT, WARM_UP, Meter, Report, Rival, started, take_turns

BASE, GYM = "dqn_atari", "dqn_gym"
# A rival imports this module beside another release's dqnpro, so it uses nothing of that package.
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["py-modules"]
AGENTS = [name for name in SCRIPTS if name.endswith("_atari")]
CORES = len(os.sched_getaffinity(0))
GRAPHS = {"": False, ", graphs": True} if torch.cuda.is_available() else {"": False}
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
THREADS = {"1": ONE_THREAD, "default": {"OMP_NUM_THREADS": ""}}
# A run that learns at the final ε by the end of its warm-up, and never ends.
ENDLESS = {"learning_starts": WARM_UP // 2, "total_timesteps": 10**9, "eval_episodes": 0, "run_dir": Path("run")}
ATARI = ENDLESS | {"preset": "cleanrl", "start_e": 0.01, "end_e": 0.01, "buffer_size": 20_000}
CARTPOLE = ENDLESS | {"env_id": "CartPole-v1", "start_e": 0.05}
TURN, FAST_TURN = 40, 200  # steps with the Atari network and without: both hold a whole number of updates
Flags = dict[str, Any]
Preparation = Callable[[Any, Any, Meter], None]  # changes an agent's module, given its Args, before it runs
Rounds = list[dict[str, Report]]
Part = Literal[
    "peer", "agents", "step", "replay", "parallel", "small", "devices", "study", "weights", "release", "host"
]


@dataclass
class Args:
    parts: tuple[Part, ...] = ()
    """peer: whole runs, and their memory; agents: the same in short turns; step: the parts of a step; replay: a full
    replay and its checkpoint; parallel: up to a run a core; small: dqn_gym.py; devices: that on a CPU and a GPU;
    study: a small study, with its start-up; weights: whether they equal the release's; release: training and evaluation
    beside the release; host: the CPU's share of a GPU run (default: all of them, or with --release the last three)"""
    release: Path | None = None
    """another checkout to compare with; the exit status is 1 if its weights differ"""
    rounds: int = 5
    """how often each measurement is made"""
    steps: int = 2000
    """steps that are timed in a round; a part takes fewer if they are slow, and more if they are fast"""
    full_replay: int = 1_000_000
    """frames in the full replay"""


def run_agent(name: str, flags: Flags, prepare: Preparation | None, meter: Meter) -> None:
    """The real train() or play(), which tells the meter of each step."""
    script: Any = import_module(name)
    args, act = script.Args(**flags), script.epsilon_greedy
    script.epsilon_greedy = lambda *arguments: meter.step() and act(*arguments)
    script.check_seeding = lambda args: None  # its trial steps belong to start-up, which is not timed
    if prepare:
        prepare(script, args, meter)
    with suppress(script.Stopped):
        (script.play if args.eval_model else script.train)(args)


def ours(name: str, flags: Flags, prepare: Preparation | None = None, **where: Any) -> Rival:
    return Rival(partial(run_agent, name, flags, prepare), first=name, **where)


def race(args: Args, rivals: dict[str, Rival], steps: int, turn: int) -> Rounds:
    """Each round has new processes, so that the range of the rounds shows a process's luck too."""
    rounds = []
    for _ in range(args.rounds):
        with ExitStack() as stack:
            runners = started(stack, rivals)
            rounds.append(take_turns(runners, max(steps, 1), turn))
    return rounds


def column(rounds: Rounds, name: str, key: str = "seconds") -> np.ndarray:
    return np.array([reports[name][key] for reports in rounds])


def spread(values: Any, digits: int = 0) -> str:
    return f"{np.median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


def rate(rounds: Rounds, name: str) -> str:
    return spread(1 / column(rounds, name))


def times(rounds: Rounds, name: str, other: str) -> str:
    """One rival's steps a second as a multiple of the other's, if that took part."""
    return spread(column(rounds, other) / column(rounds, name), 2) if other in rounds[0] else ""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print()

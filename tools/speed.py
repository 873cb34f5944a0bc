"""Our agents beside Stable-Baselines3's DQN on Breakout: speed, memory, and where the time goes.

Every run is a new process, the rivals take turns, and start-up is left out. Use a quiet machine.

    python tools/speed.py --parts peer step
"""

import importlib
import json
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from statistics import harmonic_mean, median
from typing import Any, Literal

import numpy as np
import torch
import tyro
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
BASE, PEER = "dqn_atari", "Stable-Baselines3"
AGENTS = {name: importlib.import_module(name) for name in [BASE, *sorted(x.stem for x in ROOT.glob("*_atari.py"))]}
SMALL_REPLAY, EPSILON, LEARNING_STARTS = 20_000, 0.01, 800
WARM_UP = 1000  # steps, up to an agent's first log line
GRAPHS = [False, True] if torch.cuda.is_available() else [False]


@dataclass
class Args:
    parts: tuple[Literal["peer", "step", "replay", "parallel"], ...] = ("peer", "step", "replay", "parallel")
    """peer: whole runs; step: the parts of a step; replay: a full replay and its checkpoint; parallel: a run a core"""
    rounds: int = 5
    """turns for each rival"""
    steps: int = 2000
    """steps that are timed in a turn"""
    full_replay: int = 1_000_000
    """frames in the full replay"""


def settings(name: str, steps: int, **flags: Any) -> Any:
    common = {"preset": "cleanrl", "start_e": EPSILON, "end_e": EPSILON, "buffer_size": SMALL_REPLAY}
    common |= {"learning_starts": LEARNING_STARTS, "total_timesteps": WARM_UP + steps, "eval_episodes": 0}
    return AGENTS[name].checked(AGENTS[name].Args(**common | flags))


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def silently(function: Callable[..., Any], *arguments: Any) -> Any:
    torch.set_flush_denormal(function is not run_peer)  # as the agents' main does
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        return function(*arguments)


def apart(function: Callable[..., Any], *arguments: Any, copies: int = 1) -> list[Any]:
    """Call a function in new processes, all at once."""
    with ProcessPoolExecutor(copies, multiprocessing.get_context("spawn")) as pool:
        return [job.result() for job in [pool.submit(silently, function, *arguments) for _ in range(copies)]]


def spread(values: Sequence[float], digits: int = 0) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f}–{max(values):.{digits}f})"


def table(*rows: Sequence[str]) -> None:
    print(*(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])), "", sep="\n", flush=True)


def run_ours(name: str, steps: int, graphs: bool = GRAPHS[-1], size: int = SMALL_REPLAY) -> tuple[float, int]:
    """The steps a second and the peak memory of the real train(), from its own log."""
    with tempfile.TemporaryDirectory() as folder:
        AGENTS[name].train(settings(name, steps, run_dir=folder, cuda_graphs=graphs, buffer_size=size))
        rows = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    ends, speeds = zip(*((row["global_step"], row["charts/SPS"]) for row in rows if "charts/SPS" in row), strict=True)
    return harmonic_mean(speeds[1:], np.diff(ends).tolist()), peak_memory()


def run_peer(steps: int) -> tuple[float, int]:
    ours = settings(BASE, steps)
    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=ours.seed), 4),
        learning_rate=ours.learning_rate,
        buffer_size=ours.buffer_size,
        learning_starts=ours.learning_starts,
        batch_size=ours.batch_size,
        train_freq=ours.train_frequency,
        target_update_interval=ours.target_network_frequency,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        seed=ours.seed,
    ).learn(WARM_UP)
    began = clock()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (clock() - began), peak_memory()


def peer(args: Args) -> None:
    rivals: dict[str, tuple[Any, ...]] = {PEER: (run_peer, args.steps)}
    rivals |= {name + ", graphs" * graphs: (run_ours, name, args.steps, graphs) for name in AGENTS for graphs in GRAPHS}
    turns = np.array([[apart(*call)[0] for call in rivals.values()] for _ in range(args.rounds)])
    speeds, memory = turns.T  # [rival, round]
    table(
        ["agent", "steps a second", f"times {PEER}", "peak memory, GB"],
        *(
            [name, spread(speed), spread(speed / speeds[0], 2), f"{max(peak) / 1e9:.2f}"]
            for name, speed, peak in zip(rivals, speeds, memory, strict=True)
        ),
    )


@contextmanager
def stopwatch(seconds: dict[str, float], part: str) -> Iterator[None]:
    began = clock()
    yield
    seconds[part] += clock() - began


def time_parts(steps: int) -> dict[str, float]:
    """Seconds a step in each part of the real train(). On a GPU the stopwatches also keep parts from overlapping."""
    dqn, seconds = AGENTS[BASE], defaultdict[str, float](float)

    def watch(owner: Any, name: str, part: str) -> None:
        setattr(owner, name, stopwatch(seconds, part)(getattr(owner, name)))

    def after_warm_up(run: Any, log: Any = dqn.Run.log) -> None:
        log(run)
        if run.step == WARM_UP:
            seconds.clear()

    watch(dqn.Atari, "emulate", "emulator")
    watch(dqn.Atari, "step", "environment")
    watch(dqn.Atari, "next_episode", "environment")
    watch(dqn, "epsilon_greedy", "acting")
    watch(dqn.Replay, "add", "storing")
    watch(dqn.Replay, "sample", "sampling")
    dqn.Run.log, call = after_warm_up, dqn.OnDevice.__call__
    timed_call = stopwatch(seconds, "update")(call)
    dqn.OnDevice.__call__ = lambda self, data: (timed_call if isinstance(data, dqn.Batch) else call)(self, data)
    speed, _ = run_ours(BASE, steps)
    seconds["wrappers"] = seconds.pop("environment") - seconds["emulator"]
    return {part: x / steps for part, x in seconds.items()} | {"the rest": 1 / speed - sum(seconds.values()) / steps}


def random_play(script: Any, args: Any, replay: Any, steps: int) -> None:
    rng = np.random.default_rng(0)
    env = script.Atari(args, rng)
    replay.start_episode(env.obs)
    for action in rng.integers(env.num_actions, size=steps):
        reward, terminated, truncated = env.step(action)
        replay.add(action, np.sign(reward), env.obs, terminated)
        if terminated or truncated:
            env.next_episode()
            replay.start_episode(env.obs)


def time_updates(turns: int) -> dict[str, np.ndarray]:
    """Seconds for each agent's update, one update a turn so that they all meet the same noise."""
    rivals, seconds = {}, {name: np.zeros(turns + 10) for name in AGENTS}
    for name, script in AGENTS.items():
        args = settings(name, 0, cuda_graphs=GRAPHS[-1])
        replay, agent = script.Replay(args, np.random.default_rng(0)), script.make_agent(args, 4)
        random_play(script, args, replay, 200)
        rivals[name] = script.OnDevice(agent, agent.update), replay
    for turn in range(turns + 10):
        for name in np.random.default_rng(turn).permutation(list(rivals)):
            update, replay = rivals[name]
            batch, began = replay.sample(args.batch_size), clock()
            update(batch)
            seconds[name][turn] = clock() - began
    return {name: x[10:] for name, x in seconds.items()}


def step(args: Args) -> None:
    (parts,), (updates,) = apart(time_parts, args.steps), apart(time_updates, args.rounds * args.steps // 40 + 1)
    whole, emulator = sum(parts.values()), parts["emulator"]
    table(
        ["part of DQN's step", "ms", "share"],
        *([part, f"{x * 1e3:.3f}", f"{x / whole:.1%}"] for part, x in sorted(parts.items(), key=lambda x: -x[1])),
    )
    wrapped = emulator + parts["wrappers"]
    print(f"Ceiling: the emulator alone makes {1 / emulator:.0f} steps a second, and {1 / wrapped:.0f} wrapped.\n")
    table(
        ["agent", "one update, ms", "times DQN's, median"],
        *([name, spread((x * 1e3).tolist(), 2), f"{median(x / updates[BASE]):.3f}"] for name, x in updates.items()),
    )


def time_full_replay(name: str, args: Args, folder: str) -> dict[str, Any]:
    """Runs in turns on a full and on a new replay, and then one on the full replay that SIGTERM stops."""
    script, flags = AGENTS[name], settings(name, 1, buffer_size=args.full_replay, run_dir=folder)
    kind = "PrioritisedReplay" if name == "dqn_per_atari" else "Replay"
    new_replay = getattr(script, kind)
    played = script.Replay(settings(name, 0), np.random.default_rng(0))
    random_play(script, flags, played, min(args.full_replay, SMALL_REPLAY))
    run_ours(name, 1)
    before = peak_memory()
    full = new_replay(flags, np.random.default_rng(0))
    for i in range(args.full_replay):  # blocks are compressed apart, so repeating the games saves no space
        full.store(*played.slots[i % played.size()])

    speeds = []
    for make in args.rounds * [new_replay, lambda *_: full]:
        setattr(script, kind, make)
        speeds.append(run_ours(name, args.steps, size=args.full_replay)[0])

    signalled = 0.0

    def signal_at_the_end(run: Any, log: Any = script.Run.log) -> None:
        nonlocal signalled
        log(run)
        if run.step == WARM_UP:
            signalled = clock()
            signal.raise_signal(signal.SIGTERM)

    script.Run.log = signal_at_the_end
    with suppress(script.Stopped):
        script.train(flags)
    return {"stop": clock() - signalled, "speeds": np.reshape(speeds, (-1, 2)), "before": before, "peak": peak_memory()}


def time_resume(name: str, args: Args, folder: str) -> tuple[float, int]:
    began = clock()
    AGENTS[name].train(settings(name, 1, buffer_size=args.full_replay, run_dir=folder))
    return clock() - began, peak_memory()


def replay(args: Args) -> None:
    columns = [
        [f"a replay of {args.full_replay:,}", "steps a second", "times a nearly empty one's", "checkpoint, MB"]
        + ["SIGTERM to stopped, s", "resuming, s", "peak memory, GB", "of which for a stored step, bytes"]
    ]
    for name in (BASE, "dqn_per_atari"):
        with tempfile.TemporaryDirectory() as folder:
            (found,) = apart(time_full_replay, name, args, folder)
            size = Path(folder, "checkpoint.pt").stat().st_size
            ((resume, resume_peak),) = apart(time_resume, name, args, folder)
        (empty, full), peak = found["speeds"].T, max(found["peak"], resume_peak)
        columns.append(
            [name, spread(full), spread(full / empty, 2), f"{size / 1e6:.0f}", f"{found['stop']:.1f}", f"{resume:.1f}"]
            + [f"{peak / 1e9:.2f}", f"{(peak - found['before']) / args.full_replay:.0f}"]
        )
    table(*zip(*columns, strict=True))


def run_on_one_thread(steps: int) -> float:
    torch.set_num_threads(1)
    return run_ours(BASE, steps)[0]


def parallel(args: Args) -> None:
    cores = len(os.sched_getaffinity(0))
    steps = args.steps * (5 if torch.cuda.is_available() else 1)  # long beside the scatter of their starts
    speeds = apart(run_on_one_thread, steps, copies=cores)
    print(f"{cores} runs at once, a thread each: {sum(speeds):.0f} steps a second in all, {spread(speeds)} each.\n")


def main(args: Args) -> None:
    if min(args.rounds, args.steps) < 1 or args.full_replay < 100:
        print("error: --rounds and --steps must be at least 1, and --full-replay at least 100", file=sys.stderr)
        sys.exit(2)
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}. Medians (ranges).\n", flush=True)
    for part in args.parts:
        {"peer": peer, "step": step, "replay": replay, "parallel": parallel}[part](args)


if __name__ == "__main__":
    main(tyro.cli(Args, description=__doc__))

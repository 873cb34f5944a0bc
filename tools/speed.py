"""Our agents beside their peers and our last release: speed, memory, and where the time goes.

Every run is a new process, the rivals take turns, and start-up is left out. Use a quiet machine.

    python tools/speed.py --parts peer step
"""

import importlib
import itertools
import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from io import StringIO, TextIOWrapper
from pathlib import Path
from statistics import harmonic_mean, median
from typing import Any, Literal, cast, get_args

import gymnasium as gym
import numpy as np
import torch
import turns
import tyro
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from torch.utils.flop_counter import FlopCounterMode

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]
BASE, PEER = "dqn_atari", "Stable-Baselines3"
AGENTS = {name: importlib.import_module(name) for name in [BASE, *sorted(x.stem for x in ROOT.glob("*_atari.py"))]}
GYM = importlib.import_module("dqn_gym")
SMALL_REPLAY, EPSILON, LEARNING_STARTS = 20_000, 0.01, 800
WARM_UP = 1000  # steps, up to an agent's first log line
GRAPHS = [False, True] if torch.cuda.is_available() else [False]
THREADS = sorted({1, torch.get_num_threads()})
Part = Literal["peer", "agents", "step", "replay", "parallel", "host", "release", "small"]


@dataclass
class Args:
    parts: tuple[Part, ...] = get_args(Part)
    """peer: whole runs, and their memory; agents: the same in short turns; step: the parts of a step; replay: a full
    replay and its checkpoint; parallel: a run a core; host: the CPU's share of a GPU run; release: training and
    evaluation beside the release; small: dqn_gym.py"""
    rounds: int = 5
    """turns for each rival"""
    steps: int = 2000
    """steps that are timed in a turn"""
    full_replay: int = 1_000_000
    """frames in the full replay"""
    sbx: Path | None = None
    """the Python of an environment that has SBX, to time its DQN too"""
    tianshou: Path | None = None
    """the Python of an environment that has Tianshou, to time its DQN too"""


def settings(name: str, steps: int, **flags: Any) -> Any:
    common = {"preset": "cleanrl", "start_e": EPSILON, "end_e": EPSILON, "buffer_size": SMALL_REPLAY}
    common |= {"learning_starts": LEARNING_STARTS, "total_timesteps": WARM_UP + steps, "eval_episodes": 0}
    return AGENTS[name].checked(AGENTS[name].Args(**common | flags))


def mode(graphs: bool) -> str:
    return ", graphs" * graphs


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def silently(function: Callable[..., Any], *arguments: Any) -> Any:
    torch.set_flush_denormal(True)  # as the agents' main does, and for the peer too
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
        AGENTS[name].train(settings(name, steps, cuda_graphs=graphs, buffer_size=size, run_dir=folder))
        rows = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    ends, speeds = zip(*((row["global_step"], row["charts/SPS"]) for row in rows if "charts/SPS" in row), strict=True)
    return harmonic_mean(speeds[1:], np.diff(ends).tolist()), peak_memory()


def run_peer(steps: int) -> tuple[float, int]:
    ours = settings(BASE, steps)
    model = make_atari_peer(ours).learn(WARM_UP)
    began = clock()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (clock() - began), peak_memory()


def make_atari_peer(ours: Any) -> DQN:
    return make_peer("CnnPolicy", VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=ours.seed), 4), ours)


def learn_in_turns(model: DQN, each_step: Callable[[], Any]) -> None:
    model.learn(sys.maxsize, callback=lambda *_: each_step() or True)


def make_peer(policy: str, env: Any, ours: Any, **network: Any) -> DQN:
    return DQN(
        policy,
        env,
        learning_rate=ours.learning_rate,
        buffer_size=ours.buffer_size,
        learning_starts=ours.learning_starts,
        batch_size=ours.batch_size,
        train_freq=ours.train_frequency,
        target_update_interval=ours.target_network_frequency,
        exploration_initial_eps=ours.end_e,
        exploration_final_eps=ours.end_e,
        policy_kwargs=network,
        seed=ours.seed,
    )


def run_other_peer(python: Path, name: str, steps: int) -> tuple[float, int]:
    ours = {key: value for key, value in vars(settings(BASE, steps)).items() if isinstance(value, int | float)}
    words = [str(python), str(ROOT / "tools/peers.py"), name, json.dumps(ours | {"warm_up": WARM_UP})]
    speed, peak = subprocess.check_output(words, text=True).splitlines()[-1].split()
    return float(speed), int(peak)


def peer(args: Args) -> None:
    peers: dict[str, tuple[Any, ...]] = {PEER: (run_peer, args.steps)}
    others = {"SBX": args.sbx, "Tianshou": args.tianshou}
    peers |= {name: (run_other_peer, python, name, args.steps) for name, python in others.items() if python}
    ours = {name + mode(graphs): (run_ours, name, args.steps, graphs) for name in AGENTS for graphs in GRAPHS}
    rivals = peers | ours
    results = np.array([[apart(*call)[0] for call in rivals.values()] for _ in range(args.rounds)])
    speeds, memory = results.T  # [rival, round]
    fastest = np.median(speeds[: len(peers)], 1).argmax()
    table(
        ["Breakout", "steps a second", f"times {list(peers)[fastest]}", "peak memory, GB"],
        *(
            [name, spread(speed), spread(speed / speeds[fastest], 2), f"{max(peak) / 1e9:.2f}"]
            for name, speed, peak in zip(rivals, speeds, memory, strict=True)
        ),
    )


def time_agents(steps: int, graphs: bool) -> dict[str, float]:
    flags = partial(settings, steps=steps, learning_starts=turns.WARM_UP // 2, cuda_graphs=graphs)
    rivals = {name: partial(turns.train, script, flags(name)) for name, script in AGENTS.items()}
    return turns.take_turns({PEER: partial(learn_in_turns, make_atari_peer(flags(BASE))), **rivals}, steps)


def agents(args: Args) -> None:
    for graphs in GRAPHS:
        rounds = [apart(time_agents, args.steps // 2 + 1, graphs)[0] for _ in range(args.rounds)]
        rows = ([name, *beside_the_peer(rounds, name)] for name in rounds[0])
        table(["Breakout in short turns" + mode(graphs), "steps a second", f"times {PEER}"], *rows)


def beside_the_peer(rounds: list[dict[str, float]], name: str) -> tuple[str, str]:
    return spread([1 / x[name] for x in rounds]), spread([x[PEER] / x[name] for x in rounds], 2)


@contextmanager
def stopwatch(seconds: dict[str, float], part: str) -> Iterator[None]:
    began = clock()
    yield
    seconds[part] += clock() - began


def time_parts(steps: int, graphs: bool = GRAPHS[-1]) -> dict[str, float]:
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
    speed, _ = run_ours(BASE, steps, graphs)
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


def time_updates(turns: int, graphs: bool = GRAPHS[-1]) -> dict[str, np.ndarray]:
    """Seconds for each agent's update, one update a turn so that they all meet the same noise."""
    rivals, seconds = {}, {name: np.zeros(turns + 10) for name in AGENTS}
    for name, script in AGENTS.items():
        args = settings(name, 0, cuda_graphs=graphs)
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


def share_of_matrix_rate(turns: int, graphs: bool) -> tuple[float, float]:
    """An update's operations a second, and those of a large matrix product, timed in turns."""
    script, args = AGENTS[BASE], settings(BASE, 0, cuda_graphs=graphs)
    replay, agent = script.Replay(args, np.random.default_rng(0)), script.make_agent(args, 4)
    random_play(script, args, replay, 50)
    side = 8192 if torch.cuda.is_available() else 1024
    matrix, batch = torch.rand(side, side, device=agent.device), replay.sample(args.batch_size)
    calls = [partial(script.OnDevice(agent, agent.update), batch), partial(torch.mm, matrix, matrix)]
    with FlopCounterMode(display=False) as counter:
        calls[0]()
    seconds = np.zeros((turns + 5, 2))
    for turn, (i, call) in itertools.product(range(len(seconds)), enumerate(calls)):
        began = clock()
        call()
        seconds[turn, i] = clock() - began
    update, product = np.median(seconds[5:], 0)
    return counter.get_total_flops() / update, 2 * side**3 / product


def step(args: Args) -> None:
    for graphs in GRAPHS:
        step_in_mode(args, graphs)


def step_in_mode(args: Args, graphs: bool) -> None:
    count = args.rounds * args.steps // 40 + 1
    (parts,), (updates,) = apart(time_parts, args.steps, graphs), apart(time_updates, count, graphs)
    whole, emulator = sum(parts.values()), parts["emulator"]
    table(
        ["part of DQN's step" + mode(graphs), "ms", "share"],
        *([part, f"{x * 1e3:.3f}", f"{x / whole:.1%}"] for part, x in sorted(parts.items(), key=lambda x: -x[1])),
    )
    wrapped = emulator + parts["wrappers"]
    print(f"Ceiling: the emulator alone makes {1 / emulator:.0f} steps a second, and {1 / wrapped:.0f} wrapped.\n")
    table(
        ["agent", "one update, ms", "times DQN's, median"],
        *([name, spread((x * 1e3).tolist(), 2), f"{median(x / updates[BASE]):.3f}"] for name, x in updates.items()),
    )
    ((ours, best),) = apart(share_of_matrix_rate, count // 5 + 1, graphs)
    print(f"DQN's update makes {ours / 1e9:.0f} GFLOP/s: {ours / best:.0%} of a matrix product's {best / 1e9:.0f}.\n")


def time_full_replay(name: str, args: Args, folder: str, graphs: bool = GRAPHS[-1]) -> dict[str, Any]:
    """Runs in turns on a full and on a new replay, and then one on the full replay that SIGTERM stops."""
    script, flags = AGENTS[name], settings(name, 1, buffer_size=args.full_replay, run_dir=folder)
    kind = "PrioritisedReplay" if hasattr(script, "PrioritisedReplay") else "Replay"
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
        speeds.append(run_ours(name, args.steps, graphs, args.full_replay)[0])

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
    for name, graphs in itertools.product((BASE, "dqn_per_atari", "rainbow_pro_atari"), GRAPHS):
        with tempfile.TemporaryDirectory() as folder:
            (found,) = apart(time_full_replay, name, args, folder, graphs)
            size = Path(folder, "checkpoint.pt").stat().st_size
            ((resume, resume_peak),) = apart(time_resume, name, args, folder)
        (empty, full), peak = found["speeds"].T, max(found["peak"], resume_peak)
        columns.append(
            [name + mode(graphs), spread(full), spread(full / empty, 2), f"{size / 1e6:.0f}", f"{found['stop']:.1f}"]
            + [f"{resume:.1f}", f"{peak / 1e9:.2f}", f"{(peak - found['before']) / args.full_replay:.0f}"]
        )
    table(*zip(*columns, strict=True))


def run_on_one_thread(steps: int, graphs: bool = GRAPHS[-1], barrier: Any = None) -> float:
    def wait_for_the_others(run: Any, log: Any = AGENTS[BASE].Run.log) -> None:
        log(run)
        if barrier and run.step == WARM_UP - 1:  # within the warm-up, which is not timed
            barrier.wait(600)

    AGENTS[BASE].Run.log = wait_for_the_others
    torch.set_num_threads(1)
    return run_ours(BASE, steps, graphs)[0]


def parallel(args: Args) -> None:
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("spawn").Manager() as manager:
        for graphs in GRAPHS:
            speeds = apart(run_on_one_thread, args.steps, graphs, manager.Barrier(cores), copies=cores)
            print(f"{cores} runs at once{mode(graphs)}: {sum(speeds):.0f} steps a second, {spread(speeds)} each.\n")


def beside_the_release(timer: Callable[..., Any], game: str, steps: int, threads: int = 1) -> Any:
    torch.set_num_threads(threads)
    return timer({"release": importlib.import_module("release").released(BASE), "today": AGENTS[BASE]}, game, steps)


def host(args: Args) -> None:
    rows = []
    for game in ("Breakout", "Seaquest", "MsPacman"):
        ((seconds, traffic),) = apart(beside_the_release, turns.time_host, game, 2 * args.steps)
        ratios = [f"{seconds[name] / seconds['emulator']:.2f}" for name in ("today", "release")]
        rows.append([game, f"{seconds['emulator'] * 1e3:.2f}", *ratios])
    table(["game", "the emulator's step, ms", "the host's, times that", "the release's host"], *rows)
    table(
        ["an update of 64", "sent to the GPU, MB", "copied once more to pin it, MB"],
        *([name, f"{x['sent'] / 1e6:.3f}", f"{x['copied'] / 1e6:.3f}"] for name, x in traffic.items()),
    )


def release(args: Args) -> None:
    rows = []
    for threads, (what, timer, game, steps) in itertools.product(
        THREADS,
        [
            ("training", turns.time_training, "Breakout", args.steps // 2 + 1),
            ("a stalled evaluation", turns.time_evaluation, "Breakout", 2 * args.steps),
            ("a stalled evaluation", turns.time_evaluation, "Tennis", 2 * args.steps),
        ],
    ):
        (seconds,) = apart(beside_the_release, timer, game, steps, threads)
        ratios = [f"{seconds[x] / seconds['today']:.2f}" if x in seconds else "" for x in ("release", "emulator")]
        rows.append([f"{what} of {game}", str(threads), f"{1 / seconds['today']:.0f}", *ratios])
    table(["on the CPU", "threads", "steps a second", "times the release's", "times the bare emulator's"], *rows)


class OneConvolution(BaseFeaturesExtractor):
    """The first layer of dqn_gym.py's network for MinAtar, for the peer."""

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__(space, 16 * 8 * 8)
        self.layer = torch.nn.Conv2d(space.shape[2], 16, 3)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.layer(obs.permute(0, 3, 1, 2)).relu().flatten(1)


def time_small(env_id: str, steps: int, threads: int, graphs: bool) -> dict[str, float]:
    """Seconds a step for dqn_gym.py and for the peer, once ε has fallen."""
    torch.set_num_threads(threads)
    ours = GYM.checked(GYM.Args(env_id=env_id, learning_starts=turns.WARM_UP // 2, cuda_graphs=graphs))
    ours.start_e = ours.end_e
    networks: dict[str, Any] = {
        "classic": {"net_arch": [120, 84]},
        "minatar": {"features_extractor_class": OneConvolution, "net_arch": [128]},
    }
    model = make_peer("MlpPolicy", gym.make(env_id), ours, **networks[ours.preset])
    return turns.take_turns({PEER: partial(learn_in_turns, model), "ours": partial(turns.train, GYM, ours)}, steps)


def small(args: Args) -> None:
    rows = []
    tasks = {"CartPole-v1": 5 * args.steps, "MinAtar/Breakout-v0": 2 * args.steps}
    for env_id, threads, graphs in itertools.product(tasks, THREADS, GRAPHS):
        rounds = [apart(time_small, env_id, tasks[env_id], threads, graphs)[0] for _ in range(args.rounds)]
        rows.append([env_id + mode(graphs), str(threads), *beside_the_peer(rounds, "ours")])
    table(["dqn_gym", "threads", "steps a second", f"times {PEER}"], *rows)


def main(args: Args) -> None:
    if min(args.rounds, args.steps) < 1 or args.full_replay < 100:
        print("error: --rounds and --steps must be at least 1, and --full-replay at least 100", file=sys.stderr)
        sys.exit(2)
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}. Medians (ranges).\n", flush=True)
    for part in args.parts:
        globals()[part](args)


if __name__ == "__main__":
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="replace")
    main(tyro.cli(Args, description=__doc__))

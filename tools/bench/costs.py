"""The parts that say what a run spends: time in each part of a step, memory and disk on a full replay, and cores."""

import itertools
from contextlib import ExitStack
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from bench import common
from bench.common import (
    AGENTS,
    ATARI,
    BASE,
    CORES,
    GRAPHS,
    TURN,
    Args,
    Flags,
    column,
    ours,
    race,
    rate,
    spread,
    table,
    times,
)
from bench.turns import Meter, Runner, started, take_turns


def add_stopwatches(script: Any, args: Any, meter: Meter) -> None:
    """On a GPU the stopwatches also keep the parts from overlapping."""
    call, updates, counter = script.OnDevice.__call__, itertools.count(), FlopCounterMode(display=False)
    side, device = (8192, "cuda") if torch.cuda.is_available() else (1024, "cpu")
    matrix = torch.rand(side, side, device=device)

    def timed_call(on_device: Any, data: Any) -> Any:
        if not isinstance(data, script.Batch):
            with meter.timing("acting"):
                return call(on_device, data)
        if (update := next(updates)) == 0:  # in the warm-up
            with counter:
                return call(on_device, data)
        if update % 10 == 0:  # a yardstick, on the same threads
            with meter.timing("product"):
                torch.mm(matrix, matrix)
            meter.totals["product flop"] += 2 * side**3
        meter.totals["updates"] += 1
        meter.totals["update flop"] += counter.get_total_flops()
        with meter.timing("update"):
            return call(on_device, data)

    script.OnDevice.__call__ = timed_call
    script.Emulator.step = meter.timing("emulator")(script.Emulator.step)
    script.Env.advance = meter.timing("environment")(script.Env.advance)
    script.Replay.add = meter.timing("storing")(script.Replay.add)
    script.Replay.sample = meter.timing("sampling")(script.Replay.sample)


def step(args: Args) -> None:
    for mode, graphs in GRAPHS.items():
        rivals = {name: ours(name, ATARI | {"cuda_graphs": graphs}, add_stopwatches) for name in AGENTS}
        rounds = race(args, rivals, args.steps // 5, TURN)
        dqn = {key: column(rounds, BASE, key).mean() for key in rounds[0][BASE]}
        whole = dqn["seconds"] - dqn["product"]
        parts = {part: dqn[part] for part in ("update", "acting", "emulator", "sampling", "storing")}
        parts["wrappers"] = dqn["environment"] - dqn["emulator"]
        parts["the rest"] = whole - sum(parts.values())
        rows = [[part, f"{x * 1e3:.3f}", f"{x / whole:.1%}"] for part, x in parts.items()]
        table(["part of DQN's step" + mode, "ms", "share"], rows)

        ms = {name: 1e3 * column(rounds, name, "update") / column(rounds, name, "updates") for name in AGENTS}
        rows = [[name, spread(x, 2), spread(x / ms[BASE], 3)] for name, x in ms.items()]
        table(["agent", "one update, ms", "times DQN's"], rows)
        made, best = (dqn[f"{part} flop"] / dqn[part] / 1e9 for part in ("update", "product"))
        print(f"DQN's update makes {made:.0f} GFLOP/s: {made / best:.0%} of a matrix product's {best:.0f}.\n")


def fill_the_replay(script: Any, args: Any, meter: Meter) -> None:
    """It repeats the random steps before learning starts. That saves no space, since zlib looks back only 4 frames."""
    add, played = script.Replay.add, min(args.learning_starts, args.buffer_size)

    def add_and_fill(replay: Any, *step: Any) -> None:
        add(replay, *step)
        while played <= replay.size < args.buffer_size:
            replay.store(*replay.slots[replay.size % played])

    script.Replay.add = add_and_fill


def replay_costs(args: Args, name: str, flags: Flags) -> dict[str, str]:
    """Runs in turns on a full and on a new replay. SIGTERM then stops the first, and a new process resumes it."""
    with ExitStack() as stack:
        runners = started(stack, {"full": ours(name, flags, fill_the_replay), "new": ours(name, flags)})
        without_replay = runners["new"].run(1)["peak"]
        rounds = [take_turns(runners, args.steps // 5 + 1, TURN) for _ in range(args.rounds)]
        full = runners["full"]
        full.process.terminate()
        stopping = full.run(TURN)
        full.process.kill()  # which frees its memory for the next
        folder = full.folder / flags["run_dir"]
        resuming = Runner(stack, ours(name, flags | {"run_dir": folder})).report()
        peak = max(stopping["peak"], resuming["peak"])
        return {
            "steps a second": rate(rounds, "full"),
            "times a nearly empty one's": times(rounds, "full", "new"),
            "checkpoint, MB": f"{(folder / 'checkpoint.pt').stat().st_size / 1e6:.0f}",
            "SIGTERM to stopped, s": f"{stopping['seconds']:.1f}",
            "resuming, s": f"{resuming['seconds']:.1f}",
            "peak memory, GB": f"{peak / 1e9:.2f}",
            "of which for a stored step, bytes": f"{(peak - without_replay) / args.full_replay:.0f}",
        }


def replay(args: Args) -> None:
    flags = ATARI | {"buffer_size": args.full_replay, "start_e": 1, "exploration_steps": 0}
    costs = {}
    for name, mode in itertools.product((BASE, "dqn_per_atari", "rainbow_pro_atari"), GRAPHS):
        costs[name + mode] = replay_costs(args, name, flags | {"cuda_graphs": GRAPHS[mode]})
    rows = ([cost, *(x[cost] for x in costs.values())] for cost in costs[BASE])
    table([f"a replay of {args.full_replay:,}", *costs], rows)


def speed_together(runners: list[Runner], steps: int) -> float:
    for runner in runners:
        runner.pipe.send(steps)
    return len(runners) * steps / max(runner.report()["seconds"] for runner in runners)


def parallel(args: Args) -> None:
    counts, rows = [*(2**i for i in range(CORES) if 2**i < CORES), CORES], []
    for mode, graphs in GRAPHS.items():
        rival = ours(BASE, ATARI | {"cuda_graphs": graphs}, threads=common.ONE_THREAD)
        with ExitStack() as stack:
            runners = list(started(stack, {str(core): rival for core in range(CORES)}).values())
            rounds = [[speed_together(runners[:n], args.steps // 2) for n in counts] for _ in range(args.rounds)]
        rows.append([BASE + mode, *map(spread, zip(*rounds, strict=True))])
    table(["steps a second in all", *(f"{count} at once" for count in counts)], rows)

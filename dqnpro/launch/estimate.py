"""`dqnpro sweep --estimate`: times a short pilot of each method, and works out what the study will cost."""

import argparse
import heapq
import math
import os
import platform
import re
from collections import defaultdict
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.games import RANDOM_AND_HUMAN
from dqnpro.launch.resources import Resources
from dqnpro.launch.rounds import Timed, time_pilots
from dqnpro.runs.compute import gpu_name, processor_name
from dqnpro.runs.folder import RunFolder
from dqnpro.study.jobs import Job
from dqnpro.terminal import duration, print_table, say, size

WARNING_SECONDS = 90  # a Slurm task stops this long before its time limit


class Cost(NamedTuple):
    """Of one run. The two times differ in how long its episodes are."""

    low: float
    high: float
    timed: Timed


def kind_of(job: Job) -> tuple[str, str]:
    """Runs of one kind share a pilot. Atari's games do, since a step costs about the same in each."""
    return job.method, "Atari" if job.game in RANDOM_AND_HUMAN else job.game


def cost_of(job: Job, timed: Timed) -> Cost:
    """A run that will resume from a checkpoint is charged for the steps that it has left."""
    folder, pilot = RunFolder(job.folder), timed.pilot
    done = folder.step() if "checkpoint.pt" in folder.files else 0
    total = job.total or pilot.total
    waiting = max(0, min(pilot.learning_starts, total) - done)  # steps before learning starts
    learning = max(0, total - done - waiting)
    # The pilot learned with a greedy action at every step. A random action saves the forward pass.
    forward = max(0.0, pilot.greedy_step - pilot.random_step)
    training = waiting * (pilot.greedy_step - pilot.early_epsilon * forward)
    training += learning * (pilot.learning_step - pilot.late_epsilon * forward)

    evaluations, every = 1, pilot.eval_frequency
    if every:
        evaluations += max(0, (total - 1) // every - max(done, pilot.learning_starts) // every)
    fixed = timed.overhead + training + (evaluations * pilot.new_environment if pilot.eval_episodes else 0)
    times = []
    for length in (pilot.episode_steps, pilot.step_limit):  # long episodes need more evaluation, and fewer resets
        evaluating = evaluations * pilot.eval_episodes * (length * pilot.greedy_step + pilot.episode_end)
        times.append(fixed + evaluating + (waiting + learning) / length * pilot.episode_end)
    return Cost(min(times), max(times), timed)


def time_for_all(seconds: list[float], workers: int) -> float:
    """Each run goes, in order, to the first worker that is free."""
    ends = [0.0] * workers
    for length in seconds:
        heapq.heapreplace(ends, ends[0] + length)
    return max(ends)


def span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys([duration(low), duration(high)]))


def time_limit(resources: Resources) -> float | None:
    """In seconds, from sbatch's --time: minutes, minutes:seconds, hours:minutes:seconds, or days-hours[:...]."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--time", "-t", nargs="?", default=resources.environment.get("SBATCH_TIMELIMIT"))
    text = parser.parse_known_args(resources.sbatch)[0].time or ""
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text.strip())):
        return None
    numbers = list(map(int, parts[2].split(":")))
    units = (3600, 60, 1) if parts[1] or len(numbers) == 3 else (60, 1)
    return 86400 * int(parts[1] or 0) + sum(x * unit for x, unit in zip(numbers, units, strict=False)) or None


def slurm_lines(costs: list[Cost], resources: Resources) -> list[str]:
    """A task lasts as long as the slowest of its runs."""
    tasks = [costs[i : i + resources.workers] for i in range(0, len(costs), resources.workers)]
    lows, highs = [max(x.low for x in task) for task in tasks], [max(x.high for x in task) for task in tasks]
    line = f"Slurm: {len(tasks):,} tasks take {span(sum(lows), sum(highs))} in all, and the longest takes "
    line += f"{span(max(lows), max(highs))}."
    if (limit := time_limit(resources)) is None:
        fit = "No --sbatch --time=... sets a limit. At the partition's limit, a task checkpoints and requeues itself."
    elif (usable := limit - WARNING_SECONDS) <= 0:
        fit = f"The time limit is too short: a task stops {WARNING_SECONDS} s before it, to write its checkpoints."
    elif max(highs) <= usable:
        fit = f"That fits the time limit of {duration(limit)}."
    else:
        turns = " to ".join(dict.fromkeys(str(math.ceil(max(x) / usable)) for x in (lows, highs)))
        fit = f"At a time limit of {duration(limit)}, it needs {turns} allocations, and requeues itself between them."
    return [line, fit, "These are this machine's speeds. For a compute node's, run --estimate there with srun."]


def machine(costs: list[Cost], resources: Resources, at_once: int) -> str:
    hardware = f"{len(os.sched_getaffinity(0))} cores of {processor_name()}"
    if any(cost.timed.pilot.on_gpu for cost in costs):
        hardware += "".join(f", {gpu_name(card)}" for card in resources.gpus or ["0"])
    else:
        hardware += ", no GPU used"
    return f"Timed on {platform.node()} ({hardware}), with {at_once} running at a time."


def print_methods(jobs: list[Job], costs: list[Cost]) -> None:
    kinds = defaultdict(list)
    for job, cost in zip(jobs, costs, strict=True):
        kinds[kind_of(job)].append(cost)
    rows = []
    for kind, own in kinds.items():
        pilot, runs = own[0].timed.pilot, len(own)
        a_run = span(sum(x.low for x in own) / runs, sum(x.high for x in own) / runs)
        figures = [f"{1 / pilot.learning_step:,.0f}", a_run, size(pilot.memory), size(pilot.finished_bytes)]
        rows.append([*kind, f"{runs:,}", *figures])
    print_table(["method", "game"], ["runs", "steps/s", "time a run", "memory", "disk"], rows)


def totals(costs: list[Cost], resources: Resources, at_once: int) -> list[str]:
    lows, highs, pilots = [x.low for x in costs], [x.high for x in costs], [x.timed.pilot for x in costs]
    time = f"Time: {len(costs):,} runs take {span(sum(lows), sum(highs))} added up"
    if not resources.slurm:
        time += f", or {span(time_for_all(lows, at_once), time_for_all(highs, at_once))} from start to end"
    lines = [f"{time}."]
    if duration(sum(lows)) != duration(sum(highs)):
        lines.append("The range is for episodes as short as those of random play, or as long as the time limit.")
    where = "in a task" if resources.slurm else "at once"
    lines.append(f"Memory: up to {size(at_once * max(x.memory for x in pilots))} {where}.")
    kept, checkpoint = sum(x.finished_bytes for x in pilots), max(x.checkpoint_bytes for x in pilots)
    lines.append(
        f"Disk: {size(kept)} at the end, and a checkpoint of about {size(checkpoint)} for each unfinished run."
    )
    return lines + (slurm_lines(costs, resources) if resources.slurm else [])


def estimate(jobs: list[Job], resources: Resources) -> int:
    """Print the cost of these runs, and return the exit status."""
    others = ", ".join(dict.fromkeys(job.code.name for job in jobs if not job.code.is_agent))
    if not (jobs := [job for job in jobs if job.code.is_agent]):
        raise BadInput(f"--estimate can time only our agents and copies of them, and not {others}")
    if others:
        say(f"note: {others} is not counted, since only our agents and copies of them can be timed")
    at_once = min(resources.workers, len(jobs))
    examples: dict[tuple[str, str], Job] = {}
    for job in jobs:
        examples.setdefault(kind_of(job), job)
    timings = dict(zip(examples, time_pilots(list(examples.values()), resources, at_once), strict=True))
    costs = [cost_of(job, timings[kind_of(job)]) for job in jobs]
    print(machine(costs, resources, at_once), end="\n\n")
    print_methods(jobs, costs)
    print("", *totals(costs, resources, at_once), sep="\n")
    return 0

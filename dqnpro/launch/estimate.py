"""`dqnpro sweep --estimate`: times short runs of each method, and works out what the study will cost."""

import heapq
import math
import os
import platform
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.games import RANDOM_AND_HUMAN
from dqnpro.launch.launch import Launch
from dqnpro.launch.resources import Resources
from dqnpro.launch.short_runs import Timing, time_method
from dqnpro.launch.slurm import WARNING_SECONDS
from dqnpro.runs.compute import processor_name
from dqnpro.runs.folder import RunFolder
from dqnpro.scripts.children import Child
from dqnpro.scripts.processes import available_cores
from dqnpro.study.jobs import Job
from dqnpro.terminal import duration, print_table, say, size


class Cost(NamedTuple):
    """Of one run. The two times differ in how long its episodes are."""

    low: float
    high: float
    timing: Timing


def kind_of(job: Job) -> tuple[str, str]:
    """Runs of one kind are timed once. Atari's games are of one kind, since a step costs about the same in each."""
    return job.method, "Atari" if job.game in RANDOM_AND_HUMAN else job.game


def cost_of(job: Job, timing: Timing) -> Cost:
    """A run that will resume from a checkpoint is charged for the steps that it has left."""
    folder, total = RunFolder(job.folder), job.total or 0
    done = folder.step() if "checkpoint.pt" in folder.files else 0
    waiting = max(0, min(timing.learning_starts, total) - done)  # steps before learning starts
    learning = max(0, total - done - waiting)
    training = waiting * timing.random_step + learning * timing.learning_step

    evaluations, every = 1, timing.eval_frequency
    if every:
        evaluations += max(0, (total - 1) // every - max(done, timing.learning_starts) // every)
    fixed = timing.overhead + training + (evaluations * timing.new_environment if timing.eval_episodes else 0)
    times = []
    for length in (timing.episode_steps, timing.step_limit):  # long episodes need more evaluation, and fewer resets
        evaluating = evaluations * timing.eval_episodes * (length * timing.greedy_step + timing.episode_end)
        times.append(fixed + evaluating + (waiting + learning) / length * timing.episode_end)
    return Cost(min(times), max(times), timing)


def time_for_all(seconds: list[float], workers: int) -> float:
    """Each run goes, in order, to the first worker that is free."""
    ends = [0.0] * workers
    for length in seconds:
        heapq.heapreplace(ends, ends[0] + length)
    return max(ends)


def span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys([duration(low), duration(high)]))


def slurm_lines(costs: list[Cost], resources: Resources) -> list[str]:
    """A task lasts as long as the slowest of its runs."""
    tasks = [costs[i : i + resources.workers] for i in range(0, len(costs), resources.workers)]
    lows, highs = [max(x.low for x in task) for task in tasks], [max(x.high for x in task) for task in tasks]
    line = f"Slurm: {len(tasks):,} tasks take {span(sum(lows), sum(highs))} in all, and the longest takes "
    line += f"{span(max(lows), max(highs))}."
    limit = resources.time_limit()
    if limit is None:
        fit = "No --sbatch --time=... sets a limit. At the partition's limit, a task checkpoints and requeues itself."
    elif limit <= WARNING_SECONDS:
        fit = f"The time limit is too short: a task stops {WARNING_SECONDS} s before it, to write its checkpoints."
    elif max(highs) <= limit - WARNING_SECONDS:
        fit = f"That fits the time limit of {duration(limit)}."
    else:
        usable = limit - WARNING_SECONDS
        turns = " to ".join(dict.fromkeys(str(math.ceil(max(x) / usable)) for x in (lows, highs)))
        fit = f"At a time limit of {duration(limit)}, it needs {turns} allocations, and requeues itself between them."
    return [line, fit, "These are this machine's speeds. For a compute node's, run --estimate there with srun."]


def machine(costs: list[Cost], at_once: int) -> str:
    cards = sorted({card for cost in costs for card in cost.timing.cards}) or ["no GPU used"]
    hardware = ", ".join([f"{available_cores()} cores of {processor_name()}", *cards])
    return f"Timed on {platform.node()} ({hardware}), with {at_once} running at a time."


def print_methods(jobs: list[Job], costs: list[Cost]) -> None:
    kinds = defaultdict(list)
    for job, cost in zip(jobs, costs, strict=True):
        kinds[kind_of(job)].append(cost)
    rows = []
    for kind, own in kinds.items():
        timing, runs = own[0].timing, len(own)
        a_run = span(sum(x.low for x in own) / runs, sum(x.high for x in own) / runs)
        figures = [f"{1 / timing.learning_step:,.0f}", a_run, size(timing.memory), size(timing.finished_bytes)]
        rows.append([*kind, f"{runs:,}", *figures])
    print_table(["method", "game"], ["runs", "steps/s", "time a run", "memory", "disk"], rows)


def totals(costs: list[Cost], resources: Resources, at_once: int) -> list[str]:
    lows, highs, timings = [x.low for x in costs], [x.high for x in costs], [x.timing for x in costs]
    time = f"Time: {len(costs):,} runs take {span(sum(lows), sum(highs))} added up"
    if not resources.slurm:
        time += f", or {span(time_for_all(lows, at_once), time_for_all(highs, at_once))} from start to end"
    lines = [f"{time}."]
    if duration(sum(lows)) != duration(sum(highs)):
        lines.append("The range is for episodes as short as those of random play, or as long as the time limit.")
    where = "in a task" if resources.slurm else "at once"
    lines.append(f"Memory: up to {size(at_once * max(x.memory for x in timings))} {where}.")
    kept, checkpoint = sum(x.finished_bytes for x in timings), max(x.checkpoint_bytes for x in timings)
    lines += [f"Disk: {size(kept)} at the end, and a checkpoint of about {size(checkpoint)} for each unfinished run."]
    return lines + (slurm_lines(costs, resources) if resources.slurm else [])


def time_round(jobs: list[Job], launch: Launch) -> list[Timing]:
    """Times these jobs side by side, each with the threads and the card of a real run."""
    gpus, threads = launch.resources.gpus, os.environ.get("OMP_NUM_THREADS") or str(launch.resources.threads(len(jobs)))
    with ExitStack() as stack:
        scratch, children = stack.enter_context(tempfile.TemporaryDirectory(prefix="dqnpro-estimate-")), []
        for worker, job in enumerate(jobs):
            card = {"CUDA_VISIBLE_DEVICES": gpus[worker % len(gpus)]} if gpus else {}
            child = Child(launch.script_of(job).path, job.cwd, None, OMP_NUM_THREADS=threads, **card)
            children.append(stack.enter_context(closing(child)))
            child.ask(time_method, job, job.words(on_gpu=bool(gpus)), scratch)
        timings = []
        for job, child in zip(jobs, children, strict=True):
            try:
                timings.append(child.answer())
            except BadInput as error:
                raise BadInput(f"a short run of {job.method} on {job.game} failed: {error}") from error
        return timings


def estimate(jobs: list[Job], launch: Launch) -> None:
    """Prints the cost of these runs. Every round keeps all workers busy, so the last is filled up with repeats."""
    at_once, examples = min(launch.resources.workers, len(jobs)), list({kind_of(x): x for x in jobs[::-1]}.values())
    rounds = math.ceil(len(examples) / at_once)
    timings: dict[tuple[str, str], Timing] = {}
    for i in range(rounds):
        say(f"timing the methods, {at_once} at a time: round {i + 1} of {rounds}")
        chosen = [examples[(i * at_once + worker) % len(examples)] for worker in range(at_once)]
        timings |= dict(zip(map(kind_of, chosen), time_round(chosen, launch), strict=True))
    costs = [cost_of(job, timings[kind_of(job)]) for job in jobs]
    print(machine(costs, at_once), end="\n\n")
    print_methods(jobs, costs)
    print("", *totals(costs, launch.resources, at_once), sep="\n")

"""What --estimate measures: a few short, real runs of a method, whose logs are read. This runs in its process."""

import dataclasses
import math
import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from dqnpro.runs.compute import cards_in_use
from dqnpro.runs.folder import RunFolder
from dqnpro.scripts.flags import checked_args
from dqnpro.study.jobs import Job

SECONDS = {"random": 0.1, "resets": 0.05, "greedy": 0.1, "learning": 0.6}  # for real runs of a minute or less
BUFFER_SIZE = 50_000  # at most, so that a login node has the memory
DEFAULT_STEP_LIMIT = 10_000  # dqn_gym.py's, for an environment that has none
LOG_LINE_BYTES = {"means": 250, "episode": 100}


class ShortRun(NamedTuple):
    steps: int
    seconds: float  # of its steps, by its log
    episodes: int
    overhead: float  # the seconds before and after its steps
    checkpoint_bytes: int
    model_bytes: int


class Timing(NamedTuple):
    """What was measured, and the settings that turn it into the cost of a run. Times are in seconds."""

    random_step: float
    greedy_step: float
    learning_step: float  # at the run's mean epsilon, with its share of the updates
    episode_end: float  # a reset and a line of the log, which the three figures above leave out
    new_environment: float  # each evaluation builds one
    overhead: float
    episode_steps: float  # of random play
    step_limit: int
    cards: list[str]
    memory: int
    checkpoint_bytes: float  # with a full replay buffer
    finished_bytes: float
    learning_starts: int
    eval_frequency: int
    eval_episodes: int


def short_run(agent: Any, args: Any, steps: int, epsilon: float, **changes: Any) -> ShortRun:
    """It learns only if it is given `learning_starts`, and then takes `steps` more than that."""
    steps += changes.get("learning_starts", 0)
    changes = {"total_timesteps": steps, "learning_starts": 10**9, "start_e": epsilon, "end_e": epsilon} | changes
    changes |= {"buffer_size": min(args.buffer_size, BUFFER_SIZE), "eval_episodes": 0, "keep_checkpoint": True}
    changes |= {"track": False, "tensorboard": False, "checkpoint_frequency": 0, "snapshot_frequency": 0}
    with tempfile.TemporaryDirectory() as place:
        began, changes = time.perf_counter(), {name: x for name, x in changes.items() if hasattr(args, name)}
        agent.train(dataclasses.replace(args, run_dir=Path(place), **changes))
        wall, log = time.perf_counter() - began, RunFolder(Path(place)).log()
        sizes = [Path(place, name).stat().st_size for name in ("checkpoint.pt", "model.pt")]
    seconds, before = 0.0, 0
    for row in log.rows("charts/SPS"):  # the speed since the line before
        seconds, before = seconds + (row["global_step"] - before) / max(row["charts/SPS"], 0.05), row["global_step"]
    return ShortRun(steps, seconds, len(log.rows("charts/episodic_return")), max(0, wall - seconds), *sizes)


def time_method(agent: Any, job: Job, words: tuple[str, ...], scratch: str) -> Timing:
    tempfile.tempdir = scratch  # the command removes it, even if it ends this process first
    sys.modules["torch"].set_flush_denormal(True)  # as the agent's main() does
    args = checked_args(agent, words, job.game, {"seed": job.seed})
    total, start = args.total_timesteps, args.batch_size + args.n_step + 5

    def timed(phase: str, epsilon: float, **changes: Any) -> ShortRun:
        """A run of more and more steps, until it lasts long enough. Long runs deserve a longer look."""
        rounds = 8.0
        while True:
            run = short_run(agent, args, math.ceil(rounds) * args.train_frequency, epsilon, **changes)
            minutes = total * run.seconds / run.steps / 60  # of the real run, at this speed
            seconds = SECONDS[phase] * min(max(minutes, 1), 8)
            if run.seconds > seconds / 2:
                return run
            rounds *= seconds / run.seconds

    first = short_run(agent, args, args.train_frequency, 0, learning_starts=start)  # first calls are slow
    random, resets = timed("random", 1), timed("resets", 1, max_episode_steps=2)
    mean_epsilon = fmean(agent.epsilon_at(args, total * (i + 0.5) / 100) for i in range(100))
    greedy, learning = timed("greedy", 0), timed("learning", mean_epsilon, learning_starts=start)
    more_ends = max(resets.episodes / resets.steps - random.episodes / random.steps, 0.1)
    episode_end = max(0, resets.seconds / resets.steps - random.seconds / random.steps) / more_ends

    def without_ends(run: ShortRun) -> float:
        """An untrained policy may end far more episodes than a real run does."""
        return max(run.seconds - run.episodes * episode_end, run.seconds / 4)

    random_step, greedy_step = without_ends(random) / random.steps, without_ends(greedy) / greedy.steps
    early_step = mean_epsilon * random_step + (1 - mean_epsilon) * greedy_step  # of `learning`, before it learns
    new_environment, step_limit = time_environment(agent, args)
    episode_steps = min(random.steps / max(1, random.episodes), step_limit)
    checkpoint_bytes, finished_bytes = disk(args, first, random, short_run(agent, args, 1, 1), episode_steps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Timing(
        random_step=random_step,
        greedy_step=greedy_step,
        learning_step=max(random_step, (without_ends(learning) - start * early_step) / (learning.steps - start)),
        episode_end=episode_end,
        new_environment=new_environment,
        overhead=first.overhead,
        episode_steps=episode_steps,
        step_limit=step_limit,
        cards=cards_in_use(),
        memory=max(agent.memory_needed(args), peak),
        checkpoint_bytes=checkpoint_bytes,
        finished_bytes=finished_bytes + Path(agent.__file__).stat().st_size,
        learning_starts=args.learning_starts,
        eval_frequency=args.eval_frequency,
        eval_episodes=args.eval_episodes,
    )


def time_environment(agent: Any, args: Any) -> tuple[float, int]:
    """The seconds that it takes to build, and its time limit in steps."""
    began = time.perf_counter()
    env = agent.Env(args, agent.random_stream(args, "evaluation")).env
    own_limit = env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None
    return time.perf_counter() - began, args.max_episode_steps or own_limit or DEFAULT_STEP_LIMIT


def disk(args: Any, learned: ShortRun, filled: ShortRun, empty: ShortRun, episode_steps: float) -> tuple[float, float]:
    """The bytes of a checkpoint whose replay buffer is full, and those of a finished run's folder."""
    total = args.total_timesteps
    a_step = max(0, filled.checkpoint_bytes - empty.checkpoint_bytes) / min(filled.steps, args.buffer_size)
    checkpoint = learned.checkpoint_bytes + a_step * min(args.buffer_size, total)
    snapshots = total // args.snapshot_frequency if args.snapshot_frequency else 0
    episodes = total / episode_steps + args.eval_episodes * total / (args.eval_frequency or total)
    log = total / 1000 * LOG_LINE_BYTES["means"] + episodes * LOG_LINE_BYTES["episode"]
    return checkpoint, 2 * (1 + snapshots) * learned.model_bytes + log + checkpoint * args.keep_checkpoint

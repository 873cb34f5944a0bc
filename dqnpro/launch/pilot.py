"""One pilot of --estimate, in a process of its own: an agent's real training loop, timed for a few seconds.

    python -m dqnpro.pilot FOLDER SECONDS SCRIPT FLAGS...

It takes random steps, then greedy steps, and then steps that learn. The pilots of a round start these phases together,
when the file `go` appears beside FOLDER, so that they compete for the machine as real runs do.
"""

import dataclasses
import json
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from dqnpro.scripts.script import load_script

SECONDS = {"random": 0.5, "greedy": 1.0, "warm_up": 0.5, "learning": 5.0}
WARM_UP_UPDATES = 12  # a CUDA graph is captured at the 11th
BUFFER_SIZE = 50_000  # at most, so that a login node has the memory
DEFAULT_STEP_LIMIT = 10_000  # dqn_gym.py's, for an environment that has none
LOG_LINE_BYTES = {"means": 250, "episode": 100}
NEVER = 10**9


class Pilot(NamedTuple):
    """What was measured, and the settings that turn it into the cost of a run. Times are in seconds."""

    random_step: float
    greedy_step: float
    learning_step: float  # with a greedy action, and its share of the updates
    episode_end: float  # a reset and a line of the log, which the three figures above leave out
    new_environment: float  # each evaluation builds one
    episode_steps: float  # of random play
    step_limit: int
    first_step_at: float  # by time.time()
    ended_at: float
    on_gpu: bool
    memory: int
    checkpoint_bytes: float  # with a full replay buffer
    finished_bytes: float
    total: int
    learning_starts: int
    early_epsilon: float  # its mean before learning starts
    late_epsilon: float
    eval_frequency: int
    eval_episodes: int


class Done(BaseException):
    """Ends the training loop. It is no Exception, at which a run would write another checkpoint."""


class Timer:
    """`phases` is a generator that runs a little after each step of the agent's loop."""

    def __init__(self, agent: Any, folder: Path, seconds: dict[str, float]) -> None:
        self.agent, self.folder, self.seconds = agent, folder, seconds
        self.real_train = agent.train
        self.steps: dict[str, list[tuple[float, bool]]] = {}  # by phase: each one's time, and if it ended an episode
        self.episodes = 0

    def timed(self, name: str, at_least: int = 1) -> Iterator[None]:
        """Time whole rounds of --train-frequency steps."""
        steps = self.steps[name] = []
        began = now = time.perf_counter()
        while len(steps) < at_least or len(steps) % self.args.train_frequency or now < began + self.seconds[name]:
            before, episodes = now, self.episodes
            yield
            now = time.perf_counter()
            steps.append((now - before, self.episodes > episodes))

    def episode_end(self) -> float:
        """How much longer a step takes if it ends an episode."""
        last = [seconds for seconds, ended in self.steps["random"] if ended]
        others = [seconds for seconds, ended in self.steps["random"] if not ended]
        return max(0.0, fmean(last) - fmean(others)) if last and others else 0.0

    def step_seconds(self, name: str) -> float:
        """Without the ends of episodes, since an untrained greedy policy may have far more of them than a real run."""
        times, ends = zip(*self.steps[name], strict=True)
        return max(fmean(times) - fmean(ends) * self.episode_end(), min(times))

    def checkpoint(self, run: Any) -> tuple[int, int]:
        """The steps in the replay buffer, and the size of a checkpoint."""
        run.save_checkpoint()
        return min(run.step, run.args.buffer_size), run.checkpoint.stat().st_size

    def phases(self, run: Any) -> Iterator[None]:
        self.run, self.first_step_at = run, time.time()
        self.empty = self.checkpoint(run)
        (self.folder / "ready").touch()
        while not (self.folder.parent / "go").exists():
            yield
        yield from self.timed("random", self.args.batch_size + getattr(self.args, "n_step", 1) + 5)
        self.episode_steps = run.step / max(1, self.episodes)
        self.filled = self.checkpoint(run)
        vars(run.args).update(start_e=0.0, end_e=0.0)
        yield  # the first forward pass is slow
        yield from self.timed("greedy")
        vars(run.args).update(learning_starts=run.step)
        yield from self.timed("warm_up", WARM_UP_UPDATES * self.args.train_frequency)
        yield from self.timed("learning")
        self.learned = self.checkpoint(run)
        raise Done

    def train(self, args: Any) -> None:
        """Stands in for the agent's train()."""
        self.args = self.agent.checked(args)
        changes = dict(total_timesteps=NEVER, learning_starts=NEVER, start_e=1.0, end_e=1.0, track=False)
        changes |= dict(eval_frequency=0, checkpoint_frequency=0, snapshot_frequency=0)
        changes |= dict(buffer_size=min(self.args.buffer_size, BUFFER_SIZE))
        end_step, phases = self.agent.Run.end_step, None

        def end_step_and_go_on(run: Any) -> None:
            nonlocal phases
            self.episodes += len(run.env.finished)
            end_step(run)
            phases = phases or self.phases(run)
            next(phases)

        self.agent.Run.end_step = end_step_and_go_on
        try:
            self.real_train(dataclasses.replace(self.args, **{x: changes[x] for x in changes if hasattr(args, x)}))
        except Done:
            (self.folder / "result.json").write_text(json.dumps(self.result()._asdict()))

    def mean_epsilon(self, first: int, last: int) -> float:
        return fmean(self.agent.epsilon_at(self.args, first + (last - first) * (i + 0.5) / 100) for i in range(100))

    def step_limit(self) -> int:
        if self.args.max_episode_steps:
            return int(self.args.max_episode_steps)
        env = self.run.env.env
        has_limit = env.has_wrapper_attr("_max_episode_steps")
        return int(env.get_wrapper_attr("_max_episode_steps")) if has_limit else DEFAULT_STEP_LIMIT

    def disk(self) -> tuple[float, float]:
        """The bytes of a checkpoint whose replay buffer is full, and those of a finished run's folder."""
        args, total = self.args, self.args.total_timesteps
        a_step = (self.filled[1] - self.empty[1]) / max(1, self.filled[0] - self.empty[0])
        checkpoint = self.learned[1] + a_step * (min(args.buffer_size, total) - self.learned[0])
        snapshots = total // every if (every := getattr(args, "snapshot_frequency", 0)) else 0
        networks = 2 * (1 + snapshots) * sum(weight.nbytes for weight in self.run.agent.weights)
        episodes = total / self.episode_steps + args.eval_episodes * total / (args.eval_frequency or total)
        log = total / 1000 * LOG_LINE_BYTES["means"] + episodes * LOG_LINE_BYTES["episode"]
        kept = checkpoint if getattr(args, "keep_checkpoint", False) else 0
        return checkpoint, networks + log + kept + Path(self.agent.__file__).stat().st_size

    def result(self) -> Pilot:
        args, began = self.args, time.perf_counter()
        self.agent.Env(args, self.agent.random_stream(args, "evaluation")).close()
        new_environment = time.perf_counter() - began
        needed = self.agent.memory_needed(args) if hasattr(self.agent, "memory_needed") else 0
        checkpoint_bytes, finished_bytes = self.disk()
        return Pilot(
            random_step=self.step_seconds("random"),
            greedy_step=self.step_seconds("greedy"),
            learning_step=self.step_seconds("learning"),
            episode_end=self.episode_end(),
            new_environment=new_environment,
            episode_steps=min(self.episode_steps, self.step_limit()),
            step_limit=self.step_limit(),
            first_step_at=self.first_step_at,
            on_gpu=self.run.agent.device.type == "cuda",
            memory=max(needed, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss),
            checkpoint_bytes=checkpoint_bytes,
            finished_bytes=finished_bytes,
            total=args.total_timesteps,
            learning_starts=args.learning_starts,
            early_epsilon=self.mean_epsilon(0, min(args.learning_starts, args.total_timesteps)),
            late_epsilon=self.mean_epsilon(args.learning_starts, args.total_timesteps),
            eval_frequency=args.eval_frequency,
            eval_episodes=args.eval_episodes,
            ended_at=time.time(),
        )


def main(folder: str, seconds: str, script: str, *flags: str) -> None:
    """The agent's own main() reads the flags and reports any error, as in a real run."""
    agent: Any = load_script(Path(script)).module
    timer = Timer(agent, Path(folder), json.loads(seconds))
    agent.train = timer.train
    agent.main(list(flags))


if __name__ == "__main__":
    main(*sys.argv[1:])

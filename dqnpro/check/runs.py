"""The tiny runs that test the claims, and which run is compared with which."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dqnpro.check import rule, watch
from dqnpro.check.record import NotRun, Record, differences, other_episode, steady_names
from dqnpro.errors import BadInput
from dqnpro.scripts.children import Crashed, Refused, Result, in_child

STEPS, STOP = 120, 66  # the stop is in the middle of an episode, between updates, and after a target update
# A run has 20 updates, 3 target updates and several episodes, and it fills the replay buffer.
TINY = {
    "total_timesteps": STEPS,
    "learning_starts": 40,
    "train_frequency": 4,
    "target_network_frequency": 27,
    "buffer_size": 70,
    "max_episode_steps": 45,
    "exploration_steps": 40,
    "exploration_fraction": None,
    "end_e": 0.3,
    "eval_frequency": 0,
    "eval_episodes": 1,
    "eval_model": None,
    "run_dir": None,
    "checkpoint_frequency": 0,
    "keep_checkpoint": False,
    "snapshot_frequency": 0,
    "capture_video": False,
    "tensorboard": False,
    "track": False,
    "device": "cpu",
    "cuda_graphs": False,
}
# An agent captures a function at its 11th call. So each of the two launches gets 20 updates and at least as many greedy
# actions, and has a target update between two replays.
GRAPH_STOP = 60
GRAPH_RUN = {"total_timesteps": 80, "train_frequency": 1, "target_network_frequency": 19, "start_e": 0.1, "end_e": 0.0}


class Runs:
    """Each method that tests a claim returns what is wrong. Every launch gets a new process, as in real use."""

    def __init__(self, script: Path, flags: list[str], folder: Path) -> None:
        self.script, self.flags, self.folder = script, flags, folder
        self.notes: list[str] = []  # about the claim that is being tested
        self.names: set[str] = set()  # the Python numbers and the metrics to compare
        self.is_repeatable = False  # unless it is, any two runs differ, and comparing them shows nothing
        self.cannot_train = False
        self.findings: rule.Findings | None = None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        result, warnings = in_child(function, self.script, *arguments)
        self.notes += warnings
        return result

    def settings(self, name: str, **changes: Any) -> dict[str, Any]:
        return TINY | changes | {"run_dir": self.folder / name}

    def plain_run(self, function: Callable[..., Result], name: str) -> Result:
        """A run in which nothing unusual happens. If it fails, no later claim can be tested."""
        if self.cannot_train:
            raise NotRun
        try:
            return self.call(function, self.flags, self.settings(name))
        except Refused as refusal:
            raise BadInput(refusal) from None
        except Crashed:
            self.cannot_train = True
            raise

    def launch(self, name: str, stop_after: int | None = None, **changes: Any) -> Record:
        self.require_repeatable()
        return self.call(watch.train, self.flags, self.settings(name, **changes), stop_after)

    def require_repeatable(self) -> None:
        if not self.is_repeatable:
            raise NotRun

    @functools.cached_property
    def unbroken(self) -> Record:
        record = self.plain_run(watch.train, "unbroken")
        if len(record.outcomes) != STEPS:
            raise BadInput(f"the check needs Replay.add once a step, not {len(record.outcomes)} times in {STEPS} steps")
        return record

    @functools.cached_property
    def resumed(self) -> Record:
        """The run that is made longer is compared with this one, so that a fault in resuming fails only one claim."""
        return self.launch("resumed", STOP).then(self.launch("resumed"))

    def repeats(self) -> list[str]:
        run = self.unbroken
        if run.model == run.outcomes[0]["the weights"]:
            raise Crashed(f"the weights did not change in {STEPS} steps, so comparing runs would show nothing")
        twin = self.plain_run(watch.train, "twin")
        self.names = steady_names(run, twin)
        faults = differences(twin, run, self.names)
        self.is_repeatable = not faults
        return faults

    def resumes(self) -> list[str]:
        return differences(self.resumed, self.unbroken, self.names)

    def evaluates(self) -> list[str]:
        return differences(self.launch("evaluated", eval_frequency=50), self.unbroken, self.names)

    def grows(self) -> list[str]:
        short = self.launch("longer", total_timesteps=STOP, keep_checkpoint=True)
        try:
            return differences(short.then(self.launch("longer")), self.resumed, self.names)
        except Refused as refusal:
            if "--total-timesteps" not in str(refusal):
                raise
            self.notes.append("the script refuses to make it longer: " + str(refusal).rpartition(f"{STOP}: ")[2])
            return []

    def plays(self) -> list[str]:
        self.require_repeatable()
        return other_episode(self.call(watch.play, self.folder / "unbroken/model.pt"), self.unbroken)

    def replays(self) -> list[str]:
        self.require_repeatable()
        graphed, eager = self.on_simulated_gpu("graphed", True), self.on_simulated_gpu("eager", False)
        if not graphed.captured_update:
            self.notes.append("update was never captured as a graph, so --cuda-graphs would not make it faster")
        return differences(graphed, eager, self.names)

    def on_simulated_gpu(self, name: str, cuda_graphs: bool) -> Record:
        settings = self.settings(name, **GRAPH_RUN, cuda_graphs=cuda_graphs)
        first = self.call(watch.train_on_simulated_gpu, self.flags, settings, GRAPH_STOP)
        return first.then(self.call(watch.train_on_simulated_gpu, self.flags, settings, None))

    def rule_faults(self, claim: str) -> list[str]:
        """One run serves all the claims about the learning rule."""
        if self.findings is None:
            self.findings = self.plain_run(rule.inspect_rule, "inspected")
            self.notes.clear()  # they repeat the warnings of the first run
        if claim in self.findings.untested:
            raise NotRun(self.findings.untested[claim])
        return self.findings.faults[claim]

    def notes_on_the_agent(self) -> list[str]:
        return self.findings.notes if self.findings else []

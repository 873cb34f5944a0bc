"""The tiny runs that test the claims, and which run is compared with which."""

import functools
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dqnpro.check import added, rule, watch
from dqnpro.check.record import NotRun, Record, differences, other_episode, steady_names
from dqnpro.errors import BadInput
from dqnpro.runs.history import Original
from dqnpro.scripts.children import Child, Crashed, Refused, Result

STEPS, STOP = 120, 66  # the stop is in the middle of an episode, between updates, and after a target update
# A run has 20 updates, 3 target updates and several episodes, and it fills the replay buffer.
# A CUDA graph is captured at the 11th update, so a target update falls between two replays.
TINY = {
    "total_timesteps": STEPS,
    "learning_starts": 40,
    "train_frequency": 4,
    "target_network_frequency": 27,
    "buffer_size": 70,
    "max_episode_steps": 45,
    "exploration_steps": 40,
    "end_e": 0.3,
    "eval_episodes": 1,
    "device": "cpu",
    **dict.fromkeys(["exploration_fraction", "eval_model", "run_dir"], None),
    **dict.fromkeys(["eval_frequency", "checkpoint_frequency", "snapshot_frequency"], 0),
    **dict.fromkeys(["keep_checkpoint", "capture_video", "tensorboard", "track", "cuda_graphs"], False),
}


@dataclass
class Runs:
    """The runs of one check. Every launch gets a new process, as in real use."""

    script: Path
    flags: list[str]
    folder: Path
    parent: Original | None
    added_flags: list[str]  # those that the parent lacks
    waived: set[str]  # claims and added flags
    as_parent: list[str] | None  # the flags with which the copy should equal its parent
    verdicts: dict[str, str] = field(default_factory=dict)  # so far
    details: list[str] = field(default_factory=list)  # about the claim that is being tested
    notes: list[str] = field(default_factory=list)  # about the agent
    names: set[str] = field(default_factory=set)  # the numbers and the metrics to compare
    cannot_train: bool = False

    def faults(self, claim: str) -> list[str]:
        """What is wrong, which is nothing if the claim holds. One that compares runs has a method, test_CLAIM."""
        faults = getattr(self, f"test_{claim.replace('-', '_')}", lambda: self.inspected[1][claim])()
        if isinstance(faults, NotRun):
            raise faults
        return faults

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        with closing(Child(self.script)) as child:
            child.ask(function, *arguments)
            result = child.answer()
        self.details += child.warnings()
        return result

    def settings(self, name: str, **changes: Any) -> dict[str, Any]:
        return TINY | changes | {"run_dir": self.folder / name}

    def plain_run(self, function: Callable[..., Result], name: str, *arguments: Any) -> Result:
        """A run in which nothing unusual happens. If it fails, no later claim can be tested."""
        try:
            return self.call(function, self.flags, self.settings(name), *arguments)
        except Refused as refusal:
            raise BadInput(refusal) from None
        except Crashed:
            self.cannot_train = True
            raise

    def launch(self, name: str, stop_after: int | None = None, **changes: Any) -> Record:
        return self.call(watch.train, self.flags, self.settings(name, **changes), stop_after)

    @functools.cached_property
    def unbroken(self) -> Record:
        return self.plain_run(watch.train, "unbroken")

    @functools.cached_property
    def inspected(self) -> tuple[Record, rule.Findings]:
        """One run is the unbroken run's twin, and serves all the claims about the learning rule."""
        record, findings, self.notes = self.plain_run(rule.inspect_rule, "inspected", self.waived)
        return record, findings

    @functools.cached_property
    def resumed(self) -> Record:
        """Other runs that stop are compared with this one, so that a fault in resuming fails only one claim."""
        return self.launch("resumed", STOP).then(self.launch("resumed"))

    @functools.cached_property
    def played(self) -> Record:
        return self.call(watch.play, self.folder / "unbroken/model.pt", "cpu")

    def test_seed(self) -> list[str]:
        run = self.unbroken
        if len(run.steps) != STEPS:
            raise BadInput(f"the check needs Replay.add once a step, not {len(run.steps)} times in {STEPS} steps")
        if run.model == run.steps[0].weights:
            raise Crashed(f"the weights did not change in {STEPS} steps, so comparing runs would show nothing")
        twin, _ = self.inspected
        self.names = steady_names(run, twin)
        return differences(twin, run, self.names)

    def test_resume(self) -> list[str]:
        return differences(self.resumed, self.unbroken, self.names)

    def test_evaluation(self) -> list[str]:
        return differences(self.launch("evaluated", eval_frequency=50), self.unbroken, self.names)

    def test_longer(self) -> list[str]:
        short = self.launch("longer", total_timesteps=STOP, keep_checkpoint=True)
        try:
            return differences(short.then(self.launch("longer")), self.resumed, self.names)
        except Refused as refusal:
            if "--total-timesteps" not in str(refusal):
                raise
            self.details.append("the script refuses to make it longer: " + str(refusal).rpartition(f"{STOP}: ")[2])
            return []

    def test_model(self) -> list[str]:
        return other_episode(self.played, self.unbroken)

    def test_device(self) -> list[str]:
        run = self.launch("device", STOP, device="cuda").then(self.launch("device", device="cuda"))
        played = self.call(watch.play, self.folder / "unbroken/model.pt", "cuda")
        return differences(run, self.resumed, self.names) or other_episode(played, self.played)

    def test_cuda_graphs(self) -> list[str]:
        if self.verdicts["device"] == "FAILED":
            raise NotRun("It needs the claim device.")
        graphed = self.launch("graphed", device="cuda", cuda_graphs=True)
        if not graphed.captured_update:
            self.details.append("update was never captured as a graph, so --cuda-graphs would not make it faster")
        if not differences(graphed, self.unbroken, self.names):
            return []
        # That may be no fault: the device draws other numbers, and a capturable optimiser may round differently.
        return differences(graphed, self.launch("eager", device="cuda", capturable=True), self.names)

    def test_flags(self) -> list[str]:
        if not self.parent:
            raise NotRun("without a parent, the check cannot tell which flags are yours")
        faults = []
        for flag in (flag for flag in self.added_flags if flag not in self.waived):
            try:
                values, run = self.call(added.train_varied, self.flags, self.settings(f"flags/{flag}"), flag)
            except Crashed as crash:
                self.details.append(f"--{flag} acts, since the run with another value failed: {crash}")
                continue
            if run is None:
                self.details.append(f"--{flag} has its default, {values}. To test it, give it another value after --.")
            elif run.networks == self.unbroken.networks and not differences(run, self.unbroken, set()):
                if differences(run, self.unbroken, self.names & run.metrics().keys()):
                    self.details.append(f"--{flag} changes the log, but not the weights.")
                else:
                    faults.append(f"the weights and the log are the same with --{flag} {values}")
        return faults

    def test_parent(self) -> list[str]:
        if not self.parent:
            raise NotRun("the script has no parent")
        flags = [*self.flags, *(self.as_parent or [])]
        run = self.call(watch.train, flags, self.settings("copy"))
        inherited = list(added.without(self.added_flags, flags))
        parents_run = self.call(added.train_parent, inherited, self.settings("parent"), self.parent.source)
        return differences(run, parents_run, set())

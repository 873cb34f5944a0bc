"""The six claims, and the tiny runs that test them."""

import functools
import tempfile
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from dqnpro.check import watch
from dqnpro.check.record import Record, differences, other_game, steady_names
from dqnpro.children import Crashed, Refused, in_child
from dqnpro.errors import BadInput
from dqnpro.scripts import Script, find_script

NAMES = ("train", "play", "Agent", "Replay", "BadInput", "Stopped", "epsilon_greedy", "is_cuda")
STEPS, STOP = 120, 66  # the stop is in the middle of a game, between updates, and after a sync
# A run passes through 20 updates, 3 syncs, the ends of games and a wrap of the replay.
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


class Runs:
    """Each method that tests a claim returns what differed. Every launch has a new process, as in real use."""

    def __init__(self, script: Path, flags: list[str], folder: Path) -> None:
        self.script, self.flags, self.folder = script, flags, folder
        self.notes: list[str] = []  # on the claim in hand
        self.names: set[str] = set()  # the numbers and metrics to compare

    def call(self, function: Callable[..., Record], *arguments: Any) -> Record:
        record, warnings = in_child(function, self.script, *arguments)
        self.notes += warnings
        return record

    def launch(self, name: str, stop_after: int | None = None, **settings: Any) -> Record:
        return self.call(watch.train, self.flags, TINY | settings | {"run_dir": self.folder / name}, stop_after)

    @functools.cached_property
    def unbroken(self) -> Record:
        try:
            record = self.launch("unbroken")
        except Refused as refusal:
            raise BadInput(refusal) from None
        if len(record.outcomes) != STEPS:
            raise BadInput(f"the check needs Replay.add once a step, not {len(record.outcomes)} times in {STEPS} steps")
        if record.model == record.outcomes[0]["the weights"]:
            raise Crashed(f"the weights did not change in {STEPS} steps, so the check would show nothing")
        return record

    @functools.cached_property
    def resumed(self) -> Record:
        """The other runs that break off are compared with this one, so that one fault fails one claim."""
        return self.launch("resumed", STOP).then(self.launch("resumed"))

    def repeats(self) -> list[str]:
        run, twin = self.unbroken, self.launch("twin")
        self.names = steady_names(run, twin)
        return differences(twin, run, self.names)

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
        return other_game(self.call(watch.play, self.folder / "unbroken/model.pt"), self.unbroken)

    def replays(self) -> list[str]:
        graphed = self.launch("graphed", STOP, cuda_graphs=True).then(self.launch("graphed", cuda_graphs=True))
        return differences(graphed, self.resumed, self.names)


class Claim(NamedTuple):
    text: str
    test: Callable[[Runs], list[str]]
    usual_cause: str


CLAIMS = [
    Claim(
        "one seed gives one run",
        Runs.repeats,
        "a generator or an environment that the seed does not reach. Make a generator with random_stream(args, NAME).",
    ),
    Claim(
        "a stopped run resumes to the same weights",
        Runs.resumes,
        "state that is not checkpointed, such as a variable of train, a Python number on the network or a changed "
        "args. Make it an attribute of Agent, or a buffer of the network. The replay's state goes in its state_dict.",
    ),
    Claim(
        "evaluating changes nothing",
        Runs.evaluates,
        "acting changes what training reads, such as a counter, a running mean or a generator of the agent's. "
        "Change that in train, and not in greedy or forward.",
    ),
    Claim(
        "a run made longer equals a long one",
        Runs.grows,
        "a schedule over total_timesteps. Give it a length of its own, or have schedule_change refuse the change.",
    ),
    Claim(
        "the model repeats its final score",
        Runs.plays,
        "acting depends on something that model.pt lacks. Make it a parameter or a buffer of q_network.",
    ),
    Claim(
        "under a stand-in for CUDA graphs, it equals the eager run",
        Runs.replays,
        "a graph replays update and greedy without their Python. Keep a number that changes in a tensor, change that "
        "in place, and use no .item() and no `if` on a tensor. This matters only with --cuda-graphs.",
    ),
]


def check(name: str, flags: list[str]) -> int:
    """Print each claim with its verdict, and return the exit status."""
    script = find_script(name)
    flags = ["--batch-size", "4", *flags]
    announce(script, flags)
    failed = []
    with tempfile.TemporaryDirectory(prefix="dqnpro-check-") as folder:
        runs = Runs(script.path, flags, Path(folder))
        for claim in CLAIMS:
            if CLAIMS[0] in failed:  # then any two runs differ
                print(f"not run  {claim.text}")
            elif not holds(claim, runs):
                failed.append(claim)
    return 1 if failed else 0


def announce(script: Script, flags: list[str]) -> None:
    """Say what will be checked, or refuse it before anything runs."""
    if not (script.is_agent and all(hasattr(script.module, name) for name in NAMES)):
        raise BadInput(f"{script.path} is not a copy of an agent of version 0.2 or later, with {', '.join(NAMES)}")
    try:
        args = script.module.checked(watch.make_args(script.module, flags, TINY))
    except ValueError as error:
        raise BadInput(error) from error
    print(f"{script.path.name} on {args.env_id}, in runs of {STEPS} steps on the CPU; a stop is after step {STOP}")
    given = [word.partition("=")[0] for word in flags if word.startswith("--")]
    if ignored := [flag for flag in given if flag[2:].replace("-", "_") in TINY]:
        print(f"note: the check has its own {', '.join(ignored)}")


def holds(claim: Claim, runs: Runs) -> bool:
    runs.notes.clear()
    try:
        faults = claim.test(runs)[:3]  # the rest follow from these
        advice = [f"Usual cause: {claim.usual_cause}"] if faults else []
    except Crashed as crash:
        faults = [f"the run failed: {crash}"]
        advice = [f"Usual cause: {claim.usual_cause}"] if claim is not CLAIMS[0] else []
    print(f"{'FAILED' if faults else 'ok':9}{claim.text}", flush=True)
    for line in [*faults, *dict.fromkeys(runs.notes), *advice]:
        print(textwrap.fill(line, 120, initial_indent=9 * " ", subsequent_indent=9 * " ", break_on_hyphens=False))
    return not faults

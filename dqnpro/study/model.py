"""A study is a list of methods and the code that they run. These types are what study.json holds."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from dqnpro.runs.versions import version
from dqnpro.scripts.script import Script
from dqnpro.study.values import escaped, flag_of, flag_words, spelling

Values = dict[str, int | float]  # a trial's value for each searched axis


@dataclass(frozen=True)
class Code:
    """A script as it was when it was launched."""

    name: str
    path: str
    digest: str = ""  # of its bytes, which names the stored copy
    version: str = ""  # which ignores comments; see dqnpro.runs.versions
    is_agent: bool = False
    device: Literal["flag", "torch", "other"] = "other"  # it has --device, or only imports torch, or neither

    def copy_in(self, out: Path) -> Path:
        return out / "code" / self.digest / Path(self.path).name


def code_of(script: Script) -> Code:
    digest = hashlib.sha256(script.source).hexdigest()[:12]
    code = Code(script.name, str(script.path), digest, version(script.source), script.is_agent)
    if script.is_agent and "device" in script.flags:
        return replace(code, device="flag")
    return replace(code, device="torch") if script.uses_torch else code


@dataclass(frozen=True)
class Search:
    """How a method is tuned. Every trial runs on these games and seeds."""

    ranges: dict[str, tuple[float, float]]  # by axis
    trials: list[Values]
    games: list[str]
    seeds: list[int]


@dataclass(frozen=True)
class MethodSpec:
    """A script with one value, or one range, on each axis. Its runs differ only in game and seed."""

    script: str  # its short name
    values: dict[str, str]  # by axis, as they stand in its name
    flags: dict[str, list[str]]  # the words for each flag that the study sets
    extra: list[str]  # the words that followed --
    names_runs: bool  # its runs are tracked, and get their folder's name as --exp-name
    cwd: str  # the working folder of the launch
    seeds: dict[str, list[int]]  # by game
    steps: dict[str, int | None] = field(default_factory=dict)  # by game, if the script can say
    search: Search | None = None
    parent: str = ""  # "trials" or "tuned" for the methods that a search gives rise to

    @property
    def name(self) -> str:
        return "__".join([self.script, *(f"{axis}={escaped(value)}" for axis, value in self.values.items())])

    def settled(self, trial: Values) -> "MethodSpec":
        """The method with these values in place of its ranges, on its test games and seeds."""
        values = {axis: spelling(str(value)) for axis, value in trial.items()}
        flags = {flag_of(axis): flag_words(flag_of(axis), value) for axis, value in values.items()}
        steps = {game: int(trial["total-timesteps"]) for game in self.steps} if "total-timesteps" in trial else {}
        method = replace(self, values=self.values | values, flags=self.flags | flags, steps=self.steps | steps)
        return replace(method, search=None, parent="tuned")

    def trials(self) -> list["MethodSpec"]:
        """One method for each trial, on the tuning games and seeds."""
        if not self.search:
            return []
        seeds = dict.fromkeys(self.search.games, self.search.seeds)
        return [replace(self.settled(trial), seeds=seeds, parent="trials") for trial in self.search.trials]


@dataclass(frozen=True)
class Study:
    scripts: dict[str, Code]  # by short name
    methods: list[MethodSpec]  # a name occurs more than once if its games were launched separately
    dimensions: list[str] = field(default_factory=list)  # the searched flags, in the order of their Sobol coordinates
    workers: int = 1  # of the latest launch, from which `dqnpro status` works out the time left

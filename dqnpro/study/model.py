"""A study is a list of methods and the code that they run. These types are what study.json holds."""

from dataclasses import dataclass, field, replace
from typing import Any

from dqnpro.scripts.flags import flag_words
from dqnpro.scripts.kept import Code
from dqnpro.study.values import escaped, flag_of, identity, spelling

Values = dict[str, int | float]  # a trial's value for each searched axis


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
    label: dict[str, Any] | None = None  # for label.json; empty if its line in a study file has none

    @property
    def name(self) -> str:
        return "__".join([self.script, *(f"{axis}={escaped(value)}" for axis, value in self.values.items())])

    @property
    def games(self) -> list[str]:
        return [*self.seeds, *(self.search.games if self.search else [])]

    @property
    def search_key(self) -> tuple[object, frozenset[str]]:
        """Lines that tune one method on different games make a choice each."""
        return identity(self.name), frozenset(self.search.games if self.search else [])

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

"""From the options and a named sweep's table to methods, and from methods to runs with their folders and commands."""

import dataclasses
import functools
import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dqnpro.errors import BadInput
from dqnpro.games import SUITES
from dqnpro.scripts import Script, find_script
from dqnpro.sweep.flags import escaped, flag_of, flag_values, flag_words, meanings, split
from dqnpro.sweep.options import SET_FOR_EACH_RUN, Options
from dqnpro.sweep.output import say
from dqnpro.sweep.state import Job

NOT_AXES = ("algos", "games", "seeds", "preset", "trials", "tune-games", "tune-seeds")
MAX_RUNS = 100_000
GPU_PROBE = "import torch; torch.zeros(1, device='cuda').add(1).item()"


@functools.cache
def find_games(script: Script, text: str) -> list[str]:
    """The games of this list, as the script spells them. One that has no `find_game` plays Atari."""
    judge = script if hasattr(script.module, "find_game") else find_script("dqn")
    names = [game for name in split(text) for game in SUITES.get(name.lower(), [name])]
    try:
        return list(dict.fromkeys(map(judge.module.find_game, names)))
    except ValueError as error:
        raise BadInput(re.sub("^--env-id", "--games:", str(error))) from error


@functools.cache
def find_seeds(text: str) -> list[int]:
    if not all(map(str.isdecimal, split(text))):
        raise BadInput(f"--seeds and --tune-seeds must be whole numbers from 0, not '{text}'")
    return [int(seed) for seed in split(text)]


@functools.cache
def parsed(script: Script, *flags: str) -> Any:
    return script.module.parse_args(list(flags))


@functools.cache
def checked_args(script: Script, flags: tuple[str, ...], game: str) -> Any:
    """An agent's `Args` on this game, as it has checked them."""
    if "--preset" in flags:  # parsing is slow, so one parse serves all games
        return script.module.checked(dataclasses.replace(parsed(script, *flags), env_id=game))
    return script.module.checked(parsed(script, *flags, "--env-id", game))  # the game may choose the preset


@dataclass(frozen=True, eq=False)
class Method:
    """A script with one value on each axis. Its runs differ only in game and seed."""

    script: Script
    values: dict[str, str]  # by axis; a value may be a range, for a search to settle
    lists: dict[str, str]  # as typed, such as the games and the seeds
    unless_given: dict[str, str]
    parent: Path  # of its folder
    options: Options

    @property
    def name(self) -> str:
        return "__".join([self.script.name, *(f"{axis}={escaped(value)}" for axis, value in self.values.items())])

    @functools.cached_property
    def folder(self) -> Path:
        """The folder that this method already has, however its values were spelled then, or else a new one."""
        path = self.parent / self.name
        others = sorted(self.parent.iterdir()) if self.parent.is_dir() and not path.exists() else []
        return next((other for other in others if meanings(other.name) == meanings(path.name)), path)

    @property
    def games(self) -> list[str]:
        return find_games(self.script, self.lists["games"])

    @property
    def seeds(self) -> list[int]:
        return find_seeds(self.lists["seeds"])

    @functools.cached_property
    def flags(self) -> tuple[str, ...]:
        values = {flag_of(axis): value for axis, value in self.values.items()}
        given = flag_values(self.options.flags)
        values |= {flag: value for flag, value in self.unless_given.items() if flag not in values | given}
        words = ["--preset", self.lists["preset"]] if "preset" in self.lists else []
        for flag, value in values.items():
            words += flag_words(flag, value, self.script.flags.get(flag, ""))
        if self.options.track:
            words += ["--track", "--wandb-group", self.options.sweep or self.options.out.name]
        given |= flag_values(words)
        if "track" in given and "exp-name" not in given and "exp-name" in self.script.flags:
            # W&B names a run after its experiment, and an agent takes 150 bytes for that.
            name = "__".join(self.folder.relative_to(self.options.out).parts)
            words += ["--exp-name", name.encode(errors="replace")[:150].decode(errors="ignore")]
        return (*words, *self.options.flags)

    def on_gpu(self, command: list[str]) -> list[list[str]]:
        """A run that is given a GPU fails rather than train on the CPU, unless the user has chosen a device."""
        given = flag_values(self.flags)
        if "device" in given or given.get("cuda", "").lower() == "false":
            return [command]
        if self.script.is_agent and "device" in self.script.flags:
            return [[*command, "--device", "cuda"]]
        return [[sys.executable, "-c", GPU_PROBE], command] if self.script.uses_torch else [command]


@dataclass(eq=False)
class Run:
    method: Method
    game: str
    seed: int

    def __post_init__(self) -> None:
        self.path = self.method.folder / f"{escaped(self.game)}__{self.seed}"

    @property
    def args(self) -> Any:
        """An agent's settings, but for the seed and the folder."""
        return checked_args(self.method.script, self.method.flags, self.game)

    @property
    def typical_game(self) -> str:
        """A game on which the method has this run's settings. Asking about each game would slow --status."""
        return self.method.games[0] if "--preset" in self.method.flags else self.game

    @property
    def total(self) -> int | None:
        """The steps that the run is to have, if its script can say."""
        script, flags = self.method.script, self.method.flags
        return checked_args(script, flags, self.typical_game).total_timesteps if script.is_agent else None

    def job(self) -> Job:
        command = [sys.executable, str(self.method.script.path), *self.method.flags]
        command += ["--env-id", self.game, "--seed", str(self.seed), "--run-dir", str(self.path)]
        return Job(str(self.path), command, self.method.on_gpu(command), self.total)


def defaults(script: Script) -> dict[str, str]:
    """The lists of a sweep that names none. An agent that lacks the preset `pro` is left to its own."""
    presets = script.flags.get("preset")
    if script.is_agent and (presets is None or ("Literal" in presets and "'pro'" not in presets)):
        return {"games": parsed(script).env_id, "seeds": "0"}
    return {"preset": "pro", "games": "Breakout", "seeds": "0"}


def pairs(words: list[str]) -> dict[str, str]:
    """Words of the form NAME=value, of which a later one overrides an earlier."""
    return {name: value for name, _, value in (word.partition("=") for word in words)}


def methods_of(script: Script, words: list[str], unless_given: list[str], options: Options) -> Iterator[Method]:
    """A method for each combination of a row's axes. An option overrides a setting, unless that is --FLAG=value."""
    listed = pairs([word for word in words if not word.startswith("--")])
    fixed = pairs([word[2:] for word in words if word.startswith("--")])
    given = {name: text for name, text in options.given.items() if name in NOT_AXES or flag_of(name) in script.flags}
    lists = defaults(script) | listed | given | fixed
    axes = sorted(lists.keys() - NOT_AXES)
    for flag in flag_values(options.flags):
        if flag in SET_FOR_EACH_RUN or flag in map(flag_of, axes):
            raise BadInput(f"--{flag} is the sweep's to set, so it cannot follow --; see --help")
    for combination in itertools.product(*(split(lists[axis], script.flags.get(flag_of(axis), "")) for axis in axes)):
        values = dict(zip(axes, combination, strict=True))
        yield Method(script, values, lists, pairs(unless_given), options.out, options)


def each_method(options: Options) -> Iterator[Method]:
    """The methods of the table's rows that --algos keeps, and then of its scripts that have no row."""
    algos = options.given.get("algos", "" if options.table else "dqn,dqn_pro,dqn_fr")
    chosen = [find_script(algo) for algo in split(algos)]
    listed = []
    common: dict[str, list[str]] = {"every_run": [], "unless_given": []}
    for kind, *words in options.table:
        if kind != "runs":
            common[kind] += words
        elif (script := find_script(words[0])) in chosen or not chosen:
            listed.append(script)
            yield from methods_of(script, common["every_run"] + words[1:], common["unless_given"], options)
    for script in chosen:
        if script not in listed:
            yield from methods_of(script, common["every_run"], common["unless_given"], options)


def check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise BadInput(f"a sweep may have at most {MAX_RUNS:,} runs, and this one has more")


def list_methods(options: Options) -> list[Method]:
    methods = []
    scripts: dict[str, Script] = {}
    size = 0
    for method in each_method(options):
        methods.append(method)
        size += len(method.games) * len(method.seeds)
        check_size(size)
        if scripts.setdefault(method.script.name, method.script) is not method.script:
            raise BadInput(f"--algos: two scripts are called {method.script.name}; rename one")
    for axis in options.given:
        if axis not in NOT_AXES and not any(flag_of(axis) in script.flags for script in scripts.values()):
            if axis not in ("c", "kappa"):
                raise BadInput(f"none of these agents has --{axis}")
            say(f"note: none of these agents has --{axis}")
    return methods


def list_runs(methods: list[Method]) -> list[Run]:
    """Each run once: seed by seed and then game by game, so that a sweep that is cut short is balanced."""
    placed: dict[tuple[Path, str, int], tuple[tuple[int, int], Run]] = {}
    for method in methods:
        for (i, seed), (j, game) in itertools.product(enumerate(method.seeds), enumerate(method.games)):
            placed.setdefault((method.folder, game, seed), ((i, j), Run(method, game, seed)))
    return [run for _, run in sorted(placed.values(), key=lambda pair: pair[0])]

"""Turns a sweep's lines and the options of a command into a study. The scripts are asked for their flags and games."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dqnpro.errors import BadInput
from dqnpro.games import SUITES
from dqnpro.runs.search import SearchRecord
from dqnpro.scripts.flags import Flag, flag_words
from dqnpro.scripts.kept import Code
from dqnpro.scripts.script import Script, find_script
from dqnpro.study.jobs import jobs_of
from dqnpro.study.model import MethodSpec, Search, Study
from dqnpro.study.record import read_study
from dqnpro.study.search import stored_trials
from dqnpro.study.study_file import RunsLine, Setting, StudyFile, blaming
from dqnpro.study.trials import draw_trials
from dqnpro.study.values import (
    MAX_RUNS,
    SET_FOR_EACH_RUN,
    check_commas,
    config_name,
    flag_of,
    flag_values,
    read_range,
    split,
    typed,
    whole_numbers,
)
from dqnpro.terminal import say

FOR_A_SEARCH = ("trials", "tune-games", "tune-seeds")
NOT_AXES = ("games", "seeds", "preset", *FOR_A_SEARCH)
DEFAULT_ALGOS = ["dqn", "dqn_pro", "dqn_fr"]
SEARCH_DEFAULTS = {"trials": "16", "tune-seeds": "100,101"}


@dataclass
class Request:
    """What a command asks for, before any script is loaded."""

    table: StudyFile
    out: Path
    algos: list[str] = field(default_factory=list)
    given: dict[str, str] = field(default_factory=dict)  # the options' lists, by axis
    searched: list[str] = field(default_factory=list)  # the axes that --search named
    extra: list[str] = field(default_factory=list)  # the words after --
    track: bool = False

    @property
    def names_nothing(self) -> bool:
        return not (self.table.name or self.algos or self.given or self.extra)


def read_games(script: Script, setting: Setting) -> list[str]:
    """The games as the script spells them."""
    names = [game for name in split(setting.text) for game in SUITES.get(name.lower(), [name])]
    with blaming(setting.line):
        try:
            return list(dict.fromkeys(map(script.game, names)))
        except BadInput as error:
            raise BadInput(re.sub("^--env-id", "--games:", str(error))) from error


def read_numbers(name: str, setting: Setting) -> list[int]:
    with blaming(setting.line):
        return whole_numbers(name, setting.text)


def defaults(script: Script) -> dict[str, str]:
    """The settings of a sweep that names none. An agent that lacks the preset `pro` keeps its own, and its own game."""
    preset = script.flags.get("preset")
    if preset is None or (preset.choices and "pro" not in preset.choices):
        return SEARCH_DEFAULTS | {"games": script.game(), "seeds": "0"}
    return SEARCH_DEFAULTS | {"preset": "pro", "games": "Breakout", "seeds": "0"}


def for_script(script: Script, settings: dict[str, Setting]) -> dict[str, Setting]:
    """Without the shared settings whose flag the script lacks."""
    kept = {}
    for axis, setting in settings.items():
        if axis in NOT_AXES or flag_of(axis) in script.flags:
            kept[axis] = setting
        elif not setting.shared:
            raise BadInput(f"{setting.line}: {script.path.name} has no flag --{axis}")
    return kept


class Builder:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.scripts: dict[str, Script] = {}
        self.stored = SearchRecord.read(request.out)
        self.dimensions = self.stored.dimensions
        self.runs = 0

    def study(self) -> Study:
        rows = [(script, row, self.settings(script, row)) for script, row in self.rows()]
        searched = {axis for script, _, settings in rows for axis in ranges_in(script, settings)}
        self.check_all_used(rows, searched)
        self.dimensions = list(dict.fromkeys(self.dimensions + sorted(map(config_name, searched))))
        methods = [(method, row) for script, row, settings in rows for method in self.methods(script, row, settings)]
        check_distinct(methods)
        stored = read_study(self.request.out)  # the new copy of a script will serve its earlier methods too
        every_method = [method for method, _ in methods] + (stored.methods if stored else [])
        codes = {
            name: script.code(game for method in every_method if method.script == name for game in method.games)
            for name, script in self.scripts.items()
        }
        return Study(codes, [self.with_steps(x, codes[x.script], row) for x, row in methods], self.dimensions)

    def rows(self) -> Iterator[tuple[Script, RunsLine]]:
        """The table's rows that --algos keeps, and then a row for each of its scripts that has none."""
        table = self.request.table
        listed = []
        for row in table.rows:
            with blaming(row.line):
                listed.append((find_script(row.script, table.folder), row))
        as_written = {row.script: script for script, row in listed}
        as_written |= {script.name: script for script, _ in listed}
        algos = self.request.algos or ([] if table.name else DEFAULT_ALGOS)
        if not (algos or listed):
            raise BadInput(f"the sweep {table.name} has no `runs` line, so there is nothing to run")
        chosen = list(dict.fromkeys(as_written.get(algo) or find_script(algo) for algo in algos))
        unlisted = [(script, table.row(script.name, {})) for script in chosen if script not in as_written.values()]
        for script, row in listed + unlisted:
            if script in chosen or not chosen:
                if self.scripts.setdefault(script.name, script) is not script:
                    raise BadInput(f"two scripts are called {script.name}, and would share folders; rename one")
                yield script, row

    def settings(self, script: Script, row: RunsLine) -> dict[str, Setting]:
        """An option overrides a row's setting, unless that is fixed."""
        usual = {name: Setting(text) for name, text in defaults(script).items()}
        given = {name: Setting(text) for name, text in self.request.given.items()}
        written = for_script(script, row.settings)
        fixed = {axis: setting for axis, setting in written.items() if setting.fixed}
        settings = usual | written | for_script(script, given) | fixed
        for flag in flag_values(self.request.extra):
            if flag in SET_FOR_EACH_RUN or flag in map(flag_of, settings.keys() - NOT_AXES):
                raise BadInput(f"--{flag} is set by the sweep, so it cannot follow --; see --help")
        return settings

    def check_all_used(self, rows: list[tuple[Script, RunsLine, dict[str, Setting]]], searched: set[str]) -> None:
        """A setting that no script takes is probably a typing mistake."""
        request = self.request
        for axis in request.searched:
            if axis not in searched:
                raise BadInput(f"--search: none of these methods has a number --{axis} to search")
        for axis in request.given:
            if axis in FOR_A_SEARCH and not searched:
                raise BadInput(f"--{axis} is for a search; add --search FLAG=LOW:HIGH")
            if axis not in NOT_AXES and not any(flag_of(axis) in script.flags for script, _, _ in rows):
                if axis not in ("c", "kappa"):
                    raise BadInput(f"none of these agents has --{axis}")
                say(f"note: none of these agents has --{axis}")
        for row in request.table.rows:
            for axis in row.settings.keys() & FOR_A_SEARCH:
                lines = request.table.rows if row.settings[axis].shared else [row]
                texts = [x.text for line in lines for name, x in line.settings.items() if name not in NOT_AXES]
                if not (request.searched or any(":" in text for text in texts)):
                    raise BadInput(f"{row.settings[axis].line}: {axis} is for a search; add a range, FLAG=LOW:HIGH")
        scripts = [*self.scripts.values(), *(find_script(x.script, request.table.folder) for x in request.table.rows)]
        for axis, setting in (request.table.every_run | request.table.unless_given).items():
            if not any(for_script(script, {axis: setting}) for script in scripts):
                raise BadInput(f"{setting.line}: none of these agents has --{axis}")

    def methods(self, script: Script, row: RunsLine, settings: dict[str, Setting]) -> Iterator[MethodSpec]:
        """One method for each combination of the row's axes."""
        games, seeds = read_games(script, settings["games"]), read_numbers("seeds", settings["seeds"])
        lists = {axis: values_of(script, axis, settings[axis]) for axis in sorted(settings.keys() - NOT_AXES)}
        ranges, label = ranges_in(script, settings), label_of(script, row, lists)
        for combination in itertools.product(*lists.values()):
            values = dict(zip(lists, combination, strict=True))
            flags = self.flags(script, row, settings, values)
            given = flags.keys() | flag_values(self.request.extra)
            names_runs = "track" in given and "exp-name" not in given and "exp-name" in script.flags
            by_game = dict.fromkeys(games, seeds)
            method = MethodSpec(script.name, values, flags, self.request.extra, names_runs, os.getcwd(), by_game)
            self.count(len(games) * len(seeds))
            own = {axis: bounds for axis, bounds in ranges.items() if ":" in values[axis]}
            yield replace(method, search=self.search(method, own, settings, row) if own else None, label=label)

    def flags(
        self, script: Script, row: RunsLine, settings: dict[str, Setting], values: dict[str, str]
    ) -> dict[str, list[str]]:
        texts = {"preset": settings["preset"].text} if "preset" in settings else {}
        texts |= {flag_of(axis): value for axis, value in values.items()}
        for axis, setting in for_script(script, row.unless_given).items():
            if axis in NOT_AXES and axis != "preset":
                raise BadInput(f"{setting.line}: {axis} is not a flag of the agent; set it with every_run")
            with blaming(setting.line):
                check_commas(axis, setting.text, script.flags.get(flag_of(axis), Flag()), is_one_value=True)
            if flag_of(axis) not in flag_values(self.request.extra):
                texts.setdefault(flag_of(axis), setting.text)
        flags = {x: flag_words(x, typed(text, script.flags.get(x, Flag()).several)) for x, text in texts.items()}
        if self.request.track:
            flags["track"] = ["--track", "--wandb-group", self.request.table.name or self.request.out.name]
        return flags

    def search(
        self, method: MethodSpec, ranges: dict[str, tuple[float, float]], settings: dict[str, Setting], row: RunsLine
    ) -> Search:
        """The trials that the folder already has stay as they are, and further ones are drawn."""
        script = self.scripts[method.script]
        games = read_games(script, settings.get("tune-games", settings["games"]))
        seeds = read_numbers("tune-seeds", settings["tune-seeds"])
        count, *more = read_numbers("trials", settings["trials"])
        with blaming(settings["trials"].line):
            if more or count < 1:
                raise BadInput(f"--trials must be one whole number from 1, not '{settings['trials'].text}'")
        self.count(count * len(games) * len(seeds))
        with blaming(row.line):
            for game, seed in itertools.product(games, seeds):
                if seed in method.seeds.get(game, []):
                    raise BadInput(f"{game} with seed {seed} would both tune and test; change --tune-seeds or --seeds")
            kept = stored_trials(self.stored, method.name)[:count]
            whole = {axis for axis in ranges if script.flags[flag_of(axis)].number is int}
            return Search(ranges, kept + draw_trials(ranges, whole, self.dimensions, len(kept), count), games, seeds)

    def count(self, runs: int) -> None:
        self.runs += runs
        if self.runs > MAX_RUNS:
            raise BadInput(f"a sweep may have at most {MAX_RUNS:,} runs, and this one has more")

    def with_steps(self, method: MethodSpec, code: Code, row: RunsLine) -> MethodSpec:
        """Asks an agent for the length of its runs, which also checks the method's flags."""
        seeds = {game: method.seeds.get(game, [0])[:1] for game in method.games}
        example = replace(method.trials()[0] if method.search else method, seeds=seeds)
        steps, settings = {}, None
        for job in jobs_of(example, code, self.request.out):
            if settings is None or "preset" not in method.flags:  # with a preset, the game changes no setting
                try:
                    settings = job.ask(self.scripts[method.script].settings)
                except BadInput as error:
                    with blaming(line_to_blame(str(error), row, self.request)):
                        raise
            if method.search and settings.get("eval_episodes") == 0:
                raise BadInput("a search chooses by the final evaluation, so --eval-episodes cannot be 0")
            steps[job.game] = settings["total_timesteps"]
        return replace(method, steps=steps)


def check_distinct(methods: list[tuple[MethodSpec, RunsLine]]) -> None:
    """Two lines may give one method more games or seeds. With other settings, their runs would share folders."""
    first: dict[tuple[str, str], MethodSpec] = {}
    for method, row in methods:
        for game in method.seeds:
            other = first.setdefault((method.name, game), method)
            if (other.flags, other.search) != (method.flags, method.search):
                clash = f"an earlier line also runs {method.name} on {game}, with other settings"
                raise BadInput(f"{row.line}: {clash}; set what differs as FLAG=value, or use two sweeps")


def values_of(script: Script, axis: str, setting: Setting) -> list[str]:
    flag = script.flags[flag_of(axis)]
    with blaming(setting.line):
        check_commas(axis, setting.text, flag, is_one_value=setting.fixed)
    return split(setting.text, flag.several)


def label_of(script: Script, row: RunsLine, lists: dict[str, list[str]]) -> dict[str, Any] | None:
    """The flags that follow a label are those that its line varies, even if an option has narrowed them."""
    if not row.label:
        return None if row.label is None else {}
    written = {axis: values_of(script, axis, row.settings[axis]) for axis in lists.keys() & row.settings.keys()}
    varied = [axis for axis, values in lists.items() if len({*values, *written.get(axis, [None])}) > 1]
    return {"label": row.label, "flags": list(map(config_name, varied))}


def ranges_in(script: Script, settings: dict[str, Setting]) -> dict[str, tuple[float, float]]:
    """A value with a colon is a range, if its flag takes one number."""
    ranges = {}
    for axis in sorted(settings.keys() - NOT_AXES):
        if script.flags[flag_of(axis)].number:
            texts = [value for value in values_of(script, axis, settings[axis]) if ":" in value]
            with blaming(settings[axis].line):
                if len(texts) > 1:
                    raise BadInput(f"{axis} can have only one range, not {' and '.join(texts)}")
                if texts:
                    ranges[axis] = read_range(texts[0])
    return ranges


def line_to_blame(message: str, row: RunsLine, request: Request) -> str:
    """The line that sets the flag which an agent's refusal begins with, or else the method's own line."""
    settings = row.unless_given | row.settings | dict.fromkeys(request.given, Setting(""))
    lines = {f"--{flag_of(axis)}": setting.line for axis, setting in settings.items()}
    lines |= {f"--{flag}": "" for flag in flag_values(request.extra)}
    return lines.get(message.partition(" ")[0], row.line)

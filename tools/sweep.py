"""The planning half of benchmark.sh: expands a sweep's grid, has the scripts check it, and reads the runs' states.

benchmark.sh is the command to use. It calls `plan` before it starts anything, and `status` when its runs have ended.
"""

import argparse
import ast
import contextlib
import dataclasses
import fcntl
import functools
import gc
import io
import itertools
import json
import os
import re
import shlex
import signal
import sys
import types
import typing
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]

SUITES = {
    "atari57": """
        Alien Amidar Assault Asterix Asteroids Atlantis BankHeist BattleZone BeamRider Berzerk Bowling Boxing Breakout
        Centipede ChopperCommand CrazyClimber Defender DemonAttack DoubleDunk Enduro FishingDerby Freeway Frostbite
        Gopher Gravitar Hero IceHockey Jamesbond Kangaroo Krull KungFuMaster MontezumaRevenge MsPacman NameThisGame
        Phoenix Pitfall Pong PrivateEye Qbert Riverraid RoadRunner Robotank Seaquest Skiing Solaris SpaceInvaders
        StarGunner Surround Tennis TimePilot Tutankham UpNDown Venture VideoPinball WizardOfWor YarsRevenge Zaxxon
    """.split(),
    "atari5": ["BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert"],  # Aitchison et al. (2023)
}


class BadInput(ValueError):
    """Something that the user can put right; the message says how."""


# ======================================================================================================================
# Scripts: what each one says of its own flags, presets and games.
# ======================================================================================================================


class Script:
    """An agent is one of our scripts or a copy, and is asked. Any other script is taken on trust."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name.removesuffix(".py").removesuffix("_atari")
        self.module = types.ModuleType(f"swept_{path.stem}")
        try:
            tree = ast.parse(path.read_bytes(), path)
            functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
            self.is_agent = {"checked", "parse_args"} <= functions
            if self.is_agent or ("find_game" in functions and has_main_guard(tree)):  # importing others may train
                self.execute(tree)
        except Exception as error:
            raise BadInput(f"--algos: cannot load {path} ({type(error).__name__}: {error})") from error
        names = [x.name for x in dataclasses.fields(self.module.Args)] if self.is_agent else annotated_names(tree)
        self.flags = {name.replace("_", "-") for name in names}
        self.uses_torch = "torch" in imported_packages(tree)
        self.parse = functools.cache(lambda *flags: self.module.parse_args(list(flags)))
        self.find_game = functools.cache(lambda game: self.judge_of_games().module.find_game(game))

    def execute(self, tree: ast.Module) -> None:
        """Import the script as Python would run it: with its own folder first on the path."""
        self.module.__file__ = str(self.path)
        sys.modules[self.module.__name__] = self.module
        sys.path.insert(0, str(self.path.parent))
        exec(compile(tree, self.path, "exec"), vars(self.module))

    def judge_of_games(self) -> "Script":
        return self if hasattr(self.module, "find_game") else find_script("dqn")

    def defaults(self) -> dict[str, str]:
        """The preset and the games of a sweep that names none. A script that lacks `pro` is left to its own."""
        if self.is_agent:
            presets = typing.get_args(typing.get_type_hints(self.module.Args).get("preset"))
            if "preset" not in self.flags or (presets and "pro" not in presets):
                return {"games": self.parse().env_id}
        return {"preset": "pro", "games": "Breakout"}


def has_main_guard(tree: ast.Module) -> bool:
    return any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in tree.body)


def annotated_names(tree: ast.Module) -> list[str]:
    """Flags are declared as `name: type`, as in a dataclass."""
    return [ast.unparse(node.target) for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)]


def imported_packages(tree: ast.Module) -> set[str]:
    names = [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in tree.body if isinstance(node, ast.ImportFrom)]
    return {name.split(".")[0] for name in names}


load_script = functools.cache(Script)


def find_script(algo: str) -> Script:
    ours = {path.stem.removesuffix("_atari"): path for path in [*ROOT.glob("*_atari.py"), *ROOT.glob("*_gym.py")]}
    path = ours.get(algo, Path(algo))
    if not path.is_file():
        raise BadInput(f"--algos: '{algo}' is neither an agent ({', '.join(sorted(ours))}) nor a file")
    return load_script(path.resolve())


# ======================================================================================================================
# The grid: from the options and the sweep's table to methods, and from methods to runs.
# ======================================================================================================================

NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
NOT_AXES = ("algos", "games", "seeds", "preset")
SET_FOR_EACH_RUN = ("env-id", "seed", "run-dir", "eval-model")
GPU_PROBE = "import torch; torch.zeros(1, device='cuda').add(1).item()"


class Row(NamedTuple):
    """A `runs` line of a sweep's table."""

    script: Script
    axes: dict[str, str]  # lists, which an option can override
    fixed: dict[str, str]
    unless_given: dict[str, str]


@dataclass(frozen=True)
class Method:
    """A script with its flags. Its runs differ only in game and seed."""

    folder: Path
    script: Script
    flags: tuple[str, ...]
    args_by_game: dict[str, Any] = field(default_factory=dict, init=False, compare=False)

    def args(self, game: str) -> Any:
        """An agent's settings on this game, as it has checked them."""
        if game not in self.args_by_game:
            if "--preset" in self.flags:  # parsing is slow, so one parse serves all games
                args = dataclasses.replace(self.script.parse(*self.flags), env_id=game)
            else:  # the game may choose the preset
                args = self.script.parse(*self.flags, "--env-id", game)
            self.args_by_game[game] = self.script.module.checked(args)
        return self.args_by_game[game]

    def total(self, game: str) -> int | None:
        """The steps that a run is to have, if the script can say."""
        return self.args(game).total_timesteps if self.script.is_agent else None

    def settings(self, game: str) -> dict[str, Any]:
        """What decides the result of a run."""
        if self.script.is_agent:
            flags, free = self.script.module.flags_as_json(self.args(game)), self.script.module.FREE_FLAGS
        else:
            flags, free = flag_values(self.flags), {"track", "wandb-group", "exp-name"}
        return {name.replace("_", "-"): value for name, value in flags.items() if name not in free}


@dataclass
class Run:
    method: Method
    game: str
    seed: int
    folder: Path

    def command(self, python: str) -> str:
        words = [python, str(self.method.script.path), *self.method.flags]
        return shlex.join([*words, "--env-id", self.game, "--seed", str(self.seed), "--run-dir", str(self.folder)])

    def gpu_command(self, python: str) -> str:
        """The command for a run that is given a GPU. It fails rather than train on the CPU, unless told to."""
        script, given = self.method.script, flag_values(self.method.flags)
        if "device" in given or given.get("cuda", "").lower() == "false":
            return self.command(python)
        if script.is_agent and "device" in script.flags:
            return f"{self.command(python)} --device cuda"
        if script.uses_torch:
            return f"{shlex.join([python, '-c', GPU_PROBE])} && {self.command(python)}"
        return self.command(python)


def spelling(value: str) -> str:
    """One spelling for a number, so that its runs have one folder."""
    return f"{float(value):.15g}" if NUMBER.fullmatch(value) else value


def meaning(value: str) -> str:
    return value.lower() if value.lower() in ("true", "false") else spelling(value)


def split(text: str) -> list[str]:
    """A list's values, once each. Commas part them, and so do spaces between numbers."""
    values: dict[str, str] = {}
    for item in text.split(","):
        for value in item.split() if all(map(NUMBER.fullmatch, item.split())) else [item.strip()]:
            values.setdefault(meaning(value), spelling(value))
    return list(values.values())


def escaped(value: str) -> str:
    return value.replace("%", "%25").replace("/", "%2F")


def run_name(game: object, seed: object) -> str:
    return f"{escaped(str(game))}__{seed}"


def flag_of(axis: str) -> str:
    return "target-network-frequency" if axis == "period" else axis


def flag_words(axis: str, value: str) -> list[str]:
    flag = flag_of(axis)
    return {"true": [f"--{flag}"], "false": [f"--no-{flag}"]}.get(value.lower(), [f"--{flag}", value])


def flag_values(words: Sequence[str]) -> dict[str, str]:
    """The flags among these words, each with the text that follows it."""
    values, name = {"": ""}, ""
    for word in words:
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            name = name.replace("_", "-")
            if name.startswith("no-"):
                name, value = name.removeprefix("no-"), "false"
            values[name] = value
        else:
            values[name] = f"{values[name]} {word}".strip()
    return {name: value for name, value in values.items() if name}


def read_given(pairs: list[str]) -> dict[str, str]:
    """The options that say what to run, from NAME=LIST pairs. Lists of one name add up."""
    given: dict[str, str] = {}
    for pair in pairs:
        name, _, values = pair.partition("=")
        name = name.replace("_", "-").replace("target-network-frequency", "period")
        given[name] = f"{given[name]},{values}" if name in given and name != "preset" else values
    return given


def read_table(table: str, algos: list[str]) -> list[Row]:
    """The rows that --algos keeps, and one for each of its scripts that has none. Tabs part a line's words."""
    chosen = [find_script(algo) for algo in algos or ([] if table else ["dqn", "dqn_pro", "dqn_fr"])]
    rows, common, unless_given = [], dict[str, str](), dict[str, str]()
    for kind, *words in (line.split("\t") for line in table.splitlines()):
        if kind != "runs":
            (common if kind == "every_run" else unless_given).update(dict(word.split("=", 1) for word in words))
            continue
        algo, *settings = words
        axes = dict(word.split("=", 1) for word in settings if not word.startswith("--"))
        fixed = dict(word[2:].split("=", 1) for word in settings if word.startswith("--"))
        if not chosen or find_script(algo) in chosen:
            rows.append(Row(find_script(algo), common | axes, fixed, unless_given))
    listed = [row.script for row in rows]
    return rows + [Row(script, common, {}, unless_given) for script in chosen if script not in listed]


def check_rows(rows: list[Row], given: dict[str, str]) -> None:
    named: dict[str, Script] = {}
    for row in rows:
        if named.setdefault(row.script.name, row.script) is not row.script:
            raise BadInput(f"--algos: two scripts are called {row.script.name}; rename one")
    for axis in given:
        if axis not in NOT_AXES and not any(flag_of(axis) in row.script.flags for row in rows):
            if axis not in ("c", "kappa"):
                raise BadInput(f"--grid: none of these agents has --{axis}")
            print(f"note: none of these agents has --{axis}", file=sys.stderr)


def method_folder(out: Path, name: str) -> Path:
    """The folder that this method already has, however its values were spelled then, or else a new one."""

    def parts(name: str) -> list[str]:
        return [meaning(part) for part in re.split("__|=", name)]

    if (out / name).exists() or not out.is_dir():
        return out / name
    return next((folder for folder in sorted(out.iterdir()) if parts(folder.name) == parts(name)), out / name)


def tracking_flags(name: str, script: Script, flags: list[str], group: str | None) -> list[str]:
    """Under --track, the experiment is named after the method, since W&B names a run after its experiment."""
    words = ["--track", "--wandb-group", group] if group is not None else []
    given = flag_values(words + flags)
    if "track" in given and "exp-name" not in given and "exp-name" in script.flags:
        words += ["--exp-name", name.encode(errors="replace")[:150].decode(errors="ignore")]  # an agent's limit
    return words


def methods_of(row: Row, lists: dict[str, str], options: argparse.Namespace) -> Iterator[Method]:
    """A method for each combination of the row's axes."""
    axes = sorted(axis for axis in lists if axis not in NOT_AXES)
    for flag in flag_values(options.flags):
        if flag in SET_FOR_EACH_RUN or flag in map(flag_of, axes):
            raise BadInput(f"--{flag} is the sweep's to set, so it cannot follow --; see --help")
    for values in itertools.product(*(split(lists[axis]) for axis in axes)):
        name, flags = row.script.name, ["--preset", lists["preset"]] if "preset" in lists else []
        for axis, value in zip(axes, values, strict=True):
            name += f"__{axis}={escaped(value)}"
            flags += flag_words(axis, value)
        for flag, value in row.unless_given.items():
            if flag not in flag_values(flags + options.flags):
                flags += flag_words(flag, value)
        flags += tracking_flags(name, row.script, flags + options.flags, options.wandb_group)
        yield Method(method_folder(options.out, name), row.script, (*flags, *options.flags))


def list_runs(options: argparse.Namespace) -> list[Run]:
    """Seed by seed and then game by game, so that a sweep that is cut short is balanced."""
    given = read_given(options.given)
    if not all(re.fullmatch("[0-9]+", seed) for seed in split(given.get("seeds", ""))):
        raise BadInput(f"--seeds must be whole numbers from 0, not '{given['seeds']}'")
    rows = read_table(options.table, split(given.get("algos", "")))
    check_rows(rows, given)

    runs: dict[tuple[str, str, int], tuple[tuple[int, int], Run]] = {}
    for row in rows:
        overrides = {axis: x for axis, x in given.items() if axis in NOT_AXES or flag_of(axis) in row.script.flags}
        lists = {"seeds": "0"} | row.script.defaults() | row.axes | overrides | row.fixed
        games = [row.script.find_game(game) for x in split(lists["games"]) for game in SUITES.get(x.lower(), [x])]
        seeds = [int(seed) for seed in split(lists["seeds"])]
        for method in methods_of(row, lists, options):
            for (i, seed), (j, game) in itertools.product(enumerate(seeds), enumerate(games)):
                run = Run(method, game, seed, method.folder / run_name(game, seed))
                runs.setdefault((method.folder.name, game, seed), ((i, j), run))
    return [run for _, run in sorted(runs.values(), key=lambda placed: placed[0])]


# ======================================================================================================================
# States: what the folders, their locks and the launches' lists say of each run.
# ======================================================================================================================

STATES = ("finished", "diverged", "running", "queued", "stopped", "failed", "new")
TO_LAUNCH = ("stopped", "failed", "new")
ID_AND_PLACE = re.compile(rb'"run_(?:id|dir)": "[^"\\]*(?:\\.[^"\\]*)*"')


class Folder(NamedTuple):
    """A run's folder, as it was when read."""

    path: Path
    config_text: bytes
    config: dict[str, Any]  # without the run's id and place; its seed is None if it is the one in the folder's name
    files: frozenset[str]

    def is_short_of(self, total: int | None) -> bool:
        """Whether the stored run is to be made longer."""
        stored = self.config.get("total_timesteps")
        return total is not None and isinstance(stored, int) and stored < total

    def state(self, total: int | None, queued: dict[str, str]) -> str:
        if "model.pt" in self.files and not self.is_short_of(total):
            return "finished"
        if "diverged" in self.files:
            return "diverged"
        if any(is_locked(self.path / name) for name in ("log", ".lock") if name in self.files):
            return "running"
        if "failed" in self.files:
            return "failed"
        if str(self.path) in queued:
            return "queued"
        return "stopped" if self.files & {"log", "config.json"} else "new"

    def progress(self) -> str:
        """How far the log has got. Only its end is read, and a line that is half written does not count."""
        steps = []
        with contextlib.suppress(FileNotFoundError), (self.path / "metrics.jsonl").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 65536))
            steps = re.findall(rb'"global_step": ?(\d+)[,}]', file.read())
        step, total = int(steps[-1]) if steps else 0, self.config.get("total_timesteps")
        return f"step {step:,} of {total:,} ({100 * step // total}%)" if total else f"step {step:,}"


def read_folder(path: Path) -> Folder:
    # The config comes first: a run that is being made longer moves its model away, and then changes its total.
    text, files = b"", []
    with contextlib.suppress(OSError), open(f"{path}/config.json", "rb", buffering=0) as file:
        text = file.read()
    with contextlib.suppress(FileNotFoundError):
        files = os.listdir(path)
    # Without what is each run's own, all seeds have one text, which is parsed and judged once.
    seed = os.fsencode(path.name.rpartition("__")[2])
    text = ID_AND_PLACE.sub(b'"run_id": ""', text).replace(b'"seed": %b,' % seed, b'"seed": null,', 1)
    return Folder(path, *parse_config(text), frozenset(files))


@functools.cache
def parse_config(text: bytes) -> tuple[bytes, dict[str, Any]]:
    try:
        return text, dict(json.loads(text))
    except (ValueError, TypeError):  # the agent will say what is wrong with it
        return text, {}


def is_locked(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError as error:
            raise BadInput(f"--out must be on a file system that supports flock ({path}: {error.strerror})") from error
    return False


def read_queued(out: Path, tasks: set[str]) -> dict[str, str]:
    """The command of each run in a launch that is alive, by folder. `tasks` are Slurm's, each as JOB_INDEX.

    A launch keeps its list in OUT/launches: locked while a local launch lives, or beside a file that has the id of its
    Slurm job and the number of runs to a task.
    """
    queued = {}
    jobs = {task.partition("_")[0] for task in tasks}
    for path in sorted(out.glob("launches/*.runs")):
        lines = []
        if submitted := read_lines(Path(f"{path}.job")):
            job, size = submitted[0].split()
            if job in jobs:
                lines = [line for i, line in enumerate(read_lines(path)) if f"{job}_{i // int(size)}" in tasks]
        elif is_locked(path):
            lines = read_lines(path)
        for folder, command, *_ in (line.split("\t") for line in lines):
            queued[folder] = command
    return queued


def read_lines(path: Path) -> list[str]:
    try:
        return [os.fsdecode(line) for line in path.read_bytes().splitlines()]
    except FileNotFoundError:  # a launch removes its list when it ends
        return []


class Seen(NamedTuple):
    folder: Folder
    total: int | None
    state: str

    def outgrows_its_model(self) -> bool:
        return "model.pt" in self.folder.files and self.folder.is_short_of(self.total)


def look_at(path: Path, total: int | None, queued: dict[str, str]) -> Seen:
    folder = read_folder(path)
    return Seen(folder, total, folder.state(total, queued))


def tally(survey: list[Seen]) -> str:
    count = Counter(seen.state for seen in survey)
    return ", ".join([f"{len(survey)} runs", *(f"{count[state]} {state}" for state in STATES)])


def report(survey: list[Seen]) -> list[str]:
    """The count of each state, the runs that need a look, and how far the running ones have got."""
    lines = [tally(survey)]
    lines += [f"{seen.state}: {seen.folder.path}/log" for seen in survey if seen.state in ("failed", "diverged")]
    lines += [f"running: {seen.folder.path}, {seen.folder.progress()}" for seen in survey if seen.state == "running"]
    if shorter := sum(seen.outgrows_its_model() for seen in survey):
        lines.append(f"note: {shorter} finished at fewer steps than are asked for, and count as unfinished")
    return lines


# ======================================================================================================================
# Checks: whatever would make a run refuse to start is found before any run starts.
# ======================================================================================================================

DECISIVE_FILES = {"config.json", "metrics.jsonl", "script.py", "checkpoint.pt", "model.pt", "diverged", "earlier"}


def other_runs(runs: list[Run]) -> Iterator[tuple[Run, Folder]]:
    """The runs of other games and seeds in these methods' folders. A copy of a run under another name is not one."""
    planned = {(run.method.folder, run.folder.name) for run in runs}
    for method in dict.fromkeys(run.method for run in runs):
        for name in sorted(os.listdir(method.folder)) if method.folder.is_dir() else []:
            if (method.folder, name) not in planned and (method.folder / name).is_dir():
                folder = read_folder(method.folder / name)
                game, seed = folder.config.get("env_id", ""), name.rpartition("__")[2]
                if seed.isdecimal() and name == run_name(game, seed) and folder.config.get("seed") is None:
                    yield Run(method, game, int(seed), folder.path), folder


def kind_of(run: Run, folder: Folder) -> object:
    """Stored runs of one kind get one verdict from their agent. As a rule, they differ only in their seed."""
    if folder.is_short_of(run.method.total(run.game)) and "model.pt" not in folder.files:
        return run.folder  # whether it can be made longer depends on how far it has got
    return run.method, run.game, folder.files & DECISIVE_FILES, folder.config_text


def check_stored(stored: Iterable[tuple[Run, Folder]]) -> None:
    """Have the agents judge what the folders hold. Asking about every run would take most of --status's time."""
    judged = set()
    for run, folder in stored:
        if run.method.script.is_agent and folder.files and (kind := kind_of(run, folder)) not in judged:
            judged.add(kind)
            args = dataclasses.replace(run.method.args(run.game), seed=run.seed, run_dir=run.folder)
            run.method.script.module.checked(args)


def check_queued(runs: list[Run], queued: dict[str, str]) -> None:
    """Refuse other settings than those of a launch that is under way, whose runs may have no config yet."""
    judged = set()
    for run in runs:
        command = queued[str(run.folder)]
        if (kind := (run.method, run.game, command.partition(" --env-id ")[0])) in judged:
            continue
        judged.add(kind)
        flags = tuple(shlex.split(command)[2:-6])  # between the script and the three flags of each run
        theirs = dataclasses.replace(run.method, flags=flags).settings(run.game)
        ours = run.method.settings(run.game)
        if names := [name for name in theirs | ours if theirs.get(name) != ours.get(name)]:
            other = ", ".join(f"--{name} {theirs.get(name)} (not {ours.get(name)})" for name in names)
            raise BadInput(f"{run.folder} is queued or running with {other}; use its settings, or stop it first")


def check_memory(runs: list[Run], workers: int) -> None:
    """Refuse to start more runs on this machine than fit in its memory."""
    for method, game in dict.fromkeys((run.method, run.game) for run in runs if run.method.script.is_agent):
        module, args = method.script.module, method.args(game)
        if hasattr(module, "memory_needed"):
            needed, limit = module.memory_needed(args), module.memory_limit()
        else:  # a copy of the first release
            needed = min(args.buffer_size, args.total_timesteps) * 7_700 + 600_000_000
            limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > limit:
            sizes = f"needs {needed / 1e9:.1f} GB of memory, and {limit / 1e9:.1f} GB may be used here"
            raise BadInput(f"a run of {method.folder.name} {sizes}; lower --buffer-size or --batch-size")
        if min(workers, len(runs)) > (fit := limit // needed):
            raise BadInput(f"--workers must be at most {fit} for these replays to fit in {limit / 1e9:.0f} GB")


def endless_memory() -> contextlib.AbstractContextManager[object]:
    """Copies of the first release judge this machine's memory in `checked`, even if they are to train on another."""
    sysconf = os.sysconf
    return mock.patch("os.sysconf", lambda name: 2**50 if name == "SC_PHYS_PAGES" else sysconf(name))


def checked_sweep(options: argparse.Namespace, tasks: set[str]) -> list[tuple[Run, Seen]]:
    runs = list_runs(options)
    queued = read_queued(options.out, tasks)
    sweep = [(run, look_at(run.folder, run.method.total(run.game), queued)) for run in runs]

    check_stored(itertools.chain(((run, seen.folder) for run, seen in sweep), other_runs(runs)))
    under_way = [run for run, seen in sweep if seen.state in ("queued", "running") and str(run.folder) in queued]
    check_queued(under_way, queued)
    if options.mode == "local":
        check_memory([run for run, seen in sweep if seen.state in TO_LAUNCH], options.workers)
    return sweep


# ======================================================================================================================
# The command line, which is benchmark.sh's to write. Slurm's queue arrives on standard input.
# ======================================================================================================================


def write(stream: typing.TextIO, lines: list[str]) -> None:
    """Paths go out as the bytes that they are, and a reader that has gone is no error."""
    with contextlib.suppress(BrokenPipeError), open(stream.fileno(), "wb", closefd=False) as file:
        file.write(os.fsencode("".join(f"{line}\n" for line in lines)))


@contextlib.contextmanager
def scripts_overheard() -> Iterator[None]:
    """Pass on what the scripts print as messages, since standard output is the list of runs."""
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            yield
    finally:
        write(sys.stderr, said.getvalue().splitlines())


def list_line(run: Run, seen: Seen, python: str) -> str:
    """A line of a launch's list, which benchmark.sh's run_one reads."""
    threads = seen.folder.config.get("threads") if "checkpoint.pt" in seen.folder.files else None
    threads = threads if isinstance(threads, int) else 0  # the shell does arithmetic on it
    longer = int(seen.outgrows_its_model())
    return "\t".join([str(run.folder), run.command(python), run.gpu_command(python), str(threads), str(longer)])


def plan(options: argparse.Namespace, tasks: set[str]) -> int:
    with scripts_overheard(), contextlib.nullcontext() if options.mode == "local" else endless_memory():
        sweep = checked_sweep(options, tasks)
    survey = [seen for _, seen in sweep]
    left = [(run, seen) for run, seen in sweep if seen.state in TO_LAUNCH]
    if options.mode == "status":
        write(sys.stdout, report(survey))
    elif options.mode == "dry-run":
        command = Run.gpu_command if options.on_gpus else Run.command
        write(sys.stderr, [tally(survey)])
        write(sys.stdout, [command(run, options.python) for run, _ in left])
    else:
        options.record.write_text("".join(json.dumps([str(x.folder.path), x.total]) + "\n" for x in survey))
        write(sys.stderr, [tally(survey)] if left else [])
        write(sys.stdout, [list_line(run, seen, options.python) for run, seen in left])
    return 0


def status(options: argparse.Namespace, tasks: set[str]) -> int:
    """Report on the runs that `plan` recorded, without loading a script. Returns 1 if some are left to launch."""
    queued = read_queued(options.out, tasks)
    survey = [look_at(Path(path), total, queued) for path, total in map(json.loads, read_lines(options.record))]
    write(sys.stdout, report(survey))
    return int(any(seen.state in TO_LAUNCH for seen in survey))


def parse_args(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["plan", "status"])
    parser.add_argument("--out", type=Path, required=True, help="the sweep's folder")
    parser.add_argument("--record", type=Path, help="the file in which a launch's plan leaves its runs for status")
    parser.add_argument("--mode", choices=["local", "slurm", "dry-run", "status"], default="status")
    parser.add_argument("--table", default="", help="the named sweep's lines, with tabs between words")
    parser.add_argument("--given", action="append", default=[], metavar="NAME=LIST", help="algos, games or an axis")
    parser.add_argument("--flag", action="append", default=[], dest="flags", help="a word for every run's command")
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the runs")
    parser.add_argument("--workers", type=int, default=1, help="runs at once on this machine")
    parser.add_argument("--on-gpus", action="store_true", help="the runs are given GPUs of this machine")
    parser.add_argument("--wandb-group", help="track the runs, in this group")
    return parser.parse_args(argv)


def main(argv: list[str]) -> int:
    options = parse_args(argv)
    try:
        return (plan if options.action == "plan" else status)(options, set(sys.stdin.read().split()))
    except (ValueError, OSError) as error:  # each script has a BadInput of its own, which is a ValueError
        write(sys.stderr, [re.sub("^error: --env-id", "error: --games:", f"error: {error}")])
    except SystemExit:  # a script's parser has printed its help or its error
        pass
    return 2


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is nothing to save
    gc.disable()  # collecting, and tearing torch down at the end, would slow --status for nothing
    os._exit(main(sys.argv[1:]))

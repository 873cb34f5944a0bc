# /// script
# requires-python = ">=3.11"
# dependencies = ["matplotlib>=3.9", "numpy>=2,<3", "pandas>=2.2", "scipy>=1.15", "tqdm>=4.66", "tyro>=1.0,<2"]
# ///
"""Turn run folders into the tables and figures of a paper. Runs are grouped into methods by their settings.

python plot_results.py runs/fr-suite --out figures
"""

import csv
import hashlib
import io
import itertools
import json
import math
import os
import re
import sys
import textwrap
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
import scipy.stats
import tyro
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from tqdm import tqdm


@dataclass
class Args:
    folders: tyro.conf.Positional[tuple[Path, ...]]
    """run folders, folders that hold them at any depth, or the runs.csv of earlier reports"""
    out: Path = Path("figures")
    """the folder for the tables and figures"""
    last_evals: int = 1
    """a run's final score is the mean over this many of its last evaluations"""
    dopamine: Path | None = None
    """a folder of Dopamine's curves (breakout.json, ...), to draw beside runs of the pro preset"""
    metric: tuple[str, ...] = ()
    """logged values to draw against steps, such as losses/td_loss"""
    baseline: str | None = None
    """the method or agent to compare all others with (default: each agent's own baseline)"""
    rename: dict[str, str] = field(default_factory=dict)
    """pairs of names: a method or agent, and what to call it"""
    order: tuple[str, ...] = ()
    """the methods or agents to list first, in this order"""
    width: float | None = None
    """the width of every figure in inches, with text sized for print; a paper's column is about 3.25"""


class BadInput(ValueError):
    """Something that the user can put right; the message says how."""


Note = Callable[[str], None]  # takes a remark for the user

# ======================================================================================================================
# Games, agents and settings: what a run's config says about which method it is.

# Random and human scores, as DeepMind publishes them (for example in dqn_zoo): no-op starts, no sticky actions.
ATARI57 = {
    "Alien": (227.8, 7127.7), "Amidar": (5.8, 1719.5), "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3), "Asteroids": (719.1, 47388.7), "Atlantis": (12850.0, 29028.1),
    "BankHeist": (14.2, 753.1), "BattleZone": (2360.0, 37187.5), "BeamRider": (363.9, 16926.5),
    "Berzerk": (123.7, 2630.4), "Bowling": (23.1, 160.7), "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5), "Centipede": (2090.9, 12017.0), "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4), "Defender": (2874.5, 18688.9), "DemonAttack": (152.1, 1971.0),
    "DoubleDunk": (-18.6, -16.4), "Enduro": (0.0, 860.5), "FishingDerby": (-91.7, -38.7),
    "Freeway": (0.0, 29.6), "Frostbite": (65.2, 4334.7), "Gopher": (257.6, 2412.5),
    "Gravitar": (173.0, 3351.4), "Hero": (1027.0, 30826.4), "IceHockey": (-11.2, 0.9),
    "Jamesbond": (29.0, 302.8), "Kangaroo": (52.0, 3035.0), "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3), "MontezumaRevenge": (0.0, 4753.3), "MsPacman": (307.3, 6951.6),
    "NameThisGame": (2292.3, 8049.0), "Phoenix": (761.4, 7242.6), "Pitfall": (-229.4, 6463.7),
    "Pong": (-20.7, 14.6), "PrivateEye": (24.9, 69571.3), "Qbert": (163.9, 13455.0),
    "Riverraid": (1338.5, 17118.0), "RoadRunner": (11.5, 7845.0), "Robotank": (2.2, 11.9),
    "Seaquest": (68.4, 42054.7), "Skiing": (-17098.1, -4336.9), "Solaris": (1236.3, 12326.7),
    "SpaceInvaders": (148.0, 1668.7), "StarGunner": (664.0, 10250.0), "Surround": (-10.0, 6.5),
    "Tennis": (-23.8, -8.3), "TimePilot": (3568.0, 5229.2), "Tutankham": (11.4, 167.6),
    "UpNDown": (533.4, 11693.2), "Venture": (0.0, 1187.5), "VideoPinball": (16256.9, 17667.9),
    "WizardOfWor": (563.5, 4756.5), "YarsRevenge": (3092.9, 54576.9), "Zaxxon": (32.5, 9173.3),
}  # fmt: skip
RANDOM, HUMAN = ({game: scores[i] for game, scores in ATARI57.items()} for i in (0, 1))
# The weights of Aitchison et al. (2023), which estimate the median over all 57 games from five.
ATARI5 = {"BattleZone": 0.3820, "DoubleDunk": 0.0679, "NameThisGame": 0.3108, "Phoenix": 0.1241, "Qbert": 0.0805}

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK = COLOURS
OWN_COLOURS = ("#882255", "#999933", "#332288", "#8C510A", "#AA4499")  # for users' scripts


class Agent(NamedTuple):
    name: str
    baseline: str | None  # the rule that it is compared with
    colour: str


# An agent is known by its rule: the parts that it adds to DQN.
AGENTS = {
    "plain":                      Agent("DQN",                        None,                    BLUE),
    "pull":                       Agent("DQNPro",                     "plain",                 RED),
    "polyak":                     Agent("Polyak",                     None,                    BLACK),
    "prioritised":                Agent("PER",                        None,                    PINK),
    "double":                     Agent("DDQN",                       "plain",                 SKY),
    "double pull":                Agent("DDQNPro",                    "double",                ORANGE),
    "online":                     Agent("DQL",                        None,                    BLACK),
    "online pull":                Agent("DQL with the pull",          "online",                ORANGE),
    "online penalty":             Agent("FR",                         "plain",                 GREEN),
    "online penalty pull":        Agent("FR with the pull",           "online penalty",        PINK),
    "penalty":                    Agent("DQN + output penalty",       "plain",                 ORANGE),
    "penalty pull":               Agent("DQNPro + output penalty",    "penalty",               BLACK),
    "double penalty":             Agent("DDQN + output penalty",      "double",                GREEN),
    "double penalty pull":        Agent("DDQNPro + output penalty",   "double penalty",        PINK),
    "double online":              Agent("Double DQL",                 None,                    BLACK),
    "double online pull":         Agent("Double DQL with the pull",   "double online",         ORANGE),
    "double online penalty":      Agent("Double FR",                  "double",                GREEN),
    "double online penalty pull": Agent("Double FR with the pull",    "double online penalty", PINK),
    "c51":                        Agent("C51",                        None,                    BLACK),
    "c51 pull":                   Agent("C51 Pro",                    "c51",                   GREEN),
    "rainbow":                    Agent("Rainbow",                    None,                    SKY),
    "rainbow pull":               Agent("Rainbow Pro",                "rainbow",               ORANGE),
}  # fmt: skip
# The parts that each of our scripts can have, and the flags that choose each part.
SCRIPTS = {
    "dqn_atari": [],
    "dqn_pro_atari": ["pull"],
    "ddqn_pro_atari": ["double", "pull"],
    "dqn_fr_atari": ["online", "penalty"],
    "dqn_per_atari": ["prioritised"],
    "rainbow_pro_atari": ["c51", "rainbow", "pull"],
    "dqn_gym": ["double", "online", "penalty", "pull"],
}
SWITCHES = {"double": ["double"], "online": ["bootstrap"], "c51": ["n_step", "prioritised"]}
STRENGTHS = {"pull": ["c"], "penalty": ["kappa"], "rainbow": ["n_step", "prioritised"]}  # these remain settings

NOT_SETTINGS = {"format", "algorithm", "run_id", "versions", "env_id", "seed", "exp_name", "run_dir", "eval_model"}
NOT_SETTINGS |= {"checkpoint_frequency", "capture_video", "save_model", "cuda", "cuda_graphs", "torch_deterministic"}
NOT_SETTINGS |= {"track", "wandb_project_name", "wandb_entity", "wandb_group"}
NOT_SETTINGS |= {"device", "threads", "defaults", "keep_checkpoint", "snapshot_frequency", "tensorboard"}
PROTOCOL: tuple[str, ...] = ("preset", "total_timesteps", "sticky_actions", "max_episode_steps", "eval_epsilon")
PROTOCOL += ("noop_max", "fire_on_reset", "terminal_on_life_loss", "full_action_space", "mode", "difficulty")
# Settings that older runs lack, with the values that those runs had. A run that has these values does not list them.
USUAL = {"n_step": 1, "full_action_space": False, "mode": None, "difficulty": None}
USUAL_BY_PRESET = {
    "pro": {"noop_max": 0, "fire_on_reset": False, "terminal_on_life_loss": False},
    "cleanrl": {"noop_max": 30, "fire_on_reset": True, "terminal_on_life_loss": True},
    "rainbow": {"noop_max": 0, "fire_on_reset": False, "terminal_on_life_loss": True},
}
PERIOD = "target_network_frequency"
SYMBOLS = {PERIOD: "T", "kappa": "κ", "gamma": "γ", "end_e": "ε", "tau": "τ", "total_timesteps": "steps"}


def usual(settings: dict[str, Any]) -> dict[str, Any]:
    return USUAL | USUAL_BY_PRESET.get(settings.get("preset", ""), {})


def settings_in(config: dict[str, Any]) -> dict[str, Any]:
    """The config's settings, as values that can be compared and hashed."""
    settings, presets = {}, usual(config)
    for key, x in config.items():
        if key in NOT_SETTINGS:
            continue
        if x is None:  # left to the preset
            x = presets.get(key)
        settings[key] = math.inf if x == "inf" else str(x) if isinstance(x, list | dict) else x
    return settings


def rule_of(config: dict[str, Any]) -> str:
    """The run's key in AGENTS, or the file name of a user's script."""
    if config["algorithm"] not in SCRIPTS:
        return f"{config['algorithm']}.py"
    c51 = config.get("n_step") == 1 and not config.get("prioritised")
    has = {
        "double": config.get("double", True),  # a script with no flag for a part always has it
        "prioritised": True,
        "online": config.get("bootstrap", "online") == "online",
        "penalty": config.get("kappa") != 0,
        "pull": config.get("c") not in ("inf", math.inf),
        "c51": c51,
        "rainbow": not c51,
    }
    parts = [part for part in SCRIPTS[config["algorithm"]] if has[part]]
    return " ".join(parts) or ("polyak" if config.get("tau", 1) < 1 else "plain")


def agent_of(rule: str) -> Agent:
    if rule in AGENTS:
        return AGENTS[rule]
    name = rule.removesuffix(".py")
    taken = name in {agent.name for agent in AGENTS.values()}
    return Agent(rule if taken else name, None, OWN_COLOURS[zlib.crc32(name.encode()) % len(OWN_COLOURS)])


def identify(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The papers' name for an agent, and its settings but for those that the name or the preset implies."""
    rule, settings = rule_of(config), settings_in(config)
    implied = {key for key, x in (usual(settings) | {"tau": 1}).items() if settings.get(key) == x}
    for part in SCRIPTS.get(config["algorithm"], []):
        implied.update(SWITCHES.get(part, []), STRENGTHS.get(part, []))
    for part in rule.split():
        implied.difference_update(STRENGTHS.get(part, []))
    if rule == "online":  # it has no lagging network
        implied.add(PERIOD)
    return agent_of(rule).name, {key: x for key, x in settings.items() if key not in implied}


def protocol_of(settings: dict[str, Any]) -> dict[str, Any]:
    protocol = {key: settings[key] for key in PROTOCOL if key in settings}
    if isinstance(protocol.get("mode"), str):  # a user's own flag: ALE's modes are numbers
        del protocol["mode"]
    return protocol


def reference_scores(game: str, settings: dict[str, Any]) -> tuple[float, float]:
    """The scores of random play and of a human, which are known only for the usual form of an Atari game."""
    protocol = protocol_of(settings)
    if "sticky_actions" in protocol and not protocol.get("mode") and not protocol.get("difficulty"):
        return ATARI57.get(game, (math.nan, math.nan))
    return math.nan, math.nan


def describe(settings: dict[str, Any], without: Sequence[str] = ()) -> list[str]:
    text = {key: f"{x:.12g}" if isinstance(x, float) else x for key, x in settings.items() if key not in without}
    return [f"{SYMBOLS.get(key, key)}={x}" for key, x in text.items()]


# ======================================================================================================================
# Reading run folders. Each run becomes a record: a dict of what it is, how it ended, and its curves.

BINS = 50
RETURNS = {"evaluation": "eval/episodic_return", "training": "charts/episodic_return"}
NORMS = "charts/target_update_norm"
ENDED = ("finished", "diverged")
STATES = (*ENDED, "unfinished", "truncated")  # a truncated run finished, but the end of its log is missing
NUMBERS = (int, float, bool)
Record = dict[str, Any]


def series(lines: list[str], name: str, at_most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The steps and values of one metric, thinned evenly. Only those lines are parsed, since a sweep logs gigabytes."""
    key = json.dumps(name)
    found = [line for line in lines if key in line]
    found = found[:: 1 + len(found) // at_most] if at_most else found
    rows = [row for row in json.loads(f"[{','.join(found)}]") if type(row.get(name)) in NUMBERS]
    steps, values = (np.array([row[column] for row in rows], float) for column in ("global_step", name))
    return steps[np.isfinite(values)], values[np.isfinite(values)]


def last_value(lines: list[str], name: str, default: float) -> float:
    value = next((json.loads(line).get(name) for line in reversed(lines) if f'"{name}"' in line), None)
    return default if value is None else value


def bin_centres(total_steps: int) -> np.ndarray:
    return (np.arange(BINS) + 0.5) * total_steps / BINS


def bin_means(steps: np.ndarray, values: np.ndarray, total_steps: int) -> np.ndarray:
    """The mean in each bin, or NaN where nothing was measured."""
    index = np.clip((steps - 1) * BINS // total_steps, 0, BINS - 1).astype(int)
    counts, sums = np.bincount(index, minlength=BINS), np.bincount(index, values, BINS)
    return sums / np.where(counts, counts, np.nan)


def binned(steps: np.ndarray, values: np.ndarray, total_steps: int) -> np.ndarray:
    """The mean in each bin. Empty bins are interpolated, but for those before the first value."""
    means = bin_means(steps, values, total_steps)
    filled = np.flatnonzero(np.isfinite(means))
    return np.interp(np.arange(BINS), filled, means[filled], left=np.nan) if filled.size else means


def new_record(config: dict[str, Any], state: str, reached: int, score: float, q: float, kind: str) -> Record:
    """All that a run folder and a row of runs.csv have in common."""
    agent, settings = identify(config)
    random, human = reference_scores(config["env_id"], settings)
    if state != "finished":
        score = random if state == "diverged" else math.nan  # leaving a diverged run out would flatter its method
        q = math.nan
    run = {
        "agent": agent,
        "rule": rule_of(config),
        "config": settings_in(config),  # every setting, the implied ones too
        "settings": settings,
        "game": config["env_id"],
        "seed": config["seed"],
        "random": random,
        "human": human,
        "state": state,
        "diverged": state == "diverged",
        "score": score,
        "q": q,
        "steps": config["total_timesteps"],
        "span": config["total_timesteps"] if state in ENDED else max(reached, 1),  # the steps that its bins cover
        "kind": kind,
        "measured": {},  # for each curve, the mean step of the values in each bin
    }
    for column in ("curve", "norms"):
        add_curve(run, column, np.empty(0), np.empty(0))
    return run


def add_curve(run: Record, column: str, steps: np.ndarray, values: np.ndarray) -> None:
    run[column] = binned(steps, values, run["span"])
    run["measured"][column] = bin_means(steps, steps, run["span"]).round()


def metric_column(name: str) -> str:
    return f"metric {name}"


def points(run: Record, column: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps and values of the bins in which something was measured."""
    if not isinstance(run.get(column), np.ndarray):
        return np.empty(0), np.empty(0)
    steps = run["measured"].get(column, bin_centres(run["span"]))
    known = np.isfinite(steps + run[column])
    return steps[known], run[column][known]


def find_files(root: Path, name: str, note: Note) -> list[Path]:
    """The files of this name at any depth. Links are followed, and no folder is entered twice."""
    found, seen = [], set()
    for folder, inner, files in os.walk(root, followlinks=True, onerror=lambda error: note(f"left out: {error}")):
        if os.path.realpath(folder) in seen:
            inner.clear()
            continue
        seen.add(os.path.realpath(folder))
        inner.sort()
        for path in (Path(folder, file) for file in files):
            if not os.path.exists(path):
                note(f"{path}: left out, since this link leads nowhere")
            elif path.name == name:
                found.append(path)
    return found


def has_whole_log(config: dict[str, Any], reached: int, evaluated: np.ndarray, torn: bool) -> bool:
    """Whether a finished run's log reaches the end of its last evaluation. `evaluated` has the step of each game."""
    if not config.get("eval_episodes"):
        return reached >= config["total_timesteps"]
    games = np.sum(evaluated >= config["total_timesteps"])
    games_before = np.sum(evaluated == evaluated[0]) if evaluated.size else 1
    return bool(games >= (config["eval_episodes"] if torn else games_before))


def evaluates_along_the_way(config: dict[str, Any]) -> bool:
    every = config.get("eval_episodes") and config.get("eval_frequency")
    return bool(every) and (config["total_timesteps"] - 1) // every > config.get("learning_starts", 0) // every


def read_log(
    config: dict[str, Any], state: str, lines: list[str], last_evals: int, metrics: Sequence[str]
) -> tuple[Record, list[str]]:
    notes = []
    if torn := bool(lines) and not lines[-1].rstrip().endswith("}"):
        lines = lines[:-1]
        notes.append("its last line is torn, and was skipped")
    reached = int(last_value(lines, "global_step", 0))
    steps, returns = series(lines, RETURNS["evaluation"])
    evaluations = np.unique(steps)

    if state == "unfinished":
        notes.append(f"unfinished at step {reached}, and left out of final scores")
    elif state == "finished" and not has_whole_log(config, reached, steps, torn):
        state = "truncated"
        notes.append(f"finished, but its log breaks off at step {reached}, so it is left out of final scores")
    elif state == "finished" and evaluations.size < last_evals:
        notes.append("has fewer evaluations than --last-evals" if evaluations.size else "has no final score")
    elif state == "finished" and (games := np.sum(steps == steps[-1])) < config.get("eval_episodes", 0):
        notes.append(f"its last evaluation has only {games} of {config['eval_episodes']} games")

    score = returns[np.isin(steps, evaluations[-last_evals:])].mean() if evaluations.size else math.nan
    # A run that has not ended shows the kind of return that its finished seeds show.
    several = evaluations.size > 1 or (state not in ENDED and evaluates_along_the_way(config))
    kind = "evaluation" if several else "training"
    run = new_record(config, state, reached, score, last_value(lines, "losses/q_values", math.nan), kind)
    add_curve(run, "curve", *((steps, returns) if several else series(lines, RETURNS["training"], 100 * BINS)))
    add_curve(run, "norms", *series(lines, NORMS, at_most=20 * BINS))
    for name in metrics:
        add_curve(run, metric_column(name), *series(lines, name, at_most=100 * BINS))
    return run, notes


def changed_settings(config: dict[str, Any]) -> set[str] | None:
    """The settings that are not at their script's default, if the run recorded its defaults."""
    if "defaults" not in config:
        return None
    return {key for key, _ in settings_in(config).items() - settings_in(config["defaults"]).items()}


def read_run(
    folder: Path, last_evals: int, metrics: Sequence[str] = (), unfinished: bool = False
) -> tuple[Record | None, list[str]]:
    """A run's record, if it has ended or unfinished runs are wanted, and what the user should know about it."""
    log, script = folder / "metrics.jsonl", folder / "script.py"
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if config["format"] != 1:
            return None, [f"left out, since this script reads format 1 and not format {config['format']}"]
        state = "finished" if (folder / "model.pt").exists() else "unfinished"
        state = "diverged" if (folder / "diverged").exists() else state
        if state == "unfinished" and not unfinished:
            return None, ["unfinished, and left out"]
        lines = []
        if state in ENDED or log.exists():
            with log.open(encoding="utf-8", errors="replace") as file:
                lines = file.readlines()
        run, notes = read_log(config, state, lines, last_evals, metrics)
        code = (config["algorithm"], zlib.crc32(script.read_bytes()) if script.exists() else 0)
        return run | {"folder": folder, "code": code, "changed": changed_settings(config)}, notes
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        return None, [f"cannot be read, and left out ({type(error).__name__}: {error})"]


# ======================================================================================================================
# Reading and writing runs.csv and curves.csv, which hold the same records without the run folders.

RUN_COLUMNS = ["run", "game", "seed", "state", "score", "q", "last_evals", "returns", "last_step", "points", "folder"]
RUN_COLUMNS += ["algorithm", "script_crc", "changed", "config/total_timesteps"]
CURVE_COLUMNS = ["run", "metric", "step", "value"]
WORDS = {"true": True, "false": False, "null": None}
BARE_TEXT = re.compile(r"[A-Za-z_][\w.-]*")
FORMULA = re.compile(r"'*\s*[=+@-]")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A spreadsheet would run text that starts like a formula."""
    table.map(lambda x: f"'{x}" if isinstance(x, str) and FORMULA.match(x) else x).to_csv(path, index=False)


def as_cell(setting: Any) -> Any:
    """Text that could be read back as anything else is put in quotes."""
    if isinstance(setting, str) and not (BARE_TEXT.fullmatch(setting) and from_cell(setting) == setting):
        return json.dumps(setting)
    return "null" if setting is None else setting


def from_cell(text: str) -> Any:
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    if text.startswith('"'):
        return json.loads(text)
    if not BARE_TEXT.fullmatch(text):
        raise ValueError(f"{text!r} is not a plain number, a word, or text in quotes")
    return text


def fingerprint(run: Record) -> str:
    """A run's name in both tables. It shows if the halves of two pairs are mixed up, or a spreadsheet alters a cell."""
    settings = {key: f"{x:.12g}" if isinstance(x, int | float) else x for key, x in run["config"].items()}
    identity = json.dumps([run["code"][0], run["game"], run["seed"], settings], sort_keys=True)
    return "r" + hashlib.sha256(identity.encode()).hexdigest()[:10]


def stored_tables(runs: pd.DataFrame, last_evals: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """runs.csv and curves.csv."""
    rows, curves = [], []
    for run in runs.to_dict("records"):
        name = fingerprint(run)
        names = {"curve": RETURNS[run["kind"]], "norms": NORMS}
        metrics = {names.get(x, x.removeprefix(metric_column(""))): points(run, x) for x in run["measured"]}
        own = [(name, metric, *point) for metric, curve in metrics.items() for point in zip(*curve, strict=True)]
        curves += [(name, metric, int(step), float(f"{value:.7g}")) for name, metric, step, value in own]
        row = {"run": name} | {key: run[key] for key in ("method", "game", "seed", "state", "score", "normalised", "q")}
        row |= {"last_evals": last_evals, "returns": run["kind"], "last_step": run["span"], "points": len(own)}
        row |= {"folder": str(run["folder"]), "algorithm": run["code"][0], "script_crc": run["code"][1]}
        row["changed"] = "?" if run["changed"] is None else " ".join(sorted(run["changed"]))
        rows.append(row | {f"config/{key}": as_cell(x) for key, x in run["config"].items()})
    return pd.DataFrame(rows, dtype=object).fillna(""), pd.DataFrame(curves, columns=CURVE_COLUMNS)


@contextmanager
def csv_rows(path: Path, columns: list[str]) -> Iterator[Iterator[dict[str, str]]]:
    """The rows of a table with these columns. An error in using one becomes BadInput, which names its line."""

    def rows() -> Iterator[dict[str, str]]:
        filled = ([cell.strip() for cell in cells] for cells in reader if "".join(cells).strip())
        header = [name if name.startswith("config/") else name.lower() for name in next(filled, [])]
        if missing := [name for name in columns if header.count(name) != 1]:
            raise ValueError(f"the first row must name the columns, with commas between them and {missing[0]} once")
        for cells in filled:
            if len(cells) != len(header):
                raise ValueError(f"this row has {len(cells)} cells, and the header has {len(header)}")
            cells = [x.removeprefix("'") if FORMULA.match(x) else x for x in cells]
            yield dict(zip(header, cells, strict=True))

    try:
        reader = csv.reader(io.StringIO(path.read_text(encoding="utf-8-sig")), skipinitialspace=True)
    except UnicodeError as error:
        raise BadInput(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from error
    try:
        yield rows()
    except (ValueError, TypeError, csv.Error) as error:
        raise BadInput(f"{path}, line {max(1, reader.line_num)}: {error}") from error


def number(row: dict[str, str], column: str, whole: bool = False) -> Any:
    with suppress(ValueError):
        value = float(row[column])
        if math.isfinite(value) and (value.is_integer() or not whole):
            return int(value) if whole else value
    raise ValueError(f"{column} must be a plain {'whole ' * whole}number, not {row[column]!r}")


def one_of(row: dict[str, str], column: str, choices: Sequence[str]) -> str:
    if row[column] not in choices:
        raise ValueError(f"{column} must be one of {', '.join(choices)}, not {row[column]!r}")
    return row[column]


def record_from_row(row: dict[str, str], last_evals: int) -> Record:
    if not row["game"] or not row["algorithm"]:
        raise ValueError("this row is not a run: it has no game or no algorithm")
    if (stored := number(row, "last_evals", whole=True)) != last_evals:
        raise ValueError(f"its scores were made with --last-evals {stored}; pass that, or report the run folders")
    config = {key.removeprefix("config/"): from_cell(x) for key, x in row.items() if key.startswith("config/") and x}
    config |= {"algorithm": row["algorithm"], "env_id": row["game"], "seed": number(row, "seed", whole=True)}
    config["total_timesteps"] = number(row, "config/total_timesteps", whole=True)
    score, q = (number(row, column) if row[column] else math.nan for column in ("score", "q"))
    state, kind = one_of(row, "state", STATES), one_of(row, "returns", list(RETURNS))
    return new_record(config, state, number(row, "last_step", whole=True), score, q, kind) | {
        "folder": Path(row["folder"]),
        "code": (row["algorithm"], number(row, "script_crc", whole=True)),
        "changed": None if row["changed"] == "?" else set(row["changed"].split()),
    }


def pair_of(path: Path) -> tuple[Path, Path]:
    """Both files of a pair, from either: their names differ only in "runs" and "curves"."""
    if not (parts := re.fullmatch(r"(.*)(?:runs|curves)(.*\.csv)", path.name)):
        raise BadInput(f"{path} is not a folder, a runs.csv or a curves.csv")
    pair = path.with_name("runs".join(parts.groups())), path.with_name("curves".join(parts.groups()))
    if missing := [half for half in pair if not half.is_file()]:
        raise BadInput(f"{path} is half of a pair, and there is no {missing[0]}")
    return pair


def read_pair(runs_path: Path, curves_path: Path, last_evals: int, note: Note) -> list[Record]:
    curves: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    with csv_rows(curves_path, CURVE_COLUMNS) as rows:
        for row in rows:
            curves[row["run"]][row["metric"]].append((number(row, "step", whole=True), number(row, "value")))
    records, altered, unused = [], [], set(curves)
    with csv_rows(runs_path, RUN_COLUMNS) as rows:
        for row in rows:
            run, own = record_from_row(row, last_evals), curves[row["run"]]
            if (count := sum(map(len, own.values()))) != number(row, "points", whole=True):
                raise ValueError(f"run {row['run']} has {row['points']} points, but {curves_path} holds {count}")
            for metric, curve in own.items():
                add_curve(run, metric_column(metric), *np.transpose(curve))
            for column, metric in (("curve", RETURNS[run["kind"]]), ("norms", NORMS)):
                add_curve(run, column, *points(run, metric_column(metric)))
            if fingerprint(run) != row["run"]:
                altered.append(row["run"])
            if run["state"] != "diverged" and math.isnan(run["score"]):
                note(f"{run['folder']}: {run['state']} at step {run['span']}, and has no final score")
            records.append(run)
            unused.discard(row["run"])
    if altered:
        note(f"{runs_path}: the game, seed or settings of {len(altered)} runs have changed, the first {altered[0]}")
    if unused:
        note(f"{curves_path}: {len(unused)} of its runs are not in {runs_path.name}, and are left out")
    return records


# ======================================================================================================================
# Reading Dopamine's published curves.

DOPAMINE = {"DQN (Adam + MSE in JAX)": ("DQN (Adam)", ":"), "C51": ("C51", "-."), "Rainbow": ("Rainbow", "--")}
DOPAMINE_STEPS = 250_000  # in an iteration
Curves = dict[str, dict[str, pd.Series]]  # Dopamine's mean training return by iteration, for each game and agent


def read_dopamine(folder: Path) -> Curves:
    curves: Curves = {}
    for game in ATARI57:
        if (path := folder / f"{game.lower()}.json").exists():
            try:
                means = pd.DataFrame(json.loads(path.read_bytes())).groupby(["Agent", "Iteration"]).Value.mean()
                curves[game] = {agent: means[agent] for agent in DOPAMINE}
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise BadInput(f"--dopamine: {path} does not hold Dopamine's curves ({error!r})") from error
    if not curves:
        raise BadInput(f"--dopamine must be a folder with files such as breakout.json, and {folder} has none")
    return curves


# ======================================================================================================================
# Methods: records become one table, `runs`, with a row for each run and a name for each group of equal settings.


def at_default(run: Record, key: str) -> bool:
    return run["changed"] is not None and key not in run["changed"]


def fill_in_new_flags(records: list[Record]) -> None:
    """A run from before a flag existed has that flag's default, if later runs of its agent agree on one."""
    defaults: dict[tuple[str, Any], dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for run in records:
        for key, x in run["settings"].items():
            if at_default(run, key):
                defaults[run["rule"], run["settings"].get("preset")][key].add(x)
    for run in records:
        for key, values in defaults[run["rule"], run["settings"].get("preset")].items():
            if key not in run["config"] and len(values) == 1:
                (run["config"][key],) = (run["settings"][key],) = values


def choose_shown(records: list[Record]) -> None:
    """Give each run the settings that its name must show, to tell it from the others."""
    values: dict[tuple[Any, str], set[Any]] = defaultdict(set)
    always: dict[tuple[Any, str], set[str]] = {}  # the settings that all runs of an agent have
    for run in records:
        preset, keys = run["settings"].get("preset"), set(run["settings"])
        always[preset, run["rule"]] = always.get((preset, run["rule"]), keys) & keys
        for key, x in run["settings"].items():
            values[preset, key].add(x)
    several_presets = len({preset for preset, _ in always}) > 1
    for run in records:
        settings, preset = run["settings"], run["settings"].get("preset")
        shown = {key for key in settings if len(values[preset, key]) > 1 or key not in always[preset, run["rule"]]}
        shown |= usual(settings).keys() & (run["changed"] or set())
        shown |= {"preset"} if several_presets else set()
        run["shown"] = {key: x for key, x in sorted(settings.items()) if key in shown}


def label(runs: pd.DataFrame, without: Sequence[str] = ()) -> list[str]:
    """Each run's agent and shown settings, or else the name that the user gave to just that."""
    return [
        name if name and not shown.keys() & without else " ".join([agent, *describe(shown, without)])
        for agent, shown, name in zip(runs.agent, runs.shown, runs.renamed, strict=True)
    ]


def by_method(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {str(method): own for method, own in runs.groupby("method", sort=False)}


def group(records: list[Record], note: Note) -> pd.DataFrame:
    """A row per run. Its method is its agent, with every setting in which these runs differ."""
    fill_in_new_flags(records)
    choose_shown(records)
    with_fr = any("online" in run["rule"].split() for run in records)
    for run in records:
        settings = run["settings"]
        run["protocol"] = " ".join(describe(protocol_of(settings)))
        run["preset"] = settings.get("preset", math.nan)
        for key in ("gamma", "end_e", "c", "kappa", PERIOD):
            run[key] = settings[key] if isinstance(settings.get(key), int | float) else math.nan
        shown = [(key, x if isinstance(x, int | float) else 0, str(x)) for key, x in run["shown"].items()]
        run["order"] = (run["agent"], shown, run["state"] not in ENDED)  # of two copies, the one that ended is kept
        if with_fr and (run["rule"], run["preset"]) == ("plain", "cleanrl"):
            run["agent"] += " (TN)"  # as the FR paper calls it
    runs = pd.DataFrame(sorted(records, key=lambda run: run["order"]))
    runs = runs.assign(renamed="", chosen=False)  # until the user says otherwise: see arranged
    runs["method"] = label(runs)
    repeated = runs.duplicated(["method", "game", "seed"])
    for folder in runs.folder[repeated]:
        note(f"{folder}: left out, since another folder holds the same settings, game and seed")
    runs = runs[~repeated].copy()
    runs["normalised"] = (runs.score - runs.random) / (runs.human - runs.random)
    note_gaps(runs, note)
    return runs


def note_gaps(runs: pd.DataFrame, note: Note) -> None:
    if runs.protocol.nunique() > 1:
        protocols = "; ".join(runs.protocol.unique())
        note(f"these runs have different protocols or lengths, which are kept apart: {protocols}")
    if others := sorted(set(runs.game[runs.human.isna()])):
        note(f"no human score is known for {', '.join(others)}, so only their raw scores are reported")
    games = {protocol: set(scored(own).game) for protocol, own in runs.groupby("protocol")}
    for method, own in by_method(runs).items():
        if missing := sorted(games[own.protocol.iloc[0]] - set(scored(own).game)):
            note(f"{method} is missing {', '.join(missing)}; its figures cover the games that it has")
        if len(codes := set(own.code)) > len({algorithm for algorithm, _ in codes}):
            note(f"{method} pools runs whose script.py differs; give a changed algorithm its own file name")
        if own.diverged.any():
            note(
                f"{method}: {own.diverged.sum()} of {len(own)} runs diverged: they lose every comparison of runs, and "
                "score as random play where that score is known; curves, Q-values and other means show the rest"
            )


def scored(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that have a result: a final score, or divergence."""
    return runs[runs.diverged | runs.score.notna()]


def arranged(runs: pd.DataFrame, rename: dict[str, str], order: Sequence[str], baseline: str | None) -> pd.DataFrame:
    """The runs under the user's names, in the user's order, with the runs of the user's baseline marked as chosen."""
    agents = runs.rule.map(lambda rule: agent_of(rule).name)
    new = runs.assign(agent=[rename.get(x, rename.get(y, x)) for x, y in zip(runs.agent, agents, strict=True)])
    new["renamed"] = [rename.get(method, "") for method in runs.method]
    new["method"] = label(new)

    def named(name: str, flag: str, among: Sequence[pd.Series]) -> pd.Series:
        for names in among:
            if (names == name).any():
                return names == name
        raise BadInput(f"{flag}: there is no method or agent {name!r}; the methods are {list(runs.method.unique())}")

    for old, name in rename.items():
        named(old, "--rename", [runs.method, runs.agent, agents])
        if not name.strip():
            raise BadInput(f"--rename needs a new name for {old!r}")
    if new.method.nunique() < runs.method.nunique() or new.groupby("agent").rule.nunique().max() > 1:
        raise BadInput("--rename must not give two methods or agents the same name")
    any_name = [new.method, runs.method, new.agent, runs.agent, agents]
    if baseline is not None:
        new["chosen"] = named(baseline, "--baseline", any_name)
    place = pd.Series(len(order), runs.index)
    for i, name in enumerate(order):
        place[named(name, "--order", any_name) & (place > i)] = i
    return new.loc[place.sort_values(kind="stable").index]


def is_own_baseline(run: Record, other: Record) -> bool:
    """Whether the other run has this run's baseline rule, and differs from it in nothing else."""
    if agent_of(run["rule"]).baseline != other["rule"]:
        return False
    added = {key for part in set(run["rule"].split()) - set(other["rule"].split()) for key in STRENGTHS.get(part, [])}
    return all(
        y["config"][key] == value if key in y["config"] else at_default(x, key)
        for x, y in ((run, other), (other, run))
        for key, value in x["settings"].items()
        if key not in added
    )


def comparisons(runs: pd.DataFrame) -> list[tuple[str, str]]:
    """Each method with its baseline. If the user's baseline has variants, a method meets those with its settings."""
    pairs = []
    for _, comparable in scored(runs).drop_duplicates("method").groupby("protocol", sort=False):
        methods = comparable.to_dict("records")
        chosen = [run for run in methods if run["chosen"]]
        varied = {key for x in chosen for y in chosen for key, _ in x["settings"].items() - y["settings"].items()}
        for run, other in itertools.permutations(methods, 2):
            if chosen:
                mine, theirs = (usual(x["config"]) | x["config"] for x in (run, other))
                alike = all(mine[key] == theirs.get(key) for key in varied & mine.keys())
                is_pair = other["chosen"] and not run["chosen"] and alike
            else:
                is_pair = is_own_baseline(run, other)
            if is_pair:
                pairs.append((run["method"], other["method"]))
    return pairs


# ======================================================================================================================
# Statistics, after Agarwal et al. (2021). Most take one array of scores per game, with a score per seed.
# Every interval is a 90% interval. Those over several games come from resampling the seeds within each game.

AGGREGATES = {"mean": "Mean", "median": "Median", "iqm": "Interquartile mean", "optimality_gap": "Optimality gap"}
ENOUGH_SEEDS = 3  # for an interval on one game
RESAMPLES = 2000


def by_game(runs: pd.DataFrame, column: str = "score") -> dict[str, np.ndarray]:
    return {game: scores.to_numpy() for game, scores in runs.dropna(subset=column).groupby("game")[column]}


def iqm(runs: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of the middle half. This is scipy.stats.trim_mean, which is several times slower on resamples."""
    ordered, count = np.sort(np.moveaxis(runs, axis, -1)), runs.shape[axis]
    return ordered[..., count // 4 : count - count // 4].mean(-1)


def aggregates(*games: np.ndarray, axis: int = -1) -> np.ndarray:
    means, runs = np.stack([scores.mean(axis) for scores in games]), np.concatenate(games, axis)
    gap = np.maximum(0, 1 - runs).mean(axis)
    return np.stack([means.mean(0), np.median(means, 0), iqm(runs, axis), gap])


def with_intervals(games: list[np.ndarray]) -> np.ndarray:
    """[value, low, high] of each aggregate: 90% percentile intervals, resampling seeds within each game."""
    table = np.full((len(AGGREGATES), 3), np.nan)
    if games:
        table[:, 0] = aggregates(*games)
    if games and min(map(len, games)) > 1:
        options = {"confidence_level": 0.9, "method": "percentile", "n_resamples": 5000, "rng": 0}
        table[:, 1:] = np.transpose(scipy.stats.bootstrap(games, aggregates, **options).confidence_interval)
    return table


@cache
def resampled(seeds: int, stream: int) -> np.ndarray:
    """[resample, seed]: the seeds that each resample draws. Samples that must be independent use different streams."""
    return np.random.default_rng([seeds, stream]).integers(seeds, size=(RESAMPLES, seeds))


@cache
def shares(seeds: int, stream: int) -> np.ndarray:
    """[resample, seed]: the share that each seed has of each resample."""
    return (resampled(seeds, stream)[:, :, None] == np.arange(seeds)).mean(1)


def percentiles(resamples: np.ndarray, samples: Sequence[np.ndarray]) -> list[float]:
    """[low, high], unless some sample has one seed, whose spread cannot be known."""
    return list(np.quantile(resamples, [0.05, 0.95])) if min(map(len, samples)) > 1 else [math.nan, math.nan]


def along_curve(games: list[np.ndarray], statistic: Callable[..., np.ndarray]) -> np.ndarray:
    """[value, low, high] of a statistic over all runs, at each point of their curves. Each game is [seed, point]."""
    starts = np.cumsum([0, *map(len, games)])
    drawn = np.hstack([starts[i] + resampled(len(game), i) for i, game in enumerate(games)])
    rows = [[statistic(runs), *percentiles(statistic(runs[drawn], axis=-1), games)] for runs in np.vstack(games).T]
    return np.array(rows).T


def performance_profile(games: list[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """[value, low, high] of the share of runs that score above each threshold. Every game has the same weight."""
    above = [scores[:, None] > thresholds for scores in games]
    resamples = np.mean([shares(len(game), i) @ game for i, game in enumerate(above)], 0)
    bounds = [percentiles(column, games) for column in resamples.T]
    return np.vstack([np.mean([game.mean(0) for game in above], 0), np.transpose(bounds)])


def atari5(games: dict[str, np.ndarray]) -> list[float]:
    """[value, low, high] of the estimated 57-game median, from human-normalised scores."""
    if not games.keys() >= ATARI5.keys():
        return [math.nan] * 3

    def estimate(means: Any) -> Any:  # its formula is in percent
        logs = np.log10(1 + 100 * np.maximum(0, means))
        return (10 ** np.dot(list(ATARI5.values()), logs) - 1) / 100

    five = [games[game] for game in ATARI5]
    resamples = estimate([shares(len(scores), i) @ scores for i, scores in enumerate(five)])
    return [estimate([scores.mean() for scores in five]), *percentiles(resamples, five)]


def wins(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """[seed of x, seed of y]: 1 where x is higher, and a half for a tie."""
    return (x[:, None] > y) + (x[:, None] == y) / 2


def probability_of_improvement(x: dict[str, np.ndarray], y: dict[str, np.ndarray]) -> float:
    """The chance that a run of x beats a run of y on a game that both have; a tie counts half."""
    chances = [wins(x[game], y[game]).mean() for game in x if game in y]
    return float(np.mean(chances)) if chances else math.nan


def improvement_interval(x: dict[str, np.ndarray], y: dict[str, np.ndarray]) -> list[float]:
    games = sorted(x.keys() & y.keys())
    chances = [
        np.einsum("rs,rs->r", shares(len(x[game]), 2 * i) @ wins(x[game], y[game]), shares(len(y[game]), 2 * i + 1))
        for i, game in enumerate(games)
    ]
    return percentiles(np.mean(chances, 0), [side[game] for side in (x, y) for game in games])


def mean_and_margin(seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over [seed, point], NaN left out: the mean, and half the width of Student's interval if seeds are enough."""
    count = np.isfinite(seeds).sum(0)
    mean = np.nansum(seeds, 0) / np.where(count, count, np.nan)
    freedom = np.where(count >= ENOUGH_SEEDS, count - 1, np.nan)
    variance = np.nansum((seeds - mean) ** 2, 0) / freedom
    return mean, scipy.stats.t.ppf(0.95, freedom) * np.sqrt(variance / count)


def difference(x: np.ndarray, y: np.ndarray) -> list[float]:
    """[value, low, high] of the difference between two means on one game, with Welch's interval."""
    value, margin = x.mean() - y.mean(), math.nan
    if min(len(x), len(y)) >= ENOUGH_SEEDS:
        a, b = (scores.var(ddof=1) / len(scores) for scores in (x, y))
        freedom = (a + b) ** 2 / (a**2 / (len(x) - 1) + b**2 / (len(y) - 1)) if a + b else 1
        margin = scipy.stats.t.ppf(0.95, freedom) * math.sqrt(a + b)
    return [value, value - margin, value + margin]


def gain(score: float, baseline: float, random: float) -> float:
    """The better one's gain over the worse in percent, negative for the baseline's; NaN unless both beat random."""
    worse, better = sorted((score - random, baseline - random))
    return math.copysign(100 * (better / worse - 1), score - baseline) if worse > 0 else math.nan


def aligned(runs: pd.DataFrame, column: str, span: int) -> tuple[np.ndarray, np.ndarray]:
    """The runs' curves in the same bins: the mean step at which each bin was measured, and [run, bin] values."""
    measured, curves = [], []
    for run in runs.filter([column, "measured", "span", "state"]).to_dict("records"):
        steps, values = points(run, column)
        curve = binned(steps, values, span)
        if run["state"] not in ENDED:
            curve[np.arange(BINS) * span / BINS >= steps.max(initial=0)] = np.nan
        measured.append(steps)
        curves.append(curve)
    steps = np.concatenate(measured)
    return bin_means(steps, steps, span), np.array(curves)


# ======================================================================================================================
# Tables. Only runs that have a result are in them.

BOUNDS = ("", "_low", "_high")
TEX = {character: f"\\{character}" for character in "&%$#_{}"}
TEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
TEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "-": "{-}", '"': r'\texttt{"}', "∞": r"$\infty$", "ε": r"$\varepsilon$"}
GREEK = "alpha beta gamma delta zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega Delta"
TEX |= {letter: f"$\\{name}$" for letter, name in zip("αβγδζηθκλμνξπρστφχψωΔ", GREEK.split(), strict=True)}


def bounded(*names: str) -> list[str]:
    return [name + end for name in names for end in BOUNDS]


def summary_table(runs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for method, own in by_method(runs).items():
        games = by_game(own, "normalised")
        counts = [len(games), len(scored(own)), own.diverged.sum()]
        rows.append([method, *counts, *with_intervals(list(games.values())).flat, own.protocol.iloc[0], *atari5(games)])
    columns = ["method", "games", "runs", "diverged", *bounded(*AGGREGATES), "protocol", *bounded("atari5")]
    return pd.DataFrame(rows, columns=columns)


def scores_table(runs: pd.DataFrame) -> pd.DataFrame:
    columns = {"sd": ("score", "std"), "runs": ("score", "count"), "diverged": ("diverged", "sum")}
    return scored(runs).groupby(["method", "game"], sort=False).agg(score=("score", "mean"), **columns).reset_index()


def improvement_table(runs: pd.DataFrame) -> pd.DataFrame:
    ranked = runs.assign(score=runs.score.mask(runs.diverged, -math.inf))  # a diverged run loses
    rows = []
    for _, comparable in ranked.groupby("protocol"):
        scores = {method: by_game(own) for method, own in by_method(comparable).items()}
        chances = {}
        for x, y in itertools.combinations(sorted(scores), 2):
            if scores[x].keys() & scores[y].keys():
                low, high = improvement_interval(scores[x], scores[y])
                chances[x, y] = probability_of_improvement(scores[x], scores[y]), low, high
                chances[y, x] = probability_of_improvement(scores[y], scores[x]), 1 - high, 1 - low
        rows += [(*pair, *chances[pair]) for pair in itertools.permutations(scores, 2) if pair in chances]
    return pd.DataFrame(rows, columns=["method", "over", *bounded("probability")])


def compared_scores(runs: pd.DataFrame) -> Iterator[tuple[str, str, str, np.ndarray, np.ndarray]]:
    """A method, its baseline, a game that both have, and the scores of each."""
    scores = {method: by_game(own) for method, own in by_method(runs).items()}
    for method, over in comparisons(runs):
        for game in sorted(scores[method].keys() & scores[over].keys()):
            yield method, over, game, scores[method][game], scores[over][game]


def gain_table(runs: pd.DataFrame) -> pd.DataFrame:
    """The Pro paper's measure: for each agent with the pull, or for every method if the user chose a baseline."""
    wanted = {run.method for run in runs.itertuples() if "pull" in run.rule.split()}
    wanted.update(runs.method[runs.protocol.isin(runs.protocol[runs.chosen])])
    rows = [
        (method, over, game, gain(x.mean(), y.mean(), RANDOM[game]))
        for method, over, game, x, y in compared_scores(runs[runs.random.notna()])
        if method in wanted
    ]
    return pd.DataFrame(rows, columns=["method", "over", "game", "gain_percent"])


def difference_table(runs: pd.DataFrame) -> pd.DataFrame:
    rows = [(method, over, game, *difference(x, y)) for method, over, game, x, y in compared_scores(runs)]
    return pd.DataFrame(rows, columns=["method", "over", "game", *bounded("difference")])


def laid_out(scores: pd.DataFrame, cell: Callable[[Any], str], escape: Callable[[str], str]) -> list[list[str]]:
    """A header, and then a row for each game with a cell for each method."""
    cells = {(row.game, row.method): cell(row) for row in scores.itertuples()}
    methods = list(scores.method.unique())
    rows = [[escape(game), *(cells.get((game, x), "") for x in methods)] for game in sorted(set(scores.game))]
    return [["game", *map(escape, methods)], *rows]


def markdown(scores: pd.DataFrame) -> str:
    def cell(row: Any) -> str:
        mean = f"{row.score:.1f}" if row.runs else "none"
        spread = f" ± {row.sd:.1f}" if row.sd >= 0 else ""
        return f"{mean}{spread} (n={row.runs}" + (f", {row.diverged} diverged)" if row.diverged else ")")

    head, *rows = laid_out(scores, cell, lambda text: re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text))
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
    return "\n".join(["Final scores: mean ± standard deviation over n seeds.", "", *lines, ""])


def latex(scores: pd.DataFrame) -> str:
    """A tabular for booktabs, with a last line that explains its cells."""
    same_count = scores.runs.nunique() == 1

    def cell(row: Any) -> str:
        digits = 0 if abs(row.score) >= 100 else 1
        mean = f"{row.score:.{digits}f}" if row.runs else r"\mathrm{none}"
        spread = rf" \pm {row.sd:.{digits}f}" if row.sd >= 0 else ""
        mark = r"^\dagger" if row.diverged else ""
        return f"${mean}{spread}{mark}$" + ("" if same_count else f" ({row.runs})")

    def escape(text: str) -> str:  # in braces, or the line before would take a leading [ or * as its own
        return "{" + "".join(TEX.get(character, character) for character in text) + "}"

    grid = np.array(laid_out(scores, cell, escape), object)
    if scores.method.nunique() > max(4, scores.game.nunique()):  # too many methods to fit across a page
        grid = grid.T
        grid[0, 0] = "method"
    head, *rows = (" & ".join(row) + r" \\" for row in grid)
    key = r"Mean $\pm$ s.d.\ over " + (f"$n = {scores.runs.iloc[0]}$ seeds." if same_count else "($n$) seeds.")
    key += r" $^\dagger$Some runs diverged." if scores.diverged.any() else ""
    columns = grid.shape[1]
    lines = [rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}", r"\toprule", head, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, rf"\multicolumn{{{columns}}}{{l}}{{\footnotesize {key}}}", r"\end{tabular}", ""])


# ======================================================================================================================
# Figures: their parts. Lengths are in inches, and a figure that is given no width takes what it needs.

GREY = "#777777"


def plain(text: str) -> str:
    return text.replace("$", r"\$")  # or Matplotlib reads it as mathematics


def text_size() -> float:
    """1 on the screen, and less in print. The room for text is in proportion."""
    return matplotlib.rcParams["font.size"] / 10


def letter_width() -> float:
    return 0.075 * text_size()


def wrapped(text: str, room: float) -> str:
    return plain(textwrap.fill(text, max(8, int(room / letter_width()))))


def counted(name: str, runs: pd.DataFrame) -> str:
    counts = [f"{n} of {len(runs)} {state}" for state in STATES[1:] if (n := (runs.state == state).sum())]
    return f"{name} ({', '.join(counts)})" if counts else name


def curve_name(method: Any, runs: pd.DataFrame) -> str:
    """Says which returns the curve shows. A diverged run has no curve, so it has no say."""
    return counted(", ".join([method, *sorted(set(runs.kind[~runs.diverged]))]), runs)


def style(k: int) -> dict[str, Any]:
    """Lines differ in dashes and marks as well as in colour."""
    return {"color": COLOURS[k % 7], "linestyle": ("-", "--", "-.", ":")[k % 4], "marker": "os^Dv"[k % 5], "ms": 3.5}


def styles(runs: pd.DataFrame, by: str = "method") -> dict[str, dict[str, Any]]:
    """A line has its agent's colour in every report. Further lines of one colour take lighter and darker shades."""
    colours = {name: agent_of(rule).colour for name, rule in zip(runs[by], runs.rule, strict=True)}
    result = {}
    for k, (name, colour) in enumerate(colours.items()):
        alike = [other for other in colours if colours[other] == colour]
        place = alike.index(name)
        towards = 1 if place % 2 or colour == BLACK else 0  # white or black
        amount = 0.5 * (place / len(alike) if colour == BLACK else math.ceil(place / 2) / max(1, len(alike) // 2))
        shade = (1 - amount) * np.array(to_rgb(colour)) + amount * towards
        result[name] = style(k) | {"color": to_hex(tuple(shade)), "ms": 3.5 * text_size()}
    return result


class Panels:
    """A figure of titled panels with one legend. It is laid out by hand: Matplotlib takes seconds over 57 panels."""

    def __init__(
        self, titles: Sequence[str], columns: int = 0, sharey: bool = False, width: float | None = None
    ) -> None:
        self.columns = columns or (len(titles) if len(titles) <= 4 else math.ceil(len(titles) ** 0.5))
        if width:
            self.columns = max(1, min(self.columns, int(width / 1.5)))
        self.rows = math.ceil(len(titles) / self.columns)
        self.width = width or max(3.3 * self.columns + 0.6, 7)
        self.figure, self.legend = Figure(), dict[str, Line2D]()
        grid = self.figure.add_gridspec(self.rows, self.columns)
        self.axes: dict[str, Axes] = {}
        for i, title in enumerate(titles):
            shared = self.axes[titles[0]] if i and sharey else None
            axes = self.axes[title] = self.figure.add_subplot(grid[i], sharey=shared)
            axes.set_title(wrapped(title, self.width / self.columns), fontsize="medium", y=1)
            axes.tick_params(labelsize="small")
            axes.yaxis.set_major_locator(MaxNLocator(4))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_label_coords(0, 0)  # or Matplotlib measures every tick, to place a label that is empty

    def plot(self, title: str, name: str, x: Any, y: Any, **options: Any) -> None:
        self.legend[name] = self.axes[title].plot(x, y, linewidth=1.3 * text_size(), **options)[0]

    def band(self, title: str, x: Any, low: Any, high: Any, colour: str) -> None:
        """A few points get a bar each, since a band between them would show what was not measured."""
        if len(x) > 3:
            self.axes[title].fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
        else:
            self.bars(title, x, low, high, colour)

    def bars(self, title: str, x: Any, low: Any, high: Any, colour: str) -> None:
        self.axes[title].vlines(x, low, high, color=colour, alpha=0.35, linewidth=2.5 * text_size())

    def finish(self, xlabel: str, ylabel: str) -> Figure:
        size, width = text_size(), self.width
        names = [wrapped(name, width - 0.25) for name in self.legend]
        per_row = max(1, min(4, int(width / (0.7 * size + 0.9 * letter_width() * max(map(len, names), default=0)))))
        legend_lines = math.ceil(len(names) / per_row) + sum(name.count("\n") for name in names)
        legend_height = (0.15 + 0.2 * legend_lines) * size
        xlabel = wrapped(xlabel, width - 0.2)
        below = legend_height + (0.55 + 0.17 * xlabel.count("\n")) * size
        above = (0.3 + 0.17 * max(axes.get_title().count("\n") for axes in self.axes.values())) * size

        panel_height = min(2.7 if self.rows == 1 else 1.9, 0.55 * width / self.columns + 0.1)
        row_gap, column_gap = above + 0.3 * size, 0.65 * size
        panels_height = self.rows * (panel_height + row_gap) - row_gap
        height = below + panels_height + above
        ylabel = wrapped(ylabel, panels_height + 2 * above)
        left, right = (0.85 + 0.17 * ylabel.count("\n")) * size, 0.25 * size
        panel_width = (width - left - right + column_gap) / self.columns - column_gap

        self.figure.set_size_inches(width, height)
        self.figure.subplots_adjust(left / width, below / height, 1 - right / width, 1 - above / height)
        self.figure.subplots_adjust(wspace=column_gap / panel_width, hspace=row_gap / panel_height)
        self.figure.supxlabel(xlabel, y=legend_height / height, fontsize="medium")
        middle = (below + panels_height / 2) / height
        self.figure.supylabel(ylabel, x=0.05 / width, y=middle, fontsize="medium", multialignment="center")
        options = {"ncols": per_row, "frameon": False, "fontsize": 9 * size, "handlelength": 3, "columnspacing": 1}
        self.figure.legend(self.legend.values(), names, loc="lower center", **options)
        return self.figure


def over_steps(panels: Panels, steps: int) -> None:
    for axes in panels.axes.values():
        axes.set_xlim(0, 1.02 * steps)  # with room for a mark on the last step
        ticks = MaxNLocator(4 if panels.width / panels.columns > 2 else 3, steps=[1, 2, 2.5, 5, 10])
        axes.xaxis.set(major_locator=ticks, major_formatter=EngFormatter(sep=""))


def marks(count: int, k: int) -> tuple[int, int]:
    """Where the k-th line has marks: on every point of a short curve, and on some points of a long one."""
    every = 1 if count <= 12 else count // 5
    return k % every, every


def plot_intervals(
    tables: dict[str, pd.DataFrame], xlabel: str, width: float | None, reference: float | None = None
) -> Figure:
    """A panel for each table. Its rows are indexed by name, and its columns are a value, its low and its high."""
    names = list(dict.fromkeys(name for table in tables.values() for name in table.index))
    name_room = min(letter_width() * max(map(len, names)), 0.4 * width if width else math.inf)
    labels = [wrapped(name, name_room + letter_width()) for name in names]
    columns = min(len(tables), max(1, int((width - name_room) / 0.9)) if width else 4)
    rows = math.ceil(len(tables) / columns)
    columns = math.ceil(len(tables) / rows)
    width = width or max(2.5 * columns, 5) + name_room
    line_height = 0.1 + 0.15 * max(text.count("\n") + 1 for text in labels)
    height = (0.5 + rows * (0.7 + line_height * len(names))) * text_size()
    figure = Figure((width, height), layout="constrained")
    for i, (title, table) in enumerate(tables.items()):
        axes = figure.add_subplot(rows, columns, i + 1)
        value, low, high = table.reindex(names).to_numpy(float).T
        axes.hlines(range(len(names)), low, high, SKY, linewidth=8 * text_size())
        axes.plot(value, range(len(names)), "k|", ms=12 * text_size(), mew=2 * text_size())
        if reference is not None:
            axes.axvline(reference, color=GREY, linewidth=0.8)
        axes.set_yticks(range(len(names)), labels if i % columns == 0 else [""] * len(names))
        axes.set_ylim(len(names) - 0.5, -0.5)
        axes.set_title(wrapped(title, (width - name_room) / columns), fontsize="medium")
        axes.xaxis.set_major_locator(MaxNLocator(3 if (width - name_room) / columns > 2 else 2))
        axes.tick_params("x", labelsize="small")
        axes.grid(axis="x", alpha=0.3)
    figure.supxlabel(wrapped(xlabel, width - 0.2), fontsize="medium")
    return figure


# ======================================================================================================================
# Figures against steps.


def plot_dopamine(panels: Panels, title: str, curves: dict[str, pd.Series], steps: int) -> None:
    """Each value is a mean over an iteration, so it is drawn as a level across it."""
    for agent, (name, dashes) in DOPAMINE.items():
        curve = curves[agent].iloc[: math.ceil(steps / DOPAMINE_STEPS)]
        edges = np.add.outer(curve.index.to_numpy(), [0, 1]).ravel() * DOPAMINE_STEPS
        panels.plot(title, f"Dopamine's {name}, training", edges, curve.repeat(2), color=GREY, linestyle=dashes)


def furthest(runs: pd.DataFrame) -> int:
    """The end of the axis of steps: the runs' length, or how far they have got if none has reached it."""
    return (runs.span if (runs.state == "unfinished").all() else runs.steps).max()


def has_curve(runs: pd.DataFrame, column: str) -> bool:
    return column in runs and any(np.isfinite(curve).any() for curve in runs[column])


def draw_curves(runs: pd.DataFrame, column: str, dopamine: Curves, width: float | None = None) -> Figure:
    """A panel for each game, and in it each method's mean over the seeds that have got so far."""
    panels = Panels(sorted(set(runs.game)), width=width)
    most_seeds = runs[~runs.diverged].groupby(["method", "game"]).size().max()
    for k, (method, look) in enumerate(styles(runs).items()):
        own = runs[runs.method == method]
        name = curve_name(method, own) if column == "curve" else counted(method, own)
        if column == "curve" or own.diverged.all() or has_curve(own, column):
            panels.legend[name] = Line2D([], [], **look)  # listed even if all of its runs diverged
        for game, seeds in own[~own.diverged].groupby("game"):
            steps, values = aligned(seeds, column, seeds.span.max())
            steps, curves = steps[np.isfinite(steps)], values[:, np.isfinite(steps)]
            if not steps.size:
                continue
            mean, margin = mean_and_margin(curves)
            low, high = mean - margin, mean + margin
            if most_seeds < ENOUGH_SEEDS:
                low, high = np.nanmin(curves, 0), np.nanmax(curves, 0)
            panels.plot(game, name, steps, mean, markevery=marks(len(steps), k), **look)
            panels.band(game, steps, low, high, look["color"])
    for game in sorted(dopamine.keys() & panels.axes.keys()):
        plot_dopamine(panels, game, dopamine[game], furthest(runs))
    over_steps(panels, furthest(runs))
    band = "mean and 90% interval over seeds" if most_seeds >= ENOUGH_SEEDS else "mean and range over seeds"
    ylabel = {"curve": "return", "norms": "distance between syncs, ‖Δθ‖₂"}.get(column, column)
    xlabel = f"agent steps ({band if most_seeds > 1 else 'one seed'})"
    return panels.finish(xlabel, ylabel.removeprefix(metric_column("")))


def covering(name: str, own: pd.DataFrame, runs: pd.DataFrame) -> str:
    """Where methods were not all run on the same games, each says how many it has."""
    return name if runs.groupby("method").game.agg(frozenset).nunique() == 1 else f"{name} ({games_in(own)})"


def games_in(runs: pd.DataFrame) -> str:
    return f"{runs.game.nunique()} game" + "s" * (runs.game.nunique() != 1)


def band_caption(runs: pd.DataFrame) -> str:
    several = runs.groupby(["method", "game"]).size().groupby("method").min() > 1
    return "90% bootstrap intervals" if several.any() else "too few seeds for intervals"


def draw_iqm_curves(runs: pd.DataFrame, width: float | None = None) -> Figure:
    """The interquartile mean over runs with a human-normalised score. A diverged run is random play throughout."""
    title = f"Interquartile mean, {games_in(runs)}"
    panels, span = Panels([title], width=width), runs.steps.iloc[0]
    for k, (method, look) in enumerate(styles(runs).items()):
        own = runs[runs.method == method]
        steps, curves = aligned(own, "curve", span)
        curves = (curves - own[["random"]].to_numpy()) / (own.human - own.random).to_numpy()[:, None]
        curves[own.diverged] = 0
        known = np.isfinite(steps) & np.isfinite(curves).all(0)
        if known.any():
            value, low, high = along_curve([curves[own.game == game][:, known] for game in own.game.unique()], iqm)
            name = curve_name(covering(method, own, runs), own)
            panels.plot(title, name, steps[known], value, markevery=marks(len(value), k), **look)
            panels.band(title, steps[known], low, high, look["color"])
    over_steps(panels, span)
    return panels.finish(f"agent steps ({band_caption(runs)})", "human-normalised return")


def rainbow_scaled(values: Any, game: str, dopamine: Curves) -> Any:
    return (values - RANDOM[game]) / (dopamine[game]["Rainbow"].max() - RANDOM[game])


def rainbow_games(runs: pd.DataFrame, dopamine: Curves) -> tuple[list[str], list[str]]:
    """The games that can be scaled to Rainbow's best and averaged, and a remark on each of the others."""
    played = [set(own.game[~own.diverged]) for own in by_method(runs).values()]
    games, remarks = [], []
    for game in sorted(set(runs.game)):
        if game not in dopamine:
            remarks.append(f"{game} (Dopamine's files lack it)")
        elif dopamine[game]["Rainbow"].max() <= RANDOM[game]:
            remarks.append(f"{game} (Rainbow's best does not beat random play)")
        elif not all(game in own for own in played):
            remarks.append(f"{game} (not every method has a curve)")
        else:
            games.append(game)
    return games, remarks


def draw_beside_rainbow(runs: pd.DataFrame, games: list[str], dopamine: Curves, width: float | None = None) -> Figure:
    title = f"Mean over {', '.join(games) if len(games) <= 6 else f'{len(games)} games'}"
    runs = runs[runs.game.isin(games)]
    panels, span = Panels([title], width=width), furthest(runs)
    for k, (method, look) in enumerate(styles(runs).items()):
        own = runs[runs.method == method]
        kept = own[~own.diverged]
        steps, curves = aligned(kept, "curve", span)
        means = [rainbow_scaled(mean_and_margin(curves[kept.game == game])[0], game, dopamine) for game in games]
        curve = np.mean(means, 0)
        known = np.isfinite(steps + curve)
        panels.plot(title, curve_name(method, own), steps[known], curve[known], markevery=marks(known.sum(), k), **look)
    theirs = {
        x: sum(rainbow_scaled(dopamine[game][x], game, dopamine) for game in games) / len(games) for x in DOPAMINE
    }
    plot_dopamine(panels, title, theirs, span)
    over_steps(panels, span)
    return panels.finish("agent steps", "return (0: random, 1: Rainbow's best)")


# ======================================================================================================================
# Figures of final scores.


def plot_against(
    panels: Panels,
    title: str,
    name: str,
    runs: pd.DataFrame,
    column: str,
    ticks: int,
    look: dict[str, Any],
    shift: float,
) -> None:
    """One line of draw_against: the mean over games of the means over seeds, at each run's tick."""
    games, tick, values = (runs[key].to_numpy() for key in ("game", "tick", column))
    x = np.unique(tick)
    at_tick = np.isclose(tick[:, None], x, equal_nan=True)  # [run, tick]
    per_game = [mean_and_margin(np.where(at_tick, values[:, None], np.nan)[games == game]) for game in np.unique(games)]
    y, _ = mean_and_margin(np.array([mean for mean, _ in per_game]))
    if np.isnan(x).all():
        panels.plot(title, name, [0, ticks - 1], [y[0], y[0]], **look | {"marker": ""})
        return
    panels.plot(title, name, x + shift, y, **look)
    if column != "q" and len(per_game) == 1:
        panels.bars(title, x + shift, y - per_game[0][1], y + per_game[0][1], look["color"])
    if (hit := at_tick[runs.diverged].any(0)).any():
        panels.plot(title, "some runs diverged", x[hit] + shift, y[hit], color=BLACK, marker="x", ms=9, linestyle="")


def draw_against(runs: pd.DataFrame, flag: str, column: str, per_game: bool, width: float | None = None) -> Figure:
    """A measure against a flag, with a panel for each (γ, ε). An agent without the flag is a level line."""
    ticks = sorted(set(runs[flag].dropna()))
    runs = runs.assign(
        line=label(runs, without=(flag, "gamma", "end_e")),
        panel=[f"γ={gamma:g}, ε={epsilon:g}" for gamma, epsilon in zip(runs.gamma, runs.end_e, strict=True)],
        tick=runs[flag].map({value: i for i, value in enumerate(ticks)}),
    )
    several = runs.panel.nunique() > 1
    columns = runs.panel.nunique() if per_game else runs.end_e.nunique()
    if per_game:
        runs["panel"] = runs.game + ", " + runs.panel if several else runs.game
    panels = Panels(sorted(set(runs.panel)), columns if several else 0, sharey=not per_game, width=width)
    looks = styles(runs, "line")
    for k, (line, look) in enumerate(looks.items()):
        own = runs[runs.line == line]
        shift = 0.2 * ((k + 0.5) / len(looks) - 0.5)  # so that the lines' bars do not hide one another
        for title, here in own.groupby("panel"):
            plot_against(panels, title, counted(line, own), here, column, len(ticks), look, shift)
    for title, here in runs.groupby("panel"):
        axes = panels.axes[title]
        axes.set_xticks(range(len(ticks)), ["∞" if x == math.inf else f"{x:g}" for x in ticks])
        axes.set_xlim(-0.2, len(ticks) - 0.8)
        if here.diverged.any():
            text = f"{here.diverged.sum()} diverged"
            axes.text(0.98, 0.03, text, ha="right", fontsize="small", transform=axes.transAxes)
        if column == "q":
            axes.set_yscale("symlog", linthresh=1)  # a log axis that can show the negative values of games such as Pong
            axes.autoscale(axis="y")  # its margins were those of the linear axis
            clipped_rewards = "sticky_actions" in here.settings.iloc[0]  # the Atari agents', which bound Q
            if clipped_rewards and (gamma := here.gamma.iloc[0]) < 1:
                panels.legend["1/(1 − γ)"] = axes.axhline(1 / (1 - gamma), color=GREY, linewidth=2.5, alpha=0.5)
    has_bars = column != "q" and (per_game or runs.game.nunique() == 1)
    has_bars &= runs.groupby(["method", "game"])[column].count().max() >= ENOUGH_SEEDS
    ylabel = {"score": "final score", "scaled": "final score (0: random, 1: best run)", "q": "final mean Q"}[column]
    return panels.finish(SYMBOLS.get(flag, flag) + (" (mean and 90% interval over seeds)" if has_bars else ""), ylabel)


def draw_aggregates(summary: pd.DataFrame, width: float | None = None) -> Figure:
    names = [
        f"{row.method}"
        + (f" ({row.games} games)" if summary.games.nunique() > 1 else "")
        + (f" ({row.diverged} of {row.runs} diverged)" if row.diverged else "")
        for row in summary.itertuples()
    ]
    tables = {title: summary[bounded(name)].set_axis(names) for name, title in AGGREGATES.items()}
    return plot_intervals(
        tables, "human-normalised score, with 90% intervals where every game has several seeds", width
    )


def draw_profiles(runs: pd.DataFrame, width: float | None = None) -> Figure:
    """The share of runs above each human-normalised score. A few huge scores must not squeeze the rest."""
    title = f"Performance profiles, {games_in(runs)}"
    panels = Panels([title], width=width)
    thresholds = np.linspace(np.clip(runs.normalised.min(), -1, 0), np.clip(runs.normalised.max(), 0.01, 8), 161)
    for k, (method, look) in enumerate(styles(runs).items()):
        own = runs[runs.method == method]
        value, low, high = performance_profile(list(by_game(own, "normalised").values()), thresholds)
        name = counted(covering(method, own, runs), own)
        panels.plot(title, name, thresholds, value, markevery=marks(len(value), 5 * k), **look)
        panels.band(title, thresholds, low, high, look["color"])
    panels.axes[title].set(ylim=(-0.03, 1.03), yticks=[0, 0.25, 0.5, 0.75, 1])
    return panels.finish(f"human-normalised score ({band_caption(runs)})", "share of runs above it")


def draw_improvement(runs: pd.DataFrame, width: float | None = None) -> Figure:
    methods, table = by_method(runs), improvement_table(runs)
    names, n = [counted(method, own) for method, own in methods.items()], len(methods)
    name_room = min(letter_width() * max(map(len, names)), 0.25 * width if width else math.inf)
    names = [wrapped(name, name_room + letter_width()) for name in names]
    size = (width, 0.8 * width + 0.3) if width else (2.5 + 0.7 * n + name_room, 1.8 + 0.5 * n + name_room)
    figure = Figure(size, layout="constrained")
    axes, chances = figure.subplots(), np.full((n, n), np.nan)
    place = {method: i for i, method in enumerate(methods)}
    font_size = min(7.5 * text_size(), 12 * (size[0] - name_room - 0.2) / n)  # an interval must fit in its cell
    for method, over, chance, low, high in table.itertuples(index=False):
        chances[place[method], place[over]] = chance
        text = f"{chance:.2f}" + (f"\n{low:.2f}–{high:.2f}" if high >= low else "")
        colour = "white" if abs(chance - 0.5) > 0.3 else "black"
        axes.text(place[over], place[method], text, ha="center", va="center", color=colour, fontsize=font_size)
    image = axes.imshow(chances, cmap="RdBu", vmin=0, vmax=1, aspect="auto")
    if not width:  # in print, the cells need the room
        figure.colorbar(image, shrink=0.7)
    axes.set_xticks(range(n), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(n), names)
    caption = "P(row improves on column)" + (", with 90% intervals" if table.probability_low.notna().any() else "")
    figure.supxlabel(wrapped(caption, size[0] - 0.2), fontsize="medium")
    return figure


def versus(runs: pd.DataFrame, method: str, over: str) -> str:
    return " over ".join(counted(name, runs[runs.method == name]) for name in (method, over))


def draw_over_baseline(runs: pd.DataFrame, width: float | None = None) -> Figure:
    table = improvement_table(runs).set_index(["method", "over"])
    pairs = [pair for pair in comparisons(runs) if pair in table.index]
    tables = {"Probability of improvement": table.loc[pairs].set_axis([versus(runs, *pair) for pair in pairs])}
    return plot_intervals(tables, "with 90% intervals where every game has several seeds", width, reference=0.5)


def draw_differences(runs: pd.DataFrame, width: float | None = None) -> Figure:
    table = difference_table(runs)
    table.index = [versus(runs, *pair) for pair in zip(table.method, table.over, strict=True)]
    tables = {game: rows[bounded("difference")] for game, rows in table.groupby("game")}
    caption = f"difference in mean final score, with 90% intervals from {ENOUGH_SEEDS} seeds up"
    return plot_intervals(tables, caption, width, reference=0)


def draw_gains(runs: pd.DataFrame, width: float | None = None) -> Figure:
    pairs = gain_table(runs).groupby(["method", "over"], sort=False)
    height = (2.1 if width else 3.6) * len(pairs)
    width = width or max(7, 0.2 * runs.game.nunique() + 1.5)
    figure = Figure((width, height), layout="constrained")
    for axes, (methods, games) in zip(figure.subplots(len(pairs), squeeze=False).flat, pairs, strict=True):
        shown, apart = games.dropna().sort_values("gain_percent"), games.game[games.gain_percent.isna()]
        axes.bar(shown.game, shown.gain_percent, color=np.where(shown.gain_percent > 0, BLUE, RED))
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_yscale("symlog", linthresh=1)
        limit = max([10, *shown.gain_percent.abs() * 2])
        axes.set(ylabel="gain, %", ylim=(-limit, limit))
        axes.set_title(wrapped(versus(runs, *methods), width - 0.6), fontsize="medium")
        axes.tick_params("y", labelsize="small")
        bar_points = 72 * (width - 0.7) / max(1, len(shown))
        axes.set_xticks(range(len(shown)), shown.game, rotation=90, fontsize=min(8 * text_size(), bar_points))
        if len(apart):
            remark = f"The worse one does not beat random on: {', '.join(apart)}"
            axes.set_xlabel(wrapped(remark, width - 0.2), fontsize="small")
    return figure


# ======================================================================================================================
# The report: which figures these runs allow, and the files.

Drawing = Callable[[], Figure]
Drawings = Iterator[tuple[str, Callable[..., Figure]]]
PRINT_FONT_SIZE = 8  # points
LIST_OF_FIGURES = ".figures"
UNLISTED_FIGURES = re.compile(  # those of a report that kept no such list
    r"((learning_curves|sync_distance|improvement|gain)(_gamma[\d.e-]+_epsilon[\d.e-]+)?|aggregates|beside_rainbow"
    r"|score_against_(c|kappa)|(score|q)_against_period(_by_game)?)(_protocol\d+)?"
)


def metric_figure(name: str) -> str:
    return "metric_" + re.sub(r"\W", "_", name)


def method_drawings(runs: pd.DataFrame, dopamine: Curves, metrics: Sequence[str]) -> Drawings:
    """The figures that have a line or a row for each method."""
    yield "learning_curves", partial(draw_curves, runs, "curve", dopamine)
    others = {"sync_distance": "norms"} | {metric_figure(name): metric_column(name) for name in metrics}
    for name, column in others.items():
        if has_curve(runs[~runs.diverged], column):
            yield name, partial(draw_curves, runs, column, {})

    runs = scored(runs)
    if len(normalised := runs.dropna(subset="normalised")):
        yield "performance_profiles", partial(draw_profiles, normalised)
        if has_curve(normalised[~normalised.diverged], "curve"):
            yield "iqm_curves", partial(draw_iqm_curves, normalised)
    games = runs.groupby("method").game.agg(frozenset)
    if any(x & y for x, y in itertools.combinations(games, 2)):
        yield "improvement", partial(draw_improvement, runs)
    if any(games[method] & games[over] for method, over in comparisons(runs)):
        yield "improvement_over_baseline", partial(draw_over_baseline, runs)
    if len(gain_table(runs)):
        yield "gain", partial(draw_gains, runs)
    if len(difference_table(no_gain := runs[runs.random.isna()])):
        yield "difference", partial(draw_differences, no_gain)


def flag_drawings(runs: pd.DataFrame) -> Drawings:
    """The figures of a result against a flag."""

    def varies(runs: pd.DataFrame, flag: str) -> bool:
        return bool((runs[flag].groupby(np.array(label(runs, without=[flag]))).nunique() > 1).any())

    above_random = runs.score - runs.random
    best = above_random.groupby(runs.game).transform("max")
    runs = runs.assign(scaled=above_random / best.where(best > 0))

    as_pro = runs.copy()  # an agent without the pull is its Pro agent at c = ∞
    for pro in runs.drop_duplicates("rule").itertuples():
        if "pull" in pro.rule.split():
            without_pull = runs.rule == agent_of(pro.rule).baseline
            as_pro.loc[without_pull, ["rule", "agent", "renamed", "c"]] = [pro.rule, pro.agent, "", math.inf]
    for flag, some in (("c", as_pro), ("kappa", runs)):
        if some[flag][some[flag] < math.inf].nunique() > 1 and varies(some, flag):
            yield f"score_against_{flag}", partial(draw_against, some, flag, "score", True)

    runs[PERIOD] = runs[PERIOD].mask(runs.rule == "polyak")  # its T is no period of a lag
    if varies(runs, PERIOD):
        if runs.scaled.notna().any():
            yield "score_against_period", partial(draw_against, runs, PERIOD, "scaled", False)
        yield "q_against_period", partial(draw_against, runs, PERIOD, "q", False)
        yield "score_against_period_by_game", partial(draw_against, runs, PERIOD, "score", True)
        yield "q_against_period_by_game", partial(draw_against, runs, PERIOD, "q", True)


def drawings(runs: pd.DataFrame, summary: pd.DataFrame, dopamine: Curves, metrics: Sequence[str] = ()) -> Drawings:
    """The name of each figure that these runs, all of one protocol, allow, and a function that draws it."""
    conditions = runs.groupby(["gamma", "end_e"])
    if runs.method.nunique() > 20 and conditions.ngroups > 1:  # too many lines for one figure
        for (gamma, epsilon), some in conditions:
            some = some.assign(method=label(some, without=("gamma", "end_e")))
            for name, draw in method_drawings(some, dopamine, metrics):
                yield f"{name}_gamma{gamma:g}_epsilon{epsilon:g}", draw
    else:
        yield from method_drawings(runs, dopamine, metrics)
    if len(summary := summary[summary.method.isin(runs.method)].dropna(subset="mean")):
        yield "aggregates", partial(draw_aggregates, summary)
    if games := rainbow_games(runs, dopamine)[0]:
        yield "beside_rainbow", partial(draw_beside_rainbow, runs, games, dopamine)
    if len(ended := runs[runs.state.isin(ENDED)]):
        yield from flag_drawings(ended)


def all_drawings(runs: pd.DataFrame, summary: pd.DataFrame, dopamine: Curves, args: Args, note: Note) -> Drawings:
    for i, (protocol, comparable) in enumerate(runs.groupby("protocol"), 1):
        suffix = f"_protocol{i}" if runs.protocol.nunique() > 1 else ""
        if suffix:
            note(f"the figures named *{suffix} show {protocol}")
        flags = protocol_of(comparable.settings.iloc[0])
        as_dopamine = flags.get("preset") == "pro" and not flags.keys() & usual(flags).keys()
        if dopamine and not as_dopamine:
            note(f"Dopamine's curves are not comparable with {protocol}, and are left out there")
        elif dopamine and (remarks := rainbow_games(comparable, dopamine)[1]):
            note(f"beside_rainbow{suffix} leaves out {', '.join(remarks)}")
        for name, draw in drawings(comparable, summary, dopamine if as_dopamine else {}, args.metric):
            yield name + suffix, partial(draw, width=args.width)


def save(path: Path, draw: Drawing, font_size: float = 10) -> None:
    with matplotlib.rc_context({"font.size": font_size, "pdf.fonttype": 42}):  # some venues refuse Type 3 fonts
        figure = draw()
        inches = figure.get_figwidth()
        figure.savefig(f"{path}.png", dpi=max(120, 800 // inches) if inches < 15 else 80)
        figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})  # so that the same data give the same file


def replace_list_of_figures(out: Path, names: Sequence[str]) -> None:
    """Delete the figures that an earlier report left in this folder, and no other file."""
    listing = out / LIST_OF_FIGURES
    figures = [*out.glob("*.png"), *out.glob("*.pdf")]
    if listing.exists():
        earlier = set(listing.read_text(encoding="utf-8").splitlines())
    elif (out / "summary.csv").exists() and (out / "notes.txt").exists():
        earlier = {path.stem for path in figures if UNLISTED_FIGURES.fullmatch(path.stem)}
    else:
        earlier = set()
    for path in figures:
        if path.stem in earlier:
            path.unlink()
    listing.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")


def write_tables(runs: pd.DataFrame, summary: pd.DataFrame, args: Args) -> None:
    scores = scores_table(runs)
    tables = {"summary": summary, "scores": scores, "improvement": improvement_table(runs)}
    tables |= {"gain": gain_table(runs), "difference": difference_table(runs)}
    tables["runs"], tables["curves"] = stored_tables(runs, args.last_evals)
    for name, table in tables.items():
        write_csv(table, args.out / f"{name}.csv")
    (args.out / "scores.md").write_text(markdown(scores), encoding="utf-8")
    (args.out / "scores.tex").write_text(latex(scores), encoding="utf-8")


def find_inputs(args: Args, note: Note) -> tuple[list[Path], list[tuple[Path, Path]]]:
    """The run folders and the pairs of CSV files, each once. A folder with runs in it is not searched for pairs."""
    folders: dict[Path, Path] = {}
    pairs: dict[Path, tuple[Path, Path]] = {}
    own_output = (args.out / "runs.csv").resolve()
    for root in args.folders:
        configs = find_files(root, "config.json", note) if root.is_dir() else []
        folders |= {path.parent.resolve(): path.parent for path in configs}
        tables = [root] if root.is_file() else [] if configs else find_files(root, "runs.csv", lambda _: None)
        for pair in map(pair_of, tables):
            if pair[0].resolve() != own_output:
                pairs[pair[0].resolve()] = pair
            elif root.is_file() or root.resolve() == args.out.resolve():
                raise BadInput(f"the report would overwrite {pair[0]}, which it reads; name another --out")
    return list(folders.values()), list(pairs.values())


def read_records(args: Args, pool: Executor, note: Note) -> list[Record]:
    folders, pairs = find_inputs(args, note)
    stored = [run for pair in pairs for run in read_pair(*pair, args.last_evals, note)]
    read = partial(read_run, last_evals=args.last_evals, metrics=args.metric, unfinished=True)
    records, results = [], pool.map(read, folders, chunksize=8)
    for folder, (record, remarks) in zip(tqdm(folders, "reading", disable=None), results, strict=True):
        records += [record] if record else []
        for remark in remarks:
            note(f"{folder}: {remark}")
    return records + stored


def check(args: Args) -> None:
    if args.last_evals < 1:
        raise BadInput(f"--last-evals must be at least 1, not {args.last_evals}")
    if args.width is not None and not 2 <= args.width <= 50:
        raise BadInput(f"--width must be from 2 to 50 inches, not {args.width:g}")
    if len(set(map(metric_figure, args.metric))) < len(set(args.metric)):
        raise BadInput("--metric has names that differ only in punctuation, and would share a file; draw them apart")
    if any(path.is_file() for path in (args.out, *args.out.parents)):
        raise BadInput(f"--out must be a folder, and {args.out} is or lies in a file")
    if missing := [str(path) for path in args.folders if not path.exists()]:
        raise BadInput(f"there is no folder or file {', '.join(missing)}")


def report(args: Args) -> pd.DataFrame:
    """Write the tables and figures, and return the summary."""
    check(args)
    dopamine = read_dopamine(args.dopamine) if args.dopamine else {}
    notes: list[str] = []
    with ProcessPoolExecutor() as pool:
        if not (records := read_records(args, pool, notes.append)):
            where = " ".join(map(str, args.folders)) or "no folder; name one"
            raise BadInput("; ".join([f"no run can be read in {where}", *notes[:1]]))
        runs = arranged(group(records, notes.append), args.rename, args.order, args.baseline)
        if missing := [name for name in args.metric if not has_curve(runs, metric_column(name))]:
            raise BadInput(f"--metric: no run has values of {', '.join(missing)} in its metrics.jsonl or curves.csv")
        summary = summary_table(runs)
        figures = dict(all_drawings(runs, summary, dopamine, args, notes.append))

        args.out.mkdir(parents=True, exist_ok=True)
        replace_list_of_figures(args.out, list(figures))
        font_size = PRINT_FONT_SIZE if args.width else 10
        saving = [pool.submit(save, args.out / name, draw, font_size) for name, draw in figures.items()]
        write_tables(runs, summary, args)
        (args.out / "notes.txt").write_text("".join(f"{text}\n" for text in notes), encoding="utf-8")
        for future in tqdm(saving, "drawing", disable=None):
            future.result()

    # Nothing is printed until every file is written, since whatever reads the output may have gone.
    for text in notes:
        print(f"note: {text}", file=sys.stderr)
    columns = ["method", "games", "runs", "diverged", *AGGREGATES, *["atari5"] * int(summary.atari5.notna().any())]
    shown = summary[columns] if runs.human.notna().any() else scores_table(runs)
    print(shown.to_string(index=False, float_format="%.3f"))
    print(f"tables and {len(saving)} figures: {args.out}")
    return summary


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names hold Greek letters, which not every terminal has
    try:
        report(tyro.cli(Args, args=argv, description=__doc__))
    except (BadInput, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)


if __name__ == "__main__":
    main()

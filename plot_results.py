# /// script
# requires-python = ">=3.11"
# dependencies = ["matplotlib>=3.9", "numpy>=2,<3", "pandas>=2.2", "scipy>=1.15", "tqdm>=4.66", "tyro>=1.0,<2"]
# ///
"""Turn run folders into the tables and figures of the DQNPro and FR papers. Runs are grouped by their settings.

python plot_results.py runs/fr-suite --out figures
"""

import itertools
import json
import math
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from tqdm import tqdm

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


@dataclass
class Args:
    folders: tyro.conf.Positional[tuple[Path, ...]]
    """run folders, or folders that hold them at any depth"""
    out: Path = Path("figures")
    """the folder for the tables and figures"""
    last_evals: int = 1
    """a run's final score is the mean over this many of its last evaluations"""
    dopamine: Path | None = None
    """a folder of Dopamine's curves (breakout.json, ...), to draw beside runs of the pro preset"""


class BadInput(ValueError):
    """Something that the user can put right; the message says how."""


# Reading runs.

BINS = 50
NOT_SETTINGS = {"format", "algorithm", "run_id", "versions", "env_id", "seed", "exp_name", "run_dir", "eval_model"}
NOT_SETTINGS |= {"checkpoint_frequency", "capture_video", "save_model", "cuda", "cuda_graphs", "torch_deterministic"}
NOT_SETTINGS |= {"track", "wandb_project_name", "wandb_entity", "wandb_group"}
PROTOCOL = ("preset", "total_timesteps", "sticky_actions", "max_episode_steps", "eval_epsilon")
SYMBOLS = {"target_network_frequency": "T", "kappa": "κ", "gamma": "γ", "end_e": "ε", "tau": "τ"}
SYMBOLS |= {"total_timesteps": "steps"}
PERIOD = "target_network_frequency"


def series(lines: list[str], name: str, at_most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The steps and values of one metric, thinned evenly. Only those lines are parsed, since a sweep logs gigabytes."""
    key = f'"{name}"'
    found = [line for line in lines if key in line]
    found = found[:: 1 + len(found) // at_most] if at_most else found
    rows = json.loads(f"[{','.join(found)}]")
    return np.array([row["global_step"] for row in rows], float), np.array([row[name] for row in rows], float)


def bin_centres(total_steps: int) -> np.ndarray:
    return (np.arange(BINS) + 0.5) * total_steps / BINS


def binned(steps: np.ndarray, values: np.ndarray, total_steps: int) -> np.ndarray:
    """The mean in each bin. Empty bins are interpolated, but for those before the first value."""
    index = np.clip((steps - 1) * BINS // total_steps, 0, BINS - 1).astype(int)
    counts, sums = np.bincount(index, minlength=BINS), np.bincount(index, values, BINS)
    filled = np.flatnonzero(counts)
    if not filled.size:
        return np.full(BINS, np.nan)
    return np.interp(np.arange(BINS), filled, sums[filled] / counts[filled], left=np.nan)


def identify(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The papers' name for an agent, and its settings but for those that the name implies."""
    settings = {key: x for key, x in config.items() if key not in NOT_SETTINGS}
    settings = {
        key: math.inf if x == "inf" else str(x) if isinstance(x, list | dict) else x for key, x in settings.items()
    }
    name, implied = str(config["algorithm"]), list[str]()
    if name in ("dqn_pro_atari", "ddqn_pro_atari"):
        name = name.split("_")[0].upper()
        name, implied = (name, ["c"]) if settings.get("c") == math.inf else (name + "Pro", [])
    elif name == "dqn_fr_atari":
        name, implied = {
            (True, True): ("FR", ["bootstrap"]),
            (True, False): ("DQL", ["bootstrap", "kappa", PERIOD]),
            (False, True): ("DQN + output penalty", ["bootstrap"]),
            (False, False): ("DQN", ["bootstrap", "kappa"]),
        }[settings.get("bootstrap", "online") == "online", settings.get("kappa") != 0]
    name = {"dqn_atari": "DQN", "dqn_per_atari": "PER"}.get(name, name)
    if name == "DQN" and settings.get("tau", 1) < 1:
        name = "Polyak"
    return name, {key: x for key, x in settings.items() if key not in implied and (key, x) != ("tau", 1)}


def read_run(folder: Path, last_evals: int) -> tuple[dict[str, Any] | None, list[str]]:
    """A run's results, if it has ended, and what the user should know about it."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if config["format"] != 1:
            return None, [f"left out, since this script reads format 1 and not format {config['format']}"]
        diverged, game, total = (folder / "diverged").exists(), config["env_id"], config["total_timesteps"]
        if not diverged and not (folder / "model.pt").exists():
            return None, ["unfinished, and left out"]
        with (folder / "metrics.jsonl").open(errors="replace") as file:
            lines, notes = file.readlines(), []
        if lines and not lines[-1].rstrip().endswith("}"):
            lines, notes = lines[:-1], ["its last line is torn, and was skipped"]

        steps, returns = series(lines, "eval/episodic_return")
        evaluations = np.unique(steps)
        score = returns[np.isin(steps, evaluations[-last_evals:])].mean() if evaluations.size else math.nan
        if diverged:  # leaving it out would flatter the method
            score = RANDOM.get(game, math.nan)
        elif evaluations.size < last_evals:
            notes.append("has fewer evaluations than --last-evals" if evaluations.size else "has no final score")
        kind = "evaluation" if evaluations.size > 1 else "training"
        curve = (steps, returns) if evaluations.size > 1 else series(lines, "charts/episodic_return", 100 * BINS)
        last_q = next((json.loads(x)["losses/q_values"] for x in reversed(lines) if '"losses/q_values"' in x), math.nan)
        agent, settings = identify(config)
        script = folder / "script.py"
        return {
            **{"folder": folder, "agent": agent, "settings": settings, "game": game, "seed": config["seed"]},
            **{"diverged": diverged, "score": score, "q": math.nan if diverged else last_q, "steps": total},
            "kind": kind,
            "curve": binned(*curve, total),
            "norms": binned(*series(lines, "charts/target_update_norm", at_most=20 * BINS), total),
            "code": (config["algorithm"], zlib.crc32(script.read_bytes()) if script.exists() else 0),
        }, notes
    except (OSError, ValueError, KeyError, TypeError) as error:
        return None, [f"cannot be read, and left out ({type(error).__name__}: {error})"]


def describe(settings: dict[str, Any], without: Sequence[str] = ()) -> list[str]:
    text = {key: f"{x:.12g}" if isinstance(x, float) else x for key, x in settings.items() if key not in without}
    return [f"{SYMBOLS.get(key, key)}={x}" for key, x in text.items()]


def label(runs: pd.DataFrame, without: Sequence[str] = ()) -> list[str]:
    return [" ".join([agent, *describe(shown, without)]) for agent, shown in zip(runs.agent, runs.shown, strict=True)]


def group(records: list[dict[str, Any]], note: Callable[[str], None]) -> pd.DataFrame:
    """A row per run. Its method is its agent, with every setting in which these runs differ."""
    values: dict[tuple[Any, str], set[Any]] = {}
    flags: dict[str, set[frozenset[str]]] = {}
    for run in records:
        flags.setdefault(run["agent"], set()).add(frozenset(run["settings"]))
        for key, x in run["settings"].items():
            values.setdefault((run["settings"].get("preset"), key), set()).add(x)
    presets, with_fr = {preset for preset, _ in values}, {"FR", "DQL"} & flags.keys()
    for run in records:
        settings, always = run["settings"], frozenset.intersection(*flags[run["agent"]])
        preset = settings.get("preset")
        run["shown"] = {
            key: x
            for key, x in sorted(settings.items())
            if len(values[preset, key]) > 1 or key not in always or (key == "preset" and len(presets) > 1)
        }
        run["protocol"] = " ".join(describe({key: settings[key] for key in PROTOCOL if key in settings}))
        run |= {name: settings.get(name, math.nan) for name in ("preset", "gamma", "end_e", "c", "kappa", PERIOD)}
        run["order"] = (
            run["agent"],
            [(k, x if isinstance(x, int | float) else 0, str(x)) for k, x in run["shown"].items()],
        )
        if with_fr and (run["agent"], preset) == ("DQN", "cleanrl"):
            run["agent"] = "DQN (TN)"
    runs = pd.DataFrame(sorted(records, key=lambda run: run["order"]))
    runs["method"] = label(runs)
    repeated = runs.duplicated(["method", "game", "seed"])
    for run in runs[repeated].itertuples():
        note(f"{run.folder}: left out, since another folder holds the same settings, game and seed")
    runs = runs[~repeated].copy()
    runs["normalised"] = (runs.score - runs.game.map(RANDOM)) / (runs.game.map(HUMAN) - runs.game.map(RANDOM))

    if runs.protocol.nunique() > 1:
        note(
            "these runs have different protocols or lengths, which are kept apart: " + "; ".join(runs.protocol.unique())
        )
    if others := sorted(set(runs.game) - ATARI57.keys()):
        note(f"no human score is known for {', '.join(others)}, so only their raw scores are reported")
    for method, own in runs.groupby("method", sort=False):
        if missing := sorted(set(runs.game[runs.protocol == own.protocol.iloc[0]]) - set(own.game)):
            note(f"{method} is missing {', '.join(missing)}; its figures cover the games that it has")
        if len(codes := set(own.code)) > len({algorithm for algorithm, _ in codes}):
            note(f"{method} pools runs whose script.py differs; give a changed algorithm its own file name")
        if own.diverged.any():
            note(
                f"{method}: {own.diverged.sum()} of {len(own)} runs diverged: they score as random play, "
                "and curves and Q-values show the others"
            )
    return runs


# Statistics. Each takes one array of scores per game, with a score per seed.

AGGREGATES = {"mean": "Mean", "median": "Median", "iqm": "Interquartile mean", "optimality_gap": "Optimality gap"}


def aggregates(*games: np.ndarray, axis: int = -1) -> np.ndarray:
    means, runs = np.stack([scores.mean(axis) for scores in games]), np.concatenate(games, axis)
    gap = np.maximum(0, 1 - runs).mean(axis)
    return np.stack([means.mean(0), np.median(means, 0), scipy.stats.trim_mean(runs, 0.25, axis), gap])


def with_intervals(games: list[np.ndarray]) -> np.ndarray:
    """[value, low, high] of each aggregate: 90% percentile intervals, resampling seeds within each game."""
    table = np.full((len(AGGREGATES), 3), np.nan)
    if games:
        table[:, 0] = aggregates(*games)
    if games and min(map(len, games)) > 1:
        options = {"confidence_level": 0.9, "method": "percentile", "n_resamples": 5000, "rng": 0}
        table[:, 1:] = np.transpose(scipy.stats.bootstrap(games, aggregates, **options).confidence_interval)
    return table


def probability_of_improvement(x: dict[str, np.ndarray], y: dict[str, np.ndarray]) -> float:
    """The chance that a run of x beats a run of y on a game that both have; a tie counts half."""
    chances = [(np.sign(x[game][:, None] - y[game]).mean() + 1) / 2 for game in x if game in y]
    return float(np.mean(chances)) if chances else math.nan


def gain(score: float, baseline: float, random: float) -> float:
    """The better one's gain over the worse in percent, negative for the baseline's; NaN unless both beat random."""
    worse, better = sorted((score - random, baseline - random))
    return math.copysign(100 * (better / worse - 1), score - baseline) if worse > 0 else math.nan


def by_game(runs: pd.DataFrame, column: str = "score") -> dict[str, np.ndarray]:
    return {game: scores.to_numpy() for game, scores in runs.dropna(subset=column).groupby("game")[column]}


def summary_table(runs: pd.DataFrame) -> pd.DataFrame:
    rows, columns = [], [name + end for name in AGGREGATES for end in ("", "_low", "_high")]
    for method, own in runs.groupby("method", sort=False):
        games = list(by_game(own, "normalised").values())
        row = {"method": method, "games": len(games), "runs": len(own), "diverged": own.diverged.sum()}
        rows.append(
            row | dict(zip(columns, with_intervals(games).flat, strict=True)) | {"protocol": own.protocol.iloc[0]}
        )
    return pd.DataFrame(rows)


def improvement_table(runs: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for _, comparable in runs.groupby("protocol"):
        scores = {method: by_game(own) for method, own in comparable.groupby("method", sort=False)}
        rows += [(x, y, probability_of_improvement(scores[x], scores[y])) for x, y in itertools.permutations(scores, 2)]
    return pd.DataFrame(rows, columns=["method", "over", "probability"]).dropna()


def gain_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Each Pro method against the one that differs from it only in having no pull."""
    methods, rows = [own for _, own in runs.groupby("method", sort=False)], []
    for own, other in itertools.permutations(methods, 2):
        pro, base = own.iloc[0], other.iloc[0]
        if pro.agent == base.agent.removesuffix(" (TN)") + "Pro" and pro.settings == base.settings | {"c": pro.c}:
            x, y = by_game(own), by_game(other)
            for game in sorted(x.keys() & y.keys() & RANDOM.keys()):
                rows.append((pro.method, base.method, game, gain(x[game].mean(), y[game].mean(), RANDOM[game])))
    return pd.DataFrame(rows, columns=["method", "over", "game", "gain_percent"])


def markdown(scores: pd.DataFrame) -> str:
    def cell(row: Any) -> str:
        spread = f" ± {row.sd:.1f}" if row.sd >= 0 else ""
        return f"{row.score:.1f}{spread} (n={row.runs}" + (f", {row.diverged} diverged)" if row.diverged else ")")

    cells = scores.assign(cell=[cell(row) for row in scores.itertuples()])
    table = cells.pivot(index="game", columns="method", values="cell")[scores.method.unique()].fillna("")
    head = [re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", name) for name in ["game", *table.columns]]
    lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *table.itertuples())]
    return "\n".join(["Final scores: mean ± standard deviation over n seeds.", "", *lines, ""])


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A spreadsheet would run text that starts like a formula."""
    table.map(lambda x: f"'{x}" if isinstance(x, str) and x.lstrip()[:1] in "=+-@" else x).to_csv(path, index=False)


# Figures.

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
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


def plain(text: str) -> str:
    return text.replace("$", r"\$")  # or Matplotlib reads it as mathematics


def counted(name: str, runs: pd.DataFrame) -> str:
    return name + (f" ({runs.diverged.sum()} of {len(runs)} diverged)" if runs.diverged.any() else "")


def curve_name(method: Any, runs: pd.DataFrame) -> str:
    """Says which returns the curve shows. A diverged run has no curve, so it has no say."""
    return counted(", ".join([method, *sorted(set(runs.kind[~runs.diverged]))]), runs)


def style(k: int) -> dict[str, Any]:
    """Lines differ in dashes and marks as well as in colour."""
    return {"color": COLOURS[k % 7], "linestyle": ("-", "--", "-.", ":")[k % 4], "marker": "os^Dv"[k % 5], "ms": 3.5}


class Panels:
    """A figure of titled panels with one legend. It is laid out by hand: Matplotlib takes seconds over 57 panels."""

    def __init__(self, titles: Sequence[str], columns: int = 0, sharey: bool = False) -> None:
        self.columns = columns or (len(titles) if len(titles) <= 4 else math.ceil(len(titles) ** 0.5))
        self.rows = math.ceil(len(titles) / self.columns)
        self.figure, self.legend = Figure(), dict[str, Line2D]()
        grid = self.figure.add_gridspec(self.rows, self.columns, wspace=0.28, hspace=0.36)
        self.axes: dict[str, Axes] = {}
        for i, title in enumerate(titles):
            axes = self.axes[title] = self.figure.add_subplot(
                grid[i], sharey=self.axes[titles[0]] if i and sharey else None
            )
            axes.set_title(title, fontsize=10, y=1)
            axes.tick_params(labelsize=8)
            axes.yaxis.set_major_locator(MaxNLocator(4))

    def plot(self, title: str, name: str, x: Any, y: Any, **options: Any) -> None:
        self.legend[name] = self.axes[title].plot(x, y, linewidth=1.3, **options)[0]

    def finish(self, xlabel: str, ylabel: str) -> Figure:
        width = max(3.3 * self.columns + 0.6, 7)
        per_row = max(1, min(4, int(width / (0.8 + 0.075 * max(map(len, self.legend), default=0)))))
        below = 0.85 + 0.22 * math.ceil(len(self.legend) / per_row)
        height = 2.5 * self.rows + below + (0.8 if self.rows == 1 else 0)
        self.figure.set_size_inches(width, height)
        self.figure.subplots_adjust(1 / width, below / height, 1 - 0.25 / width, 1 - 0.35 / height)
        self.figure.supxlabel(xlabel, y=(below - 0.55) / height, fontsize=10)
        self.figure.supylabel(ylabel, x=0.1 / width, y=(below + height) / 2 / height, fontsize=10)
        names = list(map(plain, self.legend))
        self.figure.legend(
            self.legend.values(), names, loc="lower center", ncols=per_row, frameon=False, fontsize=9, handlelength=3
        )
        return self.figure


def over_steps(panels: Panels, steps: int) -> None:
    for axes in panels.axes.values():
        axes.set_xlim(0, steps)
        axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter=EngFormatter(sep=""))


def plot_dopamine(panels: Panels, title: str, curves: dict[str, pd.Series], steps: int) -> None:
    """Each value is a mean over an iteration, so it is drawn as a level across it."""
    for agent, (name, dashes) in DOPAMINE.items():
        curve = curves[agent].iloc[: math.ceil(steps / DOPAMINE_STEPS)]
        edges = np.add.outer(curve.index.to_numpy(), [0, 1]).ravel() * DOPAMINE_STEPS
        panels.plot(title, f"Dopamine's {name}, training", edges, curve.repeat(2), color="#777777", linestyle=dashes)


def draw_curves(runs: pd.DataFrame, column: str, dopamine: Curves) -> Figure:
    panels, steps = Panels(sorted(set(runs.game))), runs.steps.iloc[0]
    for k, (method, own) in enumerate(runs.groupby("method", sort=False)):
        name = curve_name(method, own) if column == "curve" else counted(str(method), own)
        panels.legend[name] = Line2D([], [], **style(k))  # listed even if all of its runs diverged
        for game, seeds in own[~own.diverged].groupby("game"):
            curves = pd.DataFrame(np.stack(seeds[column]))
            panels.plot(game, name, bin_centres(steps), curves.mean(), markevery=(k % 10, 10), **style(k))
            band = {"color": style(k)["color"], "alpha": 0.15, "linewidth": 0}
            panels.axes[game].fill_between(bin_centres(steps), curves.min(), curves.max(), **band)
    for game in sorted(dopamine.keys() & panels.axes.keys()):
        plot_dopamine(panels, game, dopamine[game], steps)
    over_steps(panels, steps)
    ylabel = "return" if column == "curve" else "distance between syncs, ‖Δθ‖₂"
    return panels.finish("agent steps (mean and range over seeds)", ylabel)


def rainbow_scaled(values: Any, game: str, dopamine: Curves) -> Any:
    return (values - RANDOM[game]) / (dopamine[game]["Rainbow"].max() - RANDOM[game])


def draw_beside_rainbow(runs: pd.DataFrame, games: list[str], dopamine: Curves) -> Figure:
    title = f"Mean over {', '.join(games) if len(games) <= 6 else f'{len(games)} games'}"
    panels, steps = Panels([title]), runs.steps.iloc[0]
    for k, (method, own) in enumerate(runs[runs.game.isin(games)].groupby("method", sort=False)):
        means = [pd.DataFrame(np.stack(own.curve[(own.game == game) & ~own.diverged])).mean() for game in games]
        curve = np.mean([rainbow_scaled(mean, game, dopamine) for mean, game in zip(means, games, strict=True)], 0)
        panels.plot(title, curve_name(method, own), bin_centres(steps), curve, markevery=10, **style(k))
    theirs = {
        x: sum(rainbow_scaled(dopamine[game][x], game, dopamine) for game in games) / len(games) for x in DOPAMINE
    }
    plot_dopamine(panels, title, theirs, steps)
    over_steps(panels, steps)
    return panels.finish("agent steps", "return (0: random, 1: Rainbow's best)")


def draw_against(runs: pd.DataFrame, flag: str, column: str, per_game: bool) -> Figure:
    """A measure against a flag, with a panel for each (γ, ε). An agent without the flag is a level line."""
    conditions = [f"γ={gamma:g}, ε={epsilon:g}" for gamma, epsilon in zip(runs.gamma, runs.end_e, strict=True)]
    runs = runs.assign(line=label(runs, without=(flag, "gamma", "end_e")), panel=conditions)
    several = runs.panel.nunique() > 1
    columns = runs.panel.nunique() if per_game else runs.end_e.nunique()
    if per_game:
        runs["panel"] = runs.game + ", " + runs.panel if several else runs.game
    panels = Panels(sorted(set(runs.panel)), columns if several else 0, sharey=not per_game)
    ticks = sorted(set(runs[flag].dropna()))
    for k, (line, own) in enumerate(runs.groupby("line", sort=False)):
        for title, here in own.groupby("panel"):
            scores = here.groupby([flag, "game"], dropna=False)[column].mean().groupby(level=0, dropna=False).mean()
            if here[flag].isna().all():
                x, y, marks = [0, len(ticks) - 1], [scores.iloc[0]] * 2, {"marker": ""}
            else:
                x, y, marks = [ticks.index(value) for value in scores.index], list(scores), {}
            panels.plot(title, counted(str(line), own), x, y, **style(k) | marks)
            if len(hit := scores[scores.index.isin(here[flag][here.diverged].dropna())]):
                cross = {"color": "black", "marker": "x", "ms": 9, "linestyle": ""}
                panels.plot(title, "some runs diverged", [ticks.index(value) for value in hit.index], hit, **cross)
    for title, here in runs.groupby("panel"):
        axes = panels.axes[title]
        axes.set_xticks(range(len(ticks)), ["∞" if x == math.inf else f"{x:g}" for x in ticks])
        axes.set_xlim(-0.2, len(ticks) - 0.8)
        if here.diverged.any():
            axes.text(0.98, 0.03, f"{here.diverged.sum()} diverged", ha="right", fontsize=8, transform=axes.transAxes)
        if column == "q":
            axes.set_yscale("symlog", linthresh=1)  # a log axis that can show the negative values of games such as Pong
            axes.autoscale(axis="y")  # its margins were those of the linear axis
            if (gamma := here.gamma.iloc[0]) < 1:
                panels.legend["1/(1 − γ)"] = axes.axhline(1 / (1 - gamma), color="#777777", linewidth=2.5, alpha=0.5)
    ylabel = {"score": "final score", "scaled": "final score (0: random, 1: best run)", "q": "final mean Q"}[column]
    return panels.finish(SYMBOLS.get(flag, flag), ylabel)


def draw_aggregates(summary: pd.DataFrame) -> Figure:
    names = [
        f"{row.method}"
        + (f" ({row.games} games)" if summary.games.nunique() > 1 else "")
        + (f" ({row.diverged} of {row.runs} diverged)" if row.diverged else "")
        for row in summary.itertuples()
    ]
    figure = Figure((10 + 0.08 * max(map(len, names)), 1.2 + 0.3 * len(names)), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 4, sharey=True), AGGREGATES.items(), strict=True):
        axes.hlines(range(len(names)), summary[f"{name}_low"], summary[f"{name}_high"], COLOURS[5], linewidth=8)
        axes.plot(summary[name], range(len(names)), "k|", ms=12, mew=2)
        axes.set_yticks(range(len(names)), map(plain, names))
        axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.tick_params("x", labelsize=8)
        axes.grid(axis="x", alpha=0.3)
    figure.supxlabel("human-normalised score, with 90% intervals where every game has several seeds", fontsize=10)
    return figure


def draw_improvement(runs: pd.DataFrame) -> Figure:
    names = {method: plain(counted(str(method), own)) for method, own in runs.groupby("method", sort=False)}
    table = improvement_table(runs).pivot(index="method", columns="over", values="probability")
    chances, n = table.reindex(index=list(names), columns=list(names)).to_numpy(), len(names)
    side = 2.2 + 0.42 * n + 0.07 * max(map(len, names.values()))
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(chances, cmap="RdBu", vmin=0, vmax=1, aspect="auto")
    figure.colorbar(image, shrink=0.7, label="P(row improves on column)")
    for row, column in np.argwhere(np.isfinite(chances)):
        colour = "white" if abs(chances[row, column] - 0.5) > 0.3 else "black"
        axes.text(column, row, f"{chances[row, column]:.2f}", ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(n), names.values(), rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(n), names.values())
    return figure


def draw_gains(runs: pd.DataFrame) -> Figure:
    pairs = gain_table(runs).groupby(["method", "over"], sort=False)
    figure = Figure((max(7, 0.2 * runs.game.nunique() + 1.5), 3.6 * len(pairs)), layout="constrained")
    for axes, (methods, games) in zip(figure.subplots(len(pairs), squeeze=False).flat, pairs, strict=True):
        shown, apart = games.dropna().sort_values("gain_percent"), games.game[games.gain_percent.isna()]
        axes.bar(shown.game, shown.gain_percent, color=np.where(shown.gain_percent > 0, COLOURS[0], COLOURS[1]))
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_yscale("symlog", linthresh=1)
        title = " over ".join(plain(counted(method, runs[runs.method == method])) for method in methods)
        limit = max([10, *shown.gain_percent.abs() * 2])
        axes.set(title=title, ylabel="gain, %", ylim=(-limit, limit))
        axes.set_xticks(range(len(shown)), shown.game, rotation=90, fontsize=8)
        if len(apart):
            axes.set_xlabel(f"The worse one does not beat random on: {', '.join(apart)}", fontsize=8, wrap=True)
    return figure


Drawing = Callable[[], Figure]


def drawings(runs: pd.DataFrame, summary: pd.DataFrame, dopamine: Curves) -> Iterator[tuple[str, Drawing]]:
    """The name of each figure that these runs, all of one protocol, allow, and a function that draws it."""
    crowded = runs.method.nunique() > 20 and runs.groupby(["gamma", "end_e"]).ngroups > 1
    for (gamma, epsilon), some in runs.groupby(["gamma", "end_e"]) if crowded else [((0, 0), runs)]:
        suffix = f"_gamma{gamma:g}_epsilon{epsilon:g}" if crowded else ""
        some = some.assign(method=label(some, without=("gamma", "end_e"))) if crowded else some
        yield f"learning_curves{suffix}", partial(draw_curves, some, "curve", dopamine)
        if np.isfinite(np.stack(some.norms)).any():
            yield f"sync_distance{suffix}", partial(draw_curves, some, "norms", {})
        if len(improvement_table(some)):
            yield f"improvement{suffix}", partial(draw_improvement, some)
        if len(gain_table(some)):
            yield f"gain{suffix}", partial(draw_gains, some)
    if len(summary := summary[summary.method.isin(runs.method)].dropna(subset="mean")):
        yield "aggregates", partial(draw_aggregates, summary)
    played = [set(own.game[~own.diverged]) for _, own in runs.groupby("method")]
    if games := sorted(set(dopamine).intersection(*played)):
        yield "beside_rainbow", partial(draw_beside_rainbow, runs, games, dopamine)

    def varies(runs: pd.DataFrame, flag: str) -> bool:
        return bool((runs[flag].groupby(np.array(label(runs, without=[flag]))).nunique() > 1).any())

    above_random = runs.score - runs.game.map(RANDOM)
    best = above_random.groupby(runs.game).transform("max")
    runs = runs.assign(scaled=above_random / best.where(best > 0))
    plain_agent = runs.agent.isin(["DQN", "DQN (TN)", "DDQN"])  # these are Pro at c = ∞
    as_pro = runs.assign(c=runs.c.mask(plain_agent, math.inf))
    as_pro["agent"] = runs.agent.mask(plain_agent, runs.agent.str.removesuffix(" (TN)") + "Pro")
    for flag, some in (("c", as_pro), ("kappa", runs)):
        if some[flag][some[flag] < math.inf].nunique() > 1 and varies(some, flag):
            yield f"score_against_{flag}", partial(draw_against, some, flag, "score", True)
    runs[PERIOD] = runs[PERIOD].mask(runs.agent == "Polyak")
    if varies(runs, PERIOD):
        if runs.scaled.notna().any():
            yield "score_against_period", partial(draw_against, runs, PERIOD, "scaled", False)
        yield "q_against_period", partial(draw_against, runs, PERIOD, "q", False)
        yield "score_against_period_by_game", partial(draw_against, runs, PERIOD, "score", True)
        yield "q_against_period_by_game", partial(draw_against, runs, PERIOD, "q", True)


def save(path: Path, draw: Drawing) -> None:
    figure = draw()
    for suffix in ("png", "pdf"):
        figure.savefig(f"{path}.{suffix}", dpi=120 if figure.get_figwidth() < 15 else 80)


def report(args: Args) -> pd.DataFrame:
    """Write the tables and figures, and return the summary."""
    if args.last_evals < 1:
        raise BadInput(f"--last-evals must be at least 1, not {args.last_evals}")
    if any(path.is_file() for path in (args.out, *args.out.parents)):
        raise BadInput(f"--out must be a folder, and {args.out} is or lies in a file")
    if missing := [str(folder) for folder in args.folders if not folder.is_dir()]:
        raise BadInput(f"there is no folder {', '.join(missing)}")
    dopamine = read_dopamine(args.dopamine) if args.dopamine else {}
    found = {path.parent.resolve(): path.parent for root in args.folders for path in sorted(root.rglob("config.json"))}
    notes: list[str] = []

    def note(text: str) -> None:
        notes.append(text)
        tqdm.write(f"note: {text}", file=sys.stderr)

    with ProcessPoolExecutor() as pool:
        records, results = [], pool.map(partial(read_run, last_evals=args.last_evals), found.values(), chunksize=8)
        for folder, (record, remarks) in zip(tqdm(found.values(), "reading", disable=None), results, strict=True):
            records += [record] if record else []
            for remark in remarks:
                note(f"{folder}: {remark}")
        if not records:
            raise BadInput(f"no run has ended in {' '.join(map(str, args.folders)) or 'no folder; name one'}")
        runs = group(records, note)
        summary = summary_table(runs)

        args.out.mkdir(parents=True, exist_ok=True)
        columns = {"sd": ("score", "std"), "runs": ("seed", "size"), "diverged": ("diverged", "sum")}
        scores = runs.groupby(["method", "game"], sort=False).agg(score=("score", "mean"), **columns).reset_index()
        tables = {
            "summary": summary,
            "scores": scores,
            "improvement": improvement_table(runs),
            "gain": gain_table(runs),
        }
        for name, table in tables.items():
            write_csv(table, args.out / f"{name}.csv")
        (args.out / "scores.md").write_text(markdown(scores), encoding="utf-8")

        saving = []
        for i, (protocol, comparable) in enumerate(runs.groupby("protocol"), 1):
            suffix = f"_protocol{i}" if runs.protocol.nunique() > 1 else ""
            if suffix:
                note(f"the figures named *{suffix} show {protocol}")
            if dopamine and comparable.preset.iloc[0] != "pro":
                note(f"Dopamine's curves are not comparable with {protocol}, and are left out there")
            for name, draw in drawings(comparable, summary, dopamine if comparable.preset.iloc[0] == "pro" else {}):
                saving.append(pool.submit(save, args.out / f"{name}{suffix}", draw))
        for future in tqdm(saving, "drawing", disable=None):
            future.result()
    (args.out / "notes.txt").write_text("".join(f"{text}\n" for text in notes), encoding="utf-8")
    print(summary[["method", "games", "runs", "diverged", *AGGREGATES]].to_string(index=False, float_format="%.3f"))
    print(f"tables and {len(saving)} figures: {args.out}")
    return summary


def main(argv: list[str] | None = None) -> None:
    try:
        report(tyro.cli(Args, args=argv, description=__doc__))
    except (BadInput, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)


if __name__ == "__main__":
    main()

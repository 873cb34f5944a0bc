# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "filelock>=3.16", "matplotlib>=3.9", "numpy>=2,<3", "torch>=2.11,<3", "tqdm>=4.66", "tyro>=1.0,<2", "wandb>=0.27",
# ]
# ///
"""Four Rooms: Q-learning with no lagging network (DQL), a target network (TN), FR, and the proximal step (Pro).

Section 4.2 of Piché et al., "Bridging the Gap Between Target Networks and Functional Regularization" (TMLR 2023).
Many runs train at once, as one network whose every weight has a leading axis of runs.

    python four_rooms_fr.py                  # a short comparison
    python four_rooms_fr.py --paper          # the paper's grid; the same command resumes it
    python four_rooms_fr.py --methods tn fr --kappa 0.1 1 --period 10 500 --out runs/mine
"""

import csv
import itertools
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TextIO

import filelock
import matplotlib
import numpy as np
import torch
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import tqdm

Method = Literal["dql", "tn", "fr", "pro"]
NAMES = {"dql": "DQL", "tn": "TN", "fr": "FR", "pro": "Pro"}


def whole(number: Any) -> Any:
    """1e4 as 10000. A number that is not whole stays as it is, to be refused by name."""
    return int(number) if number % 1 == 0 else number


Whole = Annotated[
    int,
    tyro.constructors.PrimitiveConstructorSpec(
        nargs=1,
        metavar="INT",
        instance_from_str=lambda words: whole(float(words[0])),
        is_instance=lambda value: isinstance(value, int),
        str_from_instance=lambda value: [str(value)],
    ),
]


@dataclass
class Args:
    paper: bool = False
    """start from the paper's whole grid at 40 seeds, with Pro beside it; a flag that is given still wins"""
    methods: tuple[Method, ...] = ("dql", "tn", "fr", "pro")
    """the methods to compare"""
    gamma: tuple[float, ...] = (0.99, 0.9999)
    """discount factors"""
    epsilon: tuple[float, ...] = (0.5,)
    """chances of a random action in training"""
    kappa: tuple[float, ...] = (0.1,)
    """weights of FR's penalty"""
    c: tuple[float, ...] = (0.2,)
    """Pro's constants: each update moves the weights learning_rate / c of the way to the target's"""
    period: tuple[Whole, ...] = (10, 100, 500)
    """steps between copies to the lagging network (T)"""
    num_seeds: Whole = 4
    """runs of each setting, with seeds 0, 1, ...; at most 10,000"""
    out: Path = Path("runs/four_rooms")
    """the folder for results.csv and the figures"""
    track: bool = False
    """log the results and figures to Weights & Biases"""
    cuda: bool = True
    """train on a GPU if there is one"""
    device: str | None = None
    """the torch device to train on, such as cpu, cuda or cuda:1; by default it follows --cuda"""

    def __post_init__(self) -> None:
        self.period, self.num_seeds = tuple(map(whole, self.period)), whole(self.num_seeds)


PAPER = Args(paper=True, epsilon=(0.5, 0.75, 0.95), kappa=(0.1, 0.5, 1.0), period=(10, 100, 250, 500), num_seeds=40)
STEPS, EPISODE_STEPS, BATCH_SIZE, LEARNING_RATE = 10_000, 121, 32, 1e-4


class Run(NamedTuple):
    """One run's settings; None where the method has no such setting."""

    method: str
    gamma: float
    epsilon: float
    kappa: float | None
    c: float | None
    period: int | None
    seed: int


# The maze. Cells are numbered row by row from the top left.
SIDE = 11
CELLS, START, GOAL = SIDE * SIDE, SIDE * SIDE - 1, 0
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left


def is_open(row: int, column: int) -> bool:
    wall = (row == 5 and column not in (2, 8)) or (column == 5 and row not in (2, 8))
    return 0 <= row < SIDE and 0 <= column < SIDE and not wall


def move(cell: int, action: int) -> int:
    row, column = cell // SIDE + MOVES[action][0], cell % SIDE + MOVES[action][1]
    return row * SIDE + column if is_open(row, column) else cell


NEXT = np.array([[move(cell, action) for action in range(4)] for cell in range(CELLS)])  # [cell, action]
REWARD = np.where(NEXT == GOAL, 1.0, -0.01)
SCORED = np.array([is_open(*divmod(cell, SIDE)) and cell != GOAL for cell in range(CELLS)])


def optimal_q(gamma: float) -> np.ndarray:
    """Q*, [cell, action], by value iteration. It is exact once the goal's value has reached every cell."""
    q = np.zeros((CELLS, 4))
    for _ in range(CELLS):
        q = REWARD + gamma * (NEXT != GOAL) * q.max(1)[NEXT]
    return q


# Learning.
def initial_weights(seeds: Sequence[int]) -> list[Tensor]:
    """One MLP per seed (a one-hot cell, then 128, 128 and 4 units), as [run, in, out] weights and biases."""
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    weights = []
    for fan_in, units in itertools.pairwise((CELLS, 128, 128, 4)):
        w = torch.stack([torch.nn.init.trunc_normal_(torch.empty(fan_in, units), generator=g) for g in generators])
        weights += [w / math.sqrt(fan_in), torch.zeros(len(seeds), 1, units)]
    return weights


def q_network(weights: Sequence[Tensor], cells: Tensor) -> Tensor:
    """[run, n] cells -> [run, n, action] values."""
    w1, b1, w2, b2, w3, b3 = weights
    if cells.is_cpu:  # the same product, faster; on a GPU its gradient would be summed in no fixed order
        rows = cells + CELLS * torch.arange(len(cells))[:, None]
        x = w1.flatten(0, 1).index_select(0, rows.flatten()).view(*cells.shape, -1)
    else:
        one_hot = cells[..., None] == torch.arange(CELLS, device=cells.device)
        x = one_hot.to(w1.dtype) @ w1
    x = (x + b1).relu_()
    x = torch.baddbmm(b2, x, w2).relu_()
    return torch.baddbmm(b3, x, w3)


@torch.no_grad()
def q_table(weights: Sequence[Tensor]) -> Tensor:
    """Every value of every run: [run, cell, action]."""
    return q_network(weights, torch.arange(CELLS, device=weights[0].device).expand(len(weights[0]), -1))


class Agents:
    """The four methods are one rule: they differ in the bootstrap, kappa and the pull, each a [run, 1] column."""

    def __init__(self, runs: Sequence[Run], device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        def column(values: list[float]) -> Tensor:
            return torch.tensor(values, device=device, dtype=dtype)[:, None]

        self.runs = runs
        self.gamma = column([run.gamma for run in runs])
        self.kappa = column([run.kappa or 0 for run in runs])
        self.pull = column([LEARNING_RATE / (run.c or math.inf) for run in runs])
        self.online = column([run.method in ("dql", "fr") for run in runs]).bool()
        self.any_online, self.any_pull = bool(self.online.any()), bool(self.pull.any())
        self.next, self.reward = torch.tensor(NEXT, device=device), torch.tensor(REWARD, device=device, dtype=dtype)

        self.weights = [w.to(device, dtype).requires_grad_() for w in initial_weights([run.seed for run in runs])]
        self.optimizer = torch.optim.Adam(self.weights, lr=LEARNING_RATE, fused=True)
        self.lagging_weights = [w.detach().clone() for w in self.weights]
        self.lagging_q = q_table(self.weights)  # the lagging network, tabulated once a period

    def loss(self, cells: Tensor, actions: Tensor) -> Tensor:
        """[run, batch] transitions -> [run] losses. The maze is deterministic, so it supplies r and s'."""
        rewards, next_cells = self.reward[cells, actions], self.next[cells, actions]
        with torch.no_grad():
            next_q = self.lagging_q.amax(2).gather(1, next_cells)
            if self.any_online:
                next_q = torch.where(self.online, q_network(self.weights, next_cells).amax(2), next_q)
            y = rewards + self.gamma * (next_cells != GOAL) * next_q
            lagging_q = self.lagging_q.flatten(1).gather(1, 4 * cells + actions)
        q = q_network(self.weights, cells).gather(2, actions[..., None]).squeeze(2)
        return ((y - q) ** 2 / 2 + self.kappa / 2 * (q - lagging_q) ** 2).mean(1)

    def update(self, cells: Tensor, actions: Tensor) -> None:
        self.optimizer.zero_grad()
        self.loss(cells, actions).sum().backward()  # runs share no weight, so each gets its own gradient
        if self.any_pull:
            for w, theta in zip(self.weights, self.lagging_weights, strict=True):
                w.detach().lerp_(theta, self.pull[..., None])
        self.optimizer.step()

    def sync(self, step: int) -> None:
        due = [i for i, run in enumerate(self.runs) if run.period and step % run.period == 0]
        if due:
            copies = [w.detach()[due] for w in self.weights]
            self.lagging_q[due] = q_table(copies)
            for theta, copy in zip(self.lagging_weights, copies, strict=True):
                theta[due] = copy


def train(runs: Sequence[Run], device: torch.device, steps: int = STEPS, bar: tqdm | None = None) -> np.ndarray:
    """Train the runs side by side, and return their values: [run, cell, action]."""
    agents = Agents(runs, device)
    # All of a run's chance is drawn here from its seed, so the others in its batch cannot change it.
    seeds = sorted({run.seed for run in runs})
    draws = np.stack([np.random.default_rng([seed, 0]).random((steps, 2 + BATCH_SIZE)) for seed in seeds], 1)
    seed_of_run = [seeds.index(run.seed) for run in runs]
    epsilon = np.array([run.epsilon for run in runs], np.float32)
    stored = np.arange(1, steps + 1)[:, None, None]  # transitions in the replay at each step
    # Only decisions go to the device, since not every device has float64.
    explore = torch.tensor(draws[:, seed_of_run, :1] < epsilon[:, None], device=device)  # [step, run, 1]
    random_action = torch.tensor((4 * draws[:, seed_of_run, 1:2]).astype(np.int64), device=device)  # [step, run, 1]
    picks = torch.tensor((stored * draws[..., 2:]).astype(np.int64), device=device)  # [step, seed, batch]
    picks_of_run = torch.tensor(seed_of_run, device=device)

    replay = torch.zeros(len(runs), steps, dtype=torch.long, device=device)  # 4 * cell + action
    cell = torch.full((len(runs), 1), START, device=device)
    age = torch.zeros_like(cell)
    for step in range(1, steps + 1):
        with torch.no_grad():
            greedy_action = q_network(agents.weights, cell).argmax(2)
        action = torch.where(explore[step - 1], random_action[step - 1], greedy_action)
        replay[:, step - 1 : step] = 4 * cell + action
        cell, age = agents.next[cell, action], age + 1
        over = (cell == GOAL) | (age == EPISODE_STEPS)
        cell, age = cell.masked_fill(over, START), age.masked_fill(over, 0)

        batch = replay.gather(1, picks[step - 1, picks_of_run])
        agents.update(batch // 4, batch % 4)
        agents.sync(step)
        if bar is not None and step % 100 == 0:
            bar.update(len(runs) * 100 / steps)
    return q_table(agents.weights).cpu().numpy()


def mean_return(q: np.ndarray, seed: int, episodes: int = 100, epsilon: float = 0.1) -> float:
    """The mean undiscounted return of the epsilon-greedy policy of a [cell, action] table."""
    rng = np.random.default_rng([seed, 1])
    cells, returns = np.full(episodes, START), np.zeros(episodes)
    for _ in range(EPISODE_STEPS):
        actions = np.where(rng.random(episodes) < epsilon, rng.integers(4, size=episodes), q.argmax(1)[cells])
        playing = cells != GOAL
        returns += playing * REWARD[cells, actions]
        cells = np.where(playing, NEXT[cells, actions], GOAL)
    return float(returns.mean())


def q_error(q: np.ndarray, gamma: float) -> float:
    """The mean of (Q - Q*)² over open cells but the goal; infinite for a run that overflowed."""
    return float(((q - optimal_q(gamma))[SCORED] ** 2).mean()) if np.isfinite(q).all() else math.inf


class BadInput(ValueError):
    """Something that the user can put right; the message says how."""


# The grid and its results.
COLUMNS = [*Run._fields, "return", "q_error"]
Results = dict[Run, tuple[float, float]]  # return, q_error


def grid(args: Args) -> list[Run]:
    """Every run that the flags ask for, once, seed by seed."""
    runs = (
        Run(method, gamma, epsilon, kappa, c, period, seed)
        for seed, method, gamma, epsilon in itertools.product(
            range(args.num_seeds), args.methods, args.gamma, args.epsilon
        )
        for kappa in (args.kappa if method == "fr" else [None])
        for c in (args.c if method == "pro" else [None])
        for period in (args.period if method != "dql" else [None])
    )
    return list(dict.fromkeys(runs))


def read_cell(column: str, text: str) -> Any:
    """The value in one of COLUMNS. A ValueError says what it should have been."""
    text = text.strip().lower()
    if column == "method":
        if text not in NAMES:
            raise ValueError(f"one of {', '.join(NAMES)}")
        return text
    if column in ("kappa", "c", "period") and not text:
        return None
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if column in ("period", "seed"):
        if not number.is_integer():
            raise ValueError("a whole number such as 1000")
        return int(number)
    if math.isnan(number):
        raise ValueError("a number such as 0.5")
    return number


def read_table(path: Path) -> tuple[Results, list[str], dict[Run, list[str]]]:
    """The results, then the names of the columns that the user has added, and each run's cells in those."""

    def refusal(line: int, cause: str) -> BadInput:
        return BadInput(f"--out: line {line} of {path} {cause}; mend it or name another folder")

    with path.open(newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
        reader = csv.reader(file, strict=True)
        try:
            rows = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise refusal(reader.line_num, f"is not CSV with commas between cells and paired quotes: {error}") from None

    line, header = rows.pop(0) if rows else (1, COLUMNS)
    names = [name.strip().lower() for name in header]
    if len(names) == 1:
        raise refusal(line, f"starts {header[0][:20]!r}, and must be a header with commas (not semicolons or tabs)")
    for column in COLUMNS:
        if names.count(column) != 1:
            raise refusal(line, f"has {names.count(column)} columns named {column}, and must be a UTF-8 header with 1")
    added = [i for i, name in enumerate(names) if name not in COLUMNS]

    results: Results = {}
    notes: dict[Run, list[str]] = {}
    for line, cells in rows:
        if "".join(cells[len(names) :]).strip():
            raise refusal(line, f"has {len(cells)} cells, and the header only {len(names)}")
        cells += [""] * (len(names) - len(cells))
        values = []
        for column in COLUMNS:
            text = cells[names.index(column)]
            try:
                values.append(read_cell(column, text))
            except ValueError as wanted:
                raise refusal(line, f"has {text!r} as its {column}, which must be {wanted}") from None
        run, scores, note = Run(*values[:-2]), (values[-2], values[-1]), [cells[i] for i in added]
        if run in results and (results[run], notes[run]) != (scores, note):
            raise refusal(line, "repeats an earlier line's run with other values")
        results[run], notes[run] = scores, note
    return results, [header[i] for i in added], notes


def read_results(path: Path) -> Results:
    return read_table(path)[0]


def write_results(path: Path, results: Results) -> None:
    """Replace the file, keeping the columns that the user has added to it."""
    _, added, notes = read_table(path) if path.exists() else ({}, [], {})
    partial = path.with_suffix(".partial")  # renamed when whole, so that a kill cannot tear a row
    with partial.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS + added)
        for run, scores in results.items():
            writer.writerow([*run, *scores, *notes.get(run, [""] * len(added))])
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def values_path(out: Path, run: Run) -> Path:
    return out / "q_values" / ("_".join([run.method, *(f"{x:.12g}" for x in run[1:] if x is not None)]) + ".npy")


def has_values(out: Path, run: Run) -> bool:
    try:
        return np.load(values_path(out, run)).shape == (CELLS, 4)
    except (OSError, EOFError, ValueError):  # missing, empty or cut short
        return False


def record(batch: list[Run], values: np.ndarray, results: Results, out: Path) -> None:
    """Score a trained batch into the results, and save them."""
    for run, q in zip(batch, values, strict=True):
        results[run] = mean_return(q, run.seed), q_error(q, run.gamma)
        if run.seed == 0:  # for the maze figure
            np.save(values_path(out, run), q)
    write_results(out / "results.csv", results)


def choose_device(args: Args) -> torch.device:
    name = args.device or ("cuda" if args.cuda and torch.cuda.is_available() else "cpu")
    try:
        torch.ones(1, device=name).add(1).item()
    except Exception as error:  # each backend fails in its own way
        cause = str(error).partition("\n")[0]
        if args.device:
            raise BadInput(f"--device {name} cannot be used ({cause[:200]})") from None
        print(f"warning: training on the CPU, since the GPU cannot be used ({cause[:200]})", file=sys.stderr)
        name = "cpu"
    return torch.device(name)


def run_grid(runs: list[Run], out: Path, device: torch.device | None = None) -> Results:
    """Train those of the runs that results.csv lacks, and return the results of all of them."""
    path = out / "results.csv"
    results = read_results(path) if path.exists() else {}
    todo = [run for run in runs if run not in results or (run.seed == 0 and not has_values(out, run))]
    device = device or choose_device(Args())
    size = 1008 if device.type == "cuda" else 42 * torch.get_num_threads()  # a CPU is fastest within its cache
    (out / "q_values").mkdir(exist_ok=True)
    bar_format = "{l_bar}{bar}| {n:.0f}/{total} runs [{elapsed}<{remaining}]"
    done = len(runs) - len(todo)
    with tqdm(desc=str(device), total=len(runs), initial=done, bar_format=bar_format, mininterval=1) as bar:
        for start in range(0, len(todo), size):
            batch = todo[start : start + size]
            values = train(batch, device, STEPS, bar)
            try:
                record(batch, values, results, out)
            except KeyboardInterrupt:  # these runs have finished, so they are saved before the stop
                record(batch, values, results, out)
                raise
            bar.n = round(bar.n)
    return {run: results[run] for run in runs}


# The table and the figures.
class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Summary(NamedTuple):
    score: Estimate  # the mean return
    error: Estimate  # the median Q error: one diverged seed would be the whole of a mean
    seeds: int


def estimate(values: np.ndarray, statistic: Callable[..., Any]) -> Estimate:
    """The statistic, and its 95% percentile bootstrap interval. One value has no interval: its ends are NaN."""
    if len(values) == 1:
        return Estimate(statistic(values), math.nan, math.nan)
    resampled = statistic(np.random.default_rng(0).choice(values, (2000, len(values))), axis=1)
    return Estimate(statistic(values), *np.quantile(resampled, [0.025, 0.975], method="nearest"))


def summarise(results: Results) -> dict[Run, Summary]:
    """A summary over seeds for each setting, keyed by its run of seed 0."""
    by_setting: dict[Run, list[tuple[float, float]]] = {}
    for run, scores in results.items():
        by_setting.setdefault(run._replace(seed=0), []).append(scores)
    columns = {run: np.array(rows).T for run, rows in by_setting.items()}
    return {run: Summary(estimate(x, np.mean), estimate(e, np.median), len(x)) for run, (x, e) in columns.items()}


def label(run: Run) -> str:
    settings = (("κ", run.kappa), ("c", run.c), ("T", run.period))
    return ", ".join([NAMES[run.method], *(f"{name} = {value:g}" for name, value in settings if value is not None)])


def print_table(summaries: dict[Run, Summary]) -> None:
    print(f"{'γ':>7} {'ε':>5}  {'method':<24} {'seeds':>5}  {'mean return (95% interval)':<27} median Q error")
    for run, (score, error, seeds) in sorted(summaries.items(), key=lambda item: (item[0].gamma, item[0].epsilon)):
        interval = f"{score.value:5.2f}" + (f" ({score.low:5.2f}, {score.high:5.2f})" if seeds > 1 else "")
        print(f"{run.gamma:7g} {run.epsilon:5g}  {label(run):<24} {seeds:5}  {interval:<27} {error.value:.1e}")


def draw_against_period(summaries: dict[Run, Summary], measure: Literal["score", "error"]) -> Figure:
    """A panel for each (γ, ε), and a line for each method and κ or c."""
    gammas, epsilons = (sorted({getattr(run, name) for run in summaries}) for name in ("gamma", "epsilon"))
    periods = sorted({run.period for run in summaries if run.period}) or [1]
    figure = Figure((3.3 * len(epsilons) + 2.6, 2.6 * len(gammas) + 0.8), layout="constrained")
    panels = figure.subplots(len(gammas), len(epsilons), sharex=True, sharey=True, squeeze=False)
    lines: dict[Run, list[Run]] = {}
    for run in summaries:
        lines.setdefault(run._replace(period=None), []).append(run)
    names, handles = list(dict.fromkeys(map(label, lines))), {}
    for line, runs in lines.items():
        axes, k = panels[gammas.index(line.gamma), epsilons.index(line.epsilon)], names.index(label(line))
        points = {t: getattr(summaries[run], measure) for run in runs for t in periods if run.period in (t, None)}
        x = np.array(sorted(points)) * 1.04 ** (k - (len(names) - 1) / 2)  # a little apart, so that every bar shows
        y, low, high = np.array([points[t] for t in sorted(points)]).clip(max=1e30).T
        colour = ("#000000", "#D55E00", "#0072B2", "#56B4E9", "#009E73", "#CC79A7", "#E69F00")[k % 7]
        style = {"dql": ":", "tn": "--", "fr": "-", "pro": "-."}[line.method] + "x^osDvP*"[k % 8]
        handles[label(line)] = axes.errorbar(x, y, [y - low, high - y], fmt=style, color=colour, ms=4.5, elinewidth=0.8)
        axes.set(title=f"γ = {line.gamma:g}, ε = {line.epsilon:g}", xscale="log")
        axes.set_yscale("log" if measure == "error" else "linear")
    for axes in panels.flat:
        axes.set_xticks(periods, map(str, periods))
        axes.xaxis.minorticks_off()  # y keeps them: errors within one decade have no others
        axes.grid(alpha=0.25)
    seeds = min(summary.seeds for summary in summaries.values())
    remark = f"bars: 95% intervals over {seeds} seeds" if seeds > 1 else "one seed, so no intervals"
    figure.supxlabel(f"period T ({remark})", fontsize=10)
    figure.supylabel("mean return" if measure == "score" else "median of (Q − Q*)²", fontsize=10)
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    return figure


def draw_maze(axes: Axes, q: np.ndarray, title: str, limits: tuple[float, float]) -> Any:
    """Each cell's greatest value as its colour, and its greedy action as an arrow."""
    finite = SCORED & np.isfinite(q).all(1)
    values = np.where(finite, q.max(1), np.nan)
    axes.set(xticks=[], yticks=[], facecolor="#BBBBBB")
    axes.set_title(title, fontsize=9)
    image = axes.imshow(values.reshape(SIDE, SIDE), cmap="cividis", vmin=limits[0], vmax=limits[1])
    (rows, columns), (down, right) = np.divmod(np.flatnonzero(finite), SIDE), np.array(MOVES)[q.argmax(1)[finite]].T
    colours = np.where(values[finite] < np.mean(limits), "white", "black")
    axes.quiver(columns, rows, right, -down, color=colours, pivot="middle", scale=18, width=0.009)
    axes.text(*divmod(GOAL, SIDE), "G", ha="center", va="center", weight="bold")
    return image


def draw_mazes(summaries: dict[Run, Summary], out: Path) -> Figure:
    """A row for each γ: Q*, then seed 0 of each method at the setting with its best mean return."""
    gammas, epsilon = sorted({run.gamma for run in summaries}), min(run.epsilon for run in summaries)
    methods = list(dict.fromkeys(run.method for run in summaries))
    figure = Figure((2.3 * len(methods) + 3.4, 2.6 * len(gammas) + 0.4), layout="constrained")
    panels = figure.subplots(len(gammas), len(methods) + 1, squeeze=False)
    limits = min(optimal_q(gamma).max(1)[SCORED].min() for gamma in gammas), 1.0
    for row, gamma in zip(panels, gammas, strict=True):
        image = draw_maze(row[0], optimal_q(gamma), "Q*", limits)
        row[0].set_ylabel(f"γ = {gamma:g}")
        for axes, method in zip(row[1:], methods, strict=True):
            runs = [run for run in summaries if run[:3] == (method, gamma, epsilon)]
            best = max(runs, key=lambda run: summaries[run].score.value)
            q = np.load(values_path(out, best))
            draw_maze(axes, q, f"{label(best)}\nQ error {q_error(q, gamma):.1e}", limits)
    figure.colorbar(image, ax=panels, extend="both", shrink=0.85, label="greatest value in the cell")
    figure.supxlabel(f"Seed 0 of each method's best setting at ε = {epsilon:g}. Start: bottom right.", fontsize=10)
    return figure


# The command.
def track(args: Args, results: Results, figures: list[Path]) -> None:
    """The local files are the record, so a failure only warns."""
    try:
        import wandb

        # create_new: a run that the caller has open stays open
        with wandb.init(project="dqnpro-fr", group="four_rooms", config=asdict(args), reinit="create_new") as run:
            table = wandb.Table(columns=list(COLUMNS), data=[[*key, *scores] for key, scores in results.items()])
            run.log({"results": table} | {path.stem: wandb.Image(str(path)) for path in figures})
    except Exception as error:
        print(f"warning: W&B failed: {error}".splitlines()[0], file=sys.stderr)


def check(args: Args) -> None:
    for name, holds, wanted in (
        ("methods", lambda x: x in NAMES, f"one or more of {', '.join(NAMES)}"),
        ("gamma", lambda x: 0 <= x <= 1, "one or more values from 0 to 1"),
        ("epsilon", lambda x: 0 <= x <= 1, "one or more values from 0 to 1"),
        ("kappa", lambda x: 0 <= x < math.inf, "one or more finite values of at least 0"),
        ("c", lambda x: x >= LEARNING_RATE, f"one or more values of at least the learning rate, {LEARNING_RATE}"),
        ("period", lambda x: x >= 1 and x % 1 == 0, "one or more whole numbers of at least 1"),
        ("num_seeds", lambda x: x in range(1, 10_001), "a whole number from 1 to 10,000"),
        ("out", lambda x: not any(path.is_file() for path in (x, *x.parents)), "a folder"),
    ):
        values = np.atleast_1d(getattr(args, name)).tolist()
        if not values or not all(map(holds, values)):
            given = " ".join(map(str, values)) or "nothing"
            raise BadInput(f"--{name.replace('_', '-')} must be {wanted}, not {given}")


def experiment(args: Args) -> Results:
    """Train what args.out lacks, print the table and draw the figures."""
    check(args)
    device = choose_device(args)
    args.out.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(args.out / ".lock", timeout=0):
            results = run_grid(grid(args), args.out, device)
    except filelock.Timeout:
        raise BadInput(f"--out {args.out} is in use by another process; name another folder") from None
    summaries = summarise(results)
    print_table(summaries)
    figures = {
        "return": draw_against_period(summaries, "score"),
        "q_error": draw_against_period(summaries, "error"),
        "maze": draw_mazes(summaries, args.out),
    }
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # TrueType: some venues refuse Type 3 fonts
        for (name, figure), suffix in itertools.product(figures.items(), ("png", "pdf")):
            figure.savefig(args.out / f"{name}.{suffix}", dpi=130)
    print(f"figures and results.csv: {args.out}")
    if args.track:
        track(args, results, [args.out / f"{name}.png" for name in figures])
    return results


def parse_args(argv: list[str]) -> Args:
    """W&B sweeps pass --track=True or --track False, where tyro wants --track or --no-track."""
    switches = ("--paper", "--track", "--cuda")
    words: list[str] = []
    for word in argv:
        flag, equals, value = word.partition("=")
        words += [flag, value] if equals and flag in switches else [word]
        if len(words) > 1 and words[-2] in switches and words[-1].lower() in ("true", "false"):
            on = words.pop().lower() == "true"
            words[-1] = words[-1] if on else words[-1].replace("--", "--no-")
    return tyro.cli(Args, args=words, default=PAPER if "--paper" in words else Args(), description=__doc__)


class Screen:
    """A stream that drops what it cannot show, so that a closed pipe or terminal does not end the work."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
            self.stream.flush()
        except UnicodeEncodeError:
            self.write(text.encode("ascii", "backslashreplace").decode())
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
        return len(text)


@contextmanager
def signals_interrupt() -> Iterator[None]:
    """A dropped connection or a scheduler's signal acts as Ctrl-C does. One that is ignored (nohup) stays so."""

    def interrupt(signum: int, _: Any) -> None:
        raise KeyboardInterrupt(signum)

    names = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    signums = [x for x in signal.Signals if x.name in names and signal.getsignal(x) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():  # only that one may set handlers
        signums = []
    for signum in signums:
        signal.signal(signum, interrupt)
    try:
        yield
    finally:
        for signum in signums:
            signal.signal(signum, signal.SIG_DFL)


def main(argv: list[str] | None = None) -> None:
    torch.set_flush_denormal(True)  # Adam's moments for unvisited cells decay to denormals, which are slow on a CPU
    with redirect_stdout(Screen(sys.stdout)), redirect_stderr(Screen(sys.stderr)), signals_interrupt():
        try:
            experiment(parse_args(sys.argv[1:] if argv is None else argv))
        except (BadInput, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, BadInput) else 1)
        except KeyboardInterrupt as stop:
            print("stopped. Finished runs are saved, and the same command resumes.", file=sys.stderr)
            sys.exit(128 + (stop.args[0] if stop.args else signal.SIGINT))


if __name__ == "__main__":
    main()

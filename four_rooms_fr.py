# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "filelock>=3.24", "matplotlib>=3.9", "numpy>=2,<3", "pandas>=2.2", "pydantic>=2.10,<3", "scipy>=1.15",
#     "torch>=2.11,<3", "tqdm>=4.66", "tyro>=1.0,<2", "wandb>=0.31",
# ]
# ///
"""Four Rooms: Q-learning with no target network (DQL), with one (TN), with FR, and with the proximal step (Pro).

Section 4.2 of Piché et al., "Bridging the Gap Between Target Networks and Functional Regularization" (TMLR 2023).
Many runs train at once: their networks are stacked, so that each weight tensor has a first axis of runs.

    python four_rooms_fr.py                  # a short comparison
    python four_rooms_fr.py --paper          # the paper's grid; the same command resumes it
    python four_rooms_fr.py --methods tn fr --kappa 0.1 1 --period 10 500 --out runs/mine
"""

import csv
import functools
import io
import itertools
import math
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

# torch reads these as it is imported. Threads that spin while they wait are many times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("GOMP_SPINCOUNT", "2000")  # on Linux, a short spin first keeps a quiet machine's speed

import filelock
import matplotlib
import numpy as np
import pandas as pd
import scipy.stats
import torch
import tyro
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from pydantic import AfterValidator, Field, FiniteFloat, TypeAdapter, ValidationError
from torch import Tensor
from torch.optim.adam import adam
from tqdm import tqdm

STEPS = 10_000  # environment steps in a run, with one update after each
BATCH_SIZE = 32
LEARNING_RATE = 1e-4
Method = Literal["dql", "tn", "fr", "pro"]
NAMES = {"dql": "DQL", "tn": "TN", "fr": "FR", "pro": "Pro"}

# checked() refuses a flag that is outside the range on its field. Whole numbers may be typed as 1e4.
WHOLE = tyro.constructors.PrimitiveConstructorSpec(
    nargs=1,
    metavar="INT",
    instance_from_str=lambda words: int(words[0]) if words[0].isdigit() else float(words[0]),
    is_instance=lambda value: isinstance(value, int | float),
    str_from_instance=lambda value: [str(value)],
)
Fraction = Annotated[float, Field(ge=0, le=1)]
Kappa = Annotated[FiniteFloat, Field(ge=0)]
ProConstant = Annotated[float, Field(ge=LEARNING_RATE)]
Size = Annotated[int, WHOLE, Field(ge=1)]
ONE_OR_MORE = Field(min_length=1)


@dataclass
class Args:
    paper: bool = False
    """run the paper's whole grid at 40 seeds, and Pro as well; other flags override its values"""
    methods: Annotated[tuple[Method, ...], ONE_OR_MORE] = ("dql", "tn", "fr", "pro")
    """the methods to compare"""
    gamma: Annotated[tuple[Fraction, ...], ONE_OR_MORE] = (0.99, 0.9999)
    """discount factors"""
    epsilon: Annotated[tuple[Fraction, ...], ONE_OR_MORE] = (0.5,)
    """probabilities of a random action in training"""
    kappa: Annotated[tuple[Kappa, ...], ONE_OR_MORE] = (0.1,)
    """weights of FR's penalty"""
    c: Annotated[tuple[ProConstant, ...], ONE_OR_MORE] = (0.2,)
    """Pro's constants: each update moves the weights 0.0001 / c of the way to the target network's"""
    period: Annotated[tuple[Size, ...], ONE_OR_MORE] = (10, 100, 500)
    """steps between target updates (T)"""
    num_seeds: Annotated[Size, Field(le=10_000)] = 4
    """runs of each setting, with seeds 0, 1, ...; at least 10 for intervals, and at most 10,000"""
    out: Path = Path("runs/four_rooms")
    """the folder for results.csv and the figures"""
    track: bool = False
    """log the results and figures to Weights & Biases"""
    cuda: bool = True
    """train on a GPU if there is one"""
    device: str | None = None
    """the torch device to train on, such as cpu, cuda or cuda:1; it overrides --cuda"""


PAPER = Args(paper=True, epsilon=(0.5, 0.75, 0.95), kappa=(0.1, 0.5, 1.0), period=(10, 100, 250, 500), num_seeds=40)


class Run(NamedTuple):
    """One run's settings; None where the method has no such setting."""

    method: Method
    gamma: float
    epsilon: float
    kappa: float | None
    c: float | None
    period: int | None
    seed: int


# ---- The methods -----------------------------------------------------------------------------------------------------


class Agents:
    """One agent for each run. The four methods are one rule, with online weights w and target weights θ:

        loss = ½ (y - Q(s, a; w))² + κ/2 (Q(s, a; w) - Q(s, a; θ))²,  where y = r + γ max Q(s', ·)

    DQL and FR take y from w, and TN and Pro from θ. Only FR has a κ.
    Only Pro takes the proximal step (the pull), which moves w towards θ before Adam's step.
    """

    def __init__(self, runs: Sequence[Run], device: torch.device) -> None:
        def column(values: list[float]) -> Tensor:
            return torch.tensor(values, device=device)[:, None]  # [run, 1]

        self.gamma = column([run.gamma for run in runs])
        self.kappa = column([run.kappa or 0.0 for run in runs])
        self.pull = column([LEARNING_RATE / run.c if run.c else 0.0 for run in runs])
        self.bootstraps_online = column([run.method in ("dql", "fr") for run in runs])
        self.periods = [run.period for run in runs]
        self.any_online = bool(self.bootstraps_online.any())  # these two let an update skip work that no run needs
        self.any_pull = bool(self.pull.any())

        # The maze is deterministic, so these [cell, action] tables supply r and s'.
        self.reward = torch.tensor(REWARD.tolist(), device=device)
        self.next = torch.tensor(NEXT, device=device)

        self.weights = [w.to(device).requires_grad_() for w in initial_weights([run.seed for run in runs])]
        self.lagging_weights = [w.detach().clone() for w in self.weights]
        self.lagging_q = q_table(self.weights)  # the target network's values, computed at each target update
        self.adam_step = make_adam(self.weights)

    def loss(self, cells: Tensor, actions: Tensor) -> Tensor:
        """[run, batch] transitions -> [run] losses."""
        rewards, next_cells = self.reward[cells, actions], self.next[cells, actions]
        with torch.no_grad():
            next_q = self.lagging_q.amax(2).gather(1, next_cells)
            if self.any_online:
                online_next_q = q_network(self.weights, next_cells).amax(2)
                next_q = torch.where(self.bootstraps_online, online_next_q, next_q)
            y = rewards + self.gamma * (next_cells != GOAL) * next_q
            lagging_q = self.lagging_q.flatten(1).gather(1, 4 * cells + actions)
        q = q_network(self.weights, cells).gather(2, actions[..., None]).squeeze(2)
        return ((y - q) ** 2 / 2 + self.kappa / 2 * (q - lagging_q) ** 2).mean(1)

    def update(self, cells: Tensor, actions: Tensor) -> None:
        loss = self.loss(cells, actions).sum()  # runs share no weight, so each gets its own gradient
        gradients = torch.autograd.grad(loss, self.weights)
        with torch.no_grad():
            if self.any_pull:
                for w, theta in zip(self.weights, self.lagging_weights, strict=True):
                    w.lerp_(theta, self.pull[..., None])
            self.adam_step(list(gradients))

    def sync(self, step: int) -> None:
        """The target update θ ← w, in each run whose period ends at this step."""
        due = [i for i, period in enumerate(self.periods) if period and step % period == 0]
        if due:
            copies = [w.detach()[due] for w in self.weights]
            self.lagging_q[due] = q_table(copies)
            for theta, copy in zip(self.lagging_weights, copies, strict=True):
                theta[due] = copy


def train(runs: Sequence[Run], device: torch.device, progress: Callable[[float], Any]) -> np.ndarray:
    """Train the runs side by side, and return their values: [run, cell, action]. Progress is counted in runs."""
    agents = Agents(runs, device)
    chance = draw_chance(runs, device)
    replay = torch.zeros(len(runs), STEPS, dtype=torch.long, device=device)  # 4 * cell + action
    cell = torch.full((len(runs), 1), START, device=device)
    age = torch.zeros_like(cell)  # steps into the episode
    for t in range(STEPS):
        with torch.no_grad():
            greedy_action = q_network(agents.weights, cell).argmax(2)
        action = torch.where(chance.explore[t], chance.random_action[t], greedy_action)
        replay[:, t : t + 1] = 4 * cell + action
        cell, age = agents.next[cell, action], age + 1
        over = (cell == GOAL) | (age == EPISODE_STEPS)
        cell, age = cell.masked_fill(over, START), age.masked_fill(over, 0)

        batch = replay.gather(1, chance.picks[t, chance.seed_of_run])
        agents.update(batch // 4, batch % 4)
        agents.sync(t + 1)
        progress(len(runs) / STEPS)
    return q_table(agents.weights).cpu().numpy()


# ---- The maze, and a run's two scores --------------------------------------------------------------------------------

SIDE = 11
CELLS = SIDE * SIDE  # numbered row by row from the top left
START, GOAL = CELLS - 1, 0
EPISODE_STEPS = 121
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


# ---- Many runs as one network ----------------------------------------------------------------------------------------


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


def make_adam(weights: list[Tensor]) -> Callable[[list[Tensor]], None]:
    """Adam's step, as a function of the gradients. torch.optim.Adam would open a GPU even for weights on the CPU."""
    return functools.partial(
        adam,
        weights,
        exp_avgs=[torch.zeros_like(w) for w in weights],
        exp_avg_sqs=[torch.zeros_like(w) for w in weights],
        max_exp_avg_sqs=[],
        state_steps=[torch.zeros((), dtype=torch.float32, device=w.device) for w in weights],
        lr=LEARNING_RATE,
        beta1=0.9,
        beta2=0.999,
        eps=1e-8,
        weight_decay=0,
        amsgrad=False,
        maximize=False,
        fused=True,
    )


class Chance(NamedTuple):
    explore: Tensor  # [step, run, 1]
    random_action: Tensor  # [step, run, 1]
    picks: Tensor  # [step, seed, batch]: the indices in the replay buffer to learn from
    seed_of_run: Tensor  # [run]: an index into the seeds of picks


def draw_chance(runs: Sequence[Run], device: torch.device) -> Chance:
    """Every random choice of training. Each run draws from its own seed, so the rest of its batch cannot affect it."""
    seeds = sorted({run.seed for run in runs})
    seed_of_run = [seeds.index(run.seed) for run in runs]
    draws = np.stack([np.random.default_rng([seed, 0]).random((STEPS, 2 + BATCH_SIZE)) for seed in seeds], 1)
    epsilon = np.array([run.epsilon for run in runs], np.float32)
    stored = np.arange(1, STEPS + 1)[:, None, None]  # transitions in the replay buffer at each step
    # Only decisions go to the device, since not every device has float64.
    return Chance(
        explore=torch.tensor(draws[:, seed_of_run, :1] < epsilon[:, None], device=device),
        random_action=torch.tensor((4 * draws[:, seed_of_run, 1:2]).astype(np.int64), device=device),
        picks=torch.tensor((stored * draws[..., 2:]).astype(np.int64), device=device),
        seed_of_run=torch.tensor(seed_of_run, device=device),
    )


# ---- results.csv -----------------------------------------------------------------------------------------------------

COLUMNS = [*Run._fields, "return", "q_error"]
Results = dict[Run, tuple[float, float]]  # return, q_error
Whole = Annotated[FiniteFloat, Field(multiple_of=1), AfterValidator(int)]  # a spreadsheet may write 10.0 or 1E+06
Error = Annotated[float, Field(ge=0)]
ROW: TypeAdapter[Any] = TypeAdapter(
    tuple[Method, Fraction, Fraction, Kappa | None, ProConstant | None, Whole | None, Whole, FiniteFloat, Error]
)
Table = tuple[list[str], dict[int, list[str]]]  # the header, and the rows by their line


class BadInput(ValueError):
    """Something that the user can put right; the message says how."""


def unreadable(path: Path, cause: str) -> BadInput:
    return BadInput(f"--out: {path} cannot be read: {cause}. Correct it, or name another folder")


def read_table(path: Path) -> Table:
    """Every cell as text. COLUMNS come first, and then any columns that the user has added."""
    text = path.read_bytes().decode("utf-8-sig", "surrogateescape") if path.exists() else ""
    if not text.strip():
        return COLUMNS, {}
    skipped = next(i for i, line in enumerate(text.splitlines()) if line.strip())
    sep = "," if text.startswith("method,") else None  # as this script writes it, or else as pandas finds it

    def parse(**options: Any) -> list[list[str]]:
        options |= {"header": None, "dtype": object, "na_filter": False, "skip_blank_lines": False}
        try:
            cells = pd.read_csv(io.StringIO(text, newline=""), sep=sep, engine="python", skiprows=skipped, **options)
        except (ValueError, csv.Error) as error:
            raise unreadable(
                path, f"it must be a CSV file that starts with its header and closes every quote ({error})"
            ) from None
        return cells.fillna("").to_numpy().tolist()

    width = len(parse(nrows=1)[0])
    lines = enumerate(parse(names=range(2 * width)), skipped + 1)  # with room for rows that are too long
    rows = {line: cells for line, cells in lines if "".join(cells).strip()}
    if not rows:
        return COLUMNS, {}
    header_line = min(rows)
    header = rows.pop(header_line)[:width]
    names = [name.strip().lower() for name in header]
    for column in COLUMNS:
        if names.count(column) != 1:
            found = f"line {header_line} has {names.count(column)} columns named {column}"
            raise unreadable(path, f"{found}; the header must be UTF-8 text with exactly one")
    for line, cells in rows.items():
        if "".join(cells[width:]).strip():
            raise unreadable(path, f"line {line} has more cells than the header (decimal commas must be points)")
    added = [i for i, name in enumerate(names) if name not in COLUMNS]
    order = [names.index(column) for column in COLUMNS] + added
    return COLUMNS + [header[i] for i in added], {line: [cells[i] for i in order] for line, cells in rows.items()}


def read_results(path: Path) -> Results:
    results: Results = {}
    for line, cells in read_table(path)[1].items():
        try:
            values = ROW.validate_python([cell.strip().lower() or None for cell in cells[: len(COLUMNS)]])
        except ValidationError as error:
            fault = error.errors()[0]
            i = int(fault["loc"][0])
            cause = (
                "a number may not hold a comma, and decimal commas must be points" if "," in cells[i] else fault["msg"]
            )
            raise unreadable(path, f"line {line} has {cells[i]!r} as its {COLUMNS[i]} ({cause})") from None
        run, scores = Run(*values[:-2]), values[-2:]
        if results.setdefault(run, scores) != scores:
            raise unreadable(path, f"line {line} repeats the run of an earlier line, with different scores")
    return results


def add_results(path: Path, results: Results) -> None:
    """Add a row for each run that the file lacks. Existing rows are copied as text, so none of them changes."""
    stored = read_results(path)
    header, rows = read_table(path)
    blanks = [""] * (len(header) - len(COLUMNS))
    new_rows = [[*run, *scores, *blanks] for run, scores in results.items() if run not in stored]
    partial = path.with_suffix(".partial")  # renamed once complete, so that a kill cannot leave half a row
    with partial.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        csv.writer(file).writerows([header, *rows.values(), *new_rows])
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


# ---- The grid of runs ------------------------------------------------------------------------------------------------


def grid(args: Args) -> list[Run]:
    """Every run that the flags ask for, without duplicates, in the order of their seeds."""
    shared = itertools.product(range(args.num_seeds), args.methods, args.gamma, args.epsilon)
    runs = (
        Run(method, gamma, epsilon, kappa, c, period, seed)
        for seed, method, gamma, epsilon in shared
        for kappa in (args.kappa if method == "fr" else [None])
        for c in (args.c if method == "pro" else [None])
        for period in (args.period if method != "dql" else [None])
    )
    return list(dict.fromkeys(runs))


def values_path(out: Path, run: Run) -> Path:
    numbers = [f"{x:.12g}" for x in run[1:] if x is not None]
    return out / "q_values" / ("_".join([run.method, *numbers]) + ".npy")


def has_values(out: Path, run: Run) -> bool:
    try:
        return np.load(values_path(out, run)).shape == (CELLS, 4)
    except (OSError, EOFError, ValueError):  # missing, empty or cut short
        return False


def record(batch: list[Run], values: np.ndarray, results: Results, out: Path) -> None:
    """Score a trained batch and save it. A run that was trained again only for its Q-values keeps its scores."""
    for run, q in zip(batch, values, strict=True):
        results.setdefault(run, (mean_return(q, run.seed), q_error(q, run.gamma)))
    add_results(out / "results.csv", results)
    for run, q in zip(batch, values, strict=True):
        if run.seed == 0:  # for the maze figure
            np.save(values_path(out, run), q)


def run_grid(runs: list[Run], out: Path, device: torch.device) -> Results:
    """Train the runs that the folder does not have yet, and return the results of all the runs."""
    results = read_results(out / "results.csv")
    todo = [run for run in runs if run not in results or (run.seed == 0 and not has_values(out, run))]
    size = 1008 if device.type == "cuda" else 42 * torch.get_num_threads()  # a CPU is fastest within its cache
    (out / "q_values").mkdir(exist_ok=True)
    bar_format = "{l_bar}{bar}| {n:.0f}/{total} runs [{elapsed}<{remaining}]"
    done = len(runs) - len(todo)
    with tqdm(desc=str(device), total=len(runs), initial=done, bar_format=bar_format, mininterval=1) as bar:
        for start in range(0, len(todo), size):
            batch = todo[start : start + size]
            values = train(batch, device, bar.update)
            try:
                record(batch, values, results, out)
            except KeyboardInterrupt:  # these runs have finished, so they are saved before the stop
                record(batch, values, results, out)
                raise
            bar.n = round(bar.n)
    return {run: results[run] for run in runs}


# ---- The summary and the figures -------------------------------------------------------------------------------------

ENOUGH_SEEDS = 10  # for an interval: with fewer, it would span most of the possible returns
RETURNS = (-1.21, 0.81)  # the lowest and the highest: never arriving, and the shortest path


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Summary(NamedTuple):
    score: Estimate  # the mean return
    error: Estimate  # the median Q error, since one diverged seed would dominate a mean
    seeds: int


def mean_estimate(values: np.ndarray, bounds: tuple[float, float] = RETURNS) -> Estimate:
    """The mean over seeds, which are the last axis, with a 95% interval if there are enough of them.

    Most runs find the path or never arrive, so seeds often agree by chance. As Agresti and Coull do for a share, we
    allow for the outcome that they missed: the interval is Student's, with one more value at each of the bounds.
    """
    mean = values.mean(-1)
    if values.shape[-1] < ENOUGH_SEEDS:
        return Estimate(mean, math.nan, math.nan)
    padded = np.insert(values, [0, 0], bounds, axis=-1)
    ends = scipy.stats.t.interval(0.95, padded.shape[-1] - 1, padded.mean(-1), scipy.stats.sem(padded, axis=-1))
    return Estimate(mean, *np.clip(ends, np.minimum(mean, bounds[0]), np.maximum(mean, bounds[1])))


def median_estimate(values: np.ndarray) -> Estimate:
    """The median, and a 95% interval from the k-th lowest value to the k-th highest, which suits any distribution."""
    median, k = float(np.median(values)), int(scipy.stats.binom.ppf(0.025, len(values), 0.5))
    if len(values) < ENOUGH_SEEDS:
        return Estimate(median, math.nan, math.nan)
    return Estimate(median, *np.sort(values)[[k - 1, -k]])


def summarise(results: Results) -> dict[Run, Summary]:
    """A summary over seeds for each setting, keyed by its run of seed 0."""
    by_setting: dict[Run, list[tuple[float, float]]] = {}
    for run, scores in results.items():
        by_setting.setdefault(run._replace(seed=0), []).append(scores)
    summaries = {}
    for run, rows in by_setting.items():
        returns, errors = np.array(rows).T
        summaries[run] = Summary(mean_estimate(returns), median_estimate(errors), len(rows))
    return summaries


def label(run: Run) -> str:
    settings = (("κ", run.kappa), ("c", run.c), ("T", run.period))
    return ", ".join([NAMES[run.method], *(f"{name} = {value:g}" for name, value in settings if value is not None)])


def print_table(summaries: dict[Run, Summary]) -> None:
    print(f"{'γ':>7} {'ε':>5}  {'method':<24} {'seeds':>5}  {'mean return (95% interval)':<27} median Q error")
    for run, (score, error, seeds) in sorted(summaries.items(), key=lambda item: (item[0].gamma, item[0].epsilon)):
        interval = f"{score.value:5.2f}" + ("" if math.isnan(score.low) else f" ({score.low:5.2f}, {score.high:5.2f})")
        print(f"{run.gamma:7g} {run.epsilon:5g}  {label(run):<24} {seeds:5}  {interval:<27} {error.value:.1e}")


def draw_against_period(summaries: dict[Run, Summary], measure: Literal["score", "error"]) -> Figure:
    """A panel for each (γ, ε), and a line for each method and κ or c."""
    gammas = sorted({run.gamma for run in summaries})
    epsilons = sorted({run.epsilon for run in summaries})
    periods = sorted({run.period for run in summaries if run.period}) or [1]
    figure = Figure((3.3 * len(epsilons) + 2.6, 2.6 * len(gammas) + 0.8), layout="constrained")
    panels = figure.subplots(len(gammas), len(epsilons), sharex=True, sharey=True, squeeze=False)
    lines: dict[Run, list[Run]] = {}
    for run in summaries:
        lines.setdefault(run._replace(period=None), []).append(run)
    names = list(dict.fromkeys(map(label, lines)))
    handles = {}
    for line, runs in lines.items():
        axes = panels[gammas.index(line.gamma), epsilons.index(line.epsilon)]
        k = names.index(label(line))
        # DQL has no period, so its one estimate is drawn at every period.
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
        axes.xaxis.minorticks_off()  # y keeps its own, which are its only ticks if it spans less than a decade
        axes.grid(alpha=0.25)
    seeds = min(summary.seeds for summary in summaries.values())
    few = f"no intervals, since they need {ENOUGH_SEEDS} seeds"
    remark = f"bars: 95% intervals over {seeds} seeds" if seeds >= ENOUGH_SEEDS else few
    figure.supxlabel(f"period T ({remark})", fontsize=10)
    figure.supylabel("mean return" if measure == "score" else "median of (Q − Q*)²", fontsize=10)
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    return figure


def draw_maze(axes: Axes, q: np.ndarray, title: str, limits: tuple[float, float]) -> AxesImage:
    """Each cell's greatest value as its colour, and its greedy action as an arrow."""
    finite = SCORED & np.isfinite(q).all(1)
    values = np.where(finite, q.max(1), np.nan)
    axes.set(xticks=[], yticks=[], facecolor="#BBBBBB")
    axes.set_title(title, fontsize=9)
    image = axes.imshow(values.reshape(SIDE, SIDE), cmap="cividis", vmin=limits[0], vmax=limits[1])
    rows, columns = np.divmod(np.flatnonzero(finite), SIDE)
    down, right = np.array(MOVES)[q.argmax(1)[finite]].T
    colours = np.where(values[finite] < np.mean(limits), "white", "black")
    axes.quiver(columns, rows, right, -down, color=colours, pivot="middle", scale=18, width=0.009)
    axes.text(*divmod(GOAL, SIDE), "G", ha="center", va="center", weight="bold")
    return image


def draw_mazes(summaries: dict[Run, Summary], out: Path) -> Figure:
    """A row for each γ: Q*, then seed 0 of each method at the setting with its best mean return."""
    gammas = sorted({run.gamma for run in summaries})
    epsilon = min(run.epsilon for run in summaries)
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


def save_figures(summaries: dict[Run, Summary], out: Path) -> list[Path]:
    """Write each figure as PNG and PDF, and return the PNGs."""
    figures = {
        "return": draw_against_period(summaries, "score"),
        "q_error": draw_against_period(summaries, "error"),
        "maze": draw_mazes(summaries, out),
    }
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # TrueType: some venues refuse Type 3 fonts
        for (name, figure), suffix in itertools.product(figures.items(), ("png", "pdf")):
            figure.savefig(out / f"{name}.{suffix}", dpi=130)
    return [out / f"{name}.png" for name in figures]


# ---- The command -----------------------------------------------------------------------------------------------------


def checked(args: Args) -> Args:
    """A copy of args in which every value has its field's type and range."""
    try:
        args = TypeAdapter(Args).validate_python(vars(args))
    except ValidationError as error:
        fault = error.errors()[0]
        flag = "--" + str(fault["loc"][0]).replace("_", "-")
        raise BadInput(f"{flag}: {fault['msg']}, not {fault['input']!r}") from None
    if any(path.is_file() for path in (args.out, *args.out.parents)):
        raise BadInput(f"--out must be a folder, not {args.out}")
    return args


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


def track(args: Args, results: Results, figures: list[Path]) -> None:
    """Log to W&B. The results are already saved in local files, so a failure is only a warning."""
    try:
        import wandb

        # create_new: a run that the caller has open stays open
        with wandb.init(project="dqnpro-fr", group="four_rooms", config=asdict(args), reinit="create_new") as run:
            table = wandb.Table(columns=list(COLUMNS), data=[[*key, *scores] for key, scores in results.items()])
            run.log({"results": table} | {path.stem: wandb.Image(str(path)) for path in figures})
    except Exception as error:
        print(f"warning: W&B failed: {error}".splitlines()[0], file=sys.stderr)


def experiment(args: Args) -> Results:
    """Train what args.out lacks, print the table and draw the figures."""
    args = checked(args)
    device = choose_device(args)
    args.out.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(args.out / ".lock", timeout=0):
            results = run_grid(grid(args), args.out, device)
    except filelock.Timeout:
        raise BadInput(f"--out {args.out} is in use by another process; name another folder") from None
    summaries = summarise(results)
    figures = save_figures(summaries, args.out)
    if args.track:
        track(args, results, figures)
    print_table(summaries)  # last, so that a closed pipe loses no file
    print(f"figures and results.csv: {args.out}")
    return results


def interrupt(signum: int, _: object) -> None:
    raise KeyboardInterrupt(signum)


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    torch.set_flush_denormal(True)  # Adam's moments for unvisited cells decay to denormals, which are slow on a CPU
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every encoding has Greek letters
    # A dropped connection or a scheduler's signal acts as Ctrl-C does. An ignored signal (nohup) stays ignored.
    stops = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    for signum in signal.Signals:
        if signum.name in stops and signal.getsignal(signum) == signal.SIG_DFL:
            signal.signal(signum, interrupt)
    try:
        defaults = PAPER if "--paper" in argv else Args()
        experiment(tyro.cli(Args, args=argv, default=defaults, description=__doc__))
    except (BadInput, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
    except KeyboardInterrupt as stop:
        with suppress(OSError):  # the terminal may be gone
            print("stopped. Finished runs are saved, and the same command resumes.", file=sys.stderr)
        sys.exit(128 + (stop.args[0] if stop.args else signal.SIGINT))


if __name__ == "__main__":
    main()

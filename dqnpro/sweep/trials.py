"""The trials of a method that has ranges: their values, and their scores."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import fmean

from dqnpro.errors import BadInput
from dqnpro.sweep.flags import flag_of, read_range, spelling, takes_several
from dqnpro.sweep.grid import Method
from dqnpro.sweep.options import SEARCH_DEFAULTS
from dqnpro.sweep.state import Folder

SCORE = "eval/episodic_return"
DIMENSIONS = 64  # the scrambling depends on their number, so it is fixed, whatever is searched


@dataclass
class Trial:
    values: dict[str, float]  # by axis
    method: Method  # on the tuning games and seeds
    state: str = "unfinished"
    scores: dict[str, float] = field(default_factory=dict)  # by game
    score: float | None = None


def config_name(axis: str) -> str:
    return flag_of(axis).replace("-", "_")


def number_type(method: Method, axis: str) -> str:
    """Whether the axis takes one "float" or one "int". Nothing for any other."""
    kind = method.script.flags.get(flag_of(axis), "")
    return "" if takes_several(kind) else min(re.findall(r"\b(?:float|int)\b", kind), default="")


def ranges_of(method: Method) -> dict[str, tuple[float, float]]:
    return {axis: read_range(x) for axis, x in method.values.items() if ":" in x and number_type(method, axis)}


def value_at(fraction: float, low: float, high: float, is_whole: bool) -> float:
    """Log-uniform, and rounded without leaving the range."""
    value = low * (high / low) ** fraction
    if is_whole:
        return min(max(round(value), math.ceil(low)), math.floor(high))
    return min(max(float(f"{value:.3g}"), low), high)


def list_trials(method: Method, dimensions: list[str]) -> list[Trial]:
    """The first points of one Sobol sequence, in which each flag has a coordinate, the same for all methods."""
    from scipy.stats import qmc  # slow to import, and only a search needs it

    base = tuning(method)
    count = int(base.lists["trials"])
    points = qmc.Sobol(DIMENSIONS, rng=0).random_base2(math.ceil(math.log2(count)))
    trials = []
    for point in points[:count].tolist():
        values = {}
        for axis, (low, high) in ranges_of(method).items():
            fraction = point[dimensions.index(config_name(axis))]
            values[axis] = value_at(fraction, low, high, number_type(method, axis) == "int")
        settled = method.values | {axis: spelling(str(value)) for axis, value in values.items()}
        trials.append(Trial(values, replace(base, values=settled)))
    return trials


def tuning(method: Method) -> Method:
    """The method on its tuning games and seeds."""
    lists = SEARCH_DEFAULTS | method.lists
    lists |= {"games": lists.get("tune-games", lists["games"]), "seeds": lists["tune-seeds"]}
    return replace(method, lists=lists, parent=method.parent / "trials")


def final_score(folder: Folder) -> float:
    """The mean over the games of a finished run's last evaluation."""
    with open(folder.path / "metrics.jsonl") as file:
        rows = [json.loads(line) for line in file if f'"{SCORE}"' in line and line.endswith("\n")]
    last = folder.config.get("total_timesteps") or max((row["global_step"] for row in rows), default=0)
    if not (scores := [row[SCORE] for row in rows if row["global_step"] == last]):
        raise BadInput(f"the trial in {folder.path} has no {SCORE} at its last step; remove it to run it again")
    return math.nan if None in scores else fmean(scores)


def read_scores(trial: Trial, folders: list[tuple[str, Folder]]) -> None:
    """A trial's score on a game is the mean final score of its seeds. `folders` are its runs', each with its game."""
    states = {folder.state for _, folder in folders}
    if states == {"finished"}:
        scores = defaultdict(list)
        for game, folder in folders:
            scores[game].append(final_score(folder))
        means = {game: fmean(seeds) for game, seeds in scores.items()}
        if all(map(math.isfinite, means.values())):
            trial.state, trial.scores = "finished", means
        else:
            trial.state = "diverged"
    elif "diverged" in states:
        trial.state = "diverged"


def combine_games(trials: list[Trial]) -> None:
    """Over several games, each game's scores are scaled from the worst to the best of these trials, and averaged."""
    by_game = defaultdict(list)
    for trial in trials:
        for game, score in trial.scores.items():
            by_game[game].append(score)
    scales = {game: (min(scores), max(scores) - min(scores) or 1) for game, scores in by_game.items()}
    for trial in trials:
        if len(trial.scores) == 1:
            (trial.score,) = trial.scores.values()
        elif trial.scores:
            trial.score = fmean((score - scales[game][0]) / scales[game][1] for game, score in trial.scores.items())

"""Tune, then test: the scores of a search's trials, and the choice among them."""

import math
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from dqnpro.errors import BadInput
from dqnpro.runs.folder import SCORE
from dqnpro.runs.search import SearchRecord, TrialRecord
from dqnpro.study.jobs import Planned
from dqnpro.study.model import Values
from dqnpro.study.values import axis_of, config_name, identity

ADVICE = "A search can only gain trials and methods, so repeat its options or use another --out"


def read_trial(values: Values, runs: list[Planned]) -> TrialRecord:
    """A trial's score on a game is the mean final score of its seeds."""
    folder = f"trials/{runs[0].job.folder.parent.name}"
    trial = TrialRecord({config_name(axis): value for axis, value in values.items()}, folder)
    states = {run.state for run in runs}
    if "diverged" in states:
        trial.state = "diverged"
    elif states == {"finished"}:
        scores = defaultdict(list)
        for run in runs:
            score = run.folder.final_score()
            if score is None:
                raise BadInput(f"the trial in {run.job.folder} has no {SCORE} at its last step; delete it to rerun it")
            scores[run.job.game].append(score)
        means = {game: fmean(seeds) for game, seeds in scores.items()}
        trial.state, trial.scores = ("finished", means) if all(map(math.isfinite, means.values())) else ("diverged", {})
    return trial


def score_trials(trials: list[TrialRecord]) -> None:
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


def best(trials: list[TrialRecord]) -> int:
    """A diverged trial comes last, and a tie goes to the earlier trial."""
    scores = [-math.inf if trial.score is None else trial.score for trial in trials]
    return scores.index(max(scores))


def stored_trials(record: SearchRecord, name: str) -> list[Values]:
    for method in record.methods:
        if identity(method.name) == identity(name):
            return [{axis_of(flag): value for flag, value in trial.values.items()} for trial in method.trials]
    return []


def check_extends(record: SearchRecord, out: Path) -> None:
    """Dropping trials would choose among fewer than were seen, and other tuning seeds might be test seeds."""
    stored = SearchRecord.read(out)
    if not any(method.trials for method in stored.methods):
        return
    for name in ("tune_games", "tune_seeds"):
        if set(getattr(stored, name)) != set(getattr(record, name)):
            option = f"--{name.replace('_', '-')} {','.join(map(str, getattr(stored, name)))}"
            raise BadInput(f"{out} holds a search with {option}. {ADVICE}")
    kept = {trial.folder for method in record.methods for trial in method.trials}
    for method in stored.methods:
        if any(trial.folder not in kept for trial in method.trials):
            raise BadInput(f"{out} holds {len(method.trials)} trials of {method.name}. {ADVICE}")

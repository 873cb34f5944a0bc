"""The trials of a search. The launcher has scored them and chosen, and the report only shows that."""

import math
from typing import NamedTuple

import pandas as pd

from dqnpro.report.methods import Method
from dqnpro.runs.algorithms import Settings
from dqnpro.runs.run import ENDED, Run, Tuning, grouped
from dqnpro.terminal import Note


class Trial(NamedTuple):
    """One setting that a search tried, with its runs."""

    method: str
    tuning: Tuning
    runs: list[Run]

    @property
    def values(self) -> Settings:
        return {flag: self.runs[0].flags.get(flag) for flag in self.tuning.flags}

    @property
    def score(self) -> float:
        return math.nan if self.tuning.score is None else self.tuning.score

    @property
    def state(self) -> str:
        if any(run.diverged for run in self.runs):
            return "diverged"
        return "unfinished" if self.tuning.score is None else "finished"


def without_copies(runs: list[Run]) -> list[Run]:
    """Keeps one copy of each run, since several runs.csv files may hold the same search."""
    copies = grouped(runs, lambda run: (run.tuning.search, run.identity)).values()
    return [min(alike, key=lambda run: run.state not in ENDED) for alike in copies]


def trials_of(unscored: list[Run], methods: list[Method], note: Note) -> list[Trial]:
    """Groups a search's runs into trials. Each has the name of its method's test runs, or else of its algorithm."""
    trials = []
    for search, runs in grouped(unscored, lambda run: run.tuning.search).items():
        tested = {x.tuning.method: method.name for method in methods for x in method.runs if x.tuning.search == search}
        tried = [run for run in runs if run.tuning.role != "former"]
        if former := len(runs) - len(tried):
            note(f"{search}: {former} runs are of a former best trial or of a dropped method, and are in no score")
        if not tested:
            note(f"{search}: no test run of this search is in the report, and its trials are in no score")
        algorithms = {run.tuning.method: run.algorithm.name for run in tried}
        for own in grouped(tried, lambda run: (run.tuning.method, run.tuning.trial)).values():
            key = own[0].tuning.method
            untested = algorithms[key] if list(algorithms.values()).count(algorithms[key]) == 1 else key
            trials.append(Trial(tested.get(key, untested), own[0].tuning, own))
    return sorted(trials, key=lambda trial: (trial.tuning.search, trial.method, trial.tuning.trial))


def search_table(trials: list[Trial]) -> pd.DataFrame:
    columns = ["search", "method", "trial", "state", "runs", "score", "chosen"]
    rows = [
        (x.tuning.search, x.method, x.tuning.trial, x.state, len(x.runs), x.score, x.tuning.role == "chosen")
        for x in trials
    ]
    values = pd.DataFrame([trial.values for trial in trials], dtype=object).add_prefix("config/")
    return pd.DataFrame(rows, columns=columns).join(values)

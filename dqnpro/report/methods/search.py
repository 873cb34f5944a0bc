"""The trials of a search. The launcher has scored them and chosen, and the report only shows that."""

import math
from typing import NamedTuple

from dqnpro.report.methods.method import Method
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
    def games(self) -> list[str]:
        return sorted({run.game for run in self.runs})

    @property
    def score(self) -> float:
        return math.nan if self.tuning.score is None else self.tuning.score

    @property
    def state(self) -> str:
        if any(run.diverged for run in self.runs):
            return "diverged"
        return "unfinished" if self.tuning.score is None else "finished"


def tuning_runs(runs: list[Run]) -> list[Run]:
    """One copy of each run that is in no score, since several runs.csv files may hold the same search."""
    copies = grouped((run for run in runs if not run.tuning.is_scored), lambda run: (run.tuning.search, run.identity))
    return [min(alike, key=lambda run: run.state not in ENDED) for alike in copies.values()]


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
    hidden = {method.name for method in methods if method.is_hidden}
    shown = [trial for trial in trials if trial.method not in hidden]
    return sorted(shown, key=lambda trial: (trial.tuning.search, trial.method, trial.tuning.method, trial.tuning.trial))

"""Tune, then test: the choice among each method's trials, and the record of it that the report reads.

Trials run in OUT/trials, the test runs of each winner in OUT/tuned, and the record is OUT/search.json.
"""

import contextlib
import json
import math
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from dqnpro.errors import BadInput
from dqnpro.sweep.grid import Method, Run, check_size, checked_args, list_runs
from dqnpro.sweep.options import Options
from dqnpro.sweep.state import ENDED, Folder
from dqnpro.sweep.trials import Trial, combine_games, config_name, list_trials, ranges_of, read_scores, tuning

FORMAT = 1


class Search:
    """A sweep's methods with their trials. If none has a range, there are no trials and nothing is recorded."""

    def __init__(self, methods: list[Method], options: Options) -> None:
        self.methods = list({method.name: method for method in methods}.values())
        self.path = options.out / "search.json"
        tuned = [method for method in self.methods if ranges_of(method)]
        check_ranges(tuned, options)
        stored = read_record(self.path) if tuned and self.path.exists() else {}
        searched = sorted(config_name(axis) for method in tuned for axis in ranges_of(method))
        self.dimensions = list(dict.fromkeys(stored.get("dimensions", []) + searched))
        self.trials = {method: list_trials(method, self.dimensions) for method in tuned}
        self.all_trials = [trial for trials in self.trials.values() for trial in trials]
        self.chosen: dict[Method, int] = {}  # the index of each method's best trial, once all trials have ended
        untuned = [method for method in methods if not ranges_of(method)]
        # The runs that do not wait for the choice.
        self.first_runs = list_runs([trial.method for trial in self.all_trials] + untuned)
        for method, (first, *_) in self.trials.items():
            check_can_be_tested(method, first)
        if stored:
            self.check_extends(stored)

    def check_extends(self, stored: dict[str, Any]) -> None:
        """Dropping trials would choose among fewer than were seen, and other tuning seeds might be test seeds."""
        record = self.record()
        advice = "A search can only gain trials and methods; use its options, or another --out"
        for name in ("tune_games", "tune_seeds"):
            if set(stored[name]) != set(record[name]):
                option = f"--{name.replace('_', '-')} {','.join(map(str, stored[name]))}"
                raise BadInput(f"{self.path} is a search with {option}. {advice}")
        kept = {trial["folder"] for method in record["methods"] for trial in method["trials"]}
        for method in stored["methods"]:
            if any(trial["folder"] not in kept for trial in method["trials"]):
                raise BadInput(f"{self.path} has {len(method['trials'])} trials of {method['name']}. {advice}")

    def choose(self, sweep: dict[Run, Folder]) -> None:
        """Score the trials from the folders of `first_runs`. A diverged one comes last, and a tie goes to the first."""
        if not self.trials:
            return
        folders = defaultdict(list)
        for run, folder in sweep.items():
            folders[run.method.folder].append((run.game, folder))
        for trial in self.all_trials:
            read_scores(trial, folders[trial.method.folder])
        combine_games(self.all_trials)
        if all(trial.state in ENDED for trial in self.all_trials):
            for method, trials in self.trials.items():
                scores = [-math.inf if trial.score is None else trial.score for trial in trials]
                self.chosen[method] = scores.index(max(scores))

    def winner(self, method: Method) -> Method:
        """The method with its best trial's values, on the test games and seeds."""
        best = self.trials[method][self.chosen[method]]
        return replace(method, values=best.method.values, parent=method.parent / "tuned")

    def test_runs(self) -> list[Run]:
        return list_runs([self.winner(method) for method in self.chosen])

    def summary(self) -> list[str]:
        if self.trials and not self.chosen:
            ended = sum(trial.state in ENDED for trial in self.all_trials)
            return [f"search: {ended} of {len(self.all_trials)} trials have ended; the test runs follow the last"]
        return [f"chosen from {len(trials)} trials: {self.winner(x).name}" for x, trials in self.trials.items()]

    def record(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "dimensions": self.dimensions,
            "tune_games": list(dict.fromkeys(game for method in self.trials for game in tuning(method).games)),
            "tune_seeds": list(dict.fromkeys(seed for method in self.trials for seed in tuning(method).seeds)),
            "methods": [self.record_of(method) for method in self.methods],
        }

    def record_of(self, method: Method) -> dict[str, Any]:
        trials = [
            {
                "values": {config_name(axis): value for axis, value in trial.values.items()},
                "folder": f"trials/{trial.method.folder.name}",
                "state": trial.state,
                "scores": trial.scores,
                "score": trial.score,
            }
            for trial in self.trials.get(method, [])
        ]
        test_folder = None if trials else method.folder.name
        if method in self.chosen:
            test_folder = f"tuned/{self.winner(method).folder.name}"
        return {
            "name": method.name,
            "ranges": {config_name(axis): bounds for axis, bounds in ranges_of(method).items()},
            "trials": trials,
            "chosen": self.chosen.get(method),
            "test_folder": test_folder,
        }

    def save(self) -> None:
        if self.trials:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_name(f".search-{os.getpid()}.json")
            draft.write_text(json.dumps(self.record(), indent=2) + "\n")
            draft.replace(self.path)


def read_record(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        record = json.loads(path.read_bytes())
        if record["format"] == FORMAT:
            return record
    raise BadInput(f"{path} is not the record of a search in format {FORMAT}; move it away, or use another --out")


def check_ranges(tuned: list[Method], options: Options) -> None:
    searched = {axis for method in tuned for axis in ranges_of(method)}
    for axis, _ in options.search:
        if axis not in searched:
            raise BadInput(f"--search: none of these methods has a number --{axis} to search")
    for axis in searched:
        if options.given.get(axis, "").count(":") > 1:
            raise BadInput(f"--search: {axis} can have only one range, not {options.given[axis]}")
    for name in ("trials", "tune-seeds", "tune-games"):
        if name in options.given and not tuned:
            raise BadInput(f"--{name} is for a search; add --search FLAG=LOW:HIGH")
    size = 0
    for method in tuned:
        trial = tuning(method)
        if not re.fullmatch("0*[1-9][0-9]*", trial.lists["trials"]):
            raise BadInput(f"--trials must be a whole number from 1, not '{trial.lists['trials']}'")
        size += int(trial.lists["trials"]) * len(trial.games) * len(trial.seeds)
    check_size(size)


def check_can_be_tested(method: Method, trial: Trial) -> None:
    """What would spoil the choice or the test is found before the trials have been paid for."""
    games = [game for game in method.games if game in trial.method.games]
    seeds = [seed for seed in method.seeds if seed in trial.method.seeds]
    if games and seeds:
        raise BadInput(f"{games[0]} with seed {seeds[0]} would both choose and test; change --tune-seeds or --seeds")
    for game in [*trial.method.games, *method.games] if method.script.is_agent else []:
        if getattr(checked_args(method.script, trial.method.flags, game), "eval_episodes", None) == 0:
            raise BadInput("a search chooses by the final evaluation, so --eval-episodes cannot be 0")

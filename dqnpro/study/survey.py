"""A study's runs and their states, read from its folder. No script is loaded."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from dqnpro.runs.folder import ENDED, TO_LAUNCH, RunFolder, tally
from dqnpro.study.jobs import Job, Planned, folder_of, in_launch_order, jobs_of
from dqnpro.study.model import MethodSpec, Study
from dqnpro.study.record import read_study
from dqnpro.study.search import FORMAT, PlannedTrial, best, score_trials
from dqnpro.study.values import config_name


class Survey:
    """`runs` are those of the whole study, or of `only` some methods. A search always chooses from the whole study,
    and its test runs are known once all trials have ended."""

    def __init__(self, study: Study, out: Path, queued: Container[Path], only: list[MethodSpec] | None = None) -> None:
        self.study, self.out, self.queued = study, out, queued
        self.methods = study.methods if only is None else only
        self.seen: dict[Path, Planned] = {}
        self.searched = {method.name: method for method in study.methods if method.search}
        self.trials = {name: self.trials_of(method) for name, method in self.searched.items()}
        self.all_trials = [trial for trials in self.trials.values() for trial in trials]
        score_trials(self.all_trials)
        has_ended = all(trial.state in ENDED for trial in self.all_trials)
        self.chosen = {name: best(trials) for name, trials in self.trials.items()} if has_ended else {}

        tuning = [self.jobs(trial, method) for method in self.methods for trial in method.trials()]
        untuned = [self.jobs(method, method) for method in self.methods if not method.search]
        testing = [self.jobs(self.winner(method), method) for method in self.methods if method.name in self.chosen]
        self.runs = [self.look_at(job) for job in in_launch_order(tuning + untuned) + in_launch_order(testing)]

    def jobs(self, settled: MethodSpec, method: MethodSpec) -> list[Job]:
        return jobs_of(settled, self.study.scripts[method.script], self.out, method.name)

    def look_at(self, job: Job) -> Planned:
        if job.folder not in self.seen:
            folder = RunFolder(job.folder)
            self.seen[job.folder] = Planned(job, folder, folder.state(job.total, job.folder in self.queued))
        return self.seen[job.folder]

    def trials_of(self, method: MethodSpec) -> list[PlannedTrial]:
        assert method.search
        runs = [list(map(self.look_at, self.jobs(trial, method))) for trial in method.trials()]
        return list(map(PlannedTrial, method.search.trials, runs))

    def winner(self, method: MethodSpec) -> MethodSpec:
        """The method with the values of its best trial, or of its first while the search goes on."""
        return method.settled(self.trials[method.name][self.chosen.get(method.name, 0)].values)

    def left(self) -> list[Job]:
        return [run.job for run in self.runs if run.state in TO_LAUNCH]

    def awaiting_choice(self) -> list[Job]:
        """The test runs that are still to come, with the first trial's values in place of the best one's."""
        waiting = [method for method in self.methods if method.search and method.name not in self.chosen]
        return in_launch_order([self.jobs(self.winner(method), method) for method in waiting])

    def tally(self) -> str:
        return tally([run.state for run in self.runs])

    def problems(self) -> list[str]:
        lines = [f"{run.state}: {run.job.folder}/log" for run in self.runs if run.state in ("failed", "diverged")]
        if shorter := sum("model.pt" in run.folder.files and run.state not in ENDED for run in self.runs):
            lines.append(f"note: {shorter} finished at fewer steps than are asked for, and count as unfinished")
        return lines

    def holding_up(self) -> list[str]:
        """The folder's other methods, whose trials nobody is running, though the choice waits for them."""
        others = self.trials.keys() - {method.name for method in self.methods} if self.awaiting_choice() else set()
        states = {name: {run.state for trial in self.trials[name] for run in trial.runs} for name in others}
        return sorted(name for name in others if states[name].intersection(TO_LAUNCH))

    def search_lines(self) -> list[str]:
        if self.trials and not self.chosen:
            ended = sum(trial.state in ENDED for trial in self.all_trials)
            lines = [f"search: {ended} of {len(self.all_trials)} trials have ended; the test runs start after the last"]
            for name in self.holding_up():
                remedy = "Finish them with `dqnpro resume`, or remove that method with --drop"
                lines.append(f"search: waiting for trials of {name}, which is not in this command. {remedy}")
            return lines
        lines = []
        for name, trials in self.trials.items():
            lines.append(f"chosen from {len(trials)} trials: {self.winner(self.searched[name]).name}")
            if len(trials) > 1 and len({trial.score for trial in trials}) == 1:
                lines.append(f"note: all trials of {name} scored the same, so that is only the first of them")
        return lines

    def search_record(self) -> dict[str, Any]:
        """The content of search.json."""
        searches = [method.search for method in self.study.methods if method.search]
        return {
            "format": FORMAT,
            "dimensions": self.study.dimensions,
            "tune_games": list(dict.fromkeys(game for search in searches for game in search.games)),
            "tune_seeds": list(dict.fromkeys(seed for search in searches for seed in search.seeds)),
            "methods": list({method.name: self.record_of(method) for method in self.study.methods}.values()),
        }

    def record_of(self, method: MethodSpec) -> dict[str, Any]:
        trials = [
            {
                "values": {config_name(axis): value for axis, value in trial.values.items()},
                "folder": f"trials/{trial.runs[0].job.folder.parent.name}",
                "state": trial.state,
                "scores": trial.scores,
                "score": trial.score,
            }
            for trial in self.trials.get(method.name, [])
        ]
        test_folder = None if trials else folder_of(method, self.out).name
        if method.name in self.chosen:
            test_folder = f"tuned/{folder_of(self.winner(method), self.out).name}"
        ranges = method.search.ranges if method.search else {}
        return {
            "name": method.name,
            "ranges": {config_name(axis): bounds for axis, bounds in ranges.items()},
            "trials": trials,
            "chosen": self.chosen.get(method.name),
            "test_folder": test_folder,
        }


def planned_runs(out: Path) -> list[Job]:
    """The runs that the folder's study asks for, if it has one."""
    study = read_study(out)
    return [run.job for run in Survey(study, out, queued=()).runs] if study else []

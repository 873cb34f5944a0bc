"""A study's runs and their states, read from its folder. No script is loaded."""

from collections.abc import Container
from pathlib import Path

from dqnpro.runs.folder import ENDED
from dqnpro.runs.search import MethodRecord, SearchRecord, TrialRecord
from dqnpro.runs.states import about_runs, tally
from dqnpro.study.jobs import Job, Planned, folder_of, in_launch_order, jobs_of, left
from dqnpro.study.model import MethodSpec, Study
from dqnpro.study.record import read_study
from dqnpro.study.search import best, read_trial, score_trials
from dqnpro.study.values import config_name


class Survey:
    """`runs` are those of the whole study, or of `only` some methods. A search always chooses from the whole study,
    and its test runs are known once all trials have ended."""

    def __init__(self, study: Study, out: Path, queued: Container[Path], only: list[MethodSpec] | None = None) -> None:
        self.study, self.out, self.queued = study, out, queued
        self.methods = study.methods if only is None else only
        self.seen: dict[Path, Planned] = {}
        self.searched = {method.search_key: method for method in study.methods if method.search}
        self.trials = {key: self.trials_of(method) for key, method in self.searched.items()}
        self.all_trials = [trial for trials in self.trials.values() for trial in trials]
        score_trials(self.all_trials)
        has_ended = all(trial.state in ENDED for trial in self.all_trials)
        self.chosen = {key: best(trials) for key, trials in self.trials.items()} if has_ended else {}

        tuning = [self.jobs(trial, method) for method in self.methods for trial in method.trials()]
        untuned = [self.jobs(method, method) for method in self.methods if not method.search]
        testing = [self.jobs(self.winner(method), method) for method in self.methods if method.search and self.chosen]
        self.runs = [self.look_at(job) for job in in_launch_order(tuning + untuned) + in_launch_order(testing)]

    def jobs(self, settled: MethodSpec, method: MethodSpec) -> list[Job]:
        return jobs_of(settled, self.study.scripts[method.script], self.out, method.name)

    def look_at(self, job: Job) -> Planned:
        if job.folder not in self.seen:
            self.seen[job.folder] = Planned.of(job, self.queued)
        return self.seen[job.folder]

    def trials_of(self, method: MethodSpec) -> list[TrialRecord]:
        assert method.search
        runs = [list(map(self.look_at, self.jobs(trial, method))) for trial in method.trials()]
        return list(map(read_trial, method.search.trials, runs))

    def winner(self, method: MethodSpec) -> MethodSpec:
        """The method with the values of its best trial, or of its first while the search goes on."""
        search = self.searched[method.search_key].search
        assert search
        return method.settled(search.trials[self.chosen.get(method.search_key, 0)])

    def awaiting_choice(self) -> list[Job]:
        """The test runs that are still to come, with the first trial's values in place of the best one's."""
        waiting = [method for method in self.methods if method.search and not self.chosen]
        return in_launch_order([self.jobs(self.winner(method), method) for method in waiting])

    def tally(self) -> str:
        return tally([run.state for run in self.runs])

    def summary(self) -> list[str]:
        runs = [(run.folder, run.state, run.job.total) for run in self.runs]
        return [self.tally(), *about_runs(runs), *self.search_lines()]

    def holding_up(self) -> list[str]:
        """The folder's other methods, whose trials nobody is running, though the choice waits for them."""
        own = {run.job.folder for run in self.runs}
        others = [run for folder, run in self.seen.items() if folder not in own]
        return sorted({job.method for job in left(others)}) if self.awaiting_choice() else []

    def search_lines(self) -> list[str]:
        if self.trials and not self.chosen:
            ended = sum(trial.state in ENDED for trial in self.all_trials)
            lines = [f"search: {ended} of {len(self.all_trials)} trials have ended; the test runs start after the last"]
            for name in self.holding_up():
                remedy = "Finish them with `dqnpro resume`, or remove that method with --drop"
                lines.append(f"search: waiting for trials of {name}, which is not in this command. {remedy}")
            return lines
        lines, names = [], [method.name for method in self.searched.values()]
        for (_, games), method in self.searched.items():
            trials = self.trials[method.search_key]
            where = f" on {','.join(sorted(games))}" if names.count(method.name) > 1 else ""
            lines.append(f"chosen from {len(trials)} trials{where}: {self.winner(method).name}")
            if len(trials) > 1 and len({trial.score for trial in trials}) == 1:
                lines.append(f"note: all trials of {method.name} scored the same, so that is only the first of them")
        return lines

    def search_record(self) -> SearchRecord:
        searches = [method.search for method in self.study.methods if method.search]
        return SearchRecord(
            methods=list({method.search_key: self.record_of(method) for method in self.study.methods}.values()),
            dimensions=self.study.dimensions,
            tune_games=list(dict.fromkeys(game for search in searches for game in search.games)),
            tune_seeds=list(dict.fromkeys(seed for search in searches for seed in search.seeds)),
        )

    def record_of(self, method: MethodSpec) -> MethodRecord:
        if not method.search:
            return MethodRecord(method.name, {}, [], None, folder_of(method, self.out).name)
        key = method.search_key
        ranges = {config_name(axis): bounds for axis, bounds in method.search.ranges.items()}
        test_folder = f"tuned/{folder_of(self.winner(method), self.out).name}" if self.chosen else None
        test_games = [game for other in self.study.methods if other.search_key == key for game in other.seeds]
        trials, chosen = self.trials[key], self.chosen.get(key)
        return MethodRecord(method.name, ranges, trials, chosen, test_folder, method.search.games, test_games)


def planned_runs(out: Path) -> list[Job]:
    """The runs that the folder's study asks for, if it has one."""
    study = read_study(out)
    return [run.job for run in Survey(study, out, queued=()).runs] if study else []

"""A method is a group of runs that differ only in task and seed."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dqnpro.runs.algorithms import SYMBOLS, Algorithm, Settings, describe, protocol_of, usual
from dqnpro.runs.references import MEANINGS
from dqnpro.runs.run import STATES, Run, Tuning, grouped


@dataclass(frozen=True, eq=False)
class Method:
    runs: list[Run]
    algorithm: Algorithm
    settings: Settings
    code: str  # the version of its script, or "" if that is one of ours
    title: str  # the name of its algorithm, or the user's label or name for that
    shown: Settings  # the settings in which it differs from other methods, spelled as in its name
    shows_code: bool = False
    renamed: str = ""  # the user's name for the whole method
    baseline_for: tuple[int, ...] = ()  # which names of --baseline select it, counted from 0
    unscored: tuple[Run, ...] = ()  # runs without a result that `with_results` took out, which tables still count
    is_published: bool = False
    is_hidden: bool = False  # by --only
    symbols: dict[str, str] = field(default_factory=SYMBOLS.copy)  # what its flags are called

    @property
    def name(self) -> str:
        words = [self.title, *map(self.setting, self.shown)]
        words += [f"code={self.code}"] if self.shows_code else []
        words += ["(tuned)"] if self.tuning.flags else []
        return self.renamed or " ".join(filter(None, words))

    @property
    def all_runs(self) -> list[Run]:
        return [*self.runs, *self.unscored]

    @property
    def counted_name(self) -> str:
        """Its name in a figure, which says how many of its runs diverged or are unfinished."""
        return counted(self.name, self.all_runs)

    @property
    def tuning(self) -> Tuning:
        return self.runs[0].tuning

    @property
    def choice(self) -> str:
        """The values that a search chose, with their games if it chose for each."""
        choices = grouped(self.runs, lambda run: describe({flag: run.flags.get(flag) for flag in self.tuning.flags}))
        each = (f"{values} on {', '.join(sorted({run.game for run in runs}))}" for values, runs in choices.items())
        return "; ".join(each if len(choices) > 1 else choices)

    @property
    def protocol(self) -> str:
        return describe(protocol_of(self.settings))

    @cached_property
    def tasks(self) -> dict[str, list[Run]]:
        return dict(sorted(grouped(self.runs, lambda run: run.task).items()))

    @property
    def returns(self) -> str:
        """Whether its curves show training or evaluation returns. A run that diverged early may not know."""
        return min(self.runs, key=lambda run: run.diverged).returns

    def setting(self, flag: str) -> str:
        return f"{self.symbols.get(flag, flag)}={self.shown.get(flag, self.runs[0].value_of(flag))}"

    def rank(self, flag: str) -> tuple[float, str]:
        """What sorts methods by a flag, with numbers in the order of their size."""
        value = self.settings.get(flag, self.runs[0].value_of(flag))
        return value if isinstance(value, int | float) else 0, str(value)

    def without(self, *flags: str) -> "Method":
        """The method under a name that leaves these flags out."""
        shown = {flag: text for flag, text in self.shown.items() if flag not in flags}
        return replace(self, shown=shown, renamed=self.renamed if shown == self.shown else "")


def by_task(runs: Iterable[Run], value: Callable[[Run], float] = lambda run: run.score) -> dict[str, np.ndarray]:
    """For each task, a value for each seed that has one. A diverged run counts even if its value is NaN."""
    tasks = grouped((run for run in runs if run.diverged or not math.isnan(value(run))), lambda run: run.task)
    return {task: np.array([value(run) for run in tasks[task]]) for task in sorted(tasks)}


def varied_flags(methods: Sequence[Method]) -> list[str]:
    """The flags in which alone some of the methods differ."""
    flags = dict.fromkeys(flag for method in methods for flag in method.shown)
    return [flag for flag in flags if len({method.without(flag).name for method in methods}) < len(methods)]


def having(methods: Iterable[Method], wanted: Callable[[Run], bool]) -> list[Method]:
    """Narrows each method to the wanted runs, and drops the methods that have none."""
    narrowed = (replace(method, runs=list(filter(wanted, method.runs))) for method in methods)
    return [method for method in narrowed if method.runs]


def with_results(methods: Iterable[Method]) -> list[Method]:
    """Narrows each method to the runs that have a final score or diverged."""
    marked = [replace(x, unscored=x.unscored + tuple(run for run in x.runs if not run.has_result())) for x in methods]
    return having(marked, Run.has_result)


def on_tasks(methods: Iterable[Method], tasks: Container[str]) -> list[Method]:
    return having(methods, lambda run: run.task in tasks)


def runs_of(methods: Iterable[Method]) -> list[Run]:
    return [run for method in methods for run in method.runs]


def tasks_of(methods: Iterable[Method]) -> list[str]:
    return sorted({run.task for run in runs_of(methods)})


def by_protocol(methods: Iterable[Method]) -> dict[str, list[Method]]:
    return dict(sorted(grouped(methods, lambda method: method.protocol).items()))


def on_scale(methods: Iterable[Method], scale: str) -> list[Method]:
    return having(methods, lambda run: run.scale == scale)


def by_scale(methods: Sequence[Method]) -> dict[str, list[Method]]:
    """For each scale, the methods narrowed to its tasks. Tasks without a reference are left out."""
    scales = {run.scale for run in runs_of(methods)}
    return {scale: on_scale(methods, scale) for scale in MEANINGS if scale in scales}


def games_in(methods: list[Method]) -> str:
    count = len(tasks_of(methods))
    return "1 game" if count == 1 else f"{count} games"


def covering(methods: list[Method]) -> list[Method]:
    """Where the methods were not all run on the same games, each name says on how many."""
    if all(method.tasks.keys() == methods[0].tasks.keys() for method in methods):
        return methods
    return [replace(method, renamed=f"{method.name} ({games_in([method])})") for method in methods]


def counted(name: str, runs: Sequence[Run]) -> str:
    """The name, followed by how many of the runs did not finish."""
    states = [run.state for run in runs]
    counts = [f"{states.count(state)} of {len(runs)} {state}" for state in STATES[1:] if state in states]
    return f"{name} ({', '.join(counts)})" if counts else name


def all_flags(method: Method) -> Settings:
    return usual(method.settings) | method.runs[0].flags | method.settings

"""A method is a group of runs that differ only in task and seed. Which methods are compared is settled here too."""

import itertools
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from dqnpro.report.algorithms import ALGORITHMS, Algorithm, Settings, describe, protocol_of, strengths, usual
from dqnpro.report.runs import STATES, Run, Tuning

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


@dataclass(frozen=True, eq=False)
class Method:
    runs: list[Run]
    algorithm: Algorithm
    settings: Settings
    code: str  # the version of its script, or "" for ours
    title: str  # what its algorithm is called
    shown: Settings  # those that tell it from the other methods, as its name spells them
    shows_code: bool = False
    renamed: str = ""  # the user's name for all of that
    is_baseline: bool = False  # by the user's choice
    is_published: bool = False

    @property
    def name(self) -> str:
        words = [self.title, describe(self.shown)]
        words += [f"code={self.code}"] if self.shows_code else []
        words += ["(tuned)"] if self.tuning.flags else []
        return self.renamed or " ".join(filter(None, words))

    @property
    def tuning(self) -> Tuning:
        return self.runs[0].tuning

    @property
    def choice(self) -> str:
        """The values that a search chose."""
        return describe({flag: self.runs[0].flags.get(flag) for flag in self.tuning.flags})

    @property
    def protocol(self) -> str:
        return describe(protocol_of(self.settings))

    @property
    def tasks(self) -> set[str]:
        return {run.task for run in self.runs}

    @property
    def returns(self) -> str:
        """The kind that its learning curves show. A run that diverged early may not know."""
        return min(self.runs, key=lambda run: run.diverged).returns

    def without(self, *flags: str) -> "Method":
        """The method under a name that leaves these flags out."""
        shown = {flag: text for flag, text in self.shown.items() if flag not in flags}
        return replace(self, shown=shown, renamed=self.renamed if shown == self.shown else "")

    def by_task(self, value: Callable[[Run], float] = lambda run: run.score) -> dict[str, np.ndarray]:
        """A value for each seed that has one. A diverged run is never left out, though its value may be NaN."""
        runs = [run for run in self.runs if run.diverged or not np.isnan(value(run))]
        tasks = grouped(runs, lambda run: run.task)
        return {task: np.array([value(run) for run in tasks[task]]) for task in sorted(tasks)}


def having(methods: Iterable[Method], wanted: Callable[[Run], bool]) -> list[Method]:
    """The methods that have such runs, with only those."""
    narrowed = (replace(method, runs=list(filter(wanted, method.runs))) for method in methods)
    return [method for method in narrowed if method.runs]


def on_tasks(methods: Iterable[Method], tasks: Container[str]) -> list[Method]:
    return having(methods, lambda run: run.task in tasks)


def runs_of(methods: Iterable[Method]) -> list[Run]:
    return [run for method in methods for run in method.runs]


def tasks_of(methods: Iterable[Method]) -> list[str]:
    return sorted({run.task for run in runs_of(methods)})


def by_protocol(methods: Iterable[Method]) -> dict[str, list[Method]]:
    return dict(sorted(grouped(methods, lambda method: method.protocol).items()))


def counted(name: str, runs: list[Run]) -> str:
    """The name, and how many of the runs did not finish."""
    states = [run.state for run in runs]
    counts = [f"{states.count(state)} of {len(runs)} {state}" for state in STATES[1:] if state in states]
    return f"{name} ({', '.join(counts)})" if counts else name


def all_flags(method: Method) -> Settings:
    return usual(method.settings) | method.runs[0].flags | method.settings


def is_own_baseline(method: Method, other: Method) -> bool:
    """Whether the other has this method's baseline algorithm, and differs from it in nothing but what was tuned."""
    baseline = method.algorithm.baseline
    if method.algorithm not in ALGORITHMS and method.tuning.flags:  # a user's script meets the DQN of its search
        baseline = Algorithm()
    free = {*strengths(method.algorithm) - strengths(other.algorithm), *method.tuning.flags, *other.tuning.flags}
    return other.algorithm == baseline and all(
        all_flags(y)[flag] == value if flag in all_flags(y) else any(run.at_default(flag) for run in x.runs)
        for x, y in ((method, other), (other, method))
        for flag, value in x.settings.items()
        if flag not in free
    )


def matching(method: Method, chosen: list[Method]) -> list[Method]:
    """If the user's baseline has variants, a method meets those with its settings."""
    varied = {flag for x, y in itertools.permutations(chosen, 2) for flag, _ in x.settings.items() - y.settings.items()}
    varied -= {flag for x in [method, *chosen] for flag in x.tuning.flags}
    mine = {flag: value for flag, value in all_flags(method).items() if flag in varied}
    return [x for x in chosen if not method.is_baseline and mine.items() <= all_flags(x).items()]


def comparisons(methods: list[Method]) -> list[tuple[Method, Method]]:
    """Each method with its baselines. Those of its own search, and then of its own code, go before any others."""
    pairs = []
    for comparable in grouped(having(methods, Run.has_result), lambda method: method.protocol).values():
        chosen = [method for method in comparable if method.is_baseline]
        for method in comparable:
            found = matching(method, chosen) if chosen else [x for x in comparable if is_own_baseline(method, x)]
            found = [x for x in found if x.tasks & method.tasks]
            found = [x for x in found if x.tuning.search == method.tuning.search] or found
            found = [x for x in found if x.code == method.code] or found
            pairs += [(method, baseline) for baseline in found]
    return pairs

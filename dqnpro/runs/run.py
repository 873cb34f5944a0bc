"""A run and its curves, whether they come from a run folder or from a runs.csv and its curves.csv."""

import json
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dqnpro.runs.algorithms import Algorithm, Settings, algorithm_of, settings_of, usual
from dqnpro.runs.compute import Compute
from dqnpro.runs.references import Reference, built_in_reference

BINS = 50
RETURNS = {"evaluation": "eval/episodic_return", "training": "charts/episodic_return"}
SYNC_DISTANCE = "charts/target_update_norm"
CLOCK = "train_seconds"  # the curve of the time that a run has spent, without start-up and evaluation
DIAGNOSTICS = ("q_bias", "weight_change", "output_change", "churn", "action_gap")  # stored as diagnostics/NAME
STATES = ("finished", "diverged", "unfinished", "truncated")  # a truncated run finished, but its log breaks off
ENDED = STATES[:2]

T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class Curve(NamedTuple):
    steps: np.ndarray = np.empty(0)
    values: np.ndarray = np.empty(0)


class Tuning(NamedTuple):
    """A run's part in a search."""

    search: str = ""  # its folder
    role: str = ""  # trial, chosen (the best trial), test, or former (a test run of an earlier choice)
    method: str = ""  # the launcher's name for it, and then " on GAMES" if it is tuned apart on other games too
    flags: tuple[str, ...] = ()  # those that were searched
    trials: int = 0  # how many its method had
    trial: int = 0  # which of them this is, from 1
    score: float | None = None  # its trial's

    @property
    def is_scored(self) -> bool:
        return self.role in ("", "test")


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    script: str  # its file's name, without .py
    game: str
    seed: int
    flags: Settings  # all that can change what is learned, but for the game and the seed
    changed: frozenset[str] | None  # the flags that are not at their defaults; here and below, None is "not recorded"
    script_crc: int  # of the bytes of script.py
    code: str | None  # the versions of its script that it ran under
    env_kwargs: str | None  # the environment's arguments, as JSON
    env_code: str | None  # the checksum of the environment's own module, which is all that version 0.3 recorded
    state: str
    last_step: int  # its length if it has ended, and otherwise how far it has got
    last_evals: int  # how many evaluations make its final score
    final_score: float  # NaN unless it finished
    final_q: float
    returns: str  # the kind that its learning curve shows
    curves: dict[str, Curve]  # by metric, with a point for each bin in which something was measured
    tuning: Tuning
    env_versions: tuple[str, ...] = ()  # of its environment's code; several if that was edited midway
    same_code: frozenset[str] = frozenset()  # the versions of its script that a launch declared the same as its own
    hit_step_limit: int = 0  # episodes of its final score that the agent's own default step limit truncated
    training_hit_step_limit: int = 0  # training episodes that this limit truncated
    threads: int | None = None
    device: str | None = None
    compute: Compute | None = None
    label: str = ""  # the name that a study file gave its method
    label_flags: tuple[str, ...] = ()  # those that the file's line varies
    is_from_csv: bool = False  # so its folder may be gone
    variant: str = ""  # what tells its environment from others of the same id in this report
    given_reference: Reference | None = None  # from --reference

    @property
    def task(self) -> str:
        return f"{self.game} {self.variant}".strip()

    @property
    def points(self) -> int:
        return sum(curve.steps.size for curve in self.curves.values())

    @property
    def train_seconds(self) -> float:
        return self.curves[CLOCK].values[-1] if CLOCK in self.curves else math.nan

    @cached_property
    def identity(self) -> str:
        flags = {flag: f"{x:.12g}" if isinstance(x, int | float) else x for flag, x in self.flags.items()}
        return json.dumps([self.script, self.game, self.seed, flags], sort_keys=True)

    @cached_property
    def algorithm(self) -> Algorithm:
        return algorithm_of(self.script, self.flags)

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.script, self.game, self.flags)

    @cached_property
    def reference(self) -> Reference | None:
        return self.given_reference or built_in_reference(self.game, self.settings, self.env_kwargs)

    @property
    def random(self) -> float:
        return self.reference.low if self.reference else math.nan

    @property
    def scale(self) -> str:
        return self.reference.scale if self.reference else ""

    @property
    def diverged(self) -> bool:
        return self.state == "diverged"

    @property
    def score(self) -> float:
        """A diverged run scores as random play. Where that is unknown, so is every mean that the run is part of."""
        return self.random if self.diverged else self.final_score

    def normalise(self, score: Any) -> Any:
        """A score, or an array of them, on the scale from 0 at the task's low reference to 1 at its high one."""
        return (score - self.random) / (self.reference.high - self.random if self.reference else math.nan)

    @property
    def normalised(self) -> float:
        return self.normalise(self.score)

    def has_result(self) -> bool:
        return self.diverged or not math.isnan(self.score)

    def supersedes(self, other: "Run") -> bool:
        """Of two with one identity: whether this is the other, perhaps further on or scored another way."""
        if other.script_crc != self.script_crc or other.env_code not in (None, self.env_code):
            return False
        if other.env_kwargs not in (None, self.env_kwargs) or not set(other.env_versions) <= set(self.env_versions):
            return False
        ours, theirs = ((run.final_score, run.final_q) for run in (self, other))
        same_score, same_q = np.isclose(ours, theirs, equal_nan=True)
        is_rescored = self.last_evals != other.last_evals
        return not other.has_result() or bool((same_score or is_rescored) and same_q and self.state == other.state)

    def value_of(self, flag: str) -> Any:
        """A flag's value, even if the algorithm implies it or the run is older than the flag."""
        return self.settings[flag] if flag in self.settings else self.flags.get(flag, usual(self.flags).get(flag))

    def at_default(self, flag: str) -> bool:
        return self.changed is not None and flag not in self.changed


def bin_of(steps: Any, span: int) -> Any:
    return np.clip((steps - 1) * BINS // span, 0, BINS - 1).astype(int)


def bin_means(steps: np.ndarray, values: np.ndarray, span: int) -> np.ndarray:
    """The mean in each bin of the steps up to span, or NaN where nothing was measured."""
    bins = bin_of(steps, span)
    counts = np.bincount(bins, minlength=BINS)
    return np.bincount(bins, values, BINS) / np.where(counts, counts, np.nan)


def binned(curve: Curve, span: int) -> Curve:
    steps, values = (bin_means(curve.steps, column, span) for column in curve)
    return Curve(steps[np.isfinite(steps)].round(), values[np.isfinite(steps)])


def aligned(runs: Sequence[Run], metric: str) -> Curve:
    """The steps of the bins in which any of the runs measured this metric, and their [run, bin] values."""
    span = max(run.last_step for run in runs)
    curves = [run.curves.get(metric, Curve()) for run in runs]
    values = np.array([bin_means(*curve, span) for curve in curves])
    for run, row in zip(runs, values, strict=True):
        measured = np.flatnonzero(np.isfinite(row))
        after = run.random if run.diverged and metric in RETURNS.values() else math.nan
        if measured.size:
            after = row[measured[-1]] if run.state == "finished" else after
            row[:] = np.interp(range(BINS), measured, row[measured], left=math.nan, right=after)
        else:
            row[:] = after
    steps = np.concatenate([curve.steps for curve in curves])
    steps = bin_means(steps, steps, span)
    return Curve(steps[np.isfinite(steps)], values[:, np.isfinite(steps)])
